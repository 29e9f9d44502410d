"""Targets in time: each is classified with those of its subject that came no later."""

from dataclasses import fields
from typing import NamedTuple

import numpy as np
import pandas as pd

from .arrays import Array
from .cohort import BY_ROW, Targets
from .columns import Series, cell, is_unmeasured, require_filled, to_floats
from .errors import InputError

MOST_ROWS = 2_000_000  # of all histories together


class Histories(NamedTuple):
    """Every time of every subject makes a subject of its own, with all its targets until then."""

    targets: Targets
    original: Array  # (their targets,): which of the given ones each is
    own: Array  # (the given targets,): where each stands in the history of its own time

    @staticmethod
    def of(targets: Targets, cells: Series) -> Histories:
        times, subjects = read_times(cells), targets.subjects
        order = np.lexsort((times, subjects))
        ends = 1 + np.flatnonzero(np.r_[np.diff(subjects[order]) | np.diff(times[order]), 1])
        last = order[ends - 1]
        sizes = ends - np.searchsorted(subjects[order], subjects[last])
        if sizes.sum() > MOST_ROWS:
            raise InputError(
                f"These subjects' histories hold {sizes.sum():,} targets in all, and the limit is "
                f"{MOST_ROWS:,}. Take fewer subjects at once, or round {str(cells.name)!r}."
            )
        history = np.arange(len(ends)).repeat(sizes)
        original = order[np.arange(sizes.sum()) + (ends - sizes.cumsum())[history]]
        original = original[np.lexsort((original, history))]
        is_own, own = times[original] == times[last][history], np.empty(len(times), int)
        own[original[is_own]] = np.flatnonzero(is_own)
        names = zip(targets.subject_ids[subjects[last]], cells.iloc[last].astype(str), strict=True)
        ids = pd.Index(
            [f"{name} up to {time}" for name, time in names], name=targets.subject_ids.name
        )
        arrays = {
            f.name: getattr(targets, f.name)[original] for f in fields(Targets) if f.name in BY_ROW
        }
        found = Targets(targets.encoding, subject_ids=ids, subjects=history, **arrays)
        return Histories(found, original, own)


def read_times(cells: Series) -> Array:
    """Their ranks. A date as text must have its year first, as 03/04 is two days."""
    table = cells.to_frame()
    require_filled(table, cells, is_unmeasured(cells), "time")
    times: Series = pd.Series(to_floats(cells))
    if cells.dtype.kind in "mM":
        times = cells
    elif times.isna().all():
        times = pd.to_datetime(cells.astype(str), format="ISO8601", errors="coerce", utc=True)
    if (wrong := times.isna().to_numpy()).any():
        raise InputError(
            f"{cell(table, cells.name, wrong)} holds {str(cells[wrong].iloc[0])!r}. Write every "
            "time as a number, or every one as a date such as 2024-03-31."
        )
    return np.asarray(pd.factorize(times, sort=True)[0])
