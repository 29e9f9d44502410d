"""The closed form's `Updates`: of single targets, and of clusters."""

from collections.abc import Callable

import numpy as np

from ...data.arrays import Array
from ..label_prior import PriorTerms
from .clusters import MOST_MATCHED, Plan, Scratch, regroup
from .gibbs import Model, State, sweep
from .updates import SubjectPsi, Updates

SMALLEST_BLOCK = 4  # targets
AMONG_THREE = 0.3  # the share of reallocations among three classes; the others are among two

# What the compiled loops take first.
type Subject = tuple[Model, PriorTerms, Array, Array, State, Array, Array]


class ConjugateUpdates(Updates):
    def __init__(self, model: Model, psi: SubjectPsi, terms: PriorTerms, coords: Array) -> None:
        self.model, self.psi, self.terms = model, psi, terms
        (n, p), k = model.rows.shape, len(model.dof)
        self.state, self.scratch = State.empty(model, spatial=psi.spatial), Scratch.empty(n, k)
        self.label_proposal, self.outlier_proposal = np.zeros((n, k)), np.empty(0)
        # What makes targets go together: their places, or else their features.
        self.places = coords if psi.spatial else model.rows[:, model.inverse_r.shape[-1] :]
        # A matching among more classes would take longer than the rest of a step.
        self.n_matched = int(min(k, MOST_MATCHED, 1 + np.log2(n * k)))
        self.nanoseconds = 4 * n * ((k + 4) * (55 + p**2 / 2) + psi.spatial * n**2 / 8)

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
        plan = self._plan((log_base > -np.inf).sum(1) == 1, rng)

        def run(part: Array, given: Subject) -> Array:
            shape = len(part), len(plan.n_targets), max(plan.n_targets.max(), MOST_MATCHED) + 1
            return regroup(*given, part, plan, power, rng.random(shape), self.scratch)

        return self._in_runs(run, labels, nodes, log_base)

    def _plan(self, is_known: Array, rng: np.random.Generator) -> Plan:
        """In a random order, so that together the moves are reversible too."""
        n, k = self.label_proposal.shape
        used = min(k, n)  # classes, at most
        if self.psi.spatial:  # clusters are local there, and whole classes are dear to move
            count, matchings, in_whole = 2 * used, int(rng.random() < 0.3), 0.0
        else:
            count, matchings, in_whole = used // 2 + 1, max(used // self.n_matched, 1), 0.75
        is_matching = rng.permutation(count := count + matchings) < matchings
        # A block is all targets, or the nearest to one of them, in a number that is even in logs.
        shrinking = rng.random(count) * (rng.random(count) >= in_whole)
        sizes = (n * min(SMALLEST_BLOCK / n, 1) ** shrinking).round().astype(int) * ~is_matching
        n_classes = np.where(is_matching, self.n_matched, 2 + (rng.random(count) < AMONG_THREE))
        centres = self.places[rng.integers(n, size=count), None]
        ranks = ((self.places - centres) ** 2).sum(-1).argsort(1).argsort(1)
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
