"""A user's scikit-learn classifier as a `Source` of the scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ...data.arrays import Array
from ...data.cohort import PartialCohort
from ...data.columns import Index
from ...data.errors import InputError, listing
from .scores import FLOOR, Inputs


@dataclass(frozen=True)
class OwnEstimator:
    """It gets the labels as they are, and a DataFrame with means for blanks unless it takes NaN."""

    estimator: Any
    classes: Index
    means: Array | None = None

    in_context = False

    @staticmethod
    def of(estimator: Any, cohort: PartialCohort) -> OwnEstimator:
        from sklearn.base import is_classifier

        has_tags = hasattr(estimator, "__sklearn_tags__") and not isinstance(estimator, type)
        if not (has_tags and is_classifier(estimator)):
            raise InputError(
                "estimator must be a classifier of scikit-learn's kind, such as "
                f"RandomForestClassifier(), not {estimator!r}."
            )
        if not (cohort.n_features or cohort.covariates.shape[1]):
            raise InputError("The estimator has no column to learn from. Name some (features=).")
        return OwnEstimator(estimator, cohort.classes)

    @property
    def title(self) -> str:
        return type(self.estimator).__name__

    def fitted(self, inputs: Inputs, labels: Array, seed: int) -> OwnEstimator:
        from sklearn.base import clone
        from sklearn.utils import get_tags

        model = clone(self.estimator)
        for name, value in model.get_params().items():
            if name.endswith("random_state") and value is None:
                model.set_params(**{name: seed % 2**32})
            elif name.endswith("decision_function_shape"):  # a margin for each class, not each pair
                model.set_params(**{name: "ovr"})
        means = replace(self, means=None)._table(inputs).mean().fillna(0).to_numpy()
        found = OwnEstimator(
            model, self.classes, None if get_tags(model).input_tags.allow_nan else means
        )
        with self._blamed(table := found._table(inputs)):
            model.fit(table, np.array(self.classes.tolist())[labels])
        return found

    def log_ratios(self, inputs: Inputs, rates: Array) -> Array:
        model = self.estimator
        order = pd.Index(model.classes_).get_indexer(self.classes)  # scikit-learn sorts them
        with self._blamed(table := self._table(inputs)):
            if hasattr(model, "predict_proba"):
                return np.asarray(np.log(model.predict_proba(table)[:, order] / rates + FLOOR))
            if not hasattr(model, "decision_function"):
                return np.asarray(1.0 * (model.predict(table)[:, None] == model.classes_[order]))
            margins = model.decision_function(table)
        return np.asarray(margins if margins.ndim == 2 else np.outer(margins, [-1, 1]))[:, order]

    def _table(self, inputs: Inputs) -> pd.DataFrame:
        """A category's first level has no column, or the columns would be collinear."""
        targets, rows = inputs.targets, inputs.rows
        covariates = targets.encoding.covariates
        titles = [*targets.encoding.features, *(title for c in covariates for title in c.titles)]
        kept = [k > 0 or not c.levels for c in covariates for k in range(len(c.titles))]
        kept = [True] * targets.n_features + kept
        values = np.hstack([targets.features[rows], targets.covariates[rows]])[:, kept]
        if self.means is not None:
            values = np.where(np.isnan(values), self.means, values)
        return pd.DataFrame(values, columns=pd.Index(titles)[kept])

    @contextmanager
    def _blamed(self, table: pd.DataFrame) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError) as error:
            raise InputError(
                f"{self.title} failed on {len(table)} rows with the columns "
                f"{listing(table.columns, 12)}: {error}"
            ) from error
