"""Fewer features for a wide table, as a step of a Pipeline, so that each fold chooses its own."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..data.arrays import Array
from ..data.checks import CONSTANT_BELOW, tell_outlying_cells
from ..data.cohort import Targets
from ..data.columns import Names, PerRow, find, number_subjects, per_row, require_table
from ..data.encoding import Encoding, ProbabilityColumns, describes_subjects
from ..data.errors import InputError

# Screening passes over a feature if those already chosen leave less than this share of its variance
# unexplained: over all classes, and in any one, whose covariance it would make singular.
LEAST_NEW = 0.05
LEAST_NEW_IN_A_CLASS = 1e-6


class Reduce(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Replace the features by a few, and pass the subject and the coordinates through.

    Parameters
    ----------
    screen
        Keep this many features: those whose class means differ most by the F statistic, passing
        over any that is constant in a class or nearly follows from those already kept.
    pca
        Keep this many principal components of the standardised features, after any screening.
    subject, features, exclude, log, coords
        As for `JointClassifier`, without its limit on the number of features.
    covariates, probabilities
        Columns that are no features, and are passed through for the model to name too.

    Attributes
    ----------
    features_
        The columns that are read; after screening, the best first.
    """

    def __init__(
        self,
        *,
        screen: int | None = None,
        pca: int | None = None,
        subject: str = "subject",
        features: Names = None,
        exclude: Names = None,
        log: Names = None,
        coords: Names = None,
        covariates: Names = None,
        probabilities: ProbabilityColumns = None,
    ) -> None:
        self.screen = screen
        self.pca = pca
        self.subject = subject
        self.features = features
        self.exclude = exclude
        self.log = log
        self.coords = coords
        self.covariates = covariates
        self.probabilities = probabilities

    @property
    def column_options(self) -> dict[str, Any]:
        return {k: v for k, v in self.get_params().items() if k not in ("screen", "pca")}

    def columns(self, X: pd.DataFrame, y: PerRow) -> Encoding:
        """The candidates, as `JointClassifier` would choose them, before any screening."""
        require_table(X)
        labels = per_row(X, y, "labels")
        labelled = labels.notna().to_numpy()
        return Encoding.fit(X[labelled], labels[labelled], **self.column_options)

    def fit(self, X: pd.DataFrame, y: PerRow) -> Self:
        """Choose the features, or the components.

        Parameters
        ----------
        X, y
            As for `JointClassifier.fit`.
        """
        from sklearn.decomposition import PCA
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        counts = [count for count in (self.screen, self.pca) if count is not None]
        if not counts or not all(isinstance(n, Integral) and n > 0 for n in counts):
            raise InputError("Say how many features to keep, from 1 up: screen=, pca= or both.")
        columns, given = self.columns(X, y), per_row(X, y, "labels")
        values = columns.feature_values(X)
        usable = given.notna().to_numpy() & ~np.isnan(values).all(1)
        X, given, values = X[usable], given[usable], values[usable]
        labels, given_values = pd.factorize(given)[0], values
        # The choice is made with each feature's mean in place of its missing values.
        means = np.nansum(values, 0) / np.maximum((~np.isnan(values)).sum(0), 1)
        values = np.where(np.isnan(values), means, values)
        kept = np.flatnonzero(values.std(0) > CONSTANT_BELOW * np.abs(values).max(0))
        if self.screen is not None:
            subjects = number_subjects(X, columns.subject)[0]
            kept = kept[_screen(values[:, kept], labels, subjects, self.screen, self.pca is None)]
        most = len(kept) if self.pca is None else min(len(kept), len(X) - 1)
        if most < counts[-1]:
            raise InputError(
                f"These {len(X)} rows have {most} usable features, not {counts[-1]}. "
                "Keep fewer (screen=, pca=, --screen, --pca)."
            )
        self.features_ = [columns.features[j] for j in kept]
        logged = tuple(name for name in columns.log if name in self.features_)
        self.encoding_ = replace(columns, features=tuple(self.features_), log=logged)
        tell_outlying_cells(given_values[:, kept], labels, self.encoding_, X.index)
        if self.pca is not None:
            steps = StandardScaler(), PCA(self.pca, random_state=0)
            self.components_ = make_pipeline(*steps).fit(values[:, kept])
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """The subject, any coordinates and covariates, and what was chosen.

        Parameters
        ----------
        X
            A row for each target, with the columns that were fitted to.
        """
        check_is_fitted(self)
        require_table(X)
        values, names = self.encoding_.feature_values(X), self.features_
        if self.pca is not None:
            empty = np.isnan(values).all(1, keepdims=True)
            if np.isnan(values).any():
                features = Encoding(self.encoding_.subject, self.encoding_.features)
                Targets.read(X, features, values).tell_missing("The components get their means.")
                values = np.where(np.isnan(values), self.components_[0].mean_, values)
            values = np.where(empty, np.nan, self.components_.transform(values))
            names = [f"pc{number + 1}" for number in range(self.pca)]
        passed = [name for name in replace(self.encoding_, features=()).names if name not in names]
        front = X[[find(X, name) for name in passed]]
        return pd.concat([front, pd.DataFrame(values, X.index, names)], axis=1)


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
