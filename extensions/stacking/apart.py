"""Subjects with far targets, which the paper's model then takes one by one and apart from the rest.

So a slip of the hand in one target's values cannot move its neighbours. Its own values still count
for the target itself, as they may be right: a huge nodule is far from every class too.
"""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np

from ...data.arrays import Array, Batch
from ...inference._subsets import all_configurations
from ...inference.configurations import (
    Component,
    Configurations,
    Job,
    Query,
    one_by_one,
    plan,
    reweighted,
)
from .stack import abridged, mixture_of

FEWEST_DRAWS = 4096
RUNNERS_UP = 7


def plan_apart(component: Component, query: Query) -> list[Job]:
    """As `plan`, in batches whose subjects each have as many of the query's far targets."""
    targets, subjects = query.targets, query.targets.subjects
    if query.far is None or not query.far.any():
        return plan(component, query)
    counts = np.bincount(subjects, query.far).astype(int)
    is_apart = query.far.copy()
    is_apart[np.unique(subjects, return_index=True)[1][counts == np.bincount(subjects)]] = False
    incomplete = np.bincount(subjects, targets.missing.any(1) & ~is_apart) > 0
    jobs = plan(component, query, np.flatnonzero(counts == 0))
    for count, kind in product(np.unique(counts[counts > 0]), [~incomplete, incomplete]):
        jobs += plan(component, query, np.flatnonzero(kind & (counts == count)))
    return jobs


@dataclass(frozen=True)
class Apart:
    """A `Component` around another, for the batches of `plan_apart`."""

    component: Component

    def can_enumerate(self, query: Query, batch: Batch) -> bool:
        if (count := _count_apart(query, batch)) == 0:
            return self.component.can_enumerate(query, batch)
        rest = Batch(batch.groups, _sorted(query, batch)[0][:, :-count])
        return query.can_list(batch) and self.component.can_enumerate(_for_parts(query), rest)

    def configurations(self, query: Query, batch: Batch) -> Configurations:
        if (count := _count_apart(query, batch)) == 0:
            return self.component.configurations(query, batch)
        n, k = batch.rows.shape[1], len(query.prior.classes)
        (rows, places), for_parts = _sorted(query, batch), _for_parts(query)
        rest = self.component.configurations(for_parts, Batch(batch.groups, rows[:, :-count]))
        alone, errors, evidence = one_by_one(
            Job(self.component, for_parts, Batch(batch.groups, rows[:, -count:]))
        )
        marginals, error = np.hstack([rest.marginals, alone]), np.hstack([rest.error, errors])
        found = replace(
            rest,
            batch=batch,
            marginals=np.take_along_axis(marginals, places[..., None], 1),
            error=np.take_along_axis(error, places, 1),
            log_evidence=rest.log_evidence + evidence.sum(1),
        )
        if rest.exact and query.can_list(batch):
            weights = [
                reduce(np.multiply.outer, chances, own).reshape((k,) * n).transpose(back).ravel()
                for own, chances, back in zip(rest.weights, alone, places, strict=True)
            ]
            found = replace(found, labels=all_configurations(n, k), weights=np.array(weights))
        else:
            found = _sampled(found, abridged(rest), alone[0], places[0], query.seed)
        if query.prior.function is None:
            return found
        return reweighted(query, found, query.prior.of_function(found.labels))


def _count_apart(query: Query, batch: Batch) -> int:
    """Where all of a subject's targets are far, the first stands for the rest."""
    far = 0 if query.far is None else query.far[batch.rows[0]].sum()
    return int(min(far, batch.rows.shape[1] - 1))


def _sorted(query: Query, batch: Batch) -> tuple[Array, Array]:
    """Each subject's rows with the far ones last, and where each of its targets went."""
    assert query.far is not None
    order = np.argsort(query.far[batch.rows], axis=1, kind="stable")
    return np.take_along_axis(batch.rows, order, 1), np.argsort(order, axis=1)


def _for_parts(query: Query) -> Query:
    """A prior function takes whole configurations, so it is applied once the parts are joined."""
    return replace(query, prior=replace(query.prior, function=None), needs_list=True)


def _sampled(
    found: Configurations, rest: Configurations, alone: Array, places: Array, seed: int
) -> Configurations:
    copies = -(-FEWEST_DRAWS // len(rest.labels))
    chances = np.random.default_rng(seed).random((copies * len(rest.labels), len(alone), 1))
    drawn = (chances >= alone.cumsum(1)[:, :-1]).sum(-1, dtype=np.int8)
    labels = np.hstack([rest.labels.repeat(copies, 0), drawn])[:, places]
    labels, weights = mixture_of([(labels, rest.weights.repeat(copies, 1) / copies)], np.ones(1))

    def top() -> tuple[Array, Array]:
        """The rest's, with the far targets at their best or with one of them at its second."""
        (own, probabilities), each = rest.top, np.arange(len(alone))
        second, best = np.argsort(alone, axis=1)[:, -2:].T.astype(np.int8)
        closest = np.argsort(-alone[each, second] / alone[each, best])[:RUNNERS_UP]
        ends = np.vstack([best, np.where(each == closest[:, None], second, best)])
        pairs = np.hstack([own.repeat(len(ends), 0), np.tile(ends, (len(own), 1))])
        return pairs[:, places], np.kron(probabilities, alone[each, ends].prod(1))

    coverage = rest.coverage * float(alone.max(1).prod())
    return replace(
        found,
        labels=labels,
        exact=False,
        weights=weights,
        coverage=coverage,
        find_top=top,
    )
