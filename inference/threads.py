"""Work on several cores. NumPy and the compiled loops release Python's lock."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 8

_worker = threading.local()


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """As `map`. Within such work it stays on one thread, not to overrun cores and memory."""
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
