"""Fewer features for a wide table: screening by the F statistic, and principal components."""

from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd

from .arrays import Array
from .columns import CONSTANT_BELOW, Series, number_subjects
from .encoding import Components, Encoding, describes_subjects
from .errors import InputError, is_in_fold

# Screening passes over a feature if those already chosen leave less than this share of its variance
# unexplained: over all classes, and in any one, whose covariance it would make singular.
LEAST_NEW = 0.05
LEAST_NEW_IN_A_CLASS = 1e-6

FOLDS = 10


def reduced(
    columns: Encoding, table: pd.DataFrame, given: Series, screen: int | None, pca: int | None
) -> Encoding:
    """With the `screen` best of its features, or `pca` components of them; see `Reduce`."""
    counts = [count for count in (screen, pca) if count is not None]
    if not counts or not all(isinstance(n, Integral) and n > 0 for n in counts):
        raise InputError("Say how many features to keep, from 1 up: screen=, pca= or both.")
    values = columns.feature_values(table)
    usable = given.notna().to_numpy() & ~np.isnan(values).all(1)
    values, labels = values[usable], pd.factorize(given[usable])[0]
    subjects = number_subjects(table[usable], columns.subject)[0]
    # In an order of their own, so that shuffled rows give the same components to the last digit.
    order = np.lexsort([labels, *values.T])
    values, labels, subjects = values[order], labels[order], subjects[order]
    # The choice is made with each feature's mean in place of its missing values.
    means = np.nansum(values, 0) / np.maximum((~np.isnan(values)).sum(0), 1)
    values = np.where(np.isnan(values), means, values)

    def chosen(rows: Array) -> Array:
        own = values[rows]
        kept = np.flatnonzero(own.std(0) > CONSTANT_BELOW * np.abs(own).max(0))
        if screen is None:
            return kept
        classes = pd.factorize(labels[rows])[0]
        return np.asarray(kept[_screen(own[:, kept], classes, subjects[rows], screen, pca is None)])

    kept = chosen(subjects >= 0)
    most = len(kept) if pca is None else min(len(kept), len(values) - 1)
    if most < counts[-1]:
        raise InputError(
            f"These {len(values)} rows have {most} usable features, not {counts[-1]}. "
            "Keep fewer (screen=, pca=, --screen, --pca)."
        )
    names = tuple(columns.features[j] for j in kept)
    found = replace(columns, features=names, log=tuple(n for n in columns.log if n in names))
    if screen is not None and subjects.any() and not is_in_fold():
        folds = [chosen(subjects % FOLDS != fold) for fold in np.unique(subjects % FOLDS)]
        shares = selection([tuple(columns.features[j] for j in own) for own in folds], names)
        found = replace(found, selection=tuple((str(k), v) for k, v in shares.items()))
    if pca is None:
        return found
    numbered = tuple(f"pc{number + 1}" for number in range(pca))
    return replace(found, features=numbered, components=_components(names, values[:, kept], pca))


def selection(by_fold: list[tuple[str, ...]], first: tuple[str, ...] = ()) -> pd.Series[float]:
    """For each feature that was ever chosen, the share of the folds that chose it."""
    counts = pd.Series([name for names in (first, *by_fold) for name in names]).value_counts(
        sort=False
    )
    shares = (counts - counts.index.isin(first)) / len(by_fold)
    return (
        shares.sort_values(ascending=False, kind="stable").rename("chosen").rename_axis("feature")
    )


def _components(names: tuple[str, ...], values: Array, count: int) -> Components:
    from sklearn.decomposition import PCA

    means, spreads = values.mean(0), values.std(0)
    # Both are exact; scikit-learn would approximate the components of a wide table.
    solver = "full" if len(values) < len(names) else "covariance_eigh"
    loadings = PCA(count, svd_solver=solver).fit((values - means) / spreads).components_ / spreads
    return Components(names, tuple(means.tolist()), tuple(map(tuple, loadings.tolist())))


def _screen(values: Array, labels: Array, subjects: Array, count: int, distinct: bool) -> Array:
    """The best `count` columns; if `distinct`, only such as a model can take together."""
    values = (values - values.mean(0)) / values.std(0)
    by_class = [values[labels == c] - values[labels == c].mean(0) for c in range(labels.max() + 1)]
    pooled = np.vstack(by_class)
    # With a total variance of 1, the least variance within classes is the largest F.
    order = np.argsort((pooled**2).sum(0), kind="stable")
    if not distinct:
        return order[:count]
    chosen: list[int] = []
    for j in order:
        if (
            all(_unexplained(rows, j, chosen) > LEAST_NEW_IN_A_CLASS for rows in by_class)
            and _unexplained(pooled, j, chosen) > LEAST_NEW
            and not describes_subjects(values[:, j], subjects)
        ):
            chosen.append(j)
        if len(chosen) == count:
            break
    return np.array(chosen, dtype=int)


def _unexplained(centred: Array, column: int, others: list[int]) -> float:
    """The share of a column's variance that is left after regressing it on the others."""
    x, design = centred[:, column], centred[:, others]
    if np.ptp(x) == 0:
        return 0.0
    left = x - design @ np.linalg.lstsq(design, x)[0]
    return float(left @ left / (x @ x))
