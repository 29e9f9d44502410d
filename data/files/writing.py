"""Write a table as CSV, TSV, a workbook or Parquet, with the types that the format has."""

import datetime as dt
import io
import math
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from ..columns import NOT_AVAILABLE, Series
from ..errors import InputError
from .cells import LONGEST_NUMBER, spell
from .destinations import exiting_cleanly, write_file, write_standard_output, writing_to
from .formulas import protect, protect_cells

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_576, 16_384, 32_767


def check_table_name(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: end the name of a table in one of {', '.join(_FORMATS)}.")


def has_types(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in (".xlsx", ".parquet")


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    """Write a table without its index, in the format of the suffix or as CSV on standard output."""
    if path is None:
        write_standard_output(_delimited(table, ","))
        return
    check_table_name(path)
    with exiting_cleanly(), writing_to(path):  # openpyxl keeps the sheet in a temporary file
        try:
            content = _FORMATS[path.suffix.lower()](table)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    write_file(path, content)


def _delimited(table: pd.DataFrame, separator: str) -> bytes:
    safe = table.rename(columns=lambda name: protect(spell(name)))
    for position, (_, column) in enumerate(table.items()):
        if column.dtype.kind in "OU":
            if column.dtype != "str":
                column = column.astype(object).map(spell, na_action="ignore").astype("str")
            safe.isetitem(position, protect_cells(column).array)
    return safe.to_csv(sep=separator, index=False, lineterminator="\n").encode()


def _values(column: Series) -> list[Any]:
    """As Python's own objects, and None where one is missing."""
    values = (each.item() if isinstance(each, np.generic) else each for each in column.tolist())
    cells = zip(values, column.isna(), strict=True)
    return [None if is_missing or value != value else value for value, is_missing in cells]


def _parquet(table: pd.DataFrame) -> bytes:
    import pyarrow.parquet

    columns = [_of_one_type(column) for _, column in table.items()]
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns, names=list(map(str, table.columns))), file)
    return file.getvalue()


def _of_one_type(column: Series) -> Any:
    """A Parquet column has one type, so numbers or dates that share it with words become text."""
    if column.dtype != object and column.dtype != "category":
        return pa.array(column)
    values = _values(column)
    known = [None if isinstance(each, str) and each in NOT_AVAILABLE else each for each in values]
    kinds = {type(each) for each in known if each is not None}
    if kinds == {dt.date, dt.datetime}:
        return pa.array(pd.to_datetime(pd.Series(known)))
    if kinds == {int, float} or (len(kinds) == 1 and kinds != {str}):
        return pa.array(known)
    return pa.array([None if each is None else spell(each) for each in values], pa.string())


def _workbook(table: pd.DataFrame) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.writer.excel import ExcelWriter

    if len(table) >= _SHEET_ROWS or len(table.columns) > _SHEET_COLUMNS:
        raise InputError("the table is too large for a sheet. Write .csv or .parquet.")
    book, file = Workbook(), io.BytesIO()
    sheet = book.worksheets[0]
    sheet.title = "Sheet1"
    for position, (name, column) in enumerate(table.items(), start=1):
        values = _values(column)
        if any(type(each) is int and abs(each) >= 10**LONGEST_NUMBER for each in values):
            values = [None if each is None else spell(each) for each in values]
        for row, value in enumerate([str(name), *values], start=1):
            if value is None:
                continue
            if _fits_a_sheet(value):
                cell = sheet.cell(row, position, value)
                if isinstance(value, dt.date):  # or Excel shows ####
                    sheet.column_dimensions[cell.column_letter].width = 19
                continue
            if len(text := ILLEGAL_CHARACTERS_RE.sub(" ", str(value))) > _CELL_CHARACTERS:
                raise InputError(
                    f"column {name!r} has a cell of {len(text):,} characters, and a sheet's hold "
                    f"{_CELL_CHARACTERS:,}. Write .csv or .parquet."
                )
            sheet.cell(row, position, text).data_type = "s"  # also if it is =1+1 or #N/A
    # After a failure `book.save` leaves its archive open, which then complains on exit.
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        ExcelWriter(book, archive).write_data()
    return file.getvalue()


def _fits_a_sheet(value: object) -> bool:
    """Whether a sheet has a type for it other than text."""
    if isinstance(value, int | float):
        return math.isfinite(value)
    if isinstance(value, Decimal):
        return len(value.normalize().as_tuple().digits) <= LONGEST_NUMBER
    if isinstance(value, dt.date | dt.time):
        return getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900
    return isinstance(value, dt.timedelta)


_FORMATS: dict[str, Callable[[pd.DataFrame], bytes]] = {
    ".csv": partial(_delimited, separator=","),
    ".tsv": partial(_delimited, separator="\t"),
    ".xlsx": _workbook,
    ".parquet": _parquet,
}
