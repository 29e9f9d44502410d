"""Which columns are features, when the user does not say."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .arrays import Array
from .columns import find, fold, is_blank, to_floats
from .errors import listing, warn

# What pandas and R call the row numbers that they write or read back.
_ROW_NUMBER_NAME = re.compile(r"(unnamed: ?\d+(\.\d+)?|index|level_0|\.\.\.1|x\.\d+|row|id|)")
_NEARLY_A_NUMBER = r"[<>≤≥~]?=? *-?\d*[.,]?\d+ *(%|mm|cm|m[lL]|HU| [^\d ]{1,12})?"


def default_features(table: pd.DataFrame, candidates: Sequence[str], subjects: Array) -> list[str]:
    """The columns of numbers that measure targets; the user is told of any other left out."""
    features, left_out = [], defaultdict(list)
    for name in candidates:
        cells = table[find(table, name)]
        values = to_floats(cells)
        if not _holds_numbers(cells, values):
            if cells.dtype.kind == "O" and not np.isnan(values).all():
                left_out["holding mostly text"].append(name)
            elif is_blank(cells).all():
                left_out["being empty"].append(name)
        elif _counts_rows(name, values, subjects):
            left_out["numbering the rows"].append(name)
        elif describes_subjects(values, subjects):
            left_out["never varying within a subject"].append(name)
        else:
            features.append(name)
    for reason, names in left_out.items():
        warn(f"Left out of the features, as {reason}: {listing(names)}.")
    return features


def describes_subjects(values: Array, subjects: Array) -> bool:
    """Whether a column, such as age, has one value in each subject, where it could have more."""
    if (np.bincount(subjects) > 1).sum() < 3:
        return False
    known = ~np.isnan(values)
    some_value = np.empty(subjects.max() + 1)
    some_value[subjects[known]] = values[known]
    could_vary = (np.bincount(subjects[known], minlength=1) > 1).any()
    return bool(could_vary and (values[known] == some_value[subjects[known]]).all())


def _holds_numbers(cells: "pd.Series[Any]", values: Array) -> bool:
    """With cells such as `<0.5` or `3 mm` it still does, so as to be reported and not dropped."""
    parsed = ~np.isnan(values)
    if cells.dtype.kind in "fiu":
        return bool(parsed.any())
    if cells.dtype.kind in "bmM":
        return False
    text = cells[~parsed & ~is_blank(cells)].astype(str)
    nearly = text.str.strip().str.fullmatch(_NEARLY_A_NUMBER).sum()
    return bool(parsed.sum() + nearly > (len(text) - nearly) / 4)


def gives_labels(cells: "pd.Series[Any]", labels: Array) -> bool:
    """Whether the labels follow from a column, which must then not come back as a feature."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    label_of = np.empty(len(distinct), labels.dtype)
    label_of[codes] = labels
    return len(distinct) < 0.9 * len(cells) and bool((label_of[codes] == labels).all())


def is_r_row_number(table: pd.DataFrame, name: str) -> bool:
    """R's read.csv calls the row numbers that its write.csv wrote `X`."""
    return name == "X" and _counts_rows(name, to_floats(table[name]), np.arange(len(table)))


def _counts_rows(name: str, values: Array, subjects: Array) -> bool:
    """Rows may have been dropped, or tables joined. A measure in whole numbers would have ties."""
    values, subjects = values[~np.isnan(values)], subjects[~np.isnan(values)]
    if not len(values) or not (values == np.round(values)).all():
        return False
    n, steps = len(values), np.diff(values)
    distinct = len(np.unique(values)) == n
    if _ROW_NUMBER_NAME.fullmatch(fold(name)) or (distinct and np.ptp(values) == n - 1):
        return True
    if n >= 12 and ((steps > 0).all() or (steps == 1).mean() > 0.7):
        return True
    if n >= 25 and distinct and np.ptp(values) < 2 * n:
        return True
    # 1, 2, 3, ... within each subject: the number of a region.
    order = np.lexsort((values, subjects))
    within = np.diff(values[order])[np.diff(subjects[order]) == 0]
    small = np.ptp(values) < 3 * np.bincount(subjects).max()
    enough = len(within) >= (3 if (within == 1).all() else 15)
    return bool(small and enough and within.all())
