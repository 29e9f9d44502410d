"""Take the cells from one sheet of a workbook."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from ..errors import InputError, listing, warn
from .cells import LONGEST_NUMBER, Column, Grid, check_size, name_key, spell, text_cells
from .headers import ROWS_SEARCHED, Wanted, find_header, headers_naming


def read_workbook(content: bytes, wanted: Wanted, sheet: str | None, file_name: str) -> Grid:
    with suppress(BadZipFile):  # .xls is no archive
        check_size(sum(part.file_size for part in ZipFile(io.BytesIO(content)).infolist()))
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in _sheets_to_search(book, sheet)
        }
    except CalamineError as error:
        raise InputError(
            f"this is not a readable workbook ({error}). Save it again as .xlsx, with no password."
        ) from None
    views = {
        name: [list(map(_shown, row)) for row in rows[:ROWS_SEARCHED]]
        for name, rows in sheets.items()
    }
    header = find_header(views, wanted, sheets=True)
    alike = Wanted(wanted.names if wanted.required else list(filter(None, header.names)), True)
    if others := [each.view for each in headers_naming(views, alike) if each.view != header.view]:
        warn(
            f"{file_name}: read sheet {header.view!r} only, though the same columns are in "
            f"{listing(others)}. Choose one with sheet= (--sheet)."
        )
    body = sheets[header.view][header.row :]
    columns = [_column(name, [row[at] for row in body]) for at, name in enumerate(header.names)]

    def with_types() -> list[Column]:
        return [
            replace(column, native=pd.Series([_native(row[at]) for row in body], dtype=object))
            for at, column in enumerate(columns)
        ]

    return Grid(columns, header.row + 1 + np.arange(len(body)), as_typed=with_types)


def _sheets_to_search(book: CalamineWorkbook, sheet: str | None) -> list[str]:
    if sheet is None:
        return [
            each.name
            for each in book.sheets_metadata
            if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
        ]
    if chosen := [name for name in book.sheet_names if name_key(name) == name_key(sheet)]:
        return chosen
    raise InputError(f"no sheet named {sheet!r}. Choose one of {listing(book.sheet_names, 20)}.")


def _shown(value: object) -> str:
    if isinstance(value, CellError):
        return value.value
    return str(value).upper() if isinstance(value, bool) else spell(value)


def _column(name: str, values: Sequence[object]) -> Column:
    stored = [value if type(value) in (int, float) else None for value in values]
    text = [None if type(value) in (int, float) else _shown(value) for value in values]
    return Column(name, text_cells(text), pa.chunked_array([stored], pa.float64()))


def _native(value: object) -> object:
    if isinstance(value, float) and value.is_integer() and abs(value) < 10**LONGEST_NUMBER:
        return int(value)
    return value.value if isinstance(value, CellError) else None if value == "" else value
