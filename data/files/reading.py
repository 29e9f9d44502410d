"""Read a table as people save it: CSV, TSV, a workbook or Parquet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ..errors import InputError, listing
from .cells import Column, Grid, name_key, tidy
from .delimited import read_delimited
from .headers import Wanted
from .numerals import as_text, as_values, decide_mark

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_table(
    path: str | PathLike[str],
    *,
    subject: str = "subject",
    label: str = "label",
    decimal: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx or Parquet file, skipping titles and empty rows.

    Parameters
    ----------
    path
        The file. Its suffix tells a workbook or Parquet from text.
    subject, label
        Columns to keep as typed, so that `007` is not `7` and `NA` can be a class. They also
        locate the header. Letter case is ignored, and the file need not have them.
    decimal
        `"."` or `","`. Needed only if the cells leave it open, as `1,234` does.
    sheet
        The sheet of a workbook. By default, the first that has the columns.
    """
    names = (subject, label)
    table = _read(Path(path), names, Wanted(names, required=False), decimal, sheet)
    return table.reset_index(drop=True)


def read_rows(
    path: str | PathLike[str],
    *,
    text: Sequence[str] = (),
    required: Sequence[str] = (),
    decimal: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a table, indexed by the row numbers that its user sees in the file.

    The header is the first row that names all `required` columns. Columns in `text` are kept as
    typed. Any other that has both numbers and words holds floats and strings side by side.
    """
    wanted = Wanted(required or text, required=bool(required))
    return _read(Path(path), text, wanted, decimal, sheet)


def _read(
    path: Path, text: Sequence[str], wanted: Wanted, decimal: str | None, sheet: str | None
) -> pd.DataFrame:
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    try:
        grid = _read_grid(path.expanduser(), text, wanted, decimal, sheet)
        return _frame(grid, text, decimal)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"{path}: cannot be read ({reason}). Check the path.") from None


def _read_grid(
    path: Path, text: Sequence[str], wanted: Wanted, decimal: str | None, sheet: str | None
) -> Grid:
    if path.is_dir():
        raise InputError("this is a folder. Name the table file in it.")
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        from .workbooks import read_workbook

        return read_workbook(path, wanted, sheet)
    if path.suffix.lower() == ".parquet":
        from .parquet import read_parquet

        return read_parquet(path, wanted)
    return read_delimited(path, wanted, text, decimal)


def _frame(grid: Grid, text: Sequence[str], decimal: str | None) -> pd.DataFrame:
    filled = np.any([column.filled() for column in grid.columns], axis=0)
    if not filled.any():
        raise InputError("there are no rows under the header. Save the table with its values.")
    _refuse_repeated_header(grid)
    columns = _named_columns(grid)
    kept_as_typed = _resolve(text, [column.name for column in columns])
    measured = [column for column in columns if column.name not in kept_as_typed]
    mark = decimal or decide_mark(measured, grid.rows, grid.separator)
    if not filled.all():
        columns = [column.only(filled) for column in columns]
    table = pd.DataFrame(
        {
            column.name: as_text(column)
            if column.name in kept_as_typed
            else as_values(column, mark)
            for column in columns
        }
    )
    table.index = pd.Index(grid.rows[filled], name="row")
    return table


def _named_columns(grid: Grid) -> list[Column]:
    counts = Counter(column.name for column in grid.columns if column.name)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(
            f"the header names {listing(repeated)} more than once. Give each column its own name."
        )
    columns = []
    for position, column in enumerate(grid.columns):
        if column.name:
            columns.append(column)
        elif column.filled().any():
            name = f"Unnamed: {position}"
            while name in counts:  # a table that pandas has read and written before
                name += ".1"
            columns.append(replace(column, name=name))
    return columns


def _refuse_repeated_header(grid: Grid) -> None:
    repeats = np.ones(len(grid.rows), dtype=bool)
    for column in grid.columns:
        if column.name:
            same = pc.equal(pc.utf8_lower(column.text), column.name.lower())
            repeats &= np.asarray(same.fill_null(False))
        if not repeats.any():
            return
    raise InputError(
        f"row {grid.rows[repeats][0]} repeats the header. "
        "Delete that row, or save each table in a file of its own."
    )


def _resolve(asked: Sequence[str], names: Sequence[str]) -> set[str]:
    """The columns meant: the one spelled exactly so, or else any that differ in case alone."""
    exact = {tidy(name) for name in asked} & set(names)
    loose = {name_key(name) for name in asked if tidy(name) not in exact}
    return exact | {name for name in names if name_key(name) in loose}
