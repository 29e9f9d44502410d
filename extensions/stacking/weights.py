"""Temperatures and weights that minimise the log loss of held-out targets."""

import numpy as np
from scipy.optimize import minimize_scalar

from ...data.arrays import Array, log_sum_exp

SMALLEST_PROBABILITY = 1e-6
LEAST_WEIGHT = 0.02

# The weights of a small table are noisy, so each variant starts with some pseudo-targets in its
# favour. The paper's model has more, and loses them as its total log loss falls behind the best.
PSEUDO_TARGETS = 0.1
FOR_THE_PAPER = 10.0
FADING_OVER = 4.0


def calibrate(densities: Array, log_rates: Array, labels: Array) -> tuple[float, Array]:
    """The power of the densities with the least log loss, and the labels' probabilities at it."""

    def own(log_power: float) -> Array:
        log_joint = np.exp(log_power) * densities + log_rates
        found = np.exp(log_joint[np.arange(len(labels)), labels] - log_sum_exp(log_joint))
        return np.asarray(found.clip(SMALLEST_PROBABILITY))

    def loss(log_power: float) -> float:
        # Sharpening costs more: a few held-out targets without an error prove no certainty.
        return float(-np.log(own(log_power)).sum() + log_power**2 * (2 if log_power > 0 else 0.5))

    best = minimize_scalar(loss, bounds=(-7, 1), method="bounded", options={"xatol": 1e-3}).x
    return float(np.exp(best)), own(best)


def mixture_weights(own: Array, is_the_papers: Array) -> Array:
    """From each variant's probability of each label, by expectation-maximisation."""
    totals, weights = np.log(own).sum(1), np.ones(len(own))
    favour = FOR_THE_PAPER * np.exp((totals - totals.max()) / FADING_OVER) * is_the_papers
    for _ in range(300):
        weights = weights * (own @ (1 / (weights @ own))) + (PSEUDO_TARGETS + favour)
        weights /= weights.sum()
    return weights


def pruned_weights(own: Array, is_the_papers: Array) -> Array:
    """With zeros for the smallest. The first stays: never sampled, it never gives a flat 0."""
    kept = np.arange(len(own))
    while True:
        weights = mixture_weights(own[kept], is_the_papers[kept])
        if weights[1:].min(initial=1) >= LEAST_WEIGHT:
            return np.bincount(kept, weights, len(own))
        kept = np.delete(kept, 1 + weights[1:].argmin())
