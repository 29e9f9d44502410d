"""A population of one subject's configurations, and the moves that keep its distribution."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ...data.arrays import Array, log_sum_exp, stop_if_abandoned
from ...data.cohort import Targets
from ..label_prior import LabelPrior
from ..predictive import Predictive


@dataclass
class Particles:
    labels: Array  # (particles, targets)
    nodes: Array  # (particles,): each has its own value of the kernel's parameters
    strays: Array  # (particles, targets or 0): under heavy tails
    log_density: Array
    log_function: Array  # the part of the label prior that is no product over targets

    @staticmethod
    def joined(parts: "list[Particles]") -> "Particles":
        return Particles(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def take(self, which: Array) -> "Particles":
        return Particles(*(values[which] for values in vars(self).values()))

    def accept(self, proposed: "Particles", where: Array) -> None:
        for name, values in vars(self).items():
            values[where] = getattr(proposed, name)[where]


class Product(NamedTuple):
    """A distribution under which the labels and the node are all independent."""

    of_labels: Array  # log probabilities: (targets, classes)
    of_nodes: Array

    def log_probability(self, particles: Particles) -> Array:
        each = self.of_labels[np.arange(len(self.of_labels)), particles.labels]
        return np.asarray(each.sum(1) + self.of_nodes[particles.nodes])

    def toward(self, other: "Product", share: float) -> "Product":
        if share == 1 or self is other:
            return other
        return Product(*((1 - share) * a + share * b for a, b in zip(self, other, strict=True)))


class Mover:
    """Moves under base x density^power x any prior function. The posterior has base `prior`."""

    def __init__(
        self, nodes: Predictive, targets: Targets, rows: Array, prior: LabelPrior, seed: int
    ) -> None:
        self.nodes, self.label_prior, self.rng = nodes, prior, np.random.default_rng(seed)
        self.coords = targets.coords[rows]
        self.updates = nodes.updates(targets, rows, prior.ties(targets.positions[rows]))
        factors = prior.of_targets(rows) + self.updates.hint
        totals = log_sum_exp(factors)
        self.prior = Product(factors - totals[:, None], nodes.log_weights[0])
        self.log_total = float(totals.sum())  # what the evidence loses by normalising that
        self.n, self.n_classes = factors.shape
        self.neighbours = _nearest_nodes(nodes)

    def draw(self, source: Product, count: int) -> Particles:
        noise = self.rng.gumbel(size=(count, self.n, self.n_classes))
        nodes = self.rng.choice(self.nodes.n_nodes, count, p=np.exp(source.of_nodes))
        return self.at((source.of_labels + noise).argmax(-1).astype(np.int8), nodes)

    def at(self, labels: Array, nodes: Array, strays: Array | None = None) -> Particles:
        if strays is None:
            doubts = self.updates.doubts
            strays = self.rng.random((len(nodes), len(doubts))) < doubts
        return self._swept(labels, nodes, strays, np.arange(0), self.prior, 1.0)

    def sweep(self, particles: Particles, base: Product, power: float, times: int = 1) -> None:
        """Updates of single targets, then one step of the kernel's parameters."""
        order = np.concatenate([self.rng.permutation(self.n) for _ in range(times)])
        # The updates know nothing of a prior function, so they are proposals, and kept short.
        pieces = 1 if self.label_prior.function is None else min(4 * times, len(order))
        for piece in np.array_split(order, pieces):
            now = particles.labels, particles.nodes, particles.strays
            self._metropolis(particles, self._swept(*now, piece, base, power), 0.0)
        if self.nodes.n_nodes > 1:
            here, near = particles.nodes, self.neighbours
            there = near[here, self.rng.integers(near.shape[1], size=len(here))]
            there = np.where((near[there] == here[:, None]).any(1), there, here)  # for symmetry
            self._propose(
                particles, self.at(particles.labels, there, particles.strays), base, power
            )

    def exchange_classes(self, particles: Particles, base: Product, power: float) -> None:
        """Two clusters of targets trade classes, which no single target would dare."""
        labels, shape = particles.labels, (len(particles.nodes), 1)
        first = self.rng.integers(self.n_classes, size=shape)
        second = (first + self.rng.integers(1, self.n_classes, size=shape)) % self.n_classes
        traded = np.where(labels == first, second, np.where(labels == second, first, labels))
        # Known labels stay, so that a trade remains possible beside them.
        traded = np.where((base.of_labels > -np.inf).sum(1) > 1, traded, labels).astype(np.int8)
        self._propose(particles, self.at(traded, particles.nodes, particles.strays), base, power)

    def _propose(self, now: Particles, proposed: Particles, base: Product, power: float) -> None:
        with np.errstate(invalid="ignore"):  # between two impossible states, NaN rejects
            ratio = power * (proposed.log_density - now.log_density)
            ratio += base.log_probability(proposed) - base.log_probability(now)
        self._metropolis(now, proposed, ratio)

    def _metropolis(self, now: Particles, proposed: Particles, ratio: Array | float) -> None:
        stuck = now.log_function == -np.inf
        ratio = ratio + proposed.log_function - np.where(stuck, 0, now.log_function)
        now.accept(proposed, stuck | (-self.rng.exponential(size=len(now.nodes)) <= ratio))

    def _swept(
        self, labels: Array, nodes: Array, strays: Array, order: Array, base: Product, power: float
    ) -> Particles:
        stop_if_abandoned()
        labels, strays, log_base = (
            labels.copy(),
            strays.copy(),
            np.ascontiguousarray(base.of_labels),
        )
        densities = self.updates.sweep(
            labels, strays, nodes, order, log_base, float(power), self.rng
        )
        densities[np.isnan(densities)] = -np.inf
        weights = self.label_prior.of_function(labels)
        return Particles(labels, nodes.copy(), strays, densities, weights)


def _nearest_nodes(nodes: Predictive) -> Array:
    """For each node, those within about one posterior standard deviation."""
    if not nodes.values:
        return np.broadcast_to(np.arange(nodes.n_nodes), (nodes.n_nodes,) * 2)
    values = np.column_stack([value.reshape(nodes.n_nodes, -1) for value in nodes.values.values()])
    x, weights = np.log(values + 1e-300), np.exp(nodes.log_weights[0])
    x = x / np.sqrt(weights @ (x - weights @ x) ** 2 + 1e-300)
    count = min(25 if x.shape[1] == 1 else 120, len(x))
    return np.asarray(KDTree(x).query(x, count)[1]).reshape(len(x), count)
