"""The modes of a subject with many targets: finding them, then weighing them.

With hundreds of targets, a path from the prior freezes into whichever clusters form first, and can
miss a mode that is e^30 times heavier. So modes are searched for by breeding: the best ones so far
have their classes traded or regrown, and settle again. Each is then tempered from close by.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from ...data.arrays import Array, log_sum_exp
from .particles import Mover, Particles, Product
from .tempering import NoSupportError, systematic, temper

SAME_WITHIN = 0.08  # modes are one if their marginals differ by less, on average
WORTH_BREEDING = 40.0  # in log mass below the best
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
    def __init__(self, mover: Mover, brood: int, most: int) -> None:
        self.mover, self.brood, self.most = mover, brood, most
        self.found: list[Mode] = []
        self._settle(mover.draw(mover.prior, brood), np.linspace(0.1, 1, 12))

    def search(self, patience: int) -> None:
        """Breed until so many generations in a row have brought nothing better."""
        best, idle = self.found[0].log_mass, 0
        for _ in range(MOST_GENERATIONS):
            ranks = np.minimum(self.mover.rng.geometric(0.4, self.brood), len(self.found)) - 1
            parents = Particles.joined([self.found[rank].member for rank in ranks])
            children = np.array([self._mutated(labels) for labels in parents.labels])
            self._settle(self.mover.at(children, parents.nodes, parents.strays), np.ones(3))
            better = self.found[0].log_mass > best + BETTER_BY
            best, idle = (self.found[0].log_mass, 0) if better else (best, idle + 1)
            if idle >= patience:
                break

    def weigh(self, size: int) -> tuple[Particles, Array]:
        """One island: particles of the posterior, and its log evidence.

        A particle counts by how much its own start, among all starts, claims it. These shares sum
        to 1, so that nothing is counted twice where the modes overlap.
        """
        mover, least = self.mover, self.found[0].log_mass - WORTH_WEIGHING
        starts = [self._near(mode) for mode in self.found if mode.log_mass >= least]
        parts, log_weights = [], []
        for number, start in enumerate(starts):
            with suppress(NoSupportError):
                particles, log_evidence = temper(mover, start, 1, size)
                claims = np.array([other.log_probability(particles) for other in starts]) / 2
                parts.append(particles)
                log_weights.append(log_evidence + claims[number] - log_sum_exp(claims, axis=0))
        if not parts:
            raise NoSupportError
        flat = np.concatenate(log_weights)[None]
        chosen = systematic(np.exp(flat - flat.max()), size, mover.rng)
        return Particles.joined(parts).take(chosen), log_sum_exp(flat) - np.log(size)

    def _near(self, mode: Mode) -> Product:
        """A start that looks like the mode, and allows whatever the prior allows."""
        prior = self.mover.prior
        near = np.bincount(
            self.mover.neighbours[mode.member.nodes[0]], minlength=len(prior.of_nodes)
        )
        with np.errstate(divide="ignore"):
            return Product(
                np.log(0.99 * mode.marginals + 0.01 * np.exp(prior.of_labels)),
                np.log(0.9 * near / near.sum() + 0.1 * np.exp(prior.of_nodes) + 1e-300),
            )

    def _mutated(self, labels: Array) -> Array:
        mover, rng, child = self.mover, self.mover.rng, labels.copy()
        if rng.random() < 0.5:  # some classes trade their clusters
            count = rng.integers(2, min(mover.n_classes, 4) + 1)
            traded = rng.choice(mover.n_classes, count, replace=False)
            names = np.arange(mover.n_classes)
            names[traded] = np.roll(traded, 1)
            child[:] = names[labels]
        else:  # one class joins another, and perhaps starts afresh around some target
            moved, host = rng.choice(mover.n_classes, 2, replace=False)
            by_place = mover.coords.size > 0 and rng.random() < 0.5
            child[(labels == moved) & (not by_place)] = host
            x = mover.coords if by_place else mover.updates.places
            nearest = np.argsort(((x - x[rng.integers(mover.n)]) ** 2).sum(1))
            child[nearest[: int((mover.n / 2) ** rng.uniform(0.3, 1))]] = moved
        return np.where(mover.prior.of_labels[np.arange(mover.n), child] > -np.inf, child, labels)

    def _settle(self, scouts: Particles, powers: Array) -> None:
        """Let scouts sink into modes, and look longer at those that promise most."""
        for power in powers:
            self.mover.sweep(scouts, self.mover.prior, power, times=4)
        glimpses = np.array([mode.log_mass for mode in self._look(scouts, 4)])
        if not np.isfinite(glimpses.max()) and not self.found:
            raise NoSupportError
        promising = np.argsort(-glimpses)[: max(2, self.brood // 4)]
        scouts = scouts.take(promising[np.isfinite(glimpses[promising])])
        self.mover.sweep(scouts, self.mover.prior, 1.0, times=15)
        for mode in self._look(scouts, 16):
            self._add(mode)
        self.found.sort(key=lambda mode: -mode.log_mass)
        least = self.found[0].log_mass - WORTH_BREEDING
        self.found = [mode for mode in self.found[: self.most] if mode.log_mass > least]

    def _look(self, scouts: Particles, sweeps: int) -> list[Mode]:
        mover, count = self.mover, len(scouts.nodes)
        marginals, heights = np.zeros((count, mover.n, mover.n_classes)), np.zeros(count)
        for _ in range(sweeps):
            mover.sweep(scouts, mover.prior, 1.0)
            marginals += (scouts.labels[..., None] == np.arange(mover.n_classes)) / sweeps
            heights += (
                scouts.log_density + scouts.log_function + mover.prior.log_probability(scouts)
            )
        return [
            Mode(scouts.take(np.array([k])), marginals[k], heights[k] / sweeps)
            for k in range(count)
        ]

    def _add(self, new: Mode) -> None:
        for mode in self.found:
            if np.abs(mode.marginals - new.marginals).sum(1).mean() / 2 < SAME_WITHIN:
                if new.log_mass > mode.log_mass:
                    mode.member, mode.marginals = new.member, new.marginals
                    mode.mean_log_posterior = new.mean_log_posterior
                return
        self.found.append(new)
