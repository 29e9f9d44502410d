"""What both estimators share: scikit-learn's conventions around fitting and prediction."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, check_random_state

from ..data.arrays import Array
from ..data.cohort import Cohort
from ..data.columns import Names, PerRow, per_row
from ..data.errors import InputError
from .joint import JointPrediction
from .label_prior import PriorSpec
from .trained import Trained


class Estimator(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    subject: str
    features: Names
    exclude: Names
    log: Names
    coords: Names
    classes: Sequence[Hashable] | None
    random_state: Any

    @property
    @abstractmethod
    def _coords_options(self) -> dict[str, bool]: ...

    @abstractmethod
    def fit_cohort(self, cohort: Cohort) -> Self:
        """Fit to arrays that `cohort` has already checked."""

    def fit(self, X: pd.DataFrame, y: PerRow) -> Self:
        """Fit to the targets in X. `y` is their labels, or the name of the column that has them."""
        return self.fit_cohort(self.cohort(X, y))

    def cohort(self, X: pd.DataFrame, y: PerRow, *, every_row: bool = False) -> Cohort:
        """The checked arrays that `fit` would use, for `collapsed_model` and the like."""
        return Cohort.from_table(
            X,
            y,
            subject=self.subject,
            features=self.features,
            exclude=self.exclude,
            log=self.log,
            coords=self.coords,
            classes=self.classes,
            every_row=every_row,
            **self._coords_options,
        )

    def _keep(self, trained: Trained, summary: pd.DataFrame) -> Self:
        self.trained_, self.summary_ = trained, summary
        self.classes_ = trained.classes.to_numpy()
        self.features_ = list(trained.encoding.features)
        return self

    def predict_joint(
        self,
        X: pd.DataFrame,
        prior: PriorSpec = None,
        known: "PerRow | None" = None,
        *,
        positive: object = None,
        effort: float = 1.0,
    ) -> JointPrediction:
        """The joint posterior of each subject in X. Every subject is taken to be a new one.

        `prior` replaces the training rates of the classes. It maps classes to rates or, for a
        prior by target, to columns; classes left out, and blanks, share the rest. A bare column
        is the prior of the `positive` class. A function gives the weight of a configuration.
        What a learned prior adds to the rates stays.

        `known` is a column of labels, blank where unknown. A column is a name in X, or values.

        A row with no feature and no known label is no target, and gets blanks. A row that was
        pasted twice counts once.

        A subject with over 2^20 configurations is sampled; `effort` scales the work done for it.
        """
        check_is_fitted(self)
        return self.trained_.predict(X, prior, known, positive, effort)

    def predict_proba(self, X: pd.DataFrame) -> Array:
        """(targets, classes): marginal probabilities, in the row order of X."""
        return self.predict_joint(X).probabilities.to_numpy(copy=True)

    def predict(self, X: pd.DataFrame) -> Array:
        """Each target's most probable class, which minimises the expected number of errors."""
        probabilities = self.predict_proba(X)
        likeliest, empty = self.classes_[probabilities.argmax(1)], np.isnan(probabilities[:, 0])
        return np.asarray(np.where(empty, np.array(None), likeliest) if empty.any() else likeliest)

    def score(self, X: pd.DataFrame, y: PerRow, sample_weight: Array | None = None) -> float:
        """The share that is classified rightly. A labelled row counts, even without features."""
        check_is_fitted(self)
        decided = self.trained_.predict(X, every_row=True).decide().to_numpy()
        return float(np.average(decided == per_row(X, y, "labels"), weights=sample_weight))

    def save(self, path: str | Path, log_likelihood: bool = False) -> None:
        """Write one netCDF file, without training rows or subject ids, for `load`.

        With `log_likelihood`, a `JointClassifier` keeps its draws by subject for ArviZ's `loo`.
        Subjects' rows can be worked out from those, so guard that file as you do the table.
        """
        from .storage import save

        check_is_fitted(self)
        save(self, Path(path).expanduser(), log_likelihood=log_likelihood)


def as_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise InputError(f"The seed must be a whole number from 0 up, not {random_state!r}.")
    return int(random_state)
