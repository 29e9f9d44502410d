"""Weighted configurations of the subjects of a table, which every question reads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..data.arrays import Array, Batch, chunks, in_threads
from ..data.cohort import Targets
from ..data.columns import Index
from ..data.errors import InputError, listing, progress
from .label_prior import LabelPrior

# Configuration probabilities past this many are not kept, but computed again when asked for.
KEPT_CELLS = 1 << 25

MOST_KEPT = 1 << 13  # of enumerated configurations that are combined with sampled ones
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
    find_leaders: Callable[[], tuple[Array, Array]] | None = None  # where that is low
    evidence_error: float = 0.0

    @cached_property
    def leaders(self) -> tuple[Array, Array]:
        """Labels that include the most probable, and their probabilities for each subject."""
        if self.find_leaders is None or self.coverage >= ENOUGH_COVERAGE:
            return self.labels, self.weights
        return self.find_leaders()

    def take(self, run: slice) -> "Configurations":
        if len(self.batch.groups) == 1:
            return self
        arrays = self.weights[run], self.marginals[run], self.error[run], self.log_evidence[run]
        return Configurations(self.batch.take(run), self.labels, self.exact, *arrays)


class Source(ABC):
    """What gives the configurations of the subjects of one table."""

    targets: Targets
    prior: LabelPrior

    @abstractmethod
    def solve(self, batch: Batch) -> Configurations:
        """For subjects of one size; for just one, if they cannot be enumerated."""

    @abstractmethod
    def can_enumerate(self, n: int) -> bool: ...

    def cells_per_subject(self) -> int:
        return 16

    def check(self, batch: Batch) -> None:  # noqa: B027
        """Refuse, before any work, subjects that cannot be solved."""

    def for_missing_values(self, n: int) -> "Source":
        """What serves subjects of n targets that have some."""
        return self

    def log_prior(self, batch: Batch) -> Array:
        """(configurations, subjects), for every configuration."""
        log_prior = self.prior.of_all(batch, self.targets.positions)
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

    def jobs(self, subjects: Array | None = None) -> list["Job"]:
        """All subjects, or some, in batches of a convenient size."""
        targets = self.targets
        chosen = np.full(targets.n_subjects, subjects is None)
        chosen[[] if subjects is None else subjects] = True
        gaps, jobs = np.zeros(targets.n_subjects, dtype=bool), []
        if not targets.is_complete:
            gaps[targets.subjects[targets.missing.any(1)]] = True
        for batch in targets.by_size:
            jobs += self._jobs(batch.take((chosen & ~gaps)[batch.groups]))
            if (some := (chosen & gaps)[batch.groups]).any():
                jobs += self.for_missing_values(batch.rows.shape[1])._jobs(batch.take(some))
        return jobs

    def _jobs(self, batch: Batch) -> list["Job"]:
        if not len(batch.groups):
            return []
        self.check(batch)
        if not self.can_enumerate(batch.rows.shape[1]):
            return [Job(self, batch.take(slice(k, k + 1))) for k in range(len(batch.groups))]
        each = max(self.count(batch), self.cells_per_subject())
        runs = chunks(len(batch.groups), cells_each=each, budget=1 << 18)
        return [Job(self, batch.take(run)) for run in runs]

    def count(self, batch: Batch) -> int:
        """The number of configurations of each subject."""
        return int(len(self.prior.classes) ** batch.rows.shape[1])


class Job(NamedTuple):
    solver: Source
    batch: Batch

    def run(self) -> Configurations:
        return self.solver.solve(self.batch)


class ConfigurationPosterior:
    """The configurations of all the subjects of a table, batch by batch."""

    def __init__(self, targets: Targets, classes: Index, jobs: list[Job]) -> None:
        self.targets, self.classes, self._jobs = targets, classes, jobs
        self.marginals = np.empty((len(targets.index), len(classes)))
        self.error = np.empty(len(targets.index))
        self.exact = np.empty(targets.n_subjects, dtype=bool)
        self._kept: dict[int, Configurations] = {}
        room = KEPT_CELLS
        for number, part in enumerate(progress(_solved(jobs), "Classifying", len(jobs))):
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
        solver, batch = self._jobs[number]
        first = int(np.searchsorted(batch.groups, subject))
        one = slice(first, first + 1)
        return (
            self._kept[number].take(one) if number in self._kept else solver.solve(batch.take(one))
        )


def _solved(jobs: list[Job]) -> Iterable[Configurations]:
    few = sum(len(batch.groups) * solver.count(batch) for solver, batch in jobs) < 1 << 16
    return map(Job.run, jobs) if few else in_threads(Job.run, jobs)


def abridged(part: Configurations) -> Configurations:
    """An enumerated subject as its likeliest configurations and an even sample of the others."""
    if not part.exact or len(part.labels) <= MOST_KEPT:
        return part
    weights = part.weights[0]
    heavy = weights >= 1 / MOST_KEPT
    steps = np.floor(np.where(heavy, 0, weights).cumsum() * MOST_KEPT + 0.5)
    kept = np.flatnonzero(heavy | (np.diff(steps, prepend=0) > 0))
    shares = np.maximum(weights[kept], 1 / MOST_KEPT)
    best = np.argpartition(-weights, MOST_KEPT)[:MOST_KEPT]
    return replace(
        part,
        labels=part.labels[kept],
        weights=(shares / shares.sum())[None],
        coverage=float(weights[kept].sum()),
        find_leaders=lambda: (part.labels[best], weights[None, best]),
    )


def merged(samples: Sequence[tuple[Array, Array]], shares: Array) -> tuple[Array, Array]:
    """The mixture of samples of one subject's configurations, with each listed once."""
    labels = np.ascontiguousarray(np.concatenate([each for each, _ in samples]))
    weights = np.concatenate([w * each[0] for w, (_, each) in zip(shares, samples, strict=True)])
    labels, weights = labels[weights > 0], weights[weights > 0]
    distinct, which = np.unique(labels.view(f"V{labels.shape[1]}"), return_inverse=True)
    total = np.bincount(which.ravel(), weights)[None]
    return distinct.view(np.int8).reshape(-1, labels.shape[1]), total
