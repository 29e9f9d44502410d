"""The weights that minimise the log loss of held-out targets, alone and with some labels known."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from ...data.arrays import Array

LEAST_WEIGHT = 0.02

# The weights of a small table are noisy, so each member starts with some pseudo-targets. It loses
# any more in its `favour` as its total log loss falls behind the best.
PSEUDO_TARGETS = 0.1
FADING_OVER = 4.0

# Standard errors by which the variants must improve on the copula alone.
LEAST_GAIN = 2.0


class HeldOut(NamedTuple):
    """What a variant said of held-out targets. Several variants have a leading axis."""

    alone: Array  # the probability of each target's label
    informed: Array  # the same for half of them, given the labels of the other half
    log_evidence: Array  # for each of those: how probable it found its subject's given labels

    def take(self, variants: Array) -> HeldOut:
        return HeldOut(*(part[variants] for part in self))

    def losses(self, weights: Array) -> Array:
        """The mixture's log loss on each target, and then on each of the informed ones."""
        shares = softmax(np.log(weights + 1e-300)[:, None] + self.log_evidence, axis=0)
        return np.asarray(-np.log(np.r_[weights @ self.alone, (shares * self.informed).sum(0)]))

    def loss(self, weights: Array) -> tuple[float, Array]:
        """The mixture's total log loss, and its gradient. Known labels reweight the variants."""
        evidence = np.exp(self.log_evidence - self.log_evidence.max(0)) + 1e-200
        terms = np.hstack([self.alone, evidence * self.informed, evidence])
        signs = np.r_[-np.ones(terms.shape[1] - evidence.shape[1]), np.ones(evidence.shape[1])]
        mixed = weights @ terms
        return float(signs @ np.log(mixed)), terms @ (signs / mixed)


def mixture_weights(held_out: HeldOut, favour: Array) -> Array:
    totals = np.log(held_out.alone).sum(1)
    pseudo_targets = PSEUDO_TARGETS + favour * np.exp((totals - totals.max()) / FADING_OVER)

    def objective(logs: Array) -> tuple[float, Array]:
        weights = softmax(logs)
        loss, gradient = held_out.loss(weights)
        in_logs = weights * gradient - pseudo_targets
        return loss - pseudo_targets @ np.log(weights), in_logs - weights * in_logs.sum()

    bounds = [(-10, 10)] * len(totals)
    return np.asarray(
        softmax(minimize(objective, 0 * totals, jac=True, bounds=bounds, tol=1e-10).x)
    )


def pruned_weights(held_out: HeldOut, favour: Array) -> Array:
    """With zeros for the smallest. The first stays: never sampled, it never gives a flat 0."""
    kept = np.arange(len(favour))
    while True:
        weights = mixture_weights(held_out.take(kept), favour[kept])
        if weights[1:].min(initial=1) >= LEAST_WEIGHT:
            return np.bincount(kept, weights, len(favour))
        kept = np.delete(kept, 1 + weights[1:].argmin())


def improves_on_first(held_out: HeldOut, weights: Array, subjects: Array) -> bool:
    """Whether the mixture clearly does. `subjects` are those of the terms of `HeldOut.losses`."""
    gains = held_out.losses(np.eye(len(weights))[0]) - held_out.losses(weights)
    totals = np.bincount(np.unique(subjects, return_inverse=True)[1], gains)
    return bool(
        len(totals) > 1 and totals.mean() * np.sqrt(len(totals)) > LEAST_GAIN * totals.std(ddof=1)
    )
