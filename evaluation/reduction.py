"""Fewer features for a wide table, as a step of a Pipeline, so that each fold chooses its own."""

from dataclasses import replace
from typing import Any, Self

import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..data.checks import tell_outlying_cells
from ..data.columns import Names, PerRow, find, per_row, require_table
from ..data.encoding import Encoding, ProbabilityColumns
from ..data.reduction import reduced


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
    selection_
        As for `JointClassifier`.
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
        given = per_row(X, y, "labels")
        self.encoding_ = reduced(self.columns(X, y), X, given, self.screen, self.pca)
        self.features_, seen = list(self.encoding_.inputs), given.notna().to_numpy()
        self.selection_ = pd.Series(dict(self.encoding_.selection), dtype=float, name="chosen")
        read = replace(self.encoding_, features=self.encoding_.inputs, components=None)
        values, labels = read.feature_values(X[seen]), pd.factorize(given[seen])[0]
        tell_outlying_cells(values, labels, read, X.index[seen])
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
        values, names = self.encoding_.feature_values(X), list(self.encoding_.features)
        others = replace(self.encoding_, features=(), components=None).names
        front = X[[find(X, name) for name in others if name not in names]]
        return pd.concat([front, pd.DataFrame(values, X.index, names)], axis=1)


def screened_by(front: Any) -> tuple[str, ...]:
    """The features that a fitted step, or Pipeline of steps, kept by screening."""
    if hasattr(front, "steps"):
        return sum((screened_by(step) for _, step in front.steps), ())
    return tuple(front.features_) if isinstance(front, Reduce) and front.screen else ()
