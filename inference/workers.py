"""Folds as joblib tasks, so that processes or a Dask cluster take them unchanged."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from joblib import Parallel, delayed

from ..data.arrays import Array
from ..data.columns import Index
from ..data.errors import InputError, held_warnings, listing, progress, warn

Result = TypeVar("Result")


def in_each_fold(
    task: Callable[[int], Result], held_out: Sequence[Array], ids: Index, n_jobs: int | None
) -> list[Result]:
    """Run `task` on each fold's number. Errors name the fold, and warnings reach the caller."""
    if not len(held_out):
        return []
    tasks = (delayed(_run)(task, k, listing(ids[fold], 3)) for k, fold in enumerate(held_out))
    done = list(progress(Parallel(n_jobs, return_as="generator")(tasks), "Folds", len(held_out)))
    for message in list(dict.fromkeys(message for _, said in done for message in said))[:3]:
        warn(f"In a fold: {message}")
    return [result for result, _ in done]


def _run(task: Callable[[int], Result], number: int, subjects: str) -> tuple[Result, list[str]]:
    with held_warnings(in_fold=True) as said:
        try:
            result = task(number)
        except InputError as error:
            raise InputError(f"In the fold that holds out {subjects}: {error}") from None
    return result, said
