"""Independent estimates of one subject's posterior, combined.

An island is a population of particles with an estimate of the evidence. Islands count by that
evidence, and their disagreement is the Monte Carlo error.
"""

from typing import NamedTuple

import numpy as np

from ...data.arrays import Array, log_sum_exp
from .particles import Moves, Particles, systematic

RECORDS = 12  # of each particle, whenever the islands are explored


class Sample(NamedTuple):
    labels: Array  # (distinct configurations, targets)
    weights: Array
    marginals: Array  # (targets, classes)
    error: Array  # (targets,)
    of_nodes: Array  # their posterior probabilities
    log_evidence: float
    evidence_error: float  # of that logarithm
    coverage: float  # the posterior probability of all the configurations in the sample


class Islands:
    """The islands so far, and the configurations recorded from each."""

    def __init__(self, moves: Moves) -> None:
        self.moves = moves
        self.populations: list[Particles] = []
        self.log_evidence = np.empty(0)
        self.tallies = np.empty((0, moves.n, moves.n_classes))
        self.records: list[tuple[Array, Array, Array]] = []  # islands, labels, nodes

    @property
    def weights(self) -> Array:
        return np.exp(self.log_evidence - log_sum_exp(self.log_evidence))

    def add(self, particles: Particles, log_evidence: Array) -> None:
        count = len(log_evidence)
        islands = len(self.log_evidence) + np.arange(count).repeat(len(particles.nodes) // count)
        self.populations.append(particles)
        self.log_evidence = np.r_[self.log_evidence, log_evidence]
        self.tallies = np.pad(self.tallies, [(0, count), (0, 0), (0, 0)])
        self._record(islands, particles)

    def explore(self, count: int, spacing: int) -> None:
        """Move on at the posterior itself, mostly on the islands that count and are least seen."""
        moves, everyone = self.moves, Particles.joined(self.populations)
        size = len(everyone.nodes) // len(self.log_evidence)
        wanted, seen = np.sqrt(self.weights), self.tallies[:, 0].sum(1)
        lacking = np.maximum(wanted / wanted.sum() * (seen.sum() + RECORDS * count) - seen, 0)
        chosen = systematic(lacking.repeat(size)[None], count, moves.rng)
        particles = everyone.take(chosen)
        for _ in range(RECORDS):
            moves.sweep(particles, moves.prior, 1.0, times=spacing)
            moves.exchange_classes(particles, moves.prior, 1.0)
            self._record(chosen // size, particles)

    def error(self) -> Array:
        """For each target, by the jackknife over islands."""
        count = len(self.log_evidence)
        others = np.where(np.eye(count), -np.inf, self.log_evidence)
        if not np.isfinite(others.max(1)).all():
            return np.full(self.moves.n, 0.5)
        without = np.tensordot(np.exp(others - log_sum_exp(others)[:, None]), self._marginals, 1)
        return np.asarray(np.minimum(np.sqrt((count - 1) * without.var(0)).max(-1), 0.5))

    def error_between(self, groups: int) -> Array:
        """From the spread of a few `groups` of islands that took turns.

        Where one group has all the evidence, the error is that of one group and not of their mean.
        """
        turns = self.log_evidence.reshape(-1, groups)
        log_totals = log_sum_exp(turns, axis=0)
        if not np.isfinite(log_totals).all():
            return np.full(self.moves.n, 0.5)
        marginals = self._marginals.reshape(*turns.shape, self.moves.n, -1)
        each = np.einsum("tg,tgnc->gnc", np.exp(turns - log_totals), marginals)
        shares = np.exp(log_totals - log_sum_exp(log_totals))
        return np.asarray(np.minimum(each.std(0, ddof=1).max(-1) * np.linalg.norm(shares), 0.5))

    def sample(self) -> Sample:
        islands, labels, nodes = map(np.concatenate, zip(*self.records, strict=True))
        each = (self.weights / self.tallies[:, 0].sum(1))[islands]
        kept = each > 1e-16
        distinct, which = np.unique(labels[kept].view(f"V{self.moves.n}"), return_inverse=True)
        # Of what one island saw, the share that others saw too is what they cover (Good, Turing).
        count, which = len(self.log_evidence), which.ravel()
        witnesses = np.bincount(np.unique(which * count + islands[kept]) // count)
        alive = self.weights > 0
        return Sample(
            distinct.view(np.int8).reshape(-1, self.moves.n),
            np.bincount(which, each[kept]),
            np.tensordot(self.weights, self._marginals, 1),
            self.error(),
            np.bincount(nodes, each, self.moves.n_nodes),
            float(self.weights[alive] @ self.log_evidence[alive]),
            float(np.sqrt(count * self.weights.var(ddof=1))),
            float(each[kept] @ (witnesses[which] > 1)),
        )

    def _record(self, islands: Array, particles: Particles) -> None:
        self.records.append((islands, particles.labels.copy(), particles.nodes.copy()))
        cells = (islands[:, None] * self.moves.n + np.arange(self.moves.n)) * self.moves.n_classes
        counts = np.bincount((cells + particles.labels).ravel(), minlength=self.tallies.size)
        self.tallies += counts.reshape(self.tallies.shape)

    @property
    def _marginals(self) -> Array:
        return np.asarray(self.tallies / self.tallies.sum(-1, keepdims=True))
