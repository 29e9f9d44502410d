"""Write results so that a file is either complete or untouched."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pandas as pd

from ..errors import InputError
from .cells import spell
from .formulas import protect

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384


def check_destination(path: Path, *, inputs: Sequence[Path], table: bool) -> None:
    """Refuse, before any long work, a path that its result could not or must not be written to."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist. Create it first.")
    if table and path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: end the name of a table in one of {', '.join(_WRITERS)}.")
    if path.exists():
        if any(each.exists() and path.samefile(each) for each in inputs):
            raise InputError(f"{path} is also an input and would be lost. Choose another name.")
        if not path.is_file() or not os.access(path, os.W_OK):
            raise InputError(f"{path} cannot be replaced. Choose another name.")
    if not os.access(path.resolve().parent, os.W_OK):
        raise InputError(f"{path}: its folder cannot be written to. Choose another folder.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move that file into place if all goes well."""
    try:
        check_destination(path, inputs=(), table=False)
        target = path.resolve()  # write through a symbolic link
        temporary = target.with_name(f".{uuid4().hex[:12]}.partial{path.suffix}")
        try:
            temporary.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, temporary)
            yield temporary
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror or error}). "
            "Close it if it is open in another program, or choose another place."
        ) from error


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    """Write a table without its index, in the format of the suffix or as CSV on standard output."""
    if path is None:
        sys.stdout.flush()
        _protected(table).to_csv(sys.stdout.buffer, index=False, lineterminator="\n")
        sys.stdout.buffer.flush()
        return
    check_destination(path, inputs=(), table=True)
    if path.suffix.lower() == ".xlsx" and (
        len(table) >= _SHEET_ROWS or len(table.columns) > _SHEET_COLUMNS
    ):
        raise InputError(f"{path}: the table is too large for a sheet. Write .csv or .parquet.")
    with replacing(path) as temporary:
        _WRITERS[path.suffix.lower()](table, temporary)


def _map_text(table: pd.DataFrame, change: Callable[[object], object]) -> pd.DataFrame:
    """Change every cell of the columns that can hold text, leaving missing ones missing."""
    changed = table.copy(deep=False)
    for position, (_, column) in enumerate(table.items()):
        if column.dtype.kind in "OU":
            changed.isetitem(position, column.astype(object).map(change, na_action="ignore").array)
    return changed


def _protected(table: pd.DataFrame) -> pd.DataFrame:
    def cell(value: object) -> str:
        return protect(value) if isinstance(value, str) else spell(value)

    return _map_text(table, cell).rename(columns=cell)


def _write_delimited(table: pd.DataFrame, path: Path) -> None:
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    _protected(table).to_csv(path, sep=separator, index=False, lineterminator="\n")


def _write_parquet(table: pd.DataFrame, path: Path) -> None:
    # A Parquet column has one type, so numbers that share a column with words become text.
    _map_text(table, spell).rename(columns=str).to_parquet(path, index=False)


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    def cell(value: object) -> object:
        return ILLEGAL_CHARACTERS_RE.sub(" ", value) if isinstance(value, str) else value

    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as writer:
        _map_text(table, cell).rename(columns=cell).to_excel(writer, index=False)
        for row in writer.book.worksheets[0].iter_rows():
            for written in row:
                if written.data_type in ("f", "e"):  # openpyxl takes =1+1 and #N/A at their word
                    written.data_type = "s"


_WRITERS: dict[str, Callable[[pd.DataFrame, Path], None]] = {
    ".csv": _write_delimited,
    ".tsv": _write_delimited,
    ".xlsx": _write_workbook,
    ".parquet": _write_parquet,
}
