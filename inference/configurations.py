"""From a posterior to the probabilities of every new subject's configurations."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..data.arrays import Array, Batch, chunks
from ..data.cohort import Targets
from ..data.errors import InputError, listing
from ..data.labels import Index
from ..data.progress import progress
from .label_prior import LabelPrior
from .labelings import all_configurations, marginalise
from .outliers import far_from_every_class
from .posterior import Posterior
from .threads import Result, in_threads

if TYPE_CHECKING:
    from .islands import Sample
    from .particles import Mover

MOST_CONFIGURATIONS = 1 << 20

# Configuration probabilities past this many are not kept, but computed again when asked for.
KEPT_CELLS = 1 << 25


@dataclass(frozen=True)
class Configurations:
    """Weighted configurations of a batch of subjects of one size."""

    batch: Batch
    labels: Array  # (configurations, targets): class numbers
    exact: bool  # whether those are all the configurations, in counting order, or a sample
    weights: Array  # (subjects, configurations), summing to 1
    marginals: Array  # (subjects, targets, classes)
    error: Array  # (subjects, targets): numerical or Monte Carlo, of the marginals
    coverage: float = 1.0  # the probability that the truth is among `labels`
    find_leaders: Callable[[], tuple[Array, Array]] | None = None  # where that is low

    @cached_property
    def leaders(self) -> tuple[Array, Array]:
        """Labels that include the most probable, and their probabilities for each subject."""
        return (self.labels, self.weights) if self.find_leaders is None else self.find_leaders()

    def take(self, run: slice) -> "Configurations":
        if len(self.batch.groups) == 1:
            return self
        arrays = self.weights[run], self.marginals[run], self.error[run]
        return Configurations(self.batch.take(run), self.labels, self.exact, *arrays)


@dataclass(frozen=True)
class Solver:
    """Bayes's rule for the subjects of one table, under one posterior and label prior."""

    posterior: Posterior
    targets: Targets
    prior: LabelPrior
    seed: int
    effort: float = 1.0

    def jobs(self, subjects: Array | None = None) -> list["Job"]:
        """All subjects, or some, in batches of a convenient size."""
        jobs = []
        for batch in self.targets.by_size:
            if subjects is not None:
                batch = batch.take(np.isin(batch.groups, subjects))
            if self.count(batch) > MOST_CONFIGURATIONS:
                jobs += [Job(self, batch.take(slice(k, k + 1))) for k in range(len(batch.groups))]
                continue
            each = max(self.count(batch), 16, self.posterior.cells_per_subject(0) // 8)
            runs = chunks(len(batch.groups), cells_each=each, budget=1 << 18)
            jobs += [Job(self, batch.take(run)) for run in runs]
        return jobs

    def count(self, batch: Batch) -> int:
        """The number of configurations of each subject."""
        return int(len(self.prior.classes) ** batch.rows.shape[1])

    def solve(self, batch: Batch) -> Configurations:
        enumerable = self.count(batch) <= MOST_CONFIGURATIONS
        return self._enumerate(batch) if enumerable else self._sample(batch)

    def _sample(self, batch: Batch) -> Configurations:
        from .sampling import sample_configurations  # and with it numba, which is slow to import
        from .tempering import NoSupportError

        try:
            sample = sample_configurations(self._mover(batch), self.effort)
        except NoSupportError:
            subject = listing(self.targets.subject_ids[batch.groups])
            raise InputError(
                f"No possible configuration of subject {subject} was found. It is too large to "
                "enumerate, so a prior function must not rule out nearly everything, and no "
                "target may lie absurdly far from every class."
            ) from None
        error = sample.error
        if self.posterior.is_bare_draws:
            error = np.hypot(error, 0.5 * np.linalg.norm(sample.of_nodes))
        arrays = sample.weights[None], sample.marginals[None], error[None]
        leaders = partial(self._leaders, batch, sample) if sample.coverage < 0.8 else None
        return Configurations(batch, sample.labels, False, *arrays, sample.coverage, leaders)

    def _leaders(self, batch: Batch, sample: "Sample") -> tuple[Array, Array]:
        from .leaders import leading_configurations

        labels, probabilities = leading_configurations(self._mover(batch), sample)
        return labels, probabilities[None]

    def _mover(self, batch: Batch) -> "Mover":
        from .particles import Mover

        nodes = self.posterior.rung(-1, batch.groups).as_student()
        return Mover(nodes, self.targets, batch.rows[0], self.prior, self.seed)

    def _enumerate(self, batch: Batch) -> Configurations:
        n, n_classes = batch.rows.shape[1], len(self.prior.classes)
        log_prior = self.prior.of_all(batch)
        if self.prior.function is not None and (ruled_out := log_prior.max(0) == -np.inf).any():
            raise InputError(
                "The prior, with any known labels, rules out every configuration of subject "
                f"{listing(self.targets.subject_ids[batch.groups[ruled_out]])}."
            )
        weighed, error = self.posterior.settle(self.targets, batch, log_prior)
        marginals = marginalise(weighed.probabilities, n, n_classes)
        marginals /= marginals.sum(1, keepdims=True)  # so that a known label has exactly 1
        return Configurations(
            batch,
            all_configurations(n, n_classes),
            exact=True,
            weights=weighed.probabilities.T,
            marginals=marginals.transpose(2, 0, 1),
            error=np.broadcast_to(error[:, None], batch.rows.shape),
        )


class Job(NamedTuple):
    solver: Solver
    batch: Batch

    def run(self) -> Configurations:
        return self.solver.solve(self.batch)

    def far(self) -> Array:
        return far_from_every_class(self.solver.posterior, self.solver.targets, self.batch)


class ConfigurationPosterior:
    """The configurations of all the subjects of a table, batch by batch."""

    def __init__(self, targets: Targets, classes: Index, jobs: list[Job]) -> None:
        self.targets, self.classes, self._jobs = targets, classes, jobs
        self.marginals = np.empty((len(targets.index), len(classes)))
        self.error = np.empty(len(targets.index))
        self.exact = np.empty(targets.n_subjects, dtype=bool)
        self._kept: dict[int, Configurations] = {}
        room = KEPT_CELLS
        for number, part in enumerate(progress(_map(Job.run, jobs), "Classifying", len(jobs))):
            rows = part.batch.rows
            self.marginals[rows], self.error[rows] = part.marginals, part.error
            self.exact[part.batch.groups] = part.exact
            if part.weights.size <= room or not part.exact:
                self._kept[number], room = part, room - part.weights.size

    @cached_property
    def far(self) -> Array:
        """(targets,): whether no class explains each."""
        far = np.empty(len(self.targets.index), dtype=bool)
        for job, found in zip(self._jobs, _map(Job.far, self._jobs), strict=True):
            far[job.batch.rows] = found
        return far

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


def _map(work: Callable[[Job], Result], jobs: list[Job]) -> Iterable[Result]:
    few = sum(len(batch.groups) * solver.count(batch) for solver, batch in jobs) < 1 << 16
    return map(work, jobs) if few else in_threads(work, jobs)
