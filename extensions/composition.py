"""Whether a study chose which classes its subjects have, and a prior that does not count on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from ..data.arrays import Array, Tensor
from ..data.cohort import Cohort
from .label_models import LearnedLabels
from .shrinkage import correlation_within_blocks


@dataclass(frozen=True)
class AnyComposition(LearnedLabels):
    """For rates that a study's design set, and that new subjects need not follow.

    k correlated targets are worth fewer independent ones, so the rate to the k-th power would
    overrule their features, and a subject of one class would lose its odd target to another.
    """

    correlation: float

    def by_count(self, counts: Tensor, xp: ModuleType) -> Tensor:
        shared = self.correlation * xp.maximum(counts - 1, 0)
        surplus = counts - counts / (1 + shared)
        return (
            xp.cumsum(xp.log1p(shared / 2))
            - surplus * np.log(len(self.rates) * self.rates)[:, None]
        )

    @staticmethod
    def for_cohort(cohort: Cohort) -> AnyComposition:
        whole = cohort.filled_by_class()
        return AnyComposition(whole.class_rates, correlation_within_blocks(whole))


class _Kind(NamedTuple):
    """A kind of subject is lacking if chance would give `enough`, and under a `share` is seen."""

    description: str
    seen: int
    expected: float
    enough: float = 2.0
    share: float = 1 / 20
    is_mixed: bool = False


class Design(NamedTuple):
    """What a table lacks that chance would have given it. It cannot speak for such subjects."""

    description: str
    is_unmixed: bool  # then even a positive tie between labels would be the study's doing


def composition_by_design(cohort: Cohort) -> Design | None:
    lacking = [
        kind
        for kind in _kinds(cohort)
        if kind.expected >= kind.enough and kind.seen < kind.share * kind.expected
    ]
    if not lacking:
        return None
    description = f"{'hardly any' if lacking[0].seen else 'no'} subject {lacking[0].description}"
    return Design(description, any(kind.is_mixed for kind in lacking))


def _kinds(cohort: Cohort) -> Iterator[_Kind]:
    counts, rates = cohort.block_sizes, cohort.class_rates
    sizes = counts.sum(1)
    # A prior learned from such a rule is sharp enough to do harm after a few exceptions too.
    unusual = "differs in its class counts from the others of its size"
    yield _Kind(unusual, *_unusual_counts(counts, rates), share=1 / 10)
    mixed = int(((counts > 0).sum(1) > 1).sum()), (1 - (rates ** sizes[:, None]).sum(1)).sum()
    yield _Kind("has more than one class", *mixed, share=1 / 10, is_mixed=True)
    for label, own, rate in zip(cohort.classes, counts.T, rates, strict=True):
        name, most = repr(str(label)), own.max()
        yield _Kind(f"is free of {name}", (own == 0).sum(), _chance(0, sizes, rate).sum())
        # There are many of these, and some count is always the largest, so they must show more.
        yield _Kind(f"has just one {name}", (own == 1).sum(), _chance(1, sizes, rate).sum(), 4)
        beyond = 1 - bdtr(np.minimum(most, sizes), sizes, rate)
        yield _Kind(f"has more than {most} of {name}", 0, beyond.sum(), 4)


def _unusual_counts(counts: Array, rates: Array) -> tuple[int, float]:
    """Subjects whose counts are not the commonest for their size; at least how many by chance."""
    seen, expected, sizes = 0, 0.0, counts.sum(1)
    for n in np.unique(sizes[sizes > 1]):
        alike = np.unique(counts[sizes == n], axis=0, return_counts=True)[1]
        likeliest = _chance(((n + 1) * rates).astype(int), n, rates).min()
        seen += int(alike.sum() - alike.max())
        expected += (alike.sum() - 1) * (1 - likeliest)
    return seen, expected


def _chance(k: Array | int, n: Array, rate: Array) -> Array:
    """The binomial probability of k in n."""
    return np.asarray(bdtr(k, n, rate) - np.where(k > 0, bdtr(np.maximum(k - 1, 0), n, rate), 0))
