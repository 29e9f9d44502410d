"""The modes of a subject with many targets: finding them, then weighing them.

With hundreds of targets, a path from the prior freezes into whichever clusters form first, and can
miss a mode that is e^30 times heavier. So a genetic search looks for modes: the best so far are
mutated, by exchanging or regrowing classes, and run on. Each is then tempered from close by.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from ...data.arrays import Array, log_sum_exp
from .particles import Moves, NoSupportError, Particles, Product, systematic, temper

SAME_WITHIN = 0.08  # modes are one if their marginals differ by less, on average
WORTH_MUTATING = 40.0  # in log mass below the best
WORTH_WEIGHING = 9.0
BETTER_BY = 3.0
MOST_GENERATIONS = 60


@dataclass
class Mode:
    member: Particles  # one
    marginals: Array  # (targets, classes)
    mean_log_posterior: float

    @property
    def log_mass(self) -> float:
        """Roughly: the entropy is that of independent targets."""
        return self.mean_log_posterior + float(entr(self.marginals).sum())


class Modes:
    def __init__(self, moves: Moves, population: int, most: int) -> None:
        self.moves, self.population, self.most = moves, population, most
        self.found: list[Mode] = []
        self._run(moves.draw(moves.prior, population), np.linspace(0.1, 1, 12))

    def search(self, patience: int) -> None:
        """Mutate until so many generations in a row have brought nothing better."""
        best, idle = self.found[0].log_mass, 0
        for _ in range(MOST_GENERATIONS):
            ranks = np.minimum(self.moves.rng.geometric(0.4, self.population), len(self.found)) - 1
            parents = Particles.joined([self.found[rank].member for rank in ranks])
            children = np.array([self._mutated(labels) for labels in parents.labels])
            self._run(self.moves.at(children, parents.nodes, parents.outliers), np.ones(3))
            better = self.found[0].log_mass > best + BETTER_BY
            best, idle = (self.found[0].log_mass, 0) if better else (best, idle + 1)
            if idle >= patience:
                break

    def weigh(self, size: int) -> tuple[Particles, Array]:
        """One island: particles of the posterior, and its log evidence.

        A particle counts by how much its own start, among all starts, claims it. These shares sum
        to 1, so that nothing is counted twice where the modes overlap.
        """
        moves, least = self.moves, self.found[0].log_mass - WORTH_WEIGHING
        starts = [self._near(mode) for mode in self.found if mode.log_mass >= least]
        parts, log_weights = [], []
        for number, start in enumerate(starts):
            with suppress(NoSupportError):
                particles, log_evidence = temper(moves, start, 1, size)
                claims = np.array([other.log_probability(particles) for other in starts]) / 2
                parts.append(particles)
                log_weights.append(log_evidence + claims[number] - log_sum_exp(claims, axis=0))
        if not parts:
            raise NoSupportError
        flat = np.concatenate(log_weights)[None]
        chosen = systematic(np.exp(flat - flat.max()), size, moves.rng)
        return Particles.joined(parts).take(chosen), log_sum_exp(flat) - np.log(size)

    def _near(self, mode: Mode) -> Product:
        """A start that looks like the mode, and allows whatever the prior allows."""
        prior = self.moves.prior
        near = np.bincount(
            self.moves.neighbours[mode.member.nodes[0]], minlength=len(prior.of_nodes)
        )
        with np.errstate(divide="ignore"):
            return Product(
                np.log(0.99 * mode.marginals + 0.01 * np.exp(prior.of_labels)),
                np.log(0.9 * near / near.sum() + 0.1 * np.exp(prior.of_nodes) + 1e-300),
            )

    def _mutated(self, labels: Array) -> Array:
        moves, rng, child = self.moves, self.moves.rng, labels.copy()
        if rng.random() < 0.5:  # some classes trade their clusters
            count = rng.integers(2, min(moves.n_classes, 4) + 1)
            traded = rng.choice(moves.n_classes, count, replace=False)
            names = np.arange(moves.n_classes)
            names[traded] = np.roll(traded, 1)
            child[:] = names[labels]
        else:  # one class joins another, and perhaps starts afresh around some target
            moved, host = rng.choice(moves.n_classes, 2, replace=False)
            by_place = moves.coords.size > 0 and rng.random() < 0.5
            child[(labels == moved) & (not by_place)] = host
            x = moves.coords if by_place else moves.updates.places
            nearest = np.argsort(((x - x[rng.integers(moves.n)]) ** 2).sum(1))
            child[nearest[: int((moves.n / 2) ** rng.uniform(0.3, 1))]] = moved
        return np.where(moves.prior.of_labels[np.arange(moves.n), child] > -np.inf, child, labels)

    def _run(self, chains: Particles, powers: Array) -> None:
        """Run chains into modes, and longer those that seem heaviest."""
        for power in powers:
            self.moves.sweep(chains, self.moves.prior, power, times=4)
        log_masses = np.array([mode.log_mass for mode in self._summarise(chains, 4)])
        if not np.isfinite(log_masses.max()) and not self.found:
            raise NoSupportError
        promising = np.argsort(-log_masses)[: max(2, self.population // 4)]
        chains = chains.take(promising[np.isfinite(log_masses[promising])])
        self.moves.sweep(chains, self.moves.prior, 1.0, times=15)
        for mode in self._summarise(chains, 16):
            self._add(mode)
        self.found.sort(key=lambda mode: -mode.log_mass)
        least = self.found[0].log_mass - WORTH_MUTATING
        self.found = [mode for mode in self.found[: self.most] if mode.log_mass > least]

    def _summarise(self, chains: Particles, sweeps: int) -> list[Mode]:
        moves, count = self.moves, len(chains.nodes)
        marginals, totals = np.zeros((count, moves.n, moves.n_classes)), np.zeros(count)
        for _ in range(sweeps):
            moves.sweep(chains, moves.prior, 1.0)
            marginals += (chains.labels[..., None] == np.arange(moves.n_classes)) / sweeps
            totals += chains.log_density + chains.log_function + moves.prior.log_probability(chains)
        return [
            Mode(chains.take(np.array([k])), marginals[k], totals[k] / sweeps) for k in range(count)
        ]

    def _add(self, new: Mode) -> None:
        for mode in self.found:
            if np.abs(mode.marginals - new.marginals).sum(1).mean() / 2 < SAME_WITHIN:
                if new.log_mass > mode.log_mass:
                    mode.member, mode.marginals = new.member, new.marginals
                    mode.mean_log_posterior = new.mean_log_posterior
                return
        self.found.append(new)
