"""Transformers that were written for an X without its column of subjects."""

from typing import Any, Self

import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.utils.metadata_routing import get_routing_for_object

from ..data.columns import Series
from ..estimators.inputs import read


class BesideSubjects(BaseEstimator):  # type: ignore[misc]
    """They get X as the user gave it, and the column of subjects goes around them."""

    def __init__(self, transformers: Any, column: str, *, takes_array: bool) -> None:
        self.transformers = transformers
        self.column = column
        self.takes_array = takes_array

    def fit(self, X: pd.DataFrame, y: Series) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: pd.DataFrame, y: Series) -> pd.DataFrame:
        self.transformers_ = clone(self.transformers)
        with config_context(enable_metadata_routing=True):
            wanted = get_routing_for_object(self.transformers_).consumes("fit", ["groups"])
            metadata = dict.fromkeys(wanted, X[self.column])
            return self._joined(self.transformers_.fit_transform(self._bare(X), y, **metadata), X)

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        return self._joined(self.fitted.transform(self._bare(X)), X)

    @property
    def fitted(self) -> Any:
        """They may have come fitted."""
        return getattr(self, "transformers_", self.transformers)

    def _bare(self, X: pd.DataFrame) -> Any:
        bare = X.drop(columns=self.column)
        return bare.to_numpy() if self.takes_array else bare

    def _joined(self, transformed: Any, X: pd.DataFrame) -> pd.DataFrame:
        return read(transformed).set_axis(X.index).assign(**{self.column: X[self.column].array})
