"""Decide whether a table writes one and a half as 1.5 or as 1,5."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from .cells import Cells, Column, matches
from .errors import InputError

OTHER_MARK = {".": ",", ",": "."}
GROUPING_SPACES = "' \u00a0\u2009\u202f\u2019"

_SIGN = "[+\u2212\u2013-]?"
_REMEDY = "give the decimal mark with decimal= (--decimal) as '.' or ','"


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
