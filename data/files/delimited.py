"""Split a CSV or TSV file into cells.

Arrow's parser takes a file whose lines are all as wide as the header, and Python's any other.
"""

import csv
import io
import re
from _csv import Reader
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.csv

from ..errors import InputError, quoted, warn
from .cells import MOST_BYTES, Column, Grid, name_key, text_cells, tidy, tidy_cells
from .formulas import unprotect, unprotect_cells
from .headers import ROWS_SEARCHED, Header, Rows, Wanted, find_header

# The comma comes last and so loses ties: it also occurs in titles, names and numbers.
_SEPARATORS = "\t;|,"

_FRACTION = re.compile(r"-?\d+\.0*[1-9]\d*(?:[eE][+-]?\d+)?")


def read_delimited(
    content: bytes, wanted: Wanted, text: Sequence[str], decimal: str | None
) -> Grid:
    csv.field_size_limit(MOST_BYTES)  # it has no setting for one reader, and allows 131,072
    # R's write.table separates its quoted names by spaces.
    separators = _SEPARATORS + (" " if b'" "' in content[:1000] else "")
    views = {each: list(islice(_rows(content, each), ROWS_SEARCHED)) for each in separators}
    header = find_header(views, wanted)
    start = _body_start(content, header)
    fractions = set() if decimal == "," else _fraction_columns(views[header.view], header, text)

    def split(fractions: set[int]) -> list[Column]:
        columns = _split_regular(content, start, header, fractions)
        return [
            Column(unprotect(each.name), unprotect_cells(each.text), each.stored)
            for each in columns or _split_irregular(content[start:], header)
        ]

    columns = split(fractions)
    rows = header.row + 1 + np.arange(len(columns[0].text))
    return Grid(columns, rows, header.view, (lambda: split(set())) if fractions else None)


def as_utf8(raw: bytes, encoding: str | None, file_name: str) -> bytes:
    if encoding is None and raw.isascii() and b"\0" not in raw:  # spares most files two copies
        return raw
    remedy = "with encoding= (--encoding), such as gbk, cp1251 or cp1250, or save it as CSV UTF-8."
    if encoding is not None:
        try:
            text = raw.decode(encoding).removeprefix("\ufeff")
        except (LookupError, ValueError) as error:
            raise InputError(f"this is not {encoding} ({error}). Name another {remedy}") from None
    else:
        # A table is not prose: judged on how its text looks, valid UTF-8 can lose to cp1252.
        # With a sample of one character, only whether the bytes are valid counts.
        found = charset_normalizer.from_bytes(
            raw,
            cp_isolation=["utf_8", "utf_16", "cp1252"],
            steps=1,
            chunk_size=1,
            preemptive_behaviour=False,
        ).best()
        text = "\0" if found is None else str(found)
        if found and found.encoding == "cp1252" and "\0" not in text:
            word = re.search(r"[^\0-\x7f][^\t\r\n,;|\"]{0,20}", text)
            warn(
                f"{file_name} is not Unicode, and was read as Windows-1252, which gives "
                f"{quoted(word and word[0])}. If that is garbled, name the right one {remedy}"
            )
    if "\0" in text:
        raise InputError(
            f"this is not a table in text form, or its encoding must be named {remedy}"
        )
    return text.encode()


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def _rows(content: bytes, separator: str, *, strict: bool = False) -> Reader:
    return csv.reader(_lines(content), delimiter=separator, skipinitialspace=True, strict=strict)


def _body_start(content: bytes, header: Header) -> int:
    reader = _rows(content, header.view)
    list(islice(reader, header.row))
    return sum(len(line.encode()) for line in islice(_lines(content), reader.line_num))


def _split_irregular(body: bytes, header: Header) -> list[Column]:
    rows: list[list[str]] = []
    try:
        rows.extend(_rows(body, header.view, strict=True))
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


def _fraction_columns(first_rows: Rows, header: Header, text: Sequence[str]) -> set[int]:
    """The positions that start like plain floats, and are worth parsing as such at once."""
    if header.view == ";":  # there 1.234 may be more than a thousand
        return set()
    kept_as_typed = set(map(name_key, text))
    return {
        position
        for row in first_rows[header.row : header.row + 10]
        for position, (name, cell) in enumerate(zip(header.names, row, strict=False))
        if _FRACTION.fullmatch(cell) and name_key(name) not in kept_as_typed
    }


def _split_regular(
    content: bytes, start: int, header: Header, fractions: set[int]
) -> list[Column] | None:
    """The columns of the rows from byte `start` on, or None if they need a closer look."""
    columns = _parse(content, start, header, fractions)
    # With a comma in any cell the decimal mark is in question, and all cells count as evidence.
    if fractions and (columns is None or any(column.contains(",") for column in columns)):
        columns = _parse(content, start, header, set())
    if columns and b'"' in content:
        # Arrow lets an unclosed quote swallow rows, and keeps a quote that follows a space.
        lines = content.count(b"\n", start, -1) + 1
        if len(columns[0].text) != lines or f'{header.view} "'.encode() in content:
            return None
    return columns


def _parse(content: bytes, start: int, header: Header, fractions: set[int]) -> list[Column] | None:
    types = {
        str(position): pa.float64() if position in fractions else pa.string()
        for position in range(len(header.names))
    }
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[start:]),
            pyarrow.csv.ReadOptions(column_names=list(types)),
            pyarrow.csv.ParseOptions(delimiter=header.view, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=["", "NA"]),
        )
    except pa.ArrowInvalid:
        return None
    return [
        Column.of_numbers(name, cells) if position in fractions else Column(name, tidy_cells(cells))
        for position, (name, cells) in enumerate(zip(header.names, table.columns, strict=True))
    ]
