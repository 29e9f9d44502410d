"""Subjects with far targets, which are classified one by one and apart from the others.

So a slip of the hand in one target's values cannot move its neighbours. Its own values still count
for the target itself, as they may be right: a huge nodule is far from every class too.
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ...data.arrays import Array, Batch, log_sum_exp
from ...data.cohort import Targets
from ..configurations import Configurations, Job, Source, abridged, merged
from ..label_prior import LabelPrior
from ..labelings import all_configurations
from ..predictive import MOST_CONFIGURATIONS

FEWEST_DRAWS = 4096
RUNNERS_UP = 7


def jobs_apart(whole: Source, parts: Source, far: Array, seed: int) -> list[Job]:
    """`parts` is as `whole` without any prior function, which takes whole configurations."""
    subjects = whole.targets.subjects
    counts = np.bincount(subjects, far).astype(int) * (np.bincount(subjects) > 1)
    jobs = whole.jobs(np.flatnonzero(counts == 0))
    for count in np.unique(counts[counts > 0]):
        split = _Split(whole.targets, whole.prior, parts, far, int(count), seed)
        jobs += split.jobs(np.flatnonzero(counts == count))
    return jobs


@dataclass(frozen=True)
class _Split(Source):
    targets: Targets
    prior: LabelPrior
    parts: Source
    far: Array
    n_far: int  # in each of the subjects
    seed: int
    has_gaps: bool = False

    def for_missing_values(self, n: int) -> Source:
        return replace(self, has_gaps=True)

    def _of_rest(self, n: int) -> tuple[Source, int]:
        """Its source, and its size. If all targets are far, the first stands for the rest."""
        size = max(n - self.n_far, 1)
        return self.parts.for_missing_values(size) if self.has_gaps else self.parts, size

    def can_enumerate(self, n: int) -> bool:
        few = len(self.prior.classes) ** n <= MOST_CONFIGURATIONS
        source, size = self._of_rest(n)
        return bool(few and source.can_enumerate(size))

    def solve(self, batch: Batch) -> Configurations:
        n, k = batch.rows.shape[1], len(self.prior.classes)
        order = np.argsort(self.far[batch.rows], axis=1, kind="stable")
        places = np.argsort(order, axis=1)
        rows, (source, size) = np.take_along_axis(batch.rows, order, 1), self._of_rest(n)
        rest = source.solve(Batch(batch.groups, rows[:, :size]))
        alone, errors, evidence = self._alone(batch.groups, rows[:, size:])
        marginals, error = np.hstack([rest.marginals, alone]), np.hstack([rest.error, errors])
        found = replace(
            rest,
            batch=batch,
            marginals=np.take_along_axis(marginals, places[..., None], 1),
            error=np.take_along_axis(error, places, 1),
            log_evidence=rest.log_evidence + evidence.sum(1),
        )
        if self.can_enumerate(n):
            weights = [
                reduce(np.multiply.outer, chances, own).reshape((k,) * n).transpose(back).ravel()
                for own, chances, back in zip(rest.weights, alone, places, strict=True)
            ]
            found = replace(found, labels=all_configurations(n, k), weights=np.array(weights))
        else:
            found = self._sampled(found, abridged(rest), alone[0], places[0])
        return found if self.prior.function is None else self._under_function(found)

    def _alone(self, subjects: Array, rows: Array) -> tuple[Array, Array, Array]:
        """Each target's probabilities, error and log evidence, as a subject of its own."""
        marginals = np.empty((*rows.shape, len(self.prior.classes)))
        error, evidence = np.empty((2, *rows.shape))
        gaps = np.asarray(self.targets.missing[rows].any(-1))
        for which in (gaps, ~gaps):
            if which.any():
                source = self.parts.for_missing_values(1) if which is gaps else self.parts
                found = source.solve(Batch(subjects[which.nonzero()[0]], rows[which, None]))
                marginals[which], error[which] = found.marginals[:, 0], found.error[:, 0]
                evidence[which] = found.log_evidence
        return marginals, error, evidence

    def _sampled(
        self, found: Configurations, rest: Configurations, alone: Array, places: Array
    ) -> Configurations:
        copies = -(-FEWEST_DRAWS // len(rest.labels))
        chances = np.random.default_rng(self.seed).random(
            (copies * len(rest.labels), len(alone), 1)
        )
        drawn = (chances >= alone.cumsum(1)[:, :-1]).sum(-1, dtype=np.int8)
        labels = np.hstack([rest.labels.repeat(copies, 0), drawn])[:, places]
        labels, weights = merged([(labels, rest.weights.repeat(copies, 1) / copies)], np.ones(1))

        def leaders() -> tuple[Array, Array]:
            """The rest's, with the far targets at their best or with one of them at its second."""
            (own, probabilities), each = rest.leaders, np.arange(len(alone))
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
            find_leaders=leaders,
        )

    def _under_function(self, found: Configurations) -> Configurations:
        with np.errstate(divide="ignore"):
            logs = np.log(found.weights) + self.prior.of_function(found.labels)
        if (ruled_out := (gain := log_sum_exp(logs)) == -np.inf).any():
            batch = found.batch.take(ruled_out)
            raise self.ruled_out(batch) if found.exact else self.no_support(batch)
        weights, classes = np.exp(logs - gain[:, None]), range(len(self.prior.classes))
        noise = 0 if found.exact else 0.5 * np.linalg.norm(weights)
        return replace(
            found,
            weights=weights,
            marginals=np.stack([weights @ (found.labels == c) for c in classes], axis=-1),
            error=np.hypot(found.error, noise),
            log_evidence=found.log_evidence + gain,
            find_leaders=None,
        )
