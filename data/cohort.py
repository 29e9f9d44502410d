"""The rows of a table as checked arrays, grouped by subject: new targets, and a labelled cohort."""

import hashlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from .arrays import Array, Batch, batches_by_size, by_class_product
from .columns import (
    Index,
    Names,
    PerRow,
    Series,
    class_number,
    fold,
    is_ordered,
    number_classes,
    number_subjects,
    numbers,
)
from .design import DesignSums, about_means
from .encoding import MOST_FEATURES, Encoding
from .errors import InputError, listing, row_listing, warn
from .frames import Table, as_table
from .reduction import reduced
from .rows import original_labels, read_labels, training_rows

MOST_TARGETS = 5000

FEWEST_SUBJECTS = 50  # of a class, in a sample

BY_ROW = ("index", "features", "design", "coords", "covariates", "probabilities", "labels")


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
    covariates: Array = field(repr=False)  # (targets, columns), as `Covariate` codes them
    probabilities: Array = field(repr=False)  # (targets, classes that the user has a column for)

    def __post_init__(self) -> None:
        self.require_at_most(MOST_TARGETS)

    def require_at_most(
        self, most: int, of: str = "", remedy: str = "", *, among: Array | slice = slice(None)
    ) -> None:
        """Refuse a subject with more targets than the limit `of` some model."""
        sizes, ids = np.bincount(self.subjects)[among], self.subject_ids[among]
        if sizes.max(initial=0) > most:
            raise InputError(
                f"Subject {listing(ids[sizes == sizes.max()])} has {sizes.max()} targets, and the "
                f"limit{of} is {most}. "
                + (remedy or f"Is {self.encoding.subject!r} the column of subjects?")
            )

    @staticmethod
    def read(table: pd.DataFrame, encoding: Encoding, features: Array | None = None) -> Targets:
        """The targets of a new table, through the columns that a model was fitted to."""
        subjects, ids = number_subjects(table, encoding.subject)
        features = encoding.feature_values(table) if features is None else features
        covariates = encoding.covariate_values(table)
        return Targets(
            encoding,
            table.index,
            ids,
            subjects,
            features,
            design=encoding.design(covariates),
            coords=numbers(table, encoding.coords),
            covariates=covariates,
            probabilities=encoding.probability_values(table),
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

    def columns_by_name(self, rows: Array | slice = slice(None)) -> Array:
        """The features, then the covariates, each in the order of their names."""
        features, covariates = self.encoding.columns_by_name
        return np.hstack([self.features[rows][:, features], self.covariates[rows][:, covariates]])

    def covariate(self, name: str) -> Array:
        """(targets, columns): a number, or a column for each level, less its mean in training.

        Parameters
        ----------
        name
            One of the `covariates`. Its columns are the dimension `<name>_column` of `coordinates`.
        """
        owners = [each.name for each in self.encoding.covariates for _ in each.titles]
        owners = owners[: len(self.encoding.centre)]  # none in the cohort of a stack
        if not any(own := [fold(owner) == fold(name) for owner in owners]):
            raise InputError(
                f"There is no covariate {name!r}, only {listing(dict.fromkeys(owners)) or 'none'}. "
                "Name it when the cohort is made (covariates=)."
            )
        return self.encoding.centred(self.covariates)[:, own]

    @property
    def row_labels(self) -> Array:
        """The index, as numbers or text that a netCDF file can hold; if it repeats, positions."""
        index = self.index.to_flat_index()
        labels = index.to_numpy() if index.dtype.kind in "iuf" else np.array(list(map(str, index)))
        return labels if pd.Index(labels).is_unique else np.arange(len(labels))

    @cached_property
    def values(self) -> Array:
        """The covariates that have a slope, and after them the features."""
        return np.hstack([self.design[:, 1:], self.features]) if self.n_slopes else self.features

    @property
    def n_slopes(self) -> int:
        """For each class and feature."""
        return int(self.design.shape[1] - 1)

    @property
    def n_subjects(self) -> int:
        return len(self.subject_ids)

    @property
    def n_features(self) -> int:
        return len(self.encoding.features)


@dataclass(frozen=True, eq=False)
class PartialCohort(Targets):
    """Targets of which some, such as those that were biopsied, have known classes."""

    classes: Index
    labels: Array = field(repr=False)  # (targets,): positions in `classes`, or -1 if unknown
    is_ordered: bool = False  # whether the classes run from the mildest to the worst

    @staticmethod
    def of(
        table: Table,
        labels: PerRow,
        *,
        classes: Sequence[Hashable] | None,
        read_coords: bool = True,
        require_coords: bool = True,
        every_row: bool = False,
        partial: bool = True,
        with_slopes: bool = False,
        ordered: bool = False,
        screen: int | None = None,
        pca: int | None = None,
        **columns: Any,
    ) -> PartialCohort:
        """As `Cohort.from_table`, with the `columns` of `Encoding.fit`. It may be a `Cohort`."""
        table = as_table(table, labels)
        given, classes = read_labels(table, labels, classes, ordered=ordered)
        stated = columns.get("probabilities")
        if (
            isinstance(stated, Mapping)
            and (originals := original_labels(table, labels)) is not None
        ):
            columns["probabilities"] = {class_number(originals, c): n for c, n in stated.items()}

        def fit_encoding(rows: pd.DataFrame, labels: Series) -> Encoding:
            encoding = Encoding.fit(rows, labels, **columns)
            if screen is not None or pca is not None:
                encoding = reduced(encoding, rows, labels, screen, pca)
            _check_feature_count(encoding)
            return encoding if read_coords else replace(encoding, coords=())

        values = None
        if every_row:
            encoding = fit_encoding(table, given)
        else:
            kept, encoding, values, given = training_rows(
                table, given, classes, fit_encoding, partial=partial
            )
            table = table if kept.all() else table[kept]
        codes, seen = np.full(len(table), -1), given.notna().to_numpy() | (not partial)
        codes[seen], found = number_classes(table.iloc[seen, :0], given[seen], classes)
        try:
            numbers(table, () if require_coords else encoding.coords)
        except InputError as error:
            warn(f"The coordinates are not used. {error}")
            encoding = replace(encoding, coords=())
        kind = Cohort if seen.all() else PartialCohort
        targets = Targets.read(table, encoding, values)
        cohort = kind(**vars(targets), classes=found, labels=codes, is_ordered=is_ordered(given))
        if not (with_slopes and encoding.covariates):
            return cohort
        if not encoding.features:
            raise InputError(
                "No column is left to be a feature. Name some (features=, --features)."
            )
        encoding = encoding.with_slopes(cohort.covariates)
        return replace(cohort, encoding=encoding, design=encoding.design(cohort.covariates))

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @cached_property
    def labelled(self) -> Cohort:
        """Without the targets that have no label."""
        if isinstance(self, Cohort):
            return self
        part = self.take_rows(np.flatnonzero(self.labels >= 0))
        return part.completed(part.labels)

    def completed(self, labels: Array) -> Cohort:
        """With these labels for all its targets."""
        arrays = {each.name: getattr(self, each.name) for each in fields(self)}
        return replace(Cohort(**arrays), labels=labels)

    def canonical_order(self) -> Array:
        """Rows by subject, in an order that depends on no order, id or unit of the table."""
        values = np.hstack([self.columns_by_name(), self.probabilities])
        ranks = pd.DataFrame(values).rank().assign(label=self.labels)
        keys = pd.util.hash_pandas_object(ranks, index=False).to_numpy()
        return np.lexsort((keys, self.subjects, self._by_subject(keys)[self.subjects]))

    def subject_digests(self, columns: Array) -> Array:
        """One number for each subject's labels and these columns, in any order of its rows."""
        # Single precision, as logarithms differ in their last bit from machine to machine.
        rows = pd.DataFrame(np.hstack([*np.frexp(columns)]).astype(np.float32))
        keys = pd.util.hash_pandas_object(rows.assign(c=self.labels), index=False).to_numpy()
        return self._by_subject(keys)

    @property
    def fingerprint(self) -> str:
        """The same for the same table, in any order of its rows."""
        columns = np.hstack([self.columns_by_name(), self.probabilities, self.coords])
        return fingerprint(self.subject_digests(columns))

    def _by_subject(self, keys: Array) -> Array:
        totals = np.zeros(self.n_subjects, np.uint64)
        np.add.at(totals, self.subjects, keys)
        return totals

    def for_drawing(self) -> Self:
        """If labels are blank, in the canonical order, so that a seed draws the same ones."""
        if isinstance(self, Cohort):
            return self
        rows = self.canonical_order()
        subjects, numbers = pd.factorize(self.subjects[rows])
        return self._part(rows, numbers, subjects)

    def take_rows(self, rows: Array) -> Self:
        return self._part(rows, *np.unique(self.subjects[rows], return_inverse=True))

    def _part(self, rows: Array, numbers: Array, subjects: Array) -> Self:
        arrays = {name: getattr(self, name)[rows] for name in BY_ROW}
        return replace(self, subject_ids=self.subject_ids[numbers], subjects=subjects, **arrays)


@dataclass(frozen=True, eq=False)
class Cohort(PartialCohort):
    """Targets that all have known classes: what the paper's model is fitted to."""

    @staticmethod
    def from_table(
        table: Table,
        labels: PerRow = "label",
        *,
        subject: str = "subject",
        features: Names = None,
        exclude: Names = None,
        log: Names = None,
        coords: Names = None,
        classes: Sequence[Hashable] | None = None,
        covariates: Names = None,
        read_coords: bool = True,
        require_coords: bool = True,
        every_row: bool = False,
    ) -> Cohort:
        """Check a table and its labels.

        Parameters
        ----------
        table, labels
            A row for each target; and a column's name, or one label for each row.
        subject, features, exclude, log, coords, classes, covariates
            As for `JointClassifier`.
        read_coords
            Without it, the coordinates are only kept from becoming features.
        require_coords
            Without it, coordinates that cannot be read are passed over with a warning.
        every_row
            Whether the rows are known to be distinct targets of the classes.
        """
        cohort = PartialCohort.of(
            table,
            labels,
            subject=subject,
            features=features,
            exclude=exclude,
            log=log,
            coords=coords,
            classes=classes,
            read_coords=read_coords,
            require_coords=require_coords,
            every_row=every_row,
            partial=False,
            covariates=covariates,
            with_slopes=True,
        )
        return cohort.labelled

    def take_subjects(self, numbers: Array, *, keep_centre: bool = False) -> Cohort:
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

    def without_subjects(self, numbers: Array) -> Cohort:
        return self.take_subjects(np.setdiff1d(np.arange(self.n_subjects), numbers))

    def whole_rows(self) -> Cohort:
        """Without the rows that have missing values."""
        if not len(rows := np.flatnonzero(~self.missing.any(1))):
            raise InputError("Every row has a missing value, and this needs whole rows.")
        return self.take_rows(rows)

    def filled(self, values: Array) -> Cohort:
        """With `values`, which broadcast against the features, in place of the missing ones."""
        if self.is_complete:
            return self
        return replace(self, features=np.where(self.missing, values, self.features))

    def filled_by_class(self) -> Cohort:
        """With its class's mean in place of each missing value."""
        return self.filled(self.class_means[self.labels])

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
        """Of the `residuals`, as (classes, features, features); without covariates, over n - 1."""
        scatters = self._by_class(self.residuals, self.residuals)
        return np.asarray(scatters / self.design_sums.dof.clip(1)[:, None, None])

    @cached_property
    def design_sums(self) -> DesignSums:
        return DesignSums.of(self._design_gram, self.ranges)

    def design_sums_without(self, subjects: Array) -> DesignSums:
        """(subjects, classes, ...): with each of them left out in turn."""
        each = (np.broadcast_to(a, (len(subjects), *a.shape)) for a in self.design_sums)
        counts, rank, undetermined = each
        if len(needed := np.flatnonzero(self._may_set_a_slope[subjects])):
            own = np.zeros((len(needed), *self._design_gram.shape))
            part = self.take_subjects(subjects[needed])
            np.add.at(
                own, (part.subjects, part.labels), part.design[:, None] * part.design[..., None]
            )
            rank, undetermined = rank.copy(), undetermined.copy()
            _, rank[needed], undetermined[needed] = DesignSums.of(
                self._design_gram - own, self.ranges
            )
        return DesignSums(counts - self.block_sizes[subjects], rank, undetermined)

    @cached_property
    def ranges(self) -> Array:
        """Of the covariates that have a slope."""
        ranges = np.ptp(self.design[:, 1:], axis=0)
        return np.where(ranges > 0, ranges, 1.0)

    @property
    def class_centres(self) -> Array:
        """(classes, covariates): their means in each class."""
        return np.asarray(self._design_gram[:, 0, 1:] / self.class_counts.clip(1)[:, None])

    @cached_property
    def class_slopes(self) -> Array:
        """(classes, covariates, features), by least squares; 0 where they are undetermined."""
        return np.asarray(
            self.slope_covariances @ self._by_class(self._centred_design, self.centred)
        )

    @cached_property
    def slope_covariances(self) -> Array:
        """Of the `class_slopes` of independent targets, in units of Sigma."""
        return np.linalg.inv(about_means(self._design_gram) + self.design_sums.undetermined)

    @cached_property
    def residuals(self) -> Array:
        """Features less their class's mean at their covariates."""
        if not self.n_slopes:
            return self.centred
        return self.centred - by_class_product(self._centred_design, self.class_slopes, self.labels)

    @cached_property
    def leverages(self) -> Array:
        """(targets,): the diagonal of the hat matrix of those residuals."""
        x = self._centred_design
        of_slopes = (by_class_product(x, self.slope_covariances, self.labels) * x).sum(1)
        return np.asarray(1 / self.class_counts[self.labels] + of_slopes)

    def without_slopes(self) -> Cohort:
        """For what takes no account of covariates."""
        return replace(self, design=self.design[:, :1]) if self.n_slopes else self

    def adjusted(self) -> Cohort:
        """The same, with the features as they would be at their class's mean covariates."""
        if not self.n_slopes:
            return self
        features = self.residuals + self.class_means[self.labels]
        return replace(self.without_slopes(), features=features)

    @cached_property
    def _design_gram(self) -> Array:
        return self._by_class(self.design, self.design)

    @cached_property
    def _centred_design(self) -> Array:
        return np.asarray(self.design[:, 1:] - self.class_centres[self.labels])

    @cached_property
    def _may_set_a_slope(self) -> Array:
        """(subjects,): a block that does so on its own has leverages that sum to 1 or more."""
        totals = np.bincount(self.blocks, self.leverages, self.block_sizes.size)
        return np.asarray((totals.reshape(self.block_sizes.shape) > 0.99).any(1))

    def _by_class(self, left: Array, right: Array) -> Array:
        members = (self.labels == c for c in range(self.n_classes))
        return np.array([left[own].T @ right[own] for own in members])


def coordinates(cohort: Cohort) -> dict[str, list[Any]]:
    """The `coords` of a PyMC model of this cohort."""
    features, axes = list(cohort.encoding.features), list(cohort.encoding.coords)
    coords = {"class": cohort.classes.tolist(), "feature": features, "other_feature": features}
    coords |= {"axis": axes, "covariate": cohort.encoding.slopes}
    if cohort.encoding.centre:
        coords |= {f"{each.name}_column": each.titles for each in cohort.encoding.covariates}
    return {dimension: labels for dimension, labels in coords.items() if labels}


def fingerprint(digests: Array) -> str:
    """Of a whole table, from those of its subjects."""
    return hashlib.sha256(np.sort(digests).tobytes()).hexdigest()


def _check_feature_count(encoding: Encoding) -> None:
    if (count := sum(len(each.titles) for each in encoding.covariates)) > MOST_FEATURES:
        raise InputError(
            f"The covariates and their levels make {count} columns, and the limit is "
            f"{MOST_FEATURES}. Name fewer, or group their levels."
        )
    if len(features := encoding.features) > MOST_FEATURES:
        raise InputError(
            f"There are {len(features)} features, and the limit is {MOST_FEATURES}. "
            "Name fewer (features=, --features), or reduce them (screen=, pca=, --screen, --pca)."
        )


def inner_folds(cohort: Cohort, count: int) -> Iterator[tuple[Cohort, Cohort]]:
    """Training and held-out subjects, for choices that are made inside a fit."""
    for training, held_out in _inner_splits(cohort, count):
        yield training, cohort.take_subjects(held_out)


def _inner_splits(cohort: Cohort, count: int) -> Iterator[tuple[Cohort, Array]]:
    """The training cohort of each of the `inner_folds`, and the subjects that it holds out.

    Subjects are dealt by their class counts, whatever their ids, order or units. One is never held
    out if its fold would take a class's last target or its last values of a feature, and a fold is
    passed over if it would take all of a feature's variation.
    """
    spread = np.nanstd(cohort.centred, 0)
    by_row = np.hstack([cohort.centred / spread, cohort.probabilities])
    totals = np.bincount(cohort.subjects, np.nansum(by_row, 1))
    order = np.lexsort((totals.round(6), *cohort.block_sizes.T))
    seen = np.zeros((cohort.block_sizes.size, cohort.n_features), dtype=int)
    np.add.at(seen, cohort.blocks, ~cohort.missing)
    seen = np.hstack([seen.reshape(cohort.n_subjects, -1), cohort.block_sizes])
    for first in range(min(count, cohort.n_subjects)):
        held_out = order[first::count]
        taken = seen[held_out].sum(0) == seen.sum(0)
        if len(held_out := np.sort(held_out[~seen[held_out][:, taken].any(1)])):
            training = cohort.without_subjects(held_out)
            if (np.nanstd(training.centred, 0) > 1e-6 * spread).all():
                yield training, held_out


def inner_fold_numbers(cohort: PartialCohort, count: int) -> Array:
    """For each target, the inner fold that holds out its subject, or -1 if none does."""
    numbers = np.full(cohort.n_subjects, -1)
    with_labels = np.unique(cohort.subjects[cohort.labels >= 0])
    for number, (_, held_out) in enumerate(_inner_splits(cohort.labelled, count)):
        numbers[with_labels[held_out]] = number
    if numbers.max() < 0:
        raise InputError(
            "No subject can be held out without losing a class, so the probabilities cannot be "
            "calibrated. Each class should occur in several subjects."
        )
    return np.asarray(numbers[cohort.subjects])


def sampled_subjects(cohort: PartialCohort, targets: int, seed: int) -> Array:
    """(subjects,): whether each is in a sample of about so many labelled targets.

    However rare a class is, it keeps some.
    """
    seen, present = cohort.labels >= 0, np.zeros((cohort.n_subjects, cohort.n_classes), bool)
    present[cohort.subjects[seen], cohort.labels[seen]] = True
    shares = np.maximum(targets / seen.sum(), FEWEST_SUBJECTS / present.sum(0))
    return np.asarray(np.random.default_rng(seed).random(len(present)) < (present * shares).max(1))


def revealed(subjects: Array, rows: Array, amount: float, seed: int) -> Array:
    """(targets,): a random choice among `rows`, which leaves each subject at least one of them.

    An `amount` under 1 is a share of each subject's, rounded down; from 1 up it is their number.
    """
    chances = pd.Series(np.random.default_rng(seed).random(len(rows))).groupby(subjects[rows])
    sizes, chosen = chances.transform("size").to_numpy(), np.zeros(len(subjects), bool)
    counts = np.floor(amount * sizes + 1e-9) if amount < 1 else amount
    chosen[rows] = chances.rank().to_numpy() <= np.minimum(counts, sizes - 1)
    return chosen
