"""Which rows of a table are targets: not those without features, and not a second copy."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammainc

from .arrays import Array
from .columns import (
    Index,
    PerRow,
    Series,
    as_ordered,
    class_number,
    find,
    is_unlabelled,
    number_classes,
    per_row,
    require_filled,
)
from .encoding import Encoding, is_written_row_number, label_columns
from .errors import InputError, held_warnings, row_listing, warn

# Equal rows are copies if their subject would have so many less often than this by chance.
LEAST_CHANCE = 1e-3
MOST_ROWS_FOR_TIES = 5000


class TrainingRows(NamedTuple):
    kept: Array  # (rows,): whether each is a target of a listed class
    encoding: Encoding
    features: Array  # of the kept rows
    labels: Series  # likewise; NaN where there is none


def read_labels(
    table: pd.DataFrame, labels: PerRow, classes: Sequence[Hashable] | None, *, ordered: bool
) -> tuple[Series, Sequence[Hashable] | None]:
    """The labels, perhaps as an `ordered` category, and the listed classes in their terms."""
    if not isinstance(ordered, bool | np.bool_):
        raise InputError(
            f"ordered is True or False, not {ordered!r}. The order is that of classes."
        )
    given, classes = _with_listed(table, labels, classes)
    return as_ordered(given, classes) if ordered else given, classes


def _with_listed(
    table: pd.DataFrame, labels: PerRow, classes: Sequence[Hashable] | None
) -> tuple[Series, Sequence[Hashable] | None]:
    """`cross_val_predict` hands over 0, 1, 2, ... for the labels, and leaves `classes` as it is."""
    given = per_row(table, labels, "labels")
    if classes is None or not _may_be_codes(labels):
        return given, classes
    if (originals := original_labels(table, labels)) is not None:
        return given, [class_number(originals, each) for each in classes]
    if set(map(str, classes)) != set(map(str, given.unique())):
        raise InputError(
            "The labels are an array of 0, 1, ..., to which cross_val_predict recodes any labels, "
            "so classes= could pick the wrong ones. Drop the other rows first, keep the labels in "
            "X as the column 'label', or pass them as a Series."
        )
    return given, classes


def original_labels(table: pd.DataFrame, labels: PerRow) -> Index | None:
    """What the codes 0, 1, 2, ... stand for, if the table still has its column of labels."""
    for name in label_columns(table, "label", np.asarray(labels)) if _may_be_codes(labels) else ():
        originals: Index = pd.Index(table[name].groupby(np.asarray(labels)).first())
        return originals
    return None


def _may_be_codes(labels: PerRow) -> bool:
    if not (isinstance(labels, np.ndarray) and labels.dtype.kind == "i"):
        return False
    return bool(np.isin(labels, range(len(np.unique(labels)))).all())


def training_rows(
    table: pd.DataFrame,
    labels: Series,
    classes: Sequence[Hashable] | None,
    fit_encoding: Callable[[pd.DataFrame, Series], Encoding],
    *,
    partial: bool = True,
) -> TrainingRows:
    """A row with a label is a target, even without features. A row with neither is none.

    If the labels may be `partial`, a row with features alone is a target too, unless some classes
    are left out, to which it could belong.
    """
    unlabelled = is_unlabelled(labels, classes)
    if unlabelled.all():
        require_filled(table, labels, unlabelled, "label")
    kept = ~unlabelled
    kept[kept] = number_classes(_only(table, kept), labels[kept], classes)[0] >= 0
    if unlabelled.any():
        with held_warnings():  # they come again below
            measured = ~fit_encoding(table[kept], labels[kept]).is_empty(table) & unlabelled
        if not partial and classes is None:
            require_filled(table, labels, measured, "label")
        if partial and (kept | unlabelled).all():
            kept |= measured
        labels = (labels.astype(object) if labels.dtype.kind in "iub" else labels).mask(unlabelled)
    encoding = fit_encoding(_only(table, kept), labels[kept])
    kept[unlabelled] &= ~encoding.is_empty(table[unlabelled])
    if (kept & unlabelled).any():
        refuse_totals(table, encoding.subject, kept & unlabelled)
    if (left_out := unlabelled & ~kept).any():
        warn(f"Left out, for want of a label: {row_listing(table.index[left_out])}.")
    rows = _only(table, kept)
    features = encoding.feature_values(rows)
    measures = np.hstack([features, encoding.probability_values(rows)])
    first = first_copies(rows, encoding.subject, measures, pd.factorize(labels[kept])[0][:, None])
    kept[kept] = is_first = first == np.arange(len(first))
    return TrainingRows(
        kept, encoding, features if is_first.all() else features[is_first], labels[kept]
    )


def refuse_totals(table: pd.DataFrame, subject: str, among: Array | bool = True) -> None:
    """A total would otherwise pass as a subject of one row."""
    ids = table[find(table, subject)].astype(str)
    is_total = ids.str.fullmatch(r"(grand )?(totals?|sum|mean|average):?", case=False, na=False)
    if (totals := (is_total & ~ids.duplicated(keep=False)).to_numpy() & among).any():
        raise InputError(
            f"Row {table.index[totals][0]} ({ids[totals].iloc[0]!r}) looks like a total. "
            "Remove it; if it is a subject, give it another id."
        )


def first_copies(
    table: pd.DataFrame, subject: str, features: Array, given: Array, ties: float | None = None
) -> Array:
    """For each row, the position of the first that it repeats, which is mostly itself.

    A copy agrees in every cell but a row number, and in what is `given` beside the table. Coarse
    ratings agree by chance, so that is judged by the rate of `ties`; by default this table's.
    """
    each, subjects = np.arange(len(table)), pd.factorize(table[find(table, subject)])[0]
    first = each.copy()
    hashes = _hashes(np.column_stack([subjects, features]))
    suspect = np.asarray(pd.Index(hashes).duplicated(keep=False))
    if not (suspect := suspect & (subjects >= 0) & _mostly_measured(features)).any():
        return first
    rows = np.flatnonzero(suspect)
    compared = [not is_written_row_number(name) for name in table.columns]
    cells = table.iloc[rows, compared].astype(str).set_axis(range(sum(compared)), axis=1)
    keys = pd.util.hash_pandas_object(cells, index=False).to_numpy() + _hashes(given[rows])
    first[rows] = pd.Series(rows).groupby(keys).transform("first")
    sizes, originals = np.bincount(subjects + 1), np.unique(first[first != each])
    ties = tie_rate(features, subjects + 1) if ties is None else ties
    repeated = np.bincount(subjects[originals] + 1, minlength=len(sizes)).clip(1)
    by_chance = gammainc(repeated, ties * sizes * (sizes - 1) / 2)  # Poisson's upper tail
    first = np.where(by_chance[subjects + 1] < LEAST_CHANCE, first, each)
    if (copies := first != each).any():
        index = table.index if table.index.is_unique else pd.RangeIndex(len(table))
        warn(
            f"Counted once: {row_listing(index[copies])}, the same as "
            f"{row_listing(index[first[copies]])}. If they are different targets, add a "
            "column that names each.",
            in_folds=False,
        )
    return first


def tie_rate(features: Array, subjects: Array) -> float:
    """The chance that targets of two subjects agree in every feature."""
    features, subjects = features[:MOST_ROWS_FOR_TIES], subjects[:MOST_ROWS_FOR_TIES]
    whole = _mostly_measured(features)
    features, subjects = features[whole], subjects[whole]

    def pairs(*keys: Array) -> int:
        return int((np.unique_counts(_hashes(np.column_stack(keys))).counts ** 2).sum())

    def rate(values: Array) -> float:
        return (pairs(values) - pairs(values, subjects)) / max(between, 1)

    between = len(subjects) ** 2 - pairs(subjects)
    # A small table may have no tie, though its columns have many.
    return max(rate(features), math.prod(rate(column) for column in features.T[:20]))


def _mostly_measured(features: Array) -> Array:
    return np.asarray(2 * np.isnan(features).sum(1) < features.shape[1])


def _hashes(values: Array) -> Array:
    """One for each row."""
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:
        hashes = pd.util.hash_array(hashes + (column + 0.0).view(np.uint64))
    return hashes


def _only(table: pd.DataFrame, kept: Array) -> pd.DataFrame:
    return table if kept.all() else table[kept]
