"""Subjects with far targets, which are classified one by one and apart from the others.

So a slip of the hand in one target's values cannot move its neighbours. Its own values still count
for the target itself, as they may be right: a huge nodule is far from every class too.
"""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np

from ...data.arrays import Array, Batch, log_sum_exp
from ...inference._subsets import all_configurations
from ...inference.configurations import Component, Configurations, Job, Query, plan
from .stack import abridged, mixture_of

FEWEST_DRAWS = 4096
RUNNERS_UP = 7


def plan_apart(component: Component, query: Query, far: Array) -> list[Job]:
    """As `plan`. Where all of a subject's targets are far, the first stands for the rest."""
    targets, subjects = query.targets, query.targets.subjects
    if not far.any():
        return plan(component, query)
    apart, all_far = far.copy(), np.bincount(subjects, ~far) == 0
    apart[np.unique(subjects, return_index=True)[1][all_far]] = False
    counts = np.bincount(subjects, apart).astype(int)
    incomplete = np.bincount(subjects, targets.missing.any(1) & ~apart) > 0
    jobs = plan(component, query, np.flatnonzero(counts == 0))
    for count, kind in product(np.unique(counts[counts > 0]), [~incomplete, incomplete]):
        alike = np.flatnonzero(kind & (counts == count))
        jobs += plan(_Apart(component, apart, int(count)), query, alike)
    return jobs


@dataclass(frozen=True)
class _Apart:
    """A `Component` for subjects that each have `count` targets to set apart."""

    component: Component
    apart: Array  # (targets,)
    count: int

    def can_enumerate(self, query: Query, batch: Batch) -> bool:
        rest = Batch(batch.groups, self._sorted(batch)[0][:, : -self.count])
        return query.can_list(batch) and self.component.can_enumerate(_for_parts(query), rest)

    def configurations(self, query: Query, batch: Batch) -> Configurations:
        n, k = batch.rows.shape[1], len(query.prior.classes)
        (rows, places), for_parts = self._sorted(batch), _for_parts(query)
        rest = self.component.configurations(for_parts, Batch(batch.groups, rows[:, : -self.count]))
        alone, errors, evidence = self._one_by_one(for_parts, batch.groups, rows[:, -self.count :])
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
        return found if query.prior.function is None else _under_function(query, found)

    def _sorted(self, batch: Batch) -> tuple[Array, Array]:
        """Each subject's rows with those set apart last, and where each of its targets went."""
        order = np.argsort(self.apart[batch.rows], axis=1, kind="stable")
        return np.take_along_axis(batch.rows, order, 1), np.argsort(order, axis=1)

    def _one_by_one(self, query: Query, subjects: Array, rows: Array) -> tuple[Array, Array, Array]:
        """Each target's probabilities, error and log evidence, as a subject of its own."""
        marginals = np.empty((*rows.shape, len(query.prior.classes)))
        error, evidence = np.empty((2, *rows.shape))
        gaps = np.asarray(query.targets.missing[rows].any(-1))
        for which in (gaps, ~gaps):
            if which.any():
                singles = Batch(subjects[which.nonzero()[0]], rows[which, None])
                found = self.component.configurations(query, singles)
                marginals[which], error[which] = found.marginals[:, 0], found.error[:, 0]
                evidence[which] = found.log_evidence
        return marginals, error, evidence


def _for_parts(query: Query) -> Query:
    """A prior function takes whole configurations, so it is applied once the parts are joined."""
    return replace(query, prior=replace(query.prior, function=None))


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


def _under_function(query: Query, found: Configurations) -> Configurations:
    with np.errstate(divide="ignore"):
        logs = np.log(found.weights) + query.prior.of_function(found.labels)
    if (ruled_out := (log_ratio := log_sum_exp(logs)) == -np.inf).any():
        batch = found.batch.take(ruled_out)
        raise query.ruled_out(batch) if found.exact else query.no_support(batch)
    weights, classes = np.exp(logs - log_ratio[:, None]), range(len(query.prior.classes))
    noise = 0 if found.exact else 0.5 * np.linalg.norm(weights)
    return replace(
        found,
        weights=weights,
        marginals=np.stack([weights @ (found.labels == c) for c in classes], axis=-1),
        error=np.hypot(found.error, noise),
        log_evidence=found.log_evidence + log_ratio,
        find_top=None,
    )
