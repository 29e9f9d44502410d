"""The rows of a table as checked arrays, grouped by subject: new targets, and a labelled cohort."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .arrays import Array, Batch, batches_by_size
from .columns import (
    Index,
    Names,
    PerRow,
    Series,
    number_classes,
    number_subjects,
    numbers,
    require_table,
)
from .encoding import MOST_FEATURES, Encoding
from .errors import InputError, listing, row_listing, warn
from .rows import read_labels, training_rows

MOST_TARGETS = 5000

FEWEST_SUBJECTS = 50  # of a class, in a sample


@dataclass(frozen=True, eq=False)
class Targets:
    """Targets in the row order of their table, each with its subject's number."""

    encoding: Encoding
    index: Index = field(repr=False)
    subject_ids: Index = field(repr=False)
    subjects: Array = field(repr=False)  # (targets,)
    features: Array = field(repr=False)  # (targets, features), after any logarithm; NaN if missing
    design: Array = field(repr=False)  # (targets, terms of a class's mean)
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
                + (remedy or f"Is {self.encoding.subject!r} the column of subjects?")
            )

    @staticmethod
    def read(table: pd.DataFrame, encoding: Encoding, features: Array | None = None) -> "Targets":
        """The targets of a new table, through the columns that a model was fitted to."""
        require_table(table)
        subjects, ids = number_subjects(table, encoding.subject)
        features = encoding.feature_values(table) if features is None else features
        design, coords = encoding.design(table), numbers(table, encoding.coords)
        return Targets(encoding, table.index, ids, subjects, features, design, coords)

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
        counts = pd.Series(self.missing.sum(0), self.encoding.features)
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
        if not self.encoding.coords:
            return self.coords
        hashes = pd.util.hash_array(self.features.ravel()).reshape(self.features.shape).sum(1)
        return np.column_stack([self.coords, hashes])

    @property
    def n_subjects(self) -> int:
        return len(self.subject_ids)

    @property
    def n_features(self) -> int:
        return len(self.encoding.features)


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
        require_coords: bool = True,
        every_row: bool = False,
    ) -> "Cohort":
        """Check a table and its labels.

        Parameters
        ----------
        table, labels
            A row for each target; and a column's name, or one label for each row.
        subject, features, exclude, log, coords, classes
            As for `JointClassifier`.
        read_coords
            Without it, the coordinates are only kept from becoming features.
        require_coords
            Without it, coordinates that cannot be read are passed over with a warning.
        every_row
            Whether the rows are known to be distinct targets of the classes.
        """
        require_table(table)
        given, classes = read_labels(table, labels, classes)
        options = {"features": features, "exclude": exclude, "log": log, "coords": coords}

        def fit_encoding(rows: pd.DataFrame, labels: Series) -> Encoding:
            encoding = Encoding.fit(rows, labels, subject=subject, **options)
            _check_feature_count(encoding.features)
            return encoding if read_coords else replace(encoding, coords=())

        if every_row:
            encoding = fit_encoding(table, given)
            values = encoding.feature_values(table)
        else:
            kept, encoding, values = training_rows(table, given, classes, fit_encoding)
            table, given = (table, given) if kept.all() else (table[kept], given[kept])
        codes, found = number_classes(table, given, classes)
        subjects, ids = number_subjects(table, encoding.subject)
        try:
            places = numbers(table, encoding.coords)
        except InputError as error:
            if require_coords:
                raise
            warn(f"The coordinates are not used. {error}")
            encoding, places = replace(encoding, coords=()), numbers(table, ())
        design = encoding.design(table)
        return Cohort(encoding, table.index, ids, subjects, values, design, places, found, codes)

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

    def without_subjects(self, numbers: Array) -> "Cohort":
        return self.take_subjects(np.setdiff1d(np.arange(self.n_subjects), numbers))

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
            design=self.design[rows],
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


def coordinates(cohort: Cohort) -> dict[str, list[Any]]:
    """The `coords` of a PyMC model of this cohort."""
    features, axes = list(cohort.encoding.features), list(cohort.encoding.coords)
    coords = {"class": cohort.classes.tolist(), "feature": features, "other_feature": features}
    return coords | ({"axis": axes} if axes else {})


def _check_feature_count(features: Sequence[str]) -> None:
    if len(features) > MOST_FEATURES:
        raise InputError(
            f"There are {len(features)} features, and the limit is {MOST_FEATURES}. "
            "Name fewer (features=, --features), or reduce them in each fold (ct.Reduce; "
            "cotarget cv with --screen or --pca)."
        )


def inner_folds(cohort: Cohort, count: int) -> Iterator[tuple[Cohort, Cohort]]:
    """Training and held-out subjects, for choices that are made inside a fit.

    Subjects are dealt by their class counts, whatever their ids, order or units. One is never held
    out if its fold would take a class's last values of a feature, and a fold is passed over if it
    would take all of a feature's variation.
    """
    spread = np.nanstd(cohort.centred, 0)
    totals = np.bincount(cohort.subjects, np.nan_to_num(cohort.centred / spread).sum(1))
    order = np.lexsort((totals.round(6), *cohort.block_sizes.T))
    seen = np.zeros((cohort.block_sizes.size, cohort.n_features), dtype=int)
    np.add.at(seen, cohort.blocks, ~cohort.missing)
    seen = seen.reshape(cohort.n_subjects, -1)
    for first in range(min(count, cohort.n_subjects)):
        fold = order[first::count]
        taken = seen[fold].sum(0) == seen.sum(0)
        if len(fold := np.sort(fold[~seen[fold][:, taken].any(1)])):
            training = cohort.without_subjects(fold)
            if (np.nanstd(training.centred, 0) > 1e-6 * spread).all():
                yield training, cohort.take_subjects(fold)


def sample_of_subjects(cohort: Cohort, targets: int, seed: int) -> Cohort:
    """About so many targets, in whole subjects. However rare a class is, it keeps some."""
    if len(cohort.index) <= targets:
        return cohort
    chances, present = np.random.default_rng(seed).random(cohort.n_subjects), cohort.block_sizes > 0
    shares = np.maximum(targets / len(cohort.index), FEWEST_SUBJECTS / present.sum(0))
    return cohort.take_subjects(np.flatnonzero(chances < (present * shares).max(1)))
