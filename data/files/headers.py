"""Find the header among the first rows of a file, and with it the separator or the sheet."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ..errors import InputError, listing
from .cells import MISSING_MARKERS, name_key, tidy

ROWS_SEARCHED = 100

_MEASUREMENT = re.compile(r"[<>~+\u2212-]*\s*[.,]?\d[\d\s.,'%e+\u2212-]*")

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Header:
    view: str  # the separator or the sheet under which the row was seen
    row: int  # counted from 1
    names: Sequence[str]


@dataclass(frozen=True)
class Wanted:
    """Columns that locate the header; unless they are `required`, the file may lack them."""

    names: Sequence[str]
    required: bool

    def missing_from(self, cells: Sequence[str]) -> list[str]:
        keys = set(map(name_key, cells))
        return [name for name in self.names if name_key(name) not in keys]

    def check(self, names: Sequence[str], place: str) -> None:
        if self.required and (missing := self.missing_from(names)):
            raise InputError(
                f"no column named {listing(missing)}. {place} has the columns "
                f"{listing(filter(None, names), most=20)}. "
                "Name the columns to use, or rename them in the file."
            )


def find_header(views: Mapping[str, Rows], wanted: Wanted, *, sheets: bool = False) -> Header:
    """The first row that names all wanted columns, or else the one most like a header."""
    if named := headers_naming(views, wanted):
        return named[0] if sheets else min(named, key=lambda header: header.row)
    if not any(tidy(cell) for rows in views.values() for row in rows for cell in row):
        raise InputError("there is nothing in it. Save the table with its header and rows.")
    ranked = [each for view, rows in views.items() for each in _candidates(view, rows, wanted)]
    if not ranked:
        naming = f" with {listing(wanted.names)}" if wanted.required else ""
        raise InputError(
            f"found no header{naming} in the first {ROWS_SEARCHED} rows. "
            "Put a row that names every column above the values."
        )
    _, header = max(ranked, key=lambda candidate: candidate[0])
    sheet = f" of sheet {header.view!r}" if sheets else ""
    wanted.check(header.names, f"Row {header.row}{sheet}")
    return header


def headers_naming(views: Mapping[str, Rows], wanted: Wanted) -> list[Header]:
    """The first row of each view that names all wanted columns."""
    # One name alone is weak evidence: a title block may well have a line "Subject, Perfusion".
    if not wanted.names or (len(wanted.names) == 1 and not wanted.required):
        return []
    found = []
    for view, rows in views.items():
        for number, row in enumerate(rows, start=1):
            if not wanted.missing_from(row):
                found.append(Header(view, number, [tidy(cell) for cell in row]))
                break
    return found


def _candidates(view: str, rows: Rows, wanted: Wanted) -> Iterator[tuple[tuple[int, ...], Header]]:
    """Rank the rows that could be a header: words that span the table, with numbers below."""
    filled = {
        number: keys
        for number, row in enumerate(rows, start=1)
        if (keys := [key for key in map(name_key, row) if key])
    }
    is_data = {number: any(map(_is_measurement, keys)) for number, keys in filled.items()}
    widths = sorted(len(keys) for number, keys in filled.items() if is_data[number])
    table_width = widths[len(widths) // 2] if widths else 0
    spanning = [number for number, keys in filled.items() if 2 * len(keys) > table_width]
    for number, below in zip_longest(spanning, spanning[1:]):
        keys = filled[number]
        named = len(wanted.names) - len(wanted.missing_from(keys))
        unsplit = len(keys) == 1 and not widths  # a whole line, under the wrong separator
        if named or not (is_data[number] or unsplit):
            span = min(len(keys), widths[-1]) if widths else len(keys)
            header = Header(view, number, [tidy(cell) for cell in rows[number - 1]])
            yield (len(keys) > 1, named, bool(widths), span, is_data.get(below, False)), header


def _is_measurement(key: str) -> bool:
    return key in MISSING_MARKERS or bool(_MEASUREMENT.fullmatch(key))
