"""Fewer features for a wide table, as a step of a Pipeline, so that each fold chooses its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..data.arrays import Array
from ..data.checks import tell_outlying_cells
from ..data.columns import Names, PerRow, find, is_blank, per_row
from ..data.encoding import Encoding, ProbabilityColumns
from ..data.errors import InputError, listing
from ..data.frames import Table
from ..data.reduction import reduced
from ..estimators.inputs import TableEstimator, array_names
from .beside_subjects import BesideSubjects


class Reduce(TransformerMixin, TableEstimator):  # type: ignore[misc]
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
    n_features_in_, feature_names_in_, selection_
        As for `JointClassifier`.
    """

    def __init__(
        self,
        *,
        screen: int | None = None,
        pca: int | None = None,
        subject: str | None = "subject",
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
        options = {k: v for k, v in self.get_params().items() if k not in ("screen", "pca")}
        return options | {"subject": self.subject_column}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []  # the result is a table
        return tags

    def columns(self, X: pd.DataFrame, y: PerRow) -> Encoding:
        """The candidates, as `JointClassifier` would choose them, before any screening."""
        labels = per_row(X, y, "labels")
        if is_blank(labels).all():
            raise InputError("No row has a label. Fill them in, or name the column that has them.")
        labelled = labels.notna().to_numpy()
        return Encoding.fit(X[labelled], labels[labelled], **self.column_options)

    def fit(self, X: Table, y: PerRow, groups: PerRow | None = None) -> Self:
        """Choose the features, or the components.

        Parameters
        ----------
        X, y, groups
            As for `JointClassifier.fit`.
        """
        table = self._training_table(X, y, groups)
        given = per_row(table, y, "labels")
        self.encoding_ = reduced(self.columns(table, given), table, given, self.screen, self.pca)
        self.features_, seen = list(self.encoding_.inputs), given.notna().to_numpy()
        self.selection_ = pd.Series(dict(self.encoding_.selection), dtype=float, name="chosen")
        read = replace(self.encoding_, features=self.encoding_.inputs, components=None)
        values, labels = read.feature_values(table[seen]), pd.factorize(given[seen])[0]
        tell_outlying_cells(values, labels, read, table.index[seen])
        self._note_columns(X)
        return self

    def transform(self, X: Table) -> pd.DataFrame:
        """The subject, any coordinates and covariates, and what was chosen.

        The result is a table even for an array, so that the model finds those columns by name.

        Parameters
        ----------
        X
            A row for each target, with the columns that were fitted to.
        """
        check_is_fitted(self)
        table = self._new_columns(X)
        values, names = self.encoding_.feature_values(table), list(self.encoding_.features)
        front = table[[find(table, name) for name in self._passed_through]]
        return pd.concat([front, pd.DataFrame(values, table.index, names)], axis=1)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """The columns that `transform` gives.

        Parameters
        ----------
        input_features
            The names of the columns of X: for a table its own, and for an array any.
        """
        check_is_fitted(self)
        own = self._names_in
        given = own if input_features is None else list(input_features)
        if hasattr(self, "feature_names_in_") and given != own:
            raise InputError(f"input_features is not equal to feature_names_in_: {listing(own)}.")
        if len(given) != len(own):
            raise InputError(
                f"input_features should have length equal to the number of columns, {len(own)}, "
                f"not {len(given)}."
            )
        renamed = dict(zip(own, given, strict=True))
        names = [*self._passed_through, *self.encoding_.features]
        return np.array([renamed.get(name, name) for name in names], dtype=object)

    @property
    def _names_in(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", array_names(self.n_features_in_)))

    @property
    def _passed_through(self) -> list[str]:
        """Not the subjects, if they were no column."""
        others = replace(self.encoding_, features=(), components=None).names
        available = set(self._names_in) - set(self.encoding_.features)
        return [name for name in others if name in available]


def screened_by(front: Any) -> tuple[str, ...]:
    """The features that a fitted step, or Pipeline of steps, kept by screening."""
    if isinstance(front, BesideSubjects):
        return screened_by(front.fitted)
    if hasattr(front, "steps"):
        return sum((screened_by(step) for _, step in front.steps), ())
    return tuple(front.features_) if isinstance(front, Reduce) and front.screen else ()
