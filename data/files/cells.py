"""The cells of a file as every format hands them over, before any is taken for a number."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import InputError

type Cells = pa.ChunkedArray

MISSING_MARKERS = ("na", "n/a", "n.a.", "nan", "#n/a", "#na", "<na>", "null", "none", ".")
LONGEST_NUMBER = 15  # the digits that a spreadsheet keeps
MOST_BYTES = 2_000_000_000


@dataclass(frozen=True)
class Column:
    """Tidy text, null where blank, and the cells that are numbers already.

    A cell is in at most one of the two: no decimal mark applies to a stored number.
    """

    name: str
    text: Cells
    stored: Cells | None = None
    native: pd.Series[Any] | None = None  # all cells with their types, if the format has types

    @classmethod
    def of_numbers(cls, name: str, numbers: Cells) -> Column:
        return cls(name, pa.chunked_array([pa.nulls(len(numbers), pa.string())]), numbers)

    def contains(self, part: str) -> bool:
        return bool(pc.any(pc.match_substring(self.text, part)).as_py())

    def filled(self) -> NDArray[np.bool_]:
        filled = self.text.is_valid()
        return np.asarray(filled if self.stored is None else pc.or_(filled, self.stored.is_valid()))

    def only(self, rows: NDArray[np.bool_]) -> Column:
        stored = None if self.stored is None else self.stored.filter(rows)
        native = None if self.native is None else self.native[rows].reset_index(drop=True)
        return Column(self.name, self.text.filter(rows), stored, native)

    def as_text(self) -> Cells:
        if self.stored is None:
            return self.text
        return pc.coalesce(self.text, text_cells(map(spell, self.stored.to_pylist())))


@dataclass(frozen=True)
class Grid:
    """The columns under a header, and the number that the user sees beside each row."""

    columns: Sequence[Column]
    rows: NDArray[np.int64]
    separator: str | None = None
    as_typed: Callable[[], Sequence[Column]] | None = None  # slower: with spellings or types


def check_size(n_bytes: int) -> None:
    if n_bytes > MOST_BYTES:
        raise InputError(
            f"the table is larger than the limit of {MOST_BYTES / 1e9:g} GB, uncompressed. "
            "Leave out the columns that are not needed, or split it by subject."
        )


def tidy(text: str) -> str:
    """Remove the differences that cannot be seen on a screen."""
    return unicodedata.normalize("NFC", text).strip().strip("\ufeff\u200b").strip()


def name_key(name: str) -> str:
    return tidy(name).casefold()


def spell(value: object) -> str:
    """A stored value as a person would have typed it: `7`, not `7.0`."""
    if value is None:
        return ""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def text_cells(values: Iterable[str | None]) -> Cells:
    return tidy_cells(pa.chunked_array([pa.array(values, pa.string())]))


def tidy_cells(cells: Cells) -> Cells:
    """`tidy` for a whole column, with null for a blank."""
    if pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.ascii_trim_whitespace(cells)
    else:
        distinct = cells.unique().drop_null()
        tidied = pa.array(map(tidy, distinct.to_pylist()), pa.string())
        cells = tidied.take(pc.index_in(cells, distinct))
    blank = pc.equal(pc.binary_length(cells), 0)
    return pc.if_else(blank, None, cells) if pc.any(blank).as_py() else cells


def matches(cells: Cells, pattern: str) -> Cells:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")
