"""Names for arrays, and the grouping of ragged rows into batches of equal size."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# A NumPy array or a PyTensor variable: formulas that serve both take their namespace as `xp`.
Tensor: TypeAlias = Any


class Batch(NamedTuple):
    """Groups of equal size: their numbers (groups,) and the rows of each (groups, size)."""

    groups: Array
    rows: Array

    def take(self, which: Array | slice) -> "Batch":
        return Batch(self.groups[which], self.rows[which])


def batches_by_size(group_of_row: Array) -> list[Batch]:
    """Batch the groups by their size, smallest first. A group's rows keep their order."""
    order = np.argsort(group_of_row, kind="stable")
    sizes = np.bincount(group_of_row)
    starts = np.cumsum(sizes) - sizes
    batches = []
    for size in np.flatnonzero(np.bincount(sizes)[1:]) + 1:
        groups = np.flatnonzero(sizes == size)
        batches.append(Batch(groups, order[starts[groups, None] + np.arange(size)]))
    return batches


def chunks(count: int, *, cells_each: int, budget: int = 1 << 22) -> Iterator[slice]:
    """Cut `count` items into runs that each take about `budget` array cells."""
    step = max(1, budget // max(1, cells_each))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def log_sum_exp(values: Array, axis: int = -1) -> Array:
    """As SciPy's, which takes far longer on the small arrays that prediction loops over."""
    peak = np.maximum(values.max(axis, keepdims=True), -np.finfo(float).max)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.exp(values - peak).sum(axis)) + peak.squeeze(axis))
