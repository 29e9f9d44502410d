"""How far each target's probabilities could be from those that a far larger study would give."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data.arrays import Array, chunks, in_threads, stop_if_abandoned
from ..data.errors import progress
from .configurations import Component, Job

# A subject that is sampled gets this share of the prediction's effort under each alternative. Of
# many alternatives it takes a quarter.
EFFORT = 0.1
FEWEST_SAMPLED = 100


@dataclass(frozen=True)
class Alternatives(ABC):
    """Models that the training data would also allow."""

    rates: Array  # (alternatives, classes)

    @abstractmethod
    def component(self, number: int) -> Component: ...

    @abstractmethod
    def ends(self, marginals: Array, estimate: Array, level: float) -> Array:
        """The lower and the upper, from probabilities whose first axis is the alternative."""

    @property
    @abstractmethod
    def title(self) -> str:
        """What kind of interval that is."""

    def marginals(self, job: Job, *, with_rates: bool) -> Array:
        """(alternatives, subjects, targets, classes), perhaps each under its own class rates."""
        query, batch, found = job.query, job.batch, []
        singles = [batch.take(slice(k, k + 1)) for k in range(len(batch.groups))]
        for number, rates in enumerate(self.rates[: max(len(self.rates) // 4, FEWEST_SAMPLED)]):
            stop_if_abandoned()
            prior = query.prior.with_rates(rates) if with_rates else query.prior
            own = replace(
                query, prior=prior, effort=EFFORT * query.effort, needs_list=False, cache={}
            )
            component = self.component(number)
            batches = [batch] if component.can_enumerate(own, batch) else singles
            found.append(
                np.concatenate([component.configurations(own, b).marginals for b in batches])
            )
        return np.array(found)


def intervals(
    jobs: Sequence[Job],
    estimate: Array,
    alternatives: Alternatives,
    level: float,
    events: Array,
    *,
    with_rates: bool,
) -> Array:
    """(2, targets, events), around the jobs' `estimate`. An event is a column of classes."""
    estimate = estimate @ events
    ends, each = np.empty((2, *estimate.shape)), alternatives.rates.size
    parts = [
        job._replace(batch=job.batch.take(run))
        for job in jobs
        for run in chunks(
            len(job.batch.groups), cells_each=each * job.batch.rows.shape[1], budget=1 << 20
        )
    ]

    def of_part(job: Job) -> Array:
        drawn = alternatives.marginals(job, with_rates=with_rates) @ events
        own = estimate[job.batch.rows]
        # A known label is exact, and a skewed distribution can have its mean outside its middle.
        lower, upper = np.where((drawn == own).all(0), own, alternatives.ends(drawn, own, level))
        return np.array([np.minimum(lower, own), np.maximum(upper, own)])

    done = progress(in_threads(of_part, parts), "Intervals", len(parts))
    for job, found in zip(parts, done, strict=True):
        ends[:, job.batch.rows] = found
    return ends
