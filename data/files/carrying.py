"""The columns of an input, as they go into the output beside its results."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..columns import NOT_AVAILABLE, find
from .cells import LONGEST_NUMBER, Cells, Column, matches
from .numerals import number_pattern, parse_numbers
from .reading import TableFile

_CODE = rf"[+-]?(?:0\d+|\d{{{LONGEST_NUMBER + 1},}})"  # as a number it would lose a digit


def carried(file: TableFile, *, with_types: bool, measured: Sequence[str] = ()) -> pd.DataFrame:
    """As typed, but with the decimal point that the results have; or, `with_types`, as values.

    The `measured` columns are known to be numbers, however they are spelled.
    """
    numeric = {find(file.rows, name) for name in measured}
    columns = {}
    for column in file.columns_as_typed():
        is_text = column.name in file.text_columns
        if not is_text and file.mark == ",":
            column = _with_points(column)
        if with_types and column.native is not None:
            columns[column.name] = column.native
        elif with_types and not is_text:
            columns[column.name] = _inferred(column.text, is_measured=column.name in numeric)
        else:
            columns[column.name] = column.as_text().to_pandas()
    return pd.DataFrame(columns).set_axis(file.rows.index)


def _with_points(column: Column) -> Column:
    changed = pc.replace_substring(pc.replace_substring(column.text, ".", ""), ",", ".")
    text = pc.if_else(matches(column.text, number_pattern(",")), changed, column.text)
    native, differs = column.native, np.asarray(pc.not_equal(text, column.text).fill_null(False))
    if native is not None and differs.any():  # numbers that a workbook holds as text
        native = native.astype(object).mask(differs, text.to_pandas())
    return Column(column.name, text, column.stored, native)


def _inferred(text: Cells, *, is_measured: bool) -> pd.Series[Any]:
    """Numbers, booleans or ISO dates if a column of text is plainly that, and else the text."""
    known = pc.if_else(pc.is_in(text, pa.array(NOT_AVAILABLE)), None, text)
    if not (count := pc.count(known).as_py()):
        return _series(text)
    numbers = parse_numbers(known, ".")[0]
    if is_measured or (2 * pc.count(numbers).as_py() > count and not _are_codes(known, numbers)):
        if pc.count(numbers).as_py() < count:  # with words such as <0.5 among them
            return (
                _series(numbers).astype(object).mask(np.asarray(numbers.is_null()), _series(text))
            )
        is_whole = pc.all(matches(known, rf"-?\d{{1,{LONGEST_NUMBER}}}")).as_py()
        return _series(numbers.cast(pa.int64()) if is_whole else numbers)
    for pattern, kind in (
        ("(?i:true|false)", pa.bool_()),
        (r"\d{4}-\d\d-\d\d", pa.date32()),
        (r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?", pa.timestamp("us")),
    ):
        with suppress(pa.ArrowInvalid):
            if pc.all(matches(known, pattern)).as_py():
                return _series(known.cast(kind))
    return _series(text)


def _are_codes(text: Cells, numbers: Cells) -> bool:
    """Such as 007, or the lesions 1.1 and 1.10."""
    spellings = pc.count_distinct(text.filter(numbers.is_valid())).as_py()
    are_merged = spellings > pc.count_distinct(numbers).as_py()
    return bool(are_merged or pc.any(matches(text, _CODE)).as_py())


def _series(cells: Cells) -> pd.Series[Any]:
    return pd.Series(pd.arrays.ArrowExtensionArray(cells))
