"""Tables and columns of polars and Arrow, as those of pandas, which all other code works with."""

from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd
import pyarrow as pa

from .errors import InputError

# Of pandas, polars or Arrow; where the docstring says so, an array too.
type Table = Any


def as_table(table: Table, *beside: object) -> pd.DataFrame:
    """A checked pandas DataFrame. See `with_index_of` for the columns `beside` it."""
    if not isinstance(found := as_pandas(table, *beside), pd.DataFrame):
        raise InputError(
            "Expected a pandas DataFrame, or a table of polars or Arrow, not "
            f"{type(table).__name__}. Read a file with read_table, collect a lazy table, and "
            "name the columns of an array."
        )
    if found.columns.nlevels > 1:
        raise InputError("The table's columns have several levels. Give each one a single name.")
    if not len(found):
        raise InputError("The table has no rows.")
    return found


def as_pandas(given: Any, *beside: object) -> Any:
    """A table or a column of another library as its like in pandas; anything else as it is."""
    if isinstance(given, pd.DataFrame | pd.Series):
        return given
    native = pa.chunked_array([given]) if isinstance(given, pa.Array) else given
    match nw.from_native(native, pass_through=True, allow_series=True):
        case nw.DataFrame() as frame:
            return with_index_of(_converted(frame), *beside)
        case nw.Series() as series:
            # On its own, an Arrow column of categories would get a level in place of each null.
            column = with_index_of(_converted(series.to_frame()), *beside).iloc[:, 0]
            return column.rename(series.name or None)
    return given


def with_index_of(table: pd.DataFrame, *beside: object) -> pd.DataFrame:
    """Rows that came without an index go by position, and take that of a pandas object beside."""
    for each in beside:
        if isinstance(each, pd.DataFrame | pd.Series) and len(each) == len(table):
            return table.set_axis(each.index)
    return table


def _converted(frame: nw.DataFrame[Any]) -> pd.DataFrame:
    """Arrow's dates would become Python objects, and so categories."""
    return frame.with_columns(nw.selectors.by_dtype(nw.Date).cast(nw.Datetime)).to_pandas()
