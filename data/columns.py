"""Which columns of a table play which part, and their values as checked numbers."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Array
from .errors import InputError, listing

Names: TypeAlias = str | Sequence[str] | None
Values: TypeAlias = "pd.Series[Any] | pd.Index[Any]"

COORDINATES = ("x", "y", "z")
MOST_FEATURES = 500
LARGEST_VALUE = 1e100  # squares of larger numbers overflow

# What R, pandas, SAS and databases write for a missing value, in any column. The
# case counts, and "None" is not among them: "Na" and "none" can be classes.
NOT_AVAILABLE = ("NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NULL", ".")
_BLANK = "|".join(map(re.escape, ("", *NOT_AVAILABLE)))
SPREADSHEET_ERROR = r"#[A-Z][A-Z/0_]*[!?]|#N/A|#GETTING_DATA"


@dataclass(frozen=True)
class Columns:
    """The columns that a model reads."""

    subject: str
    features: tuple[str, ...]
    log: tuple[str, ...] = ()
    coords: tuple[str, ...] = ()

    @property
    def titles(self) -> list[str]:
        """The features as they are modelled."""
        return [f"log {name}" if name in self.log else name for name in self.features]

    def feature_values(self, table: pd.DataFrame) -> Array:
        """NaN where a value is missing, or its formula failed."""
        values = numbers(table, self.features, missing=is_unmeasured)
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


def default_axes(names: Sequence[str]) -> list[str]:
    """Those of x, y and z that are among the names."""
    return [name for axis in COORDINATES for name in names if fold(name) == axis]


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


def as_list(names: Iterable[Any] | None) -> list[Any]:
    if isinstance(names, bool):
        raise InputError(f"Expected names of columns, or '*' for all of them, not {names}.")
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def numbers(
    table: pd.DataFrame,
    names: Sequence[str],
    *,
    missing: "Callable[[pd.Series[Any]], Array] | None" = None,
) -> Array:
    """The named columns as finite floats (rows, columns); NaN in cells that may be `missing`."""
    values = np.empty((len(table), len(names)), order="F")
    for column, name in zip(values.T, names, strict=True):
        cells = table[find(table, name)]
        column[:] = to_floats(cells)
        bad = ~(np.abs(column) <= LARGEST_VALUE)
        if missing is not None and bad.any():
            bad[bad] = ~missing(cells[bad])
        if bad.any():
            first = cells.iloc[[int(bad.argmax())]]
            holds = "is blank" if is_blank(first)[0] else f"holds {str(first.iloc[0])!r}"
            raise InputError(
                f"{cell(table, name, bad)} {holds}, where a finite number is needed. "
                f"Correct it, {'leave it blank, ' * bool(missing)}remove the row, or leave the "
                "column out."
            )
    return values


def is_blank(cells: Values) -> Array:
    return _is_empty_or(cells, _BLANK)


def is_unmeasured(cells: Values) -> Array:
    """Blank, or a spreadsheet's error such as #DIV/0!."""
    return _is_empty_or(cells, f"{_BLANK}|{SPREADSHEET_ERROR}")


def _is_empty_or(cells: Values, pattern: str) -> Array:
    empty = np.array(cells.isna())
    if cells.dtype.kind != "O":
        return empty
    found = pc.match_substring_regex(
        pa.array(cells.astype(str), pa.large_string()), rf"^[\s\pZ]*({pattern})[\s\pZ]*$"
    )
    return np.asarray(empty | np.asarray(found.fill_null(True)))


def cell(table: pd.DataFrame, name: Hashable, wrong: Array) -> str:
    """Name the first cell that is wrong, and count the others."""
    others = int(wrong.sum()) - 1
    more = f" (and {others} more)" if others else ""
    return f"Column {str(name)!r}, row {table.index[int(wrong.argmax())]}{more},"


def to_floats(cells: "pd.Series[Any]") -> Array:
    if cells.dtype.kind in "mM":
        return np.full(len(cells), np.nan)
    if cells.dtype.kind not in "fiub":
        cells = pd.to_numeric(cells.astype(object), errors="coerce")
    return cells.to_numpy(dtype=float, na_value=np.nan)
