"""Particles of one subject's configurations: their moves, and their tempering to the posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ...data.arrays import Array, log_sum_exp, stop_if_abandoned
from ...data.errors import progress
from ...models.priors import Values
from ..configurations import Query
from .updates import Updates

KEPT_SHARE = 0.9  # of the effective particles, at each step
MOST_PIECES = 16  # of a sweep, under a prior function
DRAWN_FOR_A_FUNCTION = 64  # for each particle, as a prior function may rule most of them out


@dataclass
class Particles:
    labels: Array  # (particles, targets)
    nodes: Array  # (particles,): each has its own value of the kernel's parameters
    outliers: Array  # (particles, targets or 0): under heavy tails
    log_density: Array
    log_function: Array  # the part of the label prior that is no product over targets

    def take(self, which: Array) -> Particles:
        return Particles(*(values[which] for values in vars(self).values()))

    def accept(self, proposed: Particles, where: Array) -> None:
        for name, values in vars(self).items():
            values[where] = getattr(proposed, name)[where]


class Product(NamedTuple):
    """A distribution under which the labels and the node are all independent."""

    of_labels: Array  # log probabilities: (targets, classes)
    of_nodes: Array

    def log_probability(self, particles: Particles) -> Array:
        each = self.of_labels[np.arange(len(self.of_labels)), particles.labels]
        return np.asarray(each.sum(1) + self.of_nodes[particles.nodes])

    def toward(self, other: Product, share: float) -> Product:
        if share == 1 or self is other:
            return other
        return Product(*((1 - share) * a + share * b for a, b in zip(self, other, strict=True)))


class Moves:
    """Moves under base x (density x any prior function)^power. The posterior has base `prior`."""

    def __init__(self, updates: Updates, query: Query, rows: Array) -> None:
        self.updates, self.label_prior = updates, query.prior
        self.rng, self.n_nodes = np.random.default_rng(query.seed), len(updates.psi.log_weights)
        factors = query.prior.of_targets(rows) + updates.label_proposal
        totals = log_sum_exp(factors)
        self.prior = Product(factors - totals[:, None], updates.psi.log_weights)
        self.log_total = float(totals.sum())  # what the evidence loses by normalising that
        self.n, self.n_classes = factors.shape
        self.neighbours = _nearest_nodes(updates.psi.values, updates.psi.log_weights)
        # The updates know nothing of a prior function, so they are proposals, and kept short.
        self.pieces = 1 if query.prior.function is None else min(MOST_PIECES, self.n)
        self.nanoseconds = updates.nanoseconds
        self.nanoseconds += (self.pieces - 1) * (updates.nanoseconds / 8 + 100 * self.n)

    def log_posterior(self, particles: Particles) -> Array:
        rest = particles.log_density + particles.log_function
        return np.asarray(self.prior.log_probability(particles) + rest)

    def draw(self, source: Product, count: int) -> Particles:
        below = np.exp(source.of_labels).cumsum(1)
        chances = self.rng.random((count, self.n, 1)) * below[:, -1:]
        nodes = self.rng.choice(self.n_nodes, count, p=np.exp(source.of_nodes))
        return self.at((below <= chances).sum(-1, np.int8), nodes)

    def at(self, labels: Array, nodes: Array, outliers: Array | None = None) -> Particles:
        if outliers is None:
            outlier_proposal = self.updates.outlier_proposal
            outliers = self.rng.random((len(nodes), len(outlier_proposal))) < outlier_proposal
        state = labels, outliers, nodes
        return self._updated(self.updates.sweep, *state, np.arange(0), self.prior, 1.0)

    def step(self, now: Particles, base: Product, power: float) -> None:
        """Every target in turn, then clusters, and then the kernel's parameters."""
        updates, state = self.updates, (now.labels, now.outliers, now.nodes)
        for order in np.array_split(self.rng.permutation(self.n), self.pieces):
            self._metropolis(now, self._updated(updates.sweep, *state, order, base, power), power)
        regrouped = self._updated(updates.regroup, *state, now.log_density, base, power)
        self._metropolis(now, regrouped, power)
        if self.n_nodes > 1:
            here, near = now.nodes, self.neighbours
            there = near[here, self.rng.integers(near.shape[1], size=len(here))]
            there = np.where((near[there] == here[:, None]).any(1), there, here)  # for symmetry
            moved = self.at(now.labels, there, now.outliers)
            with np.errstate(invalid="ignore"):  # between two impossible states, NaN rejects
                ratio = power * (moved.log_density - now.log_density)
                ratio += base.of_nodes[there] - base.of_nodes[here]
            self._metropolis(now, moved, power, ratio)

    def _metropolis(
        self, now: Particles, proposed: Particles, power: float, ratio: Array | float = 0.0
    ) -> None:
        ratio = ratio + power * (proposed.log_function - now.log_function)
        is_taken = -self.rng.exponential(size=len(now.nodes)) <= ratio
        now.accept(proposed, is_taken & (proposed.log_density > -np.inf))

    def _updated(
        self, update: Callable[..., Array], labels: Array, outliers: Array, nodes: Array,
        given: Array, base: Product, power: float,
    ) -> Particles:  # fmt: skip
        stop_if_abandoned()
        labels, outliers = labels.copy(), outliers.copy()
        log_base = np.ascontiguousarray(base.of_labels)
        densities = update(labels, outliers, nodes, given, log_base, float(power), self.rng)
        densities[np.isnan(densities)] = -np.inf
        weights = self.label_prior.of_function(labels)
        return Particles(labels, nodes.copy(), outliers, densities, weights)


def _nearest_nodes(values: Values, log_weights: Array) -> Array:
    """For each node, those within about one posterior standard deviation."""
    weights, n_nodes = np.exp(log_weights), len(log_weights)
    if not values:
        return np.broadcast_to(np.arange(n_nodes), (n_nodes, n_nodes))
    x = np.log(np.column_stack([value.reshape(n_nodes, -1) for value in values.values()]) + 1e-300)
    x = x / np.sqrt(weights @ (x - weights @ x) ** 2 + 1e-300)
    count = min(25 if x.shape[1] == 1 else 120, n_nodes)
    return np.asarray(KDTree(x).query(x, count)[1]).reshape(n_nodes, count)


class NoSupportError(Exception):
    """Not one particle had a positive probability."""


def temper(
    moves: Moves, start: Product, islands: int, size: int, most_steps: int
) -> tuple[Particles, Array]:
    """Particles of the posterior, island by island, and each island's log evidence.

    They are drawn from `start`, and the posterior is switched on gradually, with resampling and
    moves at each step. Islands never mix, so that their estimates are independent.
    """
    drawn = size * (1 if moves.label_prior.function is None else DRAWN_FOR_A_FUNCTION)
    particles, power = moves.draw(start, islands * drawn), 0.0
    possible = np.where(particles.log_density + particles.log_function > -np.inf, 0, -np.inf)
    particles, log_evidence = _resample(particles, possible.reshape(islands, -1), size, moves.rng)
    for steps in progress(range(1, most_steps + 1), "Tempering"):
        ratios = moves.log_posterior(particles) - start.log_probability(particles)
        ratios = ratios.reshape(islands, size)
        # Hurried where need be, and most toward the end, where the density varies least.
        step = max(_longest_step(ratios, 1 - power), (steps / most_steps) ** 2 - power)
        particles, increment = _resample(particles, step * ratios, size, moves.rng)
        power, log_evidence = 1.0 if step >= 1 - power else power + step, log_evidence + increment
        moves.step(particles, start.toward(moves.prior, power), power)
        if power == 1:
            break
    return particles, log_evidence


def systematic(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """`count` flat positions from each row of weights, as evenly as chance allows."""
    edges = weights.cumsum(1)
    steps = np.floor(count * (edges / edges[:, -1:]) + rng.random((len(edges), 1)))
    return np.repeat(np.arange(weights.size), np.diff(steps, prepend=0).astype(int).ravel())


def _longest_step(log_ratios: Array, remaining: float) -> float:
    """That keeps enough effective particles: on a coarse grid of logarithms, then on a fine one."""
    log_ratios, top = log_ratios - log_ratios.max(1, keepdims=True), np.log(remaining)
    for spacing in (4.0, 0.2):
        log_steps = top - spacing * np.arange(21)
        weights = np.exp(np.exp(log_steps)[:, None, None] * log_ratios)
        shares = (weights.sum(2) ** 2 / (weights * weights).sum(2)).sum(1) / log_ratios.size
        first = int(np.r_[shares[:-1] >= KEPT_SHARE, True].argmax())
        if first == 0:
            return remaining
        top = log_steps[first - 1]
    return float(np.exp(log_steps[first]))


def _resample(
    particles: Particles, log_weights: Array, count: int, rng: np.random.Generator
) -> tuple[Particles, Array]:
    """So many in each island; also returns the log of each island's mean weight."""
    islands, size = log_weights.shape
    log_total = log_sum_exp(log_weights)
    if (dead := log_total == -np.inf).all():
        raise NoSupportError
    # An island with no possible particle copies another, and keeps its weight of zero.
    source = np.where(dead, log_total.argmax(), np.arange(islands))
    chosen = systematic(np.exp(log_weights[source] - log_total[source, None]), count, rng)
    return particles.take(source[chosen // size] * size + chosen % size), log_total - np.log(size)
