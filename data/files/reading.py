"""Read a table as people save it: CSV, TSV, a workbook or Parquet."""

import gzip
import hashlib
import io
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ..errors import InputError, listing
from .cells import Column, Grid, check_size, name_key, tidy
from .delimited import as_utf8, read_delimited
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
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx or Parquet file, skipping titles and empty rows.

    Parameters
    ----------
    path
        The file or pipe. Its suffix tells a workbook or Parquet from text, and may end in `.gz`.
    subject, label
        Columns to keep as typed, so that `007` is not `7` and `NA` can be a class. They also
        locate the header. Letter case is ignored, and the file need not have them.
    decimal
        `"."` or `","`. Needed only if the cells leave it open, as `1,234` does.
    sheet
        The sheet of a workbook. By default, the first that has the columns.
    encoding
        Of a text file that is not Unicode, such as `"gbk"` or `"cp1251"`. Without it such a file
        is read as Windows-1252, with a warning.
    """
    file = TableFile(path, text=(subject, label), decimal=decimal, sheet=sheet, encoding=encoding)
    return file.rows.reset_index(drop=True)


class TableFile:
    """A file that is read once, as a pipe must be. Its `rows` are numbered as its user sees them.

    The header is the first row that names all `required` columns. Columns in `text` are kept as
    typed. Any other that has both numbers and words holds floats and strings side by side.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        text: Sequence[str] = (),
        required: Sequence[str] = (),
        decimal: str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
        wanted, path = Wanted(required or text, required=bool(required)), Path(path)
        try:
            if path.is_dir():
                raise InputError("this is a folder. Name the table file in it.")
            check_size(path.expanduser().stat().st_size)
            content = self._content = _read_all(path.expanduser().open("rb"))
            if (suffix := path.suffix.lower()) == ".gz":
                content = _read_all(gzip.GzipFile(fileobj=io.BytesIO(content)))
                suffix = Path(path.stem).suffix.lower()
            if suffix in _WORKBOOK_SUFFIXES:
                from .workbooks import read_workbook

                grid = read_workbook(content, wanted, sheet, str(path))
            elif suffix == ".parquet":
                from .parquet import read_parquet

                grid = read_parquet(content, wanted)
            else:
                grid = read_delimited(as_utf8(content, encoding, str(path)), wanted, text, decimal)
            self._take(grid, text, decimal)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except gzip.BadGzipFile, EOFError, zlib.error:
            raise InputError(f"{path}: this is not a complete gzip file. Copy it again.") from None
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"{path}: cannot be read ({reason}). Check the path.") from None

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self._content).hexdigest()

    def columns_as_typed(self) -> list[Column]:
        every = self._grid.as_typed() if self._grid.as_typed else self._grid.columns
        return [column.only(self._filled) for column in _named_columns(every)]

    def _take(self, grid: Grid, text: Sequence[str], decimal: str | None) -> None:
        filled = np.any([column.filled() for column in grid.columns], axis=0)
        if not filled.any():
            raise InputError("there are no rows under the header. Save the table with its values.")
        _refuse_repeated_header(grid)
        self._grid, self._filled, columns = grid, filled, _named_columns(grid.columns)
        self.text_columns = kept = _resolve(text, [column.name for column in columns])
        measured = [column for column in columns if column.name not in kept]
        self.mark = decimal or decide_mark(measured, grid.rows, grid.separator)
        if not filled.all():
            columns = [column.only(filled) for column in columns]
        values = {
            c.name: as_text(c) if c.name in kept else as_values(c, self.mark) for c in columns
        }
        self.rows = pd.DataFrame(values).set_axis(pd.Index(grid.rows[filled], name="row"))


def _read_all(file: io.BufferedIOBase) -> bytes:
    """In pieces, as neither a pipe nor a gzip file tells its size."""
    pieces = []
    with file:
        while piece := file.read(2**26):
            pieces.append(piece)
            check_size(sum(map(len, pieces)))
    return b"".join(pieces)


def _named_columns(every: Sequence[Column]) -> list[Column]:
    counts = Counter(column.name for column in every if column.name)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(
            f"the header names {listing(repeated)} more than once. Give each column its own name."
        )
    columns = []
    for position, column in enumerate(every):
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
