"""Take the cells from a Parquet file."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from ..errors import InputError
from .cells import Cells, Column, Grid, spell, text_cells, tidy
from .headers import Wanted


def read_parquet(path: Path, wanted: Wanted) -> Grid:
    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file).read()
    except pa.ArrowException:
        raise InputError("this is not a complete Parquet file. Export it again.") from None
    columns = [
        _column(tidy(name), values)
        for name, values in zip(table.column_names, table.columns, strict=True)
        if not name.startswith("__index_level_")  # the unnamed index of a pandas table
    ]
    wanted.check([column.name for column in columns], "The file")
    return Grid(columns, 1 + np.arange(table.num_rows))


def _column(name: str, values: Cells) -> Column:
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    elif not pa.types.is_integer(values.type):
        return Column(name, text_cells(map(spell, values.to_pylist())))
    return Column.of_numbers(name, values)
