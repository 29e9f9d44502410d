"""What all classifiers share: fitting, predicting and saving, by scikit-learn's conventions."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted, check_random_state

from ..data.arrays import Array
from ..data.cohort import Cohort, PartialCohort
from ..data.columns import Names, PerRow, is_unlabelled, per_row
from ..data.errors import InputError, held_warnings
from ..data.frames import Table
from ..inference.label_prior import PriorSpec
from ..inference.prediction import JointPrediction
from ..models.kernels import Kernel, as_kernel
from . import storage
from .inputs import TableEstimator
from .packing import Settings
from .trained import Trained

if TYPE_CHECKING:
    import xarray as xr

COLUMN_OPTIONS = ("subject", "features", "exclude", "log", "coords", "covariates")


class Estimator(ClassifierMixin, TableEstimator, ABC):  # type: ignore[misc]
    features: Names
    exclude: Names
    log: Names
    coords: Names
    covariates: Names
    classes: Sequence[Hashable] | None
    ordered: bool
    screen: int | None
    pca: int | None
    random_state: Any

    __metadata_request__predict: ClassVar = {"groups": True}
    __metadata_request__predict_proba: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments; if `deep`, also those of a `Kernel` or an estimator."""
        params: dict[str, Any] = super().get_params(deep)
        if deep and isinstance(kernel := params.get("kernel"), Kernel):
            params |= {f"kernel__{name}": value for name, value in kernel.settings.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """With `kernel__nugget=0` and the like, the kernel is replaced by one with that setting."""
        nested = [key for key in params if key.startswith("kernel__") and hasattr(self, "kernel")]
        if settings := {key.removeprefix("kernel__"): params.pop(key) for key in nested}:
            if (kernel := params.get("kernel", self.kernel)) is None:
                raise InputError(
                    f"{nested[0]} needs a kernel to change. Name one, as in kernel='exponential'."
                )
            params["kernel"] = as_kernel(kernel).with_settings(settings)
        super().set_params(**params)
        return self

    @property
    @abstractmethod
    def _cohort_options(self) -> dict[str, bool]: ...

    @property
    def column_options(self) -> dict[str, Any]:
        """The arguments of `Encoding.fit`."""
        return {name: getattr(self, name) for name in COLUMN_OPTIONS} | {
            "subject": self.subject_column
        }

    @abstractmethod
    def fit_cohort(self, cohort: PartialCohort) -> Self:
        """Fit to arrays that `cohort` has already checked."""

    def fit(self, X: Table, y: PerRow, groups: PerRow | None = None) -> Self:
        """Fit to labelled targets.

        Parameters
        ----------
        X
            A row for each target: a table of pandas, polars or Arrow, or an array, whose columns
            are called x0, x1, ...
        y
            Their labels, or the name of the column that has them. A target that was not verified
            has a blank, and still takes part.
        groups
            Each row's subject, unless X has those as a column or in its index.
        """
        self.fit_cohort(self.partial_cohort(X, y, groups))._note_columns(X)
        return self

    def cohort(
        self, X: Table, y: PerRow, groups: PerRow | None = None, *, every_row: bool = False
    ) -> Cohort:
        """The checked arrays that `fit` would use, for `collapsed_model` and the like.

        Parameters
        ----------
        X, y, groups
            As for `fit`, with every label.
        every_row
            Whether the rows are known to be distinct targets of the classes.
        """
        return self.partial_cohort(X, y, groups, every_row=every_row, partial=False).labelled

    def partial_cohort(
        self, X: Table, y: PerRow, groups: PerRow | None = None, **options: Any
    ) -> PartialCohort:
        """The same, where labels may be blank."""
        options |= {name: getattr(self, name) for name in ("ordered", "screen", "pca")}
        options |= self._cohort_options
        table = self._training_table(X, y, groups)
        return PartialCohort.of(table, y, classes=self.classes, **self.column_options, **options)

    def _unfitted(self) -> Self:
        """Unlike `clone`, this asks nothing of a subclass's constructor."""
        bare = copy(self)
        bare.__dict__ = {name: v for name, v in vars(self).items() if not name.endswith("_")}
        return bare

    def for_every_row(self) -> Self:
        """A copy that takes each row for a distinct target, as those that are scored are."""
        check_is_fitted(self)
        model = copy(self)
        model.trained_ = replace(self.trained_, takes_every_row=True)
        return model

    def _keep(self, trained: Trained, summary: pd.DataFrame) -> Self:
        self.trained_, self.summary_, own = trained, summary, trained.recalibration
        self.classes_ = trained.classes.sort_values().to_numpy()  # as scikit-learn's scorers assume
        self.selection_ = pd.Series(dict(trained.encoding.selection), dtype=float, name="chosen")
        self.features_ = list(trained.encoding.features)
        self.recalibration_ = None if own is None else own.summary(trained.classes)
        return self

    def predict_joint(
        self,
        X: Table,
        prior: PriorSpec = None,
        known: PerRow | None = None,
        *,
        groups: PerRow | None = None,
        positive: object = None,
        effort: float = 1.0,
        earlier_only: PerRow | None = None,
    ) -> JointPrediction:
        """The joint posterior of each subject. Every subject is taken to be a new one.

        Parameters
        ----------
        X
            A row for each target. One with no feature and no known label is no target, and gets
            blanks. One that was pasted twice counts once.
        prior
            In place of the training rates: a mapping from classes to rates or, for a prior by
            target, to columns; one bare column, for the `positive` class; or a function that gives
            a configuration's weight. Classes left out, and blanks, share the rest. What a learned
            prior adds to the rates stays. A column is a name in X, or values.
        known
            A column of labels, blank where unknown.
        groups
            As for `fit`.
        positive
            The class that a bare column of priors is about.
        effort
            Scales the work for a subject with over 2^20 configurations, which is sampled.
        earlier_only
            A column of times. Each target is then classified without its subject's later ones, and
            results by subject are for each time, under names such as "P1 up to 3".
        """
        check_is_fitted(self)
        table = self._new_table(X, groups, known, earlier_only)
        return self.trained_.predict(
            table, prior, known, positive, effort, earlier_only=earlier_only
        )

    def predict_proba(self, X: Table, groups: PerRow | None = None) -> Array:
        """(targets, classes): marginal probabilities, by the rows of X and by `classes_`.

        Parameters
        ----------
        X, groups
            As for `predict_joint`.
        """
        check_is_fitted(self)
        probabilities = self.predict_joint(self._new_table(X, groups)).probabilities
        return probabilities.to_numpy()[:, probabilities.columns.argsort()]

    def predict(self, X: Table, groups: PerRow | None = None) -> Array:
        """Each target's most probable class, which minimises the expected number of errors.

        Parameters
        ----------
        X, groups
            As for `predict_joint`.
        """
        check_is_fitted(self)
        probabilities = self.predict_proba(self._new_table(X, groups))
        likeliest, empty = self.classes_[probabilities.argmax(1)], np.isnan(probabilities[:, 0])
        return np.asarray(np.where(empty, np.array(None), likeliest) if empty.any() else likeliest)

    def score(
        self,
        X: Table,
        y: PerRow,
        sample_weight: Array | None = None,
        *,
        groups: PerRow | None = None,
    ) -> float:
        """The share of the labelled rows, even those without features, that is classified rightly.

        Parameters
        ----------
        X, y, groups
            As for `fit`.
        sample_weight
            A weight for each row.
        """
        model = self.for_every_row()
        table = self._new_table(X, groups, y)
        labels = per_row(table, y, "labels")
        if not (seen := ~is_unlabelled(labels, self.trained_.classes)).any():
            raise InputError("No row has a label, so there is nothing to score.")
        decided = model.predict(table)
        weights = None if sample_weight is None else np.asarray(sample_weight)[seen]
        return float(np.average(decided[seen] == labels[seen], weights=weights))

    def set_training(self, X: Table, y: PerRow, groups: PerRow | None = None) -> Self:
        """Give a loaded model its training table again, for intervals that take refits.

        Parameters
        ----------
        X, y, groups
            As they were given to `fit`.
        """
        check_is_fitted(self)
        with held_warnings():  # they were shown when it was fitted
            cohort = self.partial_cohort(X, y, groups)
        self.trained_ = self.trained_.with_training(cohort, self._unfitted())
        return self

    def save(self, path: str | Path, log_likelihood: bool = False) -> None:
        """Write one netCDF file, without training rows or subject ids, for `load`.

        Parameters
        ----------
        path
            The file, which is replaced whole or not at all.
        log_likelihood
            Whether a `JointClassifier` keeps its draws by subject, for ArviZ's `loo`. Subjects'
            rows can be worked out from those, so guard that file as you do the table.
        """
        check_is_fitted(self)
        own, record = self._to_save(log_likelihood=log_likelihood)
        parameters = self.get_params(deep=False)
        if parameters.get("probabilities"):  # with the classes as text, which JSON's keys must be
            parameters["probabilities"] = dict(self.trained_.encoding.probabilities)
        own |= {"parameters": parameters, "summary": self.summary_.to_dict("split")}
        if self._columns_in is not None:
            own["columns_in"] = self._columns_in
        storage.save(Path(path).expanduser(), self.trained_, own, record)

    @abstractmethod
    def _to_save(self, *, log_likelihood: bool) -> tuple[Settings, dict[str, xr.Dataset]]:
        """Its tag and settings, and any groups for inspection."""


def as_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise InputError(f"The seed must be a whole number from 0 up, not {random_state!r}.")
    return int(random_state)
