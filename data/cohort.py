"""Targets with known classes, as checked arrays."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .arrays import Array
from .choosing_columns import choose_columns
from .columns import (
    MOST_FEATURES,
    Columns,
    Names,
    numbers,
)
from .errors import InputError
from .labels import Index, PerRow, Series, number_classes, number_subjects
from .rows import read_labels, training_rows
from .targets import Targets, require_table


@dataclass(frozen=True, eq=False)
class Cohort(Targets):
    """Targets with known classes: what a model is fitted to."""

    classes: Index
    labels: Array = field(repr=False)  # (targets,), positions in `classes`

    @staticmethod
    def from_table(
        table: pd.DataFrame,
        labels: PerRow = "label",
        *,
        subject: str = "subject",
        features: Names = None,
        exclude: Names = None,
        log: Names = None,
        coords: Names = None,
        classes: Sequence[Hashable] | None = None,
        read_coords: bool = True,
        every_row: bool = False,
    ) -> "Cohort":
        """Check a table and its labels (a column's name, or one label for each row).

        The options are those of `JointClassifier`. Coordinates are by default whichever of the
        columns x, y and z the table has; without `read_coords` they are only kept from becoming
        features. With `every_row`, the rows are known to be distinct targets of the classes.
        """
        require_table(table)
        given, classes = read_labels(table, labels, classes)
        options = {"features": features, "exclude": exclude, "log": log, "coords": coords}

        def choose(rows: pd.DataFrame, labels: Series) -> Columns:
            columns = choose_columns(rows, labels, subject=subject, **options)
            _check_feature_count(columns.features)
            return columns if read_coords else replace(columns, coords=())

        if every_row:
            columns = choose(table, given)
            values = columns.feature_values(table)
        else:
            kept, columns, values = training_rows(table, given, classes, choose)
            table, given = (table, given) if kept.all() else (table[kept], given[kept])
        codes, found = number_classes(table, given, classes)
        subjects, ids = number_subjects(table, columns.subject)
        positions = numbers(table, columns.coords)
        return Cohort(columns, table.index, ids, subjects, values, positions, found, codes)

    def take_subjects(self, numbers: Array, *, keep_centre: bool = False) -> "Cohort":
        """The cohort of some subjects, numbered anew in the order given.

        With `keep_centre` it keeps these class means, so that its sums are part of this cohort's.
        """
        renumbered = np.full(self.n_subjects, -1)
        renumbered[numbers] = np.arange(len(numbers))
        rows = np.flatnonzero(renumbered[self.subjects] >= 0)
        part = self._part(rows, numbers, renumbered[self.subjects[rows]])
        if keep_centre:
            vars(part)["class_means"] = self.class_means
        return part

    def whole_rows(self) -> "Cohort":
        """Without the rows that have missing values."""
        if not len(rows := np.flatnonzero(~self.missing.any(1))):
            raise InputError("Every row has a missing value, and this needs whole rows.")
        return self._part(rows, *np.unique(self.subjects[rows], return_inverse=True))

    def _part(self, rows: Array, numbers: Array, subjects: Array) -> "Cohort":
        return replace(
            self,
            index=self.index[rows],
            subject_ids=self.subject_ids[numbers],
            subjects=subjects,
            features=self.features[rows],
            coords=self.coords[rows],
            labels=self.labels[rows],
        )

    def filled(self, values: Array) -> "Cohort":
        """With `values`, which broadcast against the features, in place of the missing ones."""
        if self.is_complete:
            return self
        return replace(self, features=np.where(self.missing, values, self.features))

    def filled_by_class(self) -> "Cohort":
        """With its class's mean in place of each missing value."""
        return self.filled(self.class_means[self.labels])

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @cached_property
    def blocks(self) -> Array:
        """Each target's block, the targets of one class in one subject: subject * K + class."""
        return np.asarray(self.subjects * self.n_classes + self.labels)

    @cached_property
    def block_sizes(self) -> Array:
        """(subjects, classes)"""
        sizes = np.bincount(self.blocks, minlength=self.n_subjects * self.n_classes)
        return sizes.reshape(self.n_subjects, self.n_classes)

    @cached_property
    def class_counts(self) -> Array:
        return np.bincount(self.labels, minlength=self.n_classes)

    @property
    def class_rates(self) -> Array:
        return self.class_counts / len(self.labels)

    @cached_property
    def class_means(self) -> Array:
        mean: Any = np.mean if self.is_complete else np.nanmean
        return np.array([mean(self.features[self.labels == c], 0) for c in range(self.n_classes)])

    @cached_property
    def centred(self) -> Array:
        """Features less their class's mean: sums of squares then survive any offset."""
        return np.asarray(self.features - self.class_means[self.labels])

    @cached_property
    def class_covariances(self) -> Array:
        """Sample covariances (classes, features, features), with divisor n - 1."""
        of_class = (self.centred[self.labels == c] for c in range(self.n_classes))
        return np.array([rows.T @ rows / max(len(rows) - 1, 1) for rows in of_class])


def _check_feature_count(features: Sequence[str]) -> None:
    if len(features) > MOST_FEATURES:
        raise InputError(
            f"There are {len(features)} features, and the limit is {MOST_FEATURES}. "
            "Name fewer (features=, --features), or reduce them in each fold (ct.Reduce; "
            "cotarget cv with --screen or --pca)."
        )
