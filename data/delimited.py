"""Split a CSV or TSV file into cells."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path

import charset_normalizer
import numpy as np

from .cells import Column, Grid, text_cells, tidy
from .errors import InputError
from .formulas import unprotect, unprotect_cells
from .headers import ROWS_SEARCHED, Header, Wanted, find_header
from .rectangles import fraction_columns, split_regular

# The comma comes last and so loses ties: it also occurs in titles, names and numbers.
_SEPARATORS = "\t;|,"


def read_delimited(path: Path, wanted: Wanted, text: Sequence[str], decimal: str | None) -> Grid:
    content = _as_utf8(path.read_bytes())
    # R's write.table separates its quoted names by spaces.
    separators = _SEPARATORS + (" " if b'" "' in content[:1000] else "")
    views = {separator: _first_rows(content, separator) for separator in separators}
    header = find_header(views, wanted)
    start = _body_start(content, header)
    fractions = set() if decimal == "," else fraction_columns(views[header.view], header, text)
    columns = split_regular(content, start, header, fractions)
    columns = columns or _split_irregular(content[start:], header)
    return Grid(
        [Column(unprotect(each.name), unprotect_cells(each.text), each.stored) for each in columns],
        header.row + 1 + np.arange(len(columns[0].text)),
        separator=header.view,
    )


def _as_utf8(raw: bytes) -> bytes:
    # A table is not prose: judged on how its text looks, valid UTF-8 can lose to cp1252.
    # With a sample of one character, only whether the bytes are valid counts.
    decoded = charset_normalizer.from_bytes(
        raw,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        steps=1,
        chunk_size=1,
        preemptive_behaviour=False,
    ).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError("this is not a table in text form. Save it as CSV UTF-8 or as .xlsx.")
    return text.encode()


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def _first_rows(content: bytes, separator: str) -> list[list[str]]:
    reader = csv.reader(_lines(content), delimiter=separator, skipinitialspace=True)
    rows: list[list[str]] = []
    with suppress(csv.Error):  # under the wrong separator a cell can outgrow the parser's limit
        rows.extend(islice(reader, ROWS_SEARCHED))
    return rows


def _body_start(content: bytes, header: Header) -> int:
    reader = csv.reader(_lines(content), delimiter=header.view, skipinitialspace=True)
    list(islice(reader, header.row))
    return sum(len(line.encode()) for line in islice(_lines(content), reader.line_num))


def _split_irregular(body: bytes, header: Header) -> list[Column]:
    rows: list[list[str]] = []
    try:
        rows.extend(
            csv.reader(_lines(body), delimiter=header.view, skipinitialspace=True, strict=True)
        )
    except csv.Error:
        raise InputError(
            f'row {header.row + 1 + len(rows)} has a quotation mark (") that does not close at '
            "the end of its cell. Remove or close it."
        ) from None
    names = ["", *header.names] if _has_row_numbers(rows, len(header.names)) else header.names
    for number, row in enumerate(rows, start=header.row + 1):
        if any(map(tidy, row[len(names) :])):
            raise InputError(
                f"row {number} has {len(row)} cells, but the header in row {header.row} has "
                f"{len(header.names)}. Name every column, and put quotation marks around a value "
                f"that contains {header.view!r}."
            )
    # Among rows that nearly all reach the last column, a short one has lost a cell somewhere.
    filled = [k for k, row in enumerate(rows) if sum(map(bool, row)) > min(len(names) / 2, 1)]
    short = [k for k in filled if len(rows[k]) < len(names)]
    if short and names[-1] and len(short) <= len(filled) / 5:
        raise InputError(
            f"row {header.row + 1 + short[0]} has {len(rows[short[0]])} cells where others have "
            f"{len(names)}, so its values may be in the wrong columns. "
            f"Write a {header.view!r} for each empty cell."
        )
    columns = islice(zip_longest(names, *rows), len(names))
    return [Column(name, text_cells(cells)) for name, *cells in columns]


def _has_row_numbers(rows: Sequence[Sequence[str]], named: int) -> bool:
    """R's write.table numbers the rows and leaves that column out of the header."""
    rows = [row for row in rows if row]
    return (
        all(len(row) == named + 1 and row[0].isdigit() for row in rows)
        and any(tidy(row[-1]) for row in rows)
        and len({row[0] for row in rows}) == len(rows)
    )
