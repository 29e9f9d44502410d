"""Which columns of a table play which part, and their values as checked numbers."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .arrays import Array
from .errors import InputError, listing, warn

Names: TypeAlias = str | Sequence[str] | None

COORDINATES = ("x", "y", "z")
MOST_FEATURES = 500
LARGEST_VALUE = 1e100  # squares of larger numbers overflow

# What pandas and R call the row numbers that they write or read back.
_ROW_NUMBER_NAME = re.compile(r"(unnamed: ?\d+(\.\d+)?|index|level_0|\.\.\.1|x\.\d+|row|id|)")
_NEARLY_A_NUMBER = r"[<>≤≥~]?=? *-?\d*[.,]?\d+ *(%|mm|cm|m[lL]|HU| [^\d ]{1,12})?"


@dataclass(frozen=True)
class Columns:
    """The columns that a model reads."""

    subject: str
    features: tuple[str, ...]
    log: tuple[str, ...] = ()
    coords: tuple[str, ...] = ()

    def feature_values(self, table: pd.DataFrame) -> Array:
        values = numbers(table, self.features)
        for name in self.log:
            column = values[:, self.features.index(name)]
            if (column <= 0).any():
                raise InputError(
                    f"{cell(table, name, column <= 0)} is {column[column <= 0][0]:g}, which has "
                    f"no logarithm. Correct it, or leave {name!r} out of the logged features."
                )
            np.log(column, out=column)
        return values


def find(table: pd.DataFrame, name: Hashable) -> Any:
    """The table's own name for a column, whatever its letter case or surrounding spaces."""
    if table.columns.is_unique and name in table.columns:
        return name
    matches = [column for column in table.columns if str(column) == str(name)]
    matches = matches or [column for column in table.columns if fold(column) == fold(name)]
    if not matches:
        raise InputError(
            f"There is no column {str(name)!r}. The columns are {listing(table.columns, 15)}."
        )
    if len(matches) > 1:
        raise InputError(f"Several columns could be {str(name)!r}: {listing(matches)}. Rename one.")
    return matches[0]


def fold(name: object) -> str:
    return str(name).strip().casefold()


def select(available: Sequence[str], patterns: Names, purpose: str) -> tuple[str, ...]:
    """The columns that names or globs such as `glcm_*` pick, in the order asked for."""
    chosen: list[str] = []
    for pattern in map(str, as_list(patterns)):
        matches = (
            [name for name in available if name == pattern]
            or [name for name in available if fold(name) == fold(pattern)]
            or [name for name in available if fnmatchcase(fold(name), fold(pattern))]
        )
        if not matches:
            raise InputError(
                f"{pattern!r}, given as {purpose}, matches none of {listing(available, 15)}."
            )
        chosen += matches
    return tuple(dict.fromkeys(chosen))


def as_list(names: Names) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def numbers(table: pd.DataFrame, names: Sequence[str], *, blanks: bool = False) -> Array:
    """The named columns as finite floats (rows, columns); NaN where blank, if `blanks`."""
    values = np.empty((len(table), len(names)), order="F")
    for column, name in zip(values.T, names, strict=True):
        cells = table[find(table, name)]
        column[:] = _to_floats(cells)
        bad = ~(np.abs(column) <= LARGEST_VALUE)
        if blanks:
            bad &= ~is_blank(cells)
        if bad.any():
            first = cells.iloc[[int(bad.argmax())]]
            holds = "is blank" if is_blank(first)[0] else f"holds {str(first.iloc[0])!r}"
            raise InputError(
                f"{cell(table, name, bad)} {holds}, where a finite number is needed. "
                "Correct it, remove the row, or leave the column out."
            )
    return values


def is_blank(cells: "pd.Series[Any]") -> Array:
    return np.asarray(cells.isna() | (cells.astype(str).str.strip() == ""))


def cell(table: pd.DataFrame, name: Hashable, wrong: Array) -> str:
    """Name the first cell that is wrong, and count the others."""
    others = int(wrong.sum()) - 1
    more = f" (and {others} more)" if others else ""
    return f"Column {str(name)!r}, row {table.index[int(wrong.argmax())]}{more},"


def default_features(table: pd.DataFrame, candidates: Sequence[str], subjects: Array) -> list[str]:
    """The columns of numbers that measure targets; the user is told of any other left out."""
    features, counters, of_subject = [], [], []
    for name in candidates:
        cells = table[find(table, name)]
        values = _to_floats(cells)
        if not _holds_numbers(cells, values):
            continue
        if _counts_rows(name, values, subjects):
            counters.append(name)
        elif describes_subjects(values, subjects):
            of_subject.append(name)
        else:
            features.append(name)
    if counters:
        warn(f"Left out of the features, as numbering the rows: {listing(counters)}.")
    if of_subject:
        warn(f"Left out of the features, as never varying within a subject: {listing(of_subject)}.")
    return features


def describes_subjects(values: Array, subjects: Array) -> bool:
    """Whether a column, such as age, has one value in each subject, where it could have more."""
    if (np.bincount(subjects) > 1).sum() < 3:
        return False
    known = ~np.isnan(values)
    some_value = np.empty(subjects.max() + 1)
    some_value[subjects[known]] = values[known]
    could_vary = (np.bincount(subjects[known], minlength=1) > 1).any()
    return bool(could_vary and (values[known] == some_value[subjects[known]]).all())


def _to_floats(cells: "pd.Series[Any]") -> Array:
    if cells.dtype.kind in "mM":
        return np.full(len(cells), np.nan)
    if cells.dtype.kind not in "fiub":
        cells = pd.to_numeric(cells.astype(object), errors="coerce")
    return cells.to_numpy(dtype=float, na_value=np.nan)


def _holds_numbers(cells: "pd.Series[Any]", values: Array) -> bool:
    """With cells such as `<0.5` or `3 mm` it still does, so as to be reported and not dropped."""
    parsed = ~np.isnan(values)
    if cells.dtype.kind in "fiu":
        return bool(parsed.any())
    if cells.dtype.kind in "bmM":
        return False
    text = cells[~parsed & ~is_blank(cells)].astype(str)
    nearly = text.str.strip().str.fullmatch(_NEARLY_A_NUMBER).sum()
    return bool(parsed.sum() + nearly > (len(text) - nearly) / 4)


def _counts_rows(name: str, values: Array, subjects: Array) -> bool:
    if not (values == np.round(values)).all():
        return False
    steps = np.diff(np.sort(values))
    if (steps == 1).all() or ((steps > 0).all() and _ROW_NUMBER_NAME.fullmatch(fold(name))):
        return True
    # 1, 2, 3, ... within each subject: the number of a region.
    order = np.lexsort((values, subjects))
    place = np.arange(len(values)) - np.searchsorted(subjects[order], subjects[order])
    return bool(place.any() and np.ptp(values[order] - place) == 0)
