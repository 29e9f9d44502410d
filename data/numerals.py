"""Turn a column of cells into numbers, where that is what they are."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .cells import MISSING_MARKERS, Cells, Column, matches
from .decimals import GROUPING_SPACES, OTHER_MARK, number_pattern

_EXACT_BELOW = 2**53


def as_text(column: Column) -> "pd.Series[Any]":
    series: pd.Series[Any] = column.as_text().to_pandas()
    return series


def as_values(column: Column, mark: str) -> "pd.Series[Any] | NDArray[Any]":
    """Numbers; or text; or, where a column has both, floats and strings side by side."""
    numbers, words = _parse(column.text, mark)
    if column.stored is not None:
        numbers = pc.coalesce(numbers, column.stored.cast(pa.float64(), safe=False))
    values = np.asarray(numbers)
    absent = np.isnan(values)
    if words.any() and absent.all():
        return as_text(column)
    if np.all((values == np.rint(values)) | absent):
        digits = pc.ascii_ltrim(column.text, "+-")
        if _has_codes(column, digits, values):
            return as_text(column)
        if not absent.any() and pc.all(pc.ascii_is_decimal(digits), min_count=0).as_py():
            return values.astype(np.int64) if np.abs(values).max() < _EXACT_BELOW else values
    if not words.any():
        return values
    mixed = values.astype(object)
    mixed[words] = column.text.filter(words).to_pylist()
    return mixed


def _parse(cells: Cells, mark: str) -> tuple[Cells, NDArray[np.bool_]]:
    """The cells that are numbers, and a mask of those that are neither numbers nor missing."""
    if mark == "." and (numbers := _plain_numbers(cells)) is not None:
        return numbers, np.zeros(len(cells), dtype=bool)
    is_number = matches(cells, number_pattern(mark))
    plain = pc.if_else(is_number, cells, None)
    plain = pc.replace_substring_regex(plain, f"[{OTHER_MARK[mark]}{GROUPING_SPACES}]", "")
    plain = pc.replace_substring_regex(plain, "[\u2212\u2013]", "-")
    numbers = pc.replace_substring(plain, mark, ".").cast(pa.float64())
    is_missing = pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_MARKERS))
    return numbers, np.asarray(pc.invert(pc.or_(is_number, is_missing)).fill_null(False))


def _plain_numbers(cells: Cells) -> Cells | None:
    try:
        cells[:100].cast(pa.float64())  # Arrow is slow to give up on a long column of words
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _has_codes(column: Column, digits: Cells, values: NDArray[np.float64]) -> bool:
    """Whether whole numbers would lose a leading zero or a last digit as floats."""
    if column.stored is not None and pa.types.is_integer(column.stored.type):
        return bool(np.any(np.abs(values) >= _EXACT_BELOW))
    length = pc.binary_length(digits)
    padded = pc.and_(pc.starts_with(digits, "0"), pc.greater(length, 1))
    lossy = pc.or_(padded, np.abs(values) >= _EXACT_BELOW)
    return bool(pc.any(pc.and_(pc.ascii_is_decimal(digits), lossy)).as_py())
