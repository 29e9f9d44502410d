"""The probabilities of new subjects' configurations (eq. 20), which every decision reads.

Any model gives them as a `Component`. `plan` divides a table's subjects into jobs for it, and
`ConfigurationPosterior` runs those and keeps the results.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..data.arrays import Array, Batch, chunks, in_threads
from ..data.cohort import Targets
from ..data.errors import InputError, listing, progress
from ._subsets import all_configurations, marginalise
from .label_prior import LabelModel, LabelPrior

MOST_CONFIGURATIONS = 1 << 20  # of a subject that is enumerated

# Configuration probabilities past this many are not kept, but computed again when asked for.
KEPT_CELLS = 1 << 25
JOB_CELLS = 1 << 18

ENOUGH_COVERAGE = 0.8  # for a sample's frequencies to rank its configurations


@dataclass(frozen=True)
class Configurations:
    """Weighted configurations of a batch of subjects of one size."""

    batch: Batch
    labels: Array  # (configurations, targets): class numbers
    exact: bool  # whether those are all the configurations, in counting order, or a sample
    weights: Array  # (subjects, configurations), summing to 1
    marginals: Array  # (subjects, targets, classes)
    error: Array  # (subjects, targets): numerical or Monte Carlo, of the marginals
    log_evidence: Array  # (subjects,): the sum of prior x density over configurations
    coverage: float = 1.0  # the probability that the truth is among `labels`
    find_top: Callable[[], tuple[Array, Array]] | None = None  # where that is low
    evidence_error: float = 0.0

    @staticmethod
    def enumerated(
        batch: Batch, n_classes: int, probabilities: Array, log_evidence: Array, error: Array
    ) -> "Configurations":
        """From all `probabilities` (configurations, subjects), and each subject's `error`."""
        n = batch.rows.shape[1]
        marginals = marginalise(probabilities, n, n_classes)
        marginals /= marginals.sum(1, keepdims=True)  # so that a known label has exactly 1
        return Configurations(
            batch,
            all_configurations(n, n_classes),
            exact=True,
            weights=probabilities.T,
            marginals=marginals.transpose(2, 0, 1),
            error=np.broadcast_to(error[:, None], batch.rows.shape),
            log_evidence=log_evidence,
        )

    @cached_property
    def top(self) -> tuple[Array, Array]:
        """Labels that include the most probable, and their probabilities for each subject."""
        if self.find_top is None or self.coverage >= ENOUGH_COVERAGE:
            return self.labels, self.weights
        return self.find_top()

    def take(self, run: slice) -> "Configurations":
        if len(self.batch.groups) == 1:
            return self
        by_subject = ("weights", "marginals", "error", "log_evidence")
        arrays = {name: getattr(self, name)[run] for name in by_subject}
        return replace(self, batch=self.batch.take(run), **arrays)


@dataclass(frozen=True)
class Query:
    """New targets, and what is known of their classes before their features are seen."""

    targets: Targets
    prior: LabelPrior
    seed: int = 0
    effort: float = 1.0  # scales the work for a subject that is sampled
    cache: dict[object, Any] = field(default_factory=dict, repr=False)  # what its batches share

    def count(self, batch: Batch) -> int:
        """The number of configurations of each subject."""
        return int(len(self.prior.classes) ** batch.rows.shape[1])

    def can_list(self, batch: Batch) -> bool:
        return self.count(batch) <= MOST_CONFIGURATIONS

    def log_prior(self, batch: Batch, labels: LabelModel = LabelModel()) -> Array:
        """(configurations, subjects), for every configuration."""
        log_prior = self.prior.of_all(batch, labels.log_factors(self.targets, batch))
        if self.prior.function is not None and (ruled_out := log_prior.max(0) == -np.inf).any():
            raise self.ruled_out(batch.take(ruled_out))
        return log_prior

    def ruled_out(self, batch: Batch) -> InputError:
        return InputError(
            "The prior, with any known labels, rules out every configuration of subject "
            f"{listing(self.targets.subject_ids[batch.groups])}."
        )

    def no_support(self, batch: Batch) -> InputError:
        subject = listing(self.targets.subject_ids[batch.groups])
        return InputError(
            f"No possible configuration of subject {subject} was found. It is too large to "
            "enumerate, so a prior function must not rule out nearly everything, and no "
            "target may lie absurdly far from every class."
        )


class Component(Protocol):
    """Any fitted model. A batch's subjects have one size, and all or none have missing values."""

    def can_enumerate(self, query: Query, batch: Batch) -> bool:
        """Whether it weighs every configuration. Subjects past its limits are refused here."""

    def configurations(self, query: Query, batch: Batch) -> Configurations:
        """If it cannot enumerate, the batch is one subject, and these are a sample."""


class Job(NamedTuple):
    component: Component
    query: Query
    batch: Batch

    def run(self) -> Configurations:
        return self.component.configurations(self.query, self.batch)


def plan(component: Component, query: Query, subjects: Array | None = None) -> list[Job]:
    """Jobs of a convenient size, for all subjects or for some."""
    targets, batches = query.targets, list[Batch]()
    chosen = np.full(targets.n_subjects, subjects is None)
    chosen[[] if subjects is None else subjects] = True
    incomplete = np.zeros(targets.n_subjects, dtype=bool)
    if not targets.is_complete:
        incomplete[targets.subjects[targets.missing.any(1)]] = True
    for of_size, kind in product(targets.by_size, [chosen & ~incomplete, chosen & incomplete]):
        if not len((batch := of_size.take(kind[of_size.groups])).groups):
            continue
        cells = max(query.count(batch), 16) if component.can_enumerate(query, batch) else JOB_CELLS
        batches += map(batch.take, chunks(len(batch.groups), cells_each=cells, budget=JOB_CELLS))
    return [Job(component, query, batch) for batch in batches]


class ConfigurationPosterior:
    """The configurations of all the subjects of a table, batch by batch."""

    def __init__(self, jobs: list[Job]) -> None:
        targets, classes = jobs[0].query.targets, jobs[0].query.prior.classes
        self.targets, self.classes, self._jobs = targets, classes, jobs
        self.marginals = np.empty((len(targets.index), len(classes)))
        self.error = np.empty(len(targets.index))
        self.exact = np.empty(targets.n_subjects, dtype=bool)
        self._kept: dict[int, Configurations] = {}
        room = KEPT_CELLS
        for number, part in enumerate(progress(_run_all(jobs), "Classifying", len(jobs))):
            rows = part.batch.rows
            self.marginals[rows], self.error[rows] = part.marginals, part.error
            self.exact[part.batch.groups] = part.exact
            if part.weights.size <= room or not part.exact:
                self._kept[number], room = part, room - part.weights.size

    def __iter__(self) -> Iterator[Configurations]:
        for number, job in enumerate(self._jobs):
            yield self._kept.get(number) or job.run()

    def of_subject(self, subject: int) -> Configurations:
        number = next(k for k, job in enumerate(self._jobs) if subject in job.batch.groups)
        job = self._jobs[number]
        first = int(np.searchsorted(job.batch.groups, subject))
        one = slice(first, first + 1)
        if number in self._kept:
            return self._kept[number].take(one)
        return job._replace(batch=job.batch.take(one)).run()


def _run_all(jobs: list[Job]) -> Iterable[Configurations]:
    few = sum(len(batch.groups) * query.count(batch) for _, query, batch in jobs) < 1 << 16
    return map(Job.run, jobs) if few else in_threads(Job.run, jobs)
