"""Sequential Monte Carlo from a simple distribution to a subject's posterior."""

import numpy as np

from ...data.arrays import Array, log_sum_exp
from .particles import Mover, Particles, Product

KEPT_SHARE = 0.9  # of the effective particles, at each step


class NoSupportError(Exception):
    """Not one particle had a positive probability."""


def temper(mover: Mover, start: Product, islands: int, size: int) -> tuple[Particles, Array]:
    """Particles of the posterior, island by island, and each island's log evidence.

    They are drawn from `start`, and the posterior is switched on gradually, with resampling and
    moves at each step. Islands never mix, so that their estimates are independent.
    """

    def gains(particles: Particles) -> Array:
        ratio = mover.prior.log_probability(particles) - start.log_probability(particles)
        return np.asarray(particles.log_density + ratio).reshape(islands, size)

    particles, power = mover.draw(start, islands * size), 0.0
    possible = np.where(particles.log_density > -np.inf, particles.log_function, -np.inf)
    particles, log_evidence = _resample(particles, possible.reshape(islands, size), mover.rng)
    while power < 1:
        step = _longest_step(log_gains := gains(particles), 1 - power)
        particles, gained = _resample(particles, step * log_gains, mover.rng)
        power, log_evidence = (1.0 if step == 1 - power else power + step), log_evidence + gained
        mover.sweep(particles, start.toward(mover.prior, power), power)
        if start is mover.prior:
            mover.exchange_classes(particles, start, power)
    return particles, log_evidence


def systematic(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """`count` flat positions from each row of weights, as evenly as chance allows."""
    edges = weights.cumsum(1)
    steps = np.floor(count * (edges / edges[:, -1:]) + rng.random((len(edges), 1)))
    return np.repeat(np.arange(weights.size), np.diff(steps, prepend=0).astype(int).ravel())


def _longest_step(log_gains: Array, remaining: float) -> float:
    """That keeps enough effective particles: on a coarse grid of logarithms, then on a fine one."""
    log_gains, top = log_gains - log_gains.max(1, keepdims=True), np.log(remaining)
    for spacing in (4.0, 0.2):
        log_steps = top - spacing * np.arange(21)
        weights = np.exp(np.exp(log_steps)[:, None, None] * log_gains)
        shares = (weights.sum(2) ** 2 / (weights * weights).sum(2)).sum(1) / log_gains.size
        first = int(np.r_[shares[:-1] >= KEPT_SHARE, True].argmax())
        if first == 0:
            return remaining
        top = log_steps[first - 1]
    return float(np.exp(log_steps[first]))


def _resample(
    particles: Particles, log_weights: Array, rng: np.random.Generator
) -> tuple[Particles, Array]:
    """Within each island; also returns the log of each island's mean weight."""
    islands, size = log_weights.shape
    log_total = log_sum_exp(log_weights)
    if (dead := log_total == -np.inf).all():
        raise NoSupportError
    # An island with no possible particle copies another, and keeps its weight of zero.
    source = np.where(dead, log_total.argmax(), np.arange(islands))
    chosen = systematic(np.exp(log_weights[source] - log_total[source, None]), size, rng)
    return particles.take(source[chosen // size] * size + chosen % size), log_total - np.log(size)
