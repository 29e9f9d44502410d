"""Turn a column of cells into numbers, under the decimal mark that its table shows: 1.5 or 1,5."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import InputError
from .cells import LONGEST_NUMBER, MISSING_MARKERS, Cells, Column, matches

_EXACT_BELOW = 10**LONGEST_NUMBER

OTHER_MARK = {".": ",", ",": "."}
GROUPING_SPACES = "' \u00a0\u2009\u202f\u2019"

_SIGN = "[+\u2212\u2013-]?"
_REMEDY = "give the decimal mark with decimal= (--decimal) as '.' or ','"


def as_text(column: Column) -> pd.Series[Any]:
    series: pd.Series[Any] = column.as_text().to_pandas()
    return series


def as_values(column: Column, mark: str) -> pd.Series[Any] | NDArray[Any]:
    """Numbers; or text; or, where a column has both, floats and strings side by side."""
    numbers, words = parse_numbers(column.text, mark)
    if column.stored is not None:
        numbers = pc.coalesce(numbers, column.stored.cast(pa.float64(), safe=False))
    values = np.asarray(numbers)
    absent = np.isnan(values)
    if words.any() and absent.all():
        return as_text(column)
    if np.all((values == np.rint(values)) | absent):
        digits = pc.ascii_ltrim(column.text, "+-")
        if _has_codes(column, digits, values):
            return as_text(column)
        if not absent.any() and pc.all(pc.ascii_is_decimal(digits), min_count=0).as_py():
            return values.astype(np.int64) if np.abs(values).max() < _EXACT_BELOW else values
    if not words.any():
        return values
    mixed = values.astype(object)
    mixed[words] = column.text.filter(words).to_pylist()
    return mixed


def parse_numbers(cells: Cells, mark: str) -> tuple[Cells, NDArray[np.bool_]]:
    """The cells that are numbers, and a mask of those that are neither numbers nor missing."""
    if mark == "." and (numbers := _plain_numbers(cells)) is not None:
        return numbers, np.zeros(len(cells), dtype=bool)
    is_number = matches(cells, number_pattern(mark))
    plain = pc.if_else(is_number, cells, None)
    plain = pc.replace_substring_regex(plain, f"[{OTHER_MARK[mark]}{GROUPING_SPACES}]", "")
    plain = pc.replace_substring_regex(plain, "[\u2212\u2013]", "-")
    numbers = pc.replace_substring(plain, mark, ".").cast(pa.float64())
    is_missing = pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_MARKERS))
    return numbers, np.asarray(pc.invert(pc.or_(is_number, is_missing)).fill_null(False))


def _plain_numbers(cells: Cells) -> Cells | None:
    try:
        cells[:100].cast(pa.float64())  # Arrow is slow to give up on a long column of words
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _has_codes(column: Column, digits: Cells, values: NDArray[np.float64]) -> bool:
    """Whether whole numbers would lose a leading zero or a last digit in a spreadsheet."""
    if column.stored is not None and pa.types.is_integer(column.stored.type):
        return bool(np.any(np.abs(values) >= _EXACT_BELOW))
    length = pc.binary_length(digits)
    padded = pc.and_(pc.starts_with(digits, "0"), pc.greater(length, 1))
    lossy = pc.or_(padded, np.abs(values) >= _EXACT_BELOW)
    return bool(pc.any(pc.and_(pc.ascii_is_decimal(digits), lossy)).as_py())


def number_pattern(mark: str) -> str:
    """A number with this decimal mark, perhaps with its thousands set apart."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{OTHER_MARK[mark]}{GROUPING_SPACES}]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
    return rf"{_SIGN}(?:(?:{digits})(?:[eE]{_SIGN}\d+)?|(?i:inf|infinity))"


@dataclass(frozen=True)
class _Cell:
    column: str
    row: int
    text: str

    def __str__(self) -> str:
        return f"row {self.row}, column {self.column!r} has {self.text!r}"


def decide_mark(columns: Sequence[Column], rows: NDArray[np.int64], separator: str | None) -> str:
    """The one decimal mark that the cells show. Raise if they show both, or leave it open."""
    with_commas = [each for each in columns if each.contains(",")]
    if not with_commas and separator != ";":
        return "."
    shown = {".": _showing(".", columns, rows), ",": _showing(",", with_commas, rows)}
    if shown["."] and shown[","]:
        raise InputError(
            f"the decimal marks differ: {shown['.']}, but {shown[',']}. "
            f"Correct the cell, or {_REMEDY}."
        )
    mark = "," if shown[","] else "."
    if not shown[mark]:
        # Semicolons come from the countries where 1.234 is more than a thousand.
        _refuse_open(",." if separator == ";" else ",", columns, rows)
    # Among 1.1 and 1.3, the cell 1,234 is as likely a slip of the hand as a thousand.
    _refuse_open(OTHER_MARK[mark], [each for each in with_commas if each.contains(".")], rows)
    return mark


def _showing(mark: str, columns: Sequence[Column], rows: NDArray[np.int64]) -> _Cell | None:
    """The first cell that is a number under this mark alone."""
    for column in columns:
        fits = matches(column.text, number_pattern(mark))
        fits_other = matches(column.text, number_pattern(OTHER_MARK[mark]))
        if cell := _first(column, pc.and_not(fits, fits_other), rows):
            return cell
    return None


def _refuse_open(marks: str, columns: Sequence[Column], rows: NDArray[np.int64]) -> None:
    for column in columns:
        is_open = matches(column.text, rf"{_SIGN}[1-9]\d{{0,2}}[{marks}]\d{{3}}")
        if cell := _first(column, is_open, rows):
            fraction = cell.text.replace(",", ".")
            raise InputError(
                f"{cell}, which may mean {fraction} or {fraction.replace('.', '')}. "
                f"To settle it, {_REMEDY}."
            )


def _first(column: Column, chosen: Cells, rows: NDArray[np.int64]) -> _Cell | None:
    at = pc.index(chosen, True).as_py()
    return _Cell(column.name, rows[at], column.text[at].as_py()) if at >= 0 else None
