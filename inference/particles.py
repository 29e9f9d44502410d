"""A population of one subject's configurations, and the moves that keep its distribution."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ..data.arrays import Array, chunks, log_sum_exp
from ..data.cohort import Targets
from ..models.closed_form import not_positive_definite
from ..models.kernels import DistanceKernel
from ..models.sums import class_rho
from . import gibbs
from .label_prior import LabelPrior
from .predictive import Student
from .threads import stop_if_abandoned
from .workspace import Model, State


@dataclass
class Particles:
    labels: Array  # (particles, targets)
    nodes: Array  # (particles,): each has its own value of the kernel's parameters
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
        self, nodes: Student, targets: Targets, rows: Array, prior: LabelPrior, seed: int
    ) -> None:
        self.nodes, self.label_prior, self.rng = nodes, prior, np.random.default_rng(seed)
        factors = prior.of_targets(rows)
        self.prior = Product(factors - log_sum_exp(factors)[:, None], nodes.log_weights[0])
        self.n, self.n_classes = factors.shape
        self.model = Model.of(nodes, targets.features[rows])
        self.coords = targets.coords[rows]
        self.spatial = isinstance(nodes.kernel, DistanceKernel) and self.n > 1
        self.neighbours = _nearest_nodes(nodes)
        self._state = State.empty(self.model, spatial=self.spatial)
        if isinstance(nodes.kernel, DistanceKernel):
            self._gaps = nodes.kernel.gaps(self.coords[:, None] - self.coords)
            self._likeliest = nodes.log_weights[0].argmax(keepdims=True)
            self._likeliest_psi = self._correlations(self._likeliest)
            if np.linalg.eigvalsh(np.where(np.eye(self.n), 1, self._likeliest_psi)).min() < 1e-12:
                subject = targets.subject_ids[targets.subjects[rows[0]]]
                raise not_positive_definite(subject, nodes.kernel)

    def draw(self, source: Product, count: int) -> Particles:
        noise = self.rng.gumbel(size=(count, self.n, self.n_classes))
        nodes = self.rng.choice(self.nodes.n_nodes, count, p=np.exp(source.of_nodes))
        return self.at((source.of_labels + noise).argmax(-1).astype(np.int8), nodes)

    def at(self, labels: Array, nodes: Array) -> Particles:
        return self._swept(labels, nodes, np.arange(0), self.prior, 1.0)

    def sweep(self, particles: Particles, base: Product, power: float, times: int = 1) -> None:
        """Gibbs updates of single targets, then one step of the kernel's parameters."""
        order = np.concatenate([self.rng.permutation(self.n) for _ in range(times)])
        # The updates know nothing of a prior function, so they are proposals, and kept short.
        pieces = 1 if self.label_prior.function is None else min(4 * times, len(order))
        for piece in np.array_split(order, pieces):
            proposed = self._swept(particles.labels.copy(), particles.nodes, piece, base, power)
            self._metropolis(particles, proposed, 0.0)
        if self.nodes.n_nodes > 1:
            here, near = particles.nodes, self.neighbours
            there = near[here, self.rng.integers(near.shape[1], size=len(here))]
            there = np.where((near[there] == here[:, None]).any(1), there, here)  # for symmetry
            self._propose(particles, self.at(particles.labels, there), base, power)

    def exchange_classes(self, particles: Particles, base: Product, power: float) -> None:
        """Two clusters of targets trade classes, which no single target would dare."""
        labels, shape = particles.labels, (len(particles.nodes), 1)
        first = self.rng.integers(self.n_classes, size=shape)
        second = (first + self.rng.integers(1, self.n_classes, size=shape)) % self.n_classes
        traded = np.where(labels == first, second, np.where(labels == second, first, labels))
        # Known labels stay, so that a trade remains possible beside them.
        traded = np.where((base.of_labels > -np.inf).sum(1) > 1, traded, labels).astype(np.int8)
        self._propose(particles, self.at(traded, particles.nodes), base, power)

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
        self, labels: Array, nodes: Array, order: Array, base: Product, power: float
    ) -> Particles:
        stop_if_abandoned()
        distinct, slots = np.unique(nodes, return_inverse=True)
        densities, log_prior = np.empty(len(nodes)), np.ascontiguousarray(base.of_labels)
        for run in chunks(len(distinct), cells_each=self.n**2 * self.spatial, budget=1 << 19):
            own = np.flatnonzero((slots >= run.start) & (slots < run.stop))
            part, chances = labels[own], self.rng.random((len(own), len(order)))
            given = self.model, log_prior, self._psi(distinct[run]), self._state
            where = slots[own] - run.start, nodes[own]
            densities[own] = gibbs.sweep(*given, *where, part, order, float(power), chances)
            labels[own] = part
        densities[np.isnan(densities)] = -np.inf
        return Particles(labels, nodes.copy(), densities, self.label_prior.of_function(labels))

    def _psi(self, which: Array) -> Array:
        if isinstance(self.nodes.kernel, DistanceKernel):
            known = np.array_equal(which, self._likeliest)
            return self._likeliest_psi if known else self._correlations(which)
        values = {name: value[which] for name, value in self.nodes.values.items()}
        return np.ascontiguousarray(
            class_rho(self.nodes.kernel, values, len(which))[..., None, None]
        )

    def _correlations(self, which: Array) -> Array:
        kernel = self.nodes.kernel
        assert isinstance(kernel, DistanceKernel)
        values = {
            name: (value[which] if kernel.per_class else value[which, None])[:, :, None, None]
            for name, value in self.nodes.values.items()
        }
        return np.ascontiguousarray(kernel.between(self._gaps[None, None], values, np))


def _nearest_nodes(nodes: Student) -> Array:
    """For each node, those within about one posterior standard deviation."""
    if not nodes.values:
        return np.broadcast_to(np.arange(nodes.n_nodes), (nodes.n_nodes,) * 2)
    values = np.column_stack([value.reshape(nodes.n_nodes, -1) for value in nodes.values.values()])
    x, weights = np.log(values + 1e-300), np.exp(nodes.log_weights[0])
    x = x / np.sqrt(weights @ (x - weights @ x) ** 2 + 1e-300)
    count = min(25 if x.shape[1] == 1 else 120, len(x))
    return np.asarray(KDTree(x).query(x, count)[1]).reshape(len(x), count)
