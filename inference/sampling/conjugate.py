"""The closed form's `Updates`: of single targets, and of clusters."""

from collections.abc import Callable

import numpy as np

from ...data.arrays import Array
from ..label_prior import PriorTerms
from .clusters import MOST_MATCHED, Plan, Scratch, regroup
from .gibbs import Model, State, sweep
from .updates import SubjectPsi, Updates
from .windows import window_of

SMALLEST_BLOCK = 4  # targets
AMONG_THREE = 0.3  # the share of reallocations among three classes; the others are among two

# Under a kernel of distance, clusters move within a few windows at each step.
SMALLEST_WINDOW = 24  # targets
LARGEST_WINDOW = 0.8  # of the subject; beyond that, all of it is taken
MOST_WINDOWS = 3
WINDOW_WORK = 0.5  # each one's moves, beside those of the whole subject

# What the compiled loops take first.
type Subject = tuple[Model, PriorTerms, Array, Array, State, Array, Array]


class ConjugateUpdates(Updates):
    def __init__(self, model: Model, psi: SubjectPsi, terms: PriorTerms, coords: Array) -> None:
        self.model, self.psi, self.terms = model, psi, terms
        n, k = model.rows.shape[1], len(model.dof)
        self.state, self.scratch = State.empty(model, spatial=psi.spatial), Scratch.empty(n, k)
        self.label_proposal, self.outlier_proposal = np.zeros((n, k)), np.empty(0)
        # What makes targets go together: their places, or else their features.
        self.places = coords if psi.spatial else model.rows[0, :, model.inverse_r.shape[-1] :]
        # A matching among more classes would take longer than the rest of a step.
        self.n_matched = int(min(k, MOST_MATCHED, 1 + np.log2(n * k)))
        self.nanoseconds = self._nanoseconds(n)

    def _nanoseconds(self, n: int) -> float:
        k, p = len(self.model.dof), self.model.rows.shape[2]
        # Of a sweep and a regrouping, for so many targets.
        return float(4 * n * ((k + 4) * (55 + p**2 / 2) + self.psi.spatial * n**2 / 8))

    def sweep(
        self, labels: Array, outliers: Array, nodes: Array, order: Array, log_base: Array,
        power: float, rng: np.random.Generator,
    ) -> Array:  # fmt: skip
        def run(part: Array, given: Subject) -> Array:
            return sweep(*given, part, order, power, rng.random((len(part), len(order))))

        return self._in_runs(run, labels, nodes, log_base)

    def regroup(
        self, labels: Array, outliers: Array, nodes: Array, densities: Array, log_base: Array,
        power: float, rng: np.random.Generator,
    ) -> Array:  # fmt: skip
        is_known = (log_base > -np.inf).sum(1) == 1
        for inside in self._windows(rng):
            plan = self._plan(inside, is_known[inside], rng)

            def run(part: Array, given: Subject, plan: Plan = plan) -> Array:
                shape = len(part), len(plan.n_targets), max(plan.n_targets.max(), MOST_MATCHED) + 1
                return regroup(*given, part, plan, power, rng.random(shape), self.scratch)

            if len(inside) == len(is_known):
                densities = self._in_runs(run, labels, nodes, log_base)
            else:
                densities = densities + self._in_window(inside, run, labels, nodes, log_base, power)
        return densities

    def _windows(self, rng: np.random.Generator) -> list[Array]:
        """The targets nearest to some, in a number that is even in logs."""
        n = len(self.places)
        size = round(n * (SMALLEST_WINDOW / n) ** rng.random()) if self.psi.spatial else n
        if size > LARGEST_WINDOW * n:
            return [np.arange(n)]
        nearest = _nearest_first(self.places, min(n // size, MOST_WINDOWS), rng)
        return list(np.sort(nearest[:, :size]))

    def _in_window(
        self, inside: Array, run: Callable[[Array, Subject], Array], labels: Array, nodes: Array,
        log_base: Array, power: float,
    ) -> Array:  # fmt: skip
        """As `_in_runs`, but returns the changes of the log densities."""
        changes, first, each = np.zeros(len(nodes)), np.zeros(1, int), np.arange(len(inside))
        for own, psi, slots in self.psi.in_runs(nodes):
            for particle, slot in zip(own, slots, strict=True):
                old = labels[particle]
                window = window_of(inside, old, self.model, nodes[particle], psi[slot], self.terms)
                if window is None:
                    continue
                base, part = log_base[inside] + power * window.agreement, old[inside][None]
                state = State.empty(window.model, spatial=True)
                given = window.model, window.terms, base, window.psi, state, first, first
                before = sweep(*given, part, each[:0], power, np.empty((1, 0)))[0]
                change = run(part, given)[0] - before
                agreement = window.agreement[each, part[0]] - window.agreement[each, old[inside]]
                changes[particle], labels[particle, inside] = change + agreement.sum(), part[0]
        return changes

    def _plan(self, inside: Array, is_known: Array, rng: np.random.Generator) -> Plan:
        """In a random order, so that together the moves are reversible too."""
        n, k = len(inside), len(self.model.dof)
        used = min(k, n)  # classes, at most
        if self.psi.spatial:  # clusters are local there, and whole classes are dear to move
            rounds = max(
                int(WINDOW_WORK * self._nanoseconds(len(self.places)) / self._nanoseconds(n)), 1
            )
            count, matchings, in_whole = 2 * used * rounds, rng.binomial(rounds, 0.3), 0.0
        else:
            count, matchings, in_whole = used // 2 + 1, max(used // self.n_matched, 1), 0.75
        is_matching = rng.permutation(count := count + matchings) < matchings
        # A block is all targets, or the nearest to one of them, in a number that is even in logs.
        shrinking = rng.random(count) * (rng.random(count) >= in_whole)
        sizes = (n * min(SMALLEST_BLOCK / n, 1) ** shrinking).round().astype(int) * ~is_matching
        n_classes = np.where(is_matching, self.n_matched, 2 + (rng.random(count) < AMONG_THREE))
        ranks = _nearest_first(self.places[inside], count, rng).argsort(1)
        # Known labels are put back first, so that their clusters can follow them.
        turns = rng.random((count, n)) - is_known + 2 * (ranks >= sizes[:, None])
        return Plan(
            rng.random((count, k)).argsort(1), n_classes.clip(max=k), turns.argsort(1), sizes
        )

    def _in_runs(
        self, run: Callable[[Array, Subject], Array], labels: Array, nodes: Array, log_base: Array
    ) -> Array:
        densities = np.empty(len(nodes))
        for own, psi, slots in self.psi.in_runs(nodes):
            given = self.model, self.terms, log_base, psi, self.state, slots, nodes[own]
            densities[own] = run(part := labels[own], given)
            labels[own] = part
        return densities


def _nearest_first(places: Array, count: int, rng: np.random.Generator) -> Array:
    """(count, targets): all the targets, by their distance from one that is drawn for each row."""
    centres = places[rng.integers(len(places), size=count), None]
    return np.asarray(((places - centres) ** 2).sum(-1).argsort(1))
