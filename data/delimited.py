"""Split a CSV or TSV file into cells."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.csv

from .cells import Cells, Column, Grid, text_cells, tidy, tidy_cells
from .errors import InputError
from .formulas import unprotect, unprotect_cells
from .headers import ROWS_SEARCHED, Header, Wanted, find_header

# The comma comes last and so loses ties: it also occurs in titles, names and numbers.
_SEPARATORS = "\t;|,"


def read_delimited(path: Path, wanted: Wanted) -> Grid:
    content = _as_utf8(path.read_bytes())
    # R's write.table separates its quoted names by spaces.
    separators = _SEPARATORS + (" " if b'" "' in content[:1000] else "")
    header = find_header({each: _first_rows(content, each) for each in separators}, wanted)
    body = memoryview(content)[_body_start(content, header) :]
    names = [unprotect(name) for name in header.names]
    cells = _split_regular(content, body, header) or _split_irregular(body, header)
    names = [""] * (len(cells) - len(names)) + names
    columns = [Column(name, unprotect_cells(each)) for name, each in zip(names, cells, strict=True)]
    return Grid(columns, header.row + 1 + np.arange(len(cells[0])), separator=header.view)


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
    if decoded is None or "\0" in str(decoded):
        raise InputError("this is not a table in text form. Save it as CSV UTF-8 or as .xlsx.")
    return str(decoded).encode()


def _lines(content: bytes | memoryview) -> Iterator[str]:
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


def _split_regular(content: bytes, body: memoryview, header: Header) -> list[Cells] | None:
    """Split at full speed, if every line is one row as wide as the header."""
    names = [str(position) for position in range(len(header.names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=header.view, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if b'"' in content:
        # Arrow lets an unclosed quote swallow rows, and keeps a quote that follows a space.
        lines = content.count(b"\n", len(content) - len(body), -1) + 1
        if table.num_rows != lines or f'{header.view} "'.encode() in content:
            return None
    return [tidy_cells(cells) for cells in table.columns]


def _split_irregular(body: memoryview, header: Header) -> list[Cells]:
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
    width = len(header.names) + _starts_with_row_numbers(rows, len(header.names))
    for number, row in enumerate(rows, start=header.row + 1):
        if any(map(tidy, row[width:])):
            raise InputError(
                f"row {number} has {len(row)} cells, but the header in row {header.row} has "
                f"{len(header.names)}. Name every column, and put quotation marks around a value "
                f"that contains {header.view!r}."
            )
    columns = islice(zip_longest([""] * width, *rows), width)
    return [text_cells(column[1:]) for column in columns]


def _starts_with_row_numbers(rows: Sequence[Sequence[str]], named: int) -> bool:
    """R's write.table numbers the rows and leaves that column out of the header."""
    rows = [row for row in rows if row]
    return (
        all(len(row) == named + 1 and row[0].isdigit() for row in rows)
        and any(tidy(row[-1]) for row in rows)
        and len({row[0] for row in rows}) == len(rows)
    )
