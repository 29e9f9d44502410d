"""The fast way through a CSV file: Arrow's parser, when each line is as wide as the header."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.csv

from .cells import Column, name_key, tidy_cells
from .headers import Header, Rows

_FRACTION = re.compile(r"-?\d+\.\d*[1-9]\d*(?:[eE][+-]?\d+)?")


def fraction_columns(first_rows: Rows, header: Header, text: Sequence[str]) -> set[int]:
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


def split_regular(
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
