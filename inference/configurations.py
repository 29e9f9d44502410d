"""The probabilities of new subjects' configurations (eq. 20), which every decision reads.

Any model gives them as a `Component`. `plan` divides a table's subjects into jobs for it, and
`ConfigurationPosterior` runs those and keeps the results.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..data.arrays import Array, Batch, chunks, in_threads, log_sum_exp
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
    ) -> Configurations:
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

    @staticmethod
    def unlisted(
        batch: Batch, marginals: Array, error: Array, log_evidence: Array, *, exact: bool
    ) -> Configurations:
        """For a query that asks for no more. `exact` says what their list would be."""
        labels, weights = np.empty((0, marginals.shape[1]), np.int8), np.empty((len(marginals), 0))
        return Configurations(batch, labels, exact, weights, marginals, error, log_evidence)

    @property
    def is_listed(self) -> bool:
        return len(self.labels) > 0

    @cached_property
    def top(self) -> tuple[Array, Array]:
        """Labels that include the most probable, and their probabilities for each subject."""
        if self.find_top is None or self.coverage >= ENOUGH_COVERAGE:
            return self.labels, self.weights
        return self.find_top()

    def take(self, run: slice) -> Configurations:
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
    far: Array | None = None  # (targets,): whose features are not to move the others'
    needs_list: bool = True  # without it, a component may give the marginals alone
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


def reweighted(
    query: Query, found: Configurations, log_factors: Array, draws: int | None = None
) -> Configurations:
    """Under a prior function. A sample that lists repeats once says how many `draws` it had."""
    with np.errstate(divide="ignore"):
        logs = np.log(found.weights) + log_factors
    if (ruled_out := (log_ratio := log_sum_exp(logs)) == -np.inf).any():
        batch = found.batch.take(ruled_out)
        raise query.ruled_out(batch) if found.exact else query.no_support(batch)
    weights, classes = np.exp(logs - log_ratio[:, None]), range(len(query.prior.classes))
    repeats = 1 if draws is None else draws * found.weights
    noise = 0 if found.exact else 0.5 * np.sqrt((weights**2 / repeats).sum())
    return replace(
        found,
        weights=weights,
        marginals=np.stack([weights @ (found.labels == c) for c in classes], axis=-1),
        error=np.hypot(found.error, noise),
        log_evidence=found.log_evidence + log_ratio,
        find_top=None,
    )


class Job(NamedTuple):
    component: Component
    query: Query
    batch: Batch

    def run(self, *, needs_list: bool = True) -> Configurations:
        return self.component.configurations(replace(self.query, needs_list=needs_list), self.batch)


def one_by_one(job: Job) -> tuple[Array, Array, Array]:
    """Each target's probabilities, error and log evidence, as a subject of its own."""
    component, query, (subjects, rows) = job
    marginals = np.empty((*rows.shape, len(query.prior.classes)))
    error, evidence = np.empty((2, *rows.shape))
    gaps = np.asarray(query.targets.missing[rows].any(-1))
    for which in (gaps, ~gaps):
        if which.any():
            singles = Batch(subjects[which.nonzero()[0]], rows[which, None])
            found = Job(component, query, singles).run(needs_list=False)
            marginals[which], error[which] = found.marginals[:, 0], found.error[:, 0]
            evidence[which] = found.log_evidence
    return marginals, error, evidence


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
        self.targets, self.classes, self.jobs = targets, classes, jobs
        self.marginals = np.empty((len(targets.index), len(classes)))
        self.error = np.empty(len(targets.index))
        self.exact = np.empty(targets.n_subjects, dtype=bool)
        self.log_evidence = np.empty(targets.n_subjects)
        self._kept: dict[int, Configurations] = {}
        self._room = KEPT_CELLS
        for number, part in enumerate(progress(_run_all(jobs), "Classifying", len(jobs))):
            subjects, rows = part.batch
            self.marginals[rows], self.error[rows] = part.marginals, part.error
            self.exact[subjects], self.log_evidence[subjects] = part.exact, part.log_evidence
            self._keep(number, part)

    def __iter__(self) -> Iterator[Configurations]:
        for number, job in enumerate(self.jobs):
            yield self._kept.get(number) or self._keep(number, job.run())

    def of_subject(self, subject: int) -> Configurations:
        number = next(k for k, job in enumerate(self.jobs) if subject in job.batch.groups)
        job = self.jobs[number]
        first = int(np.searchsorted(job.batch.groups, subject))
        one = slice(first, first + 1)
        if number in self._kept:
            return self._kept[number].take(one)
        return job._replace(batch=job.batch.take(one)).run()

    @cached_property
    def alone(self) -> Array:
        """The marginals if each target were a subject of its own, and no label were known."""
        found = np.empty(self.marginals.shape)
        for component, query, batch in self.jobs:
            lone = replace(query, prior=query.prior.for_lone_targets())
            found[batch.rows] = one_by_one(Job(component, lone, batch))[0]
        return found

    def _keep(self, number: int, part: Configurations) -> Configurations:
        if part.is_listed and (part.weights.size <= self._room or not part.exact):
            self._kept[number], self._room = part, self._room - part.weights.size
        return part


def knowing(jobs: list[Job], labels: Array) -> ConfigurationPosterior:
    """Of the same subjects, given these class numbers of their targets; -1 where unknown."""
    priors = {id(job.query.prior): job.query.prior for job in jobs}
    informed = {key: prior.knowing(labels) for key, prior in priors.items()}
    return ConfigurationPosterior(
        [
            job._replace(query=replace(job.query, prior=informed[id(job.query.prior)]))
            for job in jobs
        ]
    )


def _run_all(jobs: list[Job]) -> Iterable[Configurations]:
    few = sum(len(batch.groups) * query.count(batch) for _, query, batch in jobs) < 1 << 16
    run = partial(Job.run, needs_list=False)
    return map(run, jobs) if few else in_threads(run, jobs)
