"""The rows of a table as checked arrays, grouped by subject."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from .arrays import Array, Batch, batches_by_size
from .columns import (
    Columns,
    numbers,
)
from .errors import InputError, listing, row_listing, warn
from .labels import Index, number_subjects

MOST_TARGETS = 5000


@dataclass(frozen=True, eq=False)
class Targets:
    """Targets in the row order of their table, each with its subject's number."""

    columns: Columns
    index: Index = field(repr=False)
    subject_ids: Index = field(repr=False)
    subjects: Array = field(repr=False)  # (targets,)
    features: Array = field(repr=False)  # (targets, features), after any logarithm; NaN if missing
    coords: Array = field(repr=False)  # (targets, axes)

    def __post_init__(self) -> None:
        self.require_at_most(MOST_TARGETS)

    def require_at_most(
        self, most: int, of: str = "", remedy: str = "", *, among: Array | slice = slice(None)
    ) -> None:
        """Refuse a subject with more targets than the limit `of` some model."""
        sizes, ids = np.bincount(self.subjects)[among], self.subject_ids[among]
        if sizes.max() > most:
            raise InputError(
                f"Subject {listing(ids[sizes == sizes.max()])} has {sizes.max()} targets, and the "
                f"limit{of} is {most}. "
                + (remedy or f"Is {self.columns.subject!r} the column of subjects?")
            )

    @staticmethod
    def read(table: pd.DataFrame, columns: Columns, features: Array | None = None) -> "Targets":
        """The targets of a new table, through the columns that a model was fitted to."""
        require_table(table)
        subjects, ids = number_subjects(table, columns.subject)
        features = columns.feature_values(table) if features is None else features
        return Targets(
            columns, table.index, ids, subjects, features, numbers(table, columns.coords)
        )

    @cached_property
    def by_size(self) -> list[Batch]:
        return batches_by_size(self.subjects)

    @cached_property
    def missing(self) -> Array:
        return np.asarray(np.isnan(self.features))

    @cached_property
    def is_complete(self) -> bool:
        return not self.missing.any()

    def tell_missing(self, consequence: str = "They are integrated out.") -> None:
        if self.is_complete:
            return
        counts = pd.Series(self.missing.sum(0), self.columns.features)
        where = [f"{n} in {name!r}" for name, n in counts[counts > 0].nlargest(6).items()]
        more = ", ..." if len(where) < np.count_nonzero(counts) else ""
        gaps = self.missing.sum(1)
        rows, empty = self.index[gaps > 0], self.index[gaps == self.n_features]
        warn(
            f"{counts.sum()} of {self.missing.size} feature values are missing "
            f"({', '.join(where)}{more}), in {len(rows)} of {len(self.index)} rows "
            f"({row_listing(rows)}). {consequence}"
            + (f" No feature at all is in {row_listing(empty)}." if len(empty) else ""),
            in_folds=False,
        )

    @cached_property
    def positions(self) -> Array:
        """The coordinates, and a last column that orders targets at one place by their features.

        It is a hash, since the order of the rows, or of the values, could tell of the labels.
        """
        if not self.columns.coords:
            return self.coords
        hashes = pd.util.hash_array(self.features.ravel()).reshape(self.features.shape).sum(1)
        return np.column_stack([self.coords, hashes])

    @property
    def n_subjects(self) -> int:
        return len(self.subject_ids)

    @property
    def n_features(self) -> int:
        return len(self.columns.features)


def require_table(table: object) -> None:
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"Expected a pandas DataFrame with a column of subjects, not {type(table).__name__}. "
            "Read a file with read_table; in a Pipeline, use set_output(transform='pandas')."
        )
    if table.columns.nlevels > 1:
        raise InputError("The table's columns have several levels. Give each one a single name.")
    if not len(table):
        raise InputError("The table has no rows.")
