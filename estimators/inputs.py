"""How X and `groups` reach an estimator: as one pandas table with a column of subjects."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array

from ..data.columns import PerRow, find, fold, per_row
from ..data.errors import InputError, listing
from ..data.frames import Table, as_table, with_index_of

ROUTING = "sklearn.set_config(enable_metadata_routing=True)"


class TableEstimator(BaseEstimator):  # type: ignore[misc]
    """It takes a table or an array, and never guesses whose targets the rows are."""

    subject: str | None

    # Asked for by default, as no row can be fitted or classified without its subject.
    __metadata_request__fit: ClassVar = {"groups": True}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags

    @property
    def subject_column(self) -> str:
        """Its name in the table that is made of X and `groups`."""
        return "subject" if self.subject is None else self.subject

    def _training_table(self, X: Table, y: PerRow, groups: PerRow | None) -> pd.DataFrame:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. Give "
                "the labels, or the name of their column."
            )
        remedy = (
            "pass each row's subject as groups=. scikit-learn's tools hand groups on to a model "
            f"only after {ROUTING}."
        )
        if is_array(X):
            remedy += " If the rows are unrelated, say so with subject=None."
        return self._with_subjects(read(X, y, groups), groups, remedy, of_array=is_array(X))

    def _note_columns(self, X: Table) -> None:
        """After a fit. The names of an array's columns are ours, and are not noted."""
        table = read(X)
        self._with_columns(table.shape[1] if is_array(X) else list(map(str, table.columns)))

    def _with_columns(self, columns: list[str] | int | None) -> Self:
        """Their names, or for an array their number. A saved model of format 2 has neither."""
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(columns, list):
            self.feature_names_in_ = np.array(columns, dtype=object)
        if columns is not None:
            self.n_features_in_ = len(columns) if isinstance(columns, list) else columns
        return self

    @property
    def _columns_in(self) -> list[str] | int | None:
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_)
        return getattr(self, "n_features_in_", None)

    def _new_columns(self, X: Table, *beside: object) -> pd.DataFrame:
        """A table's columns are found by name, so only an array needs to be like that of `fit`."""
        if not is_array(X):
            return as_table(X, *beside)
        title = type(self).__name__
        if not isinstance(self._columns_in, int):
            raise InputError(
                "Expected a pandas DataFrame, or a table of polars or Arrow, not an array: this "
                f"{title} was fitted to a table, and finds its columns by name."
            )
        if (table := read(X, *beside)).shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {table.shape[1]} features, but {title} is expecting {self.n_features_in_} "
                "features as input. Give the columns that it was fitted to, in their order."
            )
        return table

    def _new_table(self, X: Table, groups: PerRow | None, *beside: object) -> pd.DataFrame:
        remedy = (
            "pass each row's subject as groups=. Some of scikit-learn's tools predict without "
            "groups. In place of a named scorer, use cotarget.scorer(name) after "
            f"{ROUTING}; of cross_val_predict, cotarget.cross_validate; of a search's predict, "
            "that of its best_estimator_. Or keep the subjects in the index of X, and call "
            "set_output(transform='pandas') on any Pipeline."
        )
        table = self._new_columns(X, *beside, groups)
        return self._with_subjects(table, groups, remedy, of_array=is_array(X))

    def _with_subjects(
        self, table: pd.DataFrame, groups: PerRow | None, remedy: str, *, of_array: bool
    ) -> pd.DataFrame:
        name = self.subject_column
        if self.subject is None:
            if groups is not None:
                raise InputError(
                    "subject=None says that the rows are unrelated, and groups= that they are "
                    "not. Leave out one of them."
                )
            return _with_column(table, name, np.arange(len(table)))
        if (found := with_subjects(table, name, groups)) is not None:
            return found
        if of_array:
            raise InputError(f"An array does not say whose targets its rows are, so {remedy}")
        raise InputError(
            f"There is no column {str(name)!r}. The columns are {listing(table.columns, 15)}. "
            f"Say which holds the subjects (subject=), or {remedy}"
        )


def is_array(X: Table) -> bool:
    """Whether it is rows without names for their columns."""
    if isinstance(X, list | tuple) or issparse(X):
        return True
    return hasattr(X, "__array__") and not hasattr(X, "columns")


def read(X: Table, *beside: object) -> pd.DataFrame:
    """As `as_table`, but an array is taken too, under scikit-learn's names x0, x1, ..."""
    if not is_array(X):
        return as_table(X, *beside)
    try:
        filled = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else X
        values = check_array(filled, ensure_all_finite=False, input_name="X")
    except ValueError as error:
        raise InputError(
            f"An array must hold numbers, with a row for each target; give text in a table. {error}"
        ) from None
    return with_index_of(pd.DataFrame(values, columns=array_names(values.shape[1])), *beside)


def array_names(count: int) -> list[str]:
    return [f"x{number}" for number in range(count)]


def has_column(table: pd.DataFrame, name: str) -> bool:
    return name in table.columns or fold(name) in map(fold, table.columns)


def with_subjects(table: pd.DataFrame, name: str, groups: PerRow | None) -> pd.DataFrame | None:
    """With their column: its own, else a level of its index, else the `groups`. None if none is.

    Beside subjects that X states, groups are for a splitter, and may be coarser, such as sites.
    """
    if isinstance(groups, str):
        raise InputError(
            f"groups takes a value for each row. To name their column, say subject={groups!r}."
        )
    given = None if groups is None else per_row(table, groups, "groups")
    if not has_column(table, name):
        levels = [k for k, level in enumerate(table.index.names) if fold(level) == fold(name)]
        if not levels:
            return None if given is None else _with_column(table, name, given.array)
        table = _with_column(table, name, table.index.get_level_values(levels[0]))
    if given is not None:
        subjects = table[find(table, name)].to_numpy()
        counts = pd.Series(given.array).groupby(subjects, sort=False).nunique()
        if len(torn := counts.index[counts > 1]):
            raise InputError(
                f"X has its subjects in {str(name)!r}, and subject {listing(torn, 3)} lies in "
                "more than one of the groups. Give groups that hold whole subjects or, if the "
                f"groups are the subjects, take {str(name)!r} out of X."
            )
    return table


def _with_column(table: pd.DataFrame, name: str, values: Any) -> pd.DataFrame:
    table = table.copy(deep=False)
    table[name] = values
    return table
