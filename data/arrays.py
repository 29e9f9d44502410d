"""Work on arrays in parts: batches of equal size, chunks that fit in memory, and threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

# A NumPy array or a PyTensor variable: formulas that serve both take their namespace as `xp`.
type Tensor = Any


MOST_THREADS = 8

_worker = threading.local()


class Batch(NamedTuple):
    """Groups of equal size: their numbers (groups,) and the rows of each (groups, size)."""

    groups: Array
    rows: Array

    def take(self, which: Array | slice) -> Batch:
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


def by_class_product(rows: Array, matrices: Array, labels: Array) -> Array:
    """Each of the rows (targets, a) times its class's matrix (classes, a, b)."""
    product = np.empty((len(rows), matrices.shape[-1]))
    for c, matrix in enumerate(matrices):
        product[labels == c] = rows[labels == c] @ matrix
    return product


def log_sum_exp(values: Array, axis: int = -1) -> Array:
    """As SciPy's, which takes far longer on the small arrays that prediction loops over."""
    largest = np.maximum(values.max(axis, keepdims=True), -np.finfo(float).max)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.exp(values - largest).sum(axis)) + largest.squeeze(axis))


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """As `map`, on several cores: NumPy and the compiled loops release Python's lock.

    Within such work it stays on one thread, not to overrun cores and memory.
    """
    if len(items) < 2 or hasattr(_worker, "abandoned"):
        yield from map(work, items)
        return
    from joblib import cpu_count
    from threadpoolctl import threadpool_limits

    abandoned = threading.Event()
    count = min(cpu_count(), MOST_THREADS)
    with (
        threadpool_limits(1),
        ThreadPoolExecutor(
            count, initializer=setattr, initargs=(_worker, "abandoned", abandoned)
        ) as pool,
    ):
        try:
            yield from pool.map(work, items)
        finally:
            abandoned.set()


def stop_if_abandoned() -> None:
    """For long work in a thread, which neither Ctrl-C nor an error elsewhere would reach."""
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise KeyboardInterrupt
