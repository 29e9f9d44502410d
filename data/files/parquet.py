"""Take the cells from a Parquet file."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from pandas.arrays import ArrowExtensionArray

from ..errors import InputError
from .cells import Cells, Column, Grid, check_size, spell, text_cells, tidy
from .headers import Wanted


def read_parquet(content: bytes, wanted: Wanted) -> Grid:
    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        check_size(8 * file.metadata.num_rows * file.metadata.num_columns)
        table = file.read()
    except pa.ArrowException, OSError:
        raise InputError("this is not a complete Parquet file. Export it again.") from None
    columns = [
        replace(_column(tidy(name), values), native=pd.Series(ArrowExtensionArray(values)))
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
