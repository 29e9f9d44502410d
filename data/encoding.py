"""Which columns of a table a model reads: those that the user names, and the defaults."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from .arrays import Array
from .columns import (
    Index,
    Names,
    Series,
    cell,
    find,
    fold,
    is_unmeasured,
    number_subjects,
    numbers,
    select,
    to_floats,
)
from .covariates import MOST_GRADES, Covariate, common_levels, is_category, keys_of, spelled
from .errors import InputError, is_in_fold, listing, row_listing, warn
from .exports import exported_as, exported_axes

# For some classes, the column with each target's probability of it.
type ProbabilityColumns = Mapping[Any, str] | None

COORDINATES = ("x", "y", "z")
MOST_FEATURES = 500
ROUNDING = 0.0051  # of a probability that is typed to two digits
# What pandas and R call the row numbers that they write or read back.
_ROW_NUMBER_NAME = re.compile(r"(unnamed: ?\d+(\.\d+)?|index|level_0|\.\.\.1|x\.\d+|row|id|)")
_TARGET_NUMBER_NAME = re.compile(
    r"(roi|voi|region|lesion|nodule|segment|tooth|target)s?[\W_]*(id|no|nr|num|number|index)?\W*"
    r"|.*[\W_](id|no|nr|instance)\W*"
)

# A column nearly follows from a grouping if it has under this share of the exceptions that an
# unrelated one would have: a birthday between two visits, or a slip of the hand.
FEW_EXCEPTIONS = 0.05
MOST_SUGGESTED_LEVELS = 20

_NEARLY_A_NUMBER = r"[<>≤≥~]?=? *-?\d*[.,]?\d+ *(%|mm|cm|m[lL]|HU| [^\d ]{1,12})?"


@dataclass(frozen=True)
class Components:
    """Principal components of some columns. A blank gets its column's mean."""

    columns: tuple[str, ...]
    means: tuple[float, ...]
    loadings: tuple[tuple[float, ...], ...]  # (components, columns)

    def __call__(self, values: Array, index: Index) -> Array:
        missing = np.isnan(values)
        empty = missing.all(1, keepdims=True)
        if (partly := np.asarray((missing & ~empty).any(1))).any():
            warn(
                f"Feature values are missing in {row_listing(index[partly])}. The components get "
                "their means.",
                in_folds=False,
            )
        scores = np.where(missing, 0, values - self.means) @ np.transpose(self.loadings)
        return np.where(empty, np.nan, scores)


@dataclass(frozen=True)
class Encoding:
    """The columns that a model reads, and how it turns them into numbers."""

    subject: str
    features: tuple[str, ...]
    log: tuple[str, ...] = ()
    coords: tuple[str, ...] = ()
    covariates: tuple[Covariate, ...] = ()
    probabilities: tuple[tuple[str, str], ...] = ()  # a class, and its column
    centre: tuple[float, ...] = ()  # if the class means follow the covariates: their columns' means
    components: Components | None = None  # if the features are those
    # After screening: features, and the share of the folds of the table that chose each.
    selection: tuple[tuple[str, float], ...] = field(default=(), compare=False)

    @staticmethod
    def fit(
        table: pd.DataFrame,
        given: Series,
        *,
        subject: str,
        features: Names,
        exclude: Names,
        log: Names,
        coords: Names,
        covariates: Names = None,
        probabilities: ProbabilityColumns = None,
    ) -> Encoding:
        """From names, globs and defaults, for rows with the `given` labels, which may be NaN."""
        subject, label = str(find(table, subject)), str(given.name)
        subjects, labels = number_subjects(table, subject)[0], pd.factorize(given)[0]
        spent = {subject, *map(str, label_columns(table, label, labels))}
        names = [str(name) for name in table.columns if str(name) not in spent]
        # A copy of the labels, as pyradiomics' `Label` can be, is spent but may still be named.
        unwanted = set(select([*names, *sorted(spent)], exclude, "a column to exclude"))
        xyz = default_axes(names)
        usual = [name for name in xyz if name not in unwanted and not _is_r_row_number(table, name)]
        axes = select(names, usual if coords is None else coords, "a coordinate")
        if len(axes) > 3:
            raise InputError(f"Coordinates have 1 to 3 columns, not {len(axes)}: {listing(axes)}.")
        stated = _probability_columns(names, probabilities)
        columns = [name for _, name in stated]
        named = select(names, covariates, "a covariate")
        conditions = [name for name in named if name not in unwanted.union(columns)]
        taken = unwanted.union(conditions, columns)
        if features is None:
            taken.update(name for name in names if fold(name) in COORDINATES)
            taken.update(() if coords is None else axes)  # of an export's, the user is told
            chosen = _default_features(
                table, [name for name in names if name not in taken], subjects
            )
        else:
            chosen = [name for name in select(names, features, "a feature") if name not in taken]
        if not (chosen or conditions or columns):
            raise InputError(
                "No column is left to be a feature. Name some (features=, --features)."
            )
        # A fold can lack the exceptions by which the whole table passed.
        _refuse_coded_labels(table, chosen, labels, nearly=features is None and not is_in_fold())
        _refuse_coded_labels(table, [] if is_in_fold() else columns, labels, nearly=False)
        fitted = tuple(Covariate.fit(table, name, subjects) for name in conditions)
        for name in () if is_in_fold() else conditions:
            if _tells_labels(table[find(table, name)], labels, subjects):
                raise InputError(
                    f"The covariate {name!r} has values or blanks that each belong to one class, "
                    "and would give the answer away. Leave it out of the covariates."
                )
        logged = select(chosen, log, "a feature to take logs of")
        return Encoding(subject, tuple(chosen), logged, axes, fitted, stated)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the features are, or are made from."""
        return self.features if self.components is None else self.components.columns

    @property
    def names(self) -> list[str]:
        """Of all the columns that it reads."""
        others = [each.name for each in self.covariates] + [n for _, n in self.probabilities]
        return list(dict.fromkeys([self.subject, *self.inputs, *self.coords, *others]))

    @property
    def columns_by_name(self) -> tuple[Array, Array]:
        """How to sort the features, and the covariates' columns, whatever the table's order."""
        levels = [each.name for each in self.covariates for _ in each.titles]
        features, covariates = ([fold(name) for name in own] for own in (self.features, levels))
        return np.argsort(features, kind="stable"), np.argsort(covariates, kind="stable")

    @property
    def measured(self) -> list[str]:
        """A row that is blank in all of these is no target. It may still have its subject's age."""
        columns = [*self.inputs, *(name for _, name in self.probabilities)]
        return columns + [c.name for c in self.covariates if c.is_of_target or not columns]

    def is_empty(self, table: pd.DataFrame) -> Array:
        """(rows,): whether nothing is measured. Where no column is read, that is never so."""
        empty = np.full(len(table), bool(self.measured))
        for name in self.measured:
            if not empty.any():
                break
            empty[empty] = is_unmeasured(table[find(table, name)][empty])
        return empty

    @property
    def titles(self) -> list[str]:
        """The features as they are modelled."""
        return [f"log {name}" if name in self.log else name for name in self.features]

    def feature_values(self, table: pd.DataFrame) -> Array:
        """Y, after any logarithm. NaN where a value is missing, or its formula failed."""
        values, logged = numbers(table, self.inputs, missing=is_unmeasured), set(self.log)
        for name, column in zip(self.inputs, values.T, strict=True):
            if name not in logged:
                continue
            if (column <= 0).any():
                raise InputError(
                    f"{cell(table, name, column <= 0)} is {column[column <= 0][0]:g}, which has "
                    f"no logarithm. Correct it, or leave {name!r} out of the logged features."
                )
            np.log(column, out=column)
        return values if self.components is None else self.components(values, table.index)

    def covariate_values(self, table: pd.DataFrame) -> Array:
        """(rows, the columns of all covariates)"""
        return np.hstack([np.empty((len(table), 0)), *(c.values(table) for c in self.covariates)])

    def probability_values(self, table: pd.DataFrame) -> Array:
        """(rows, the classes that have a column). NaN where one is blank."""
        names = [name for _, name in self.probabilities]
        values = numbers(table, names, missing=is_unmeasured)
        for name, column in zip(names, values.T, strict=True):
            if (wrong := (column < 0) | (column > 1)).any():
                raise InputError(
                    f"{cell(table, name, wrong)} is {column[wrong][0]:g}, and a probability lies "
                    "between 0 and 1. Divide percentages by 100; give a rating as a feature."
                )
        if (wrong := np.nansum(values, 1) > 1 + ROUNDING * len(names)).any():
            raise InputError(
                f"The probabilities in {listing(names)} sum to more than 1 in "
                f"{row_listing(table.index[wrong])}. Give one column for each class."
            )
        return values

    def with_slopes(self, covariates: Array) -> Encoding:
        """For class means that are linear in the covariates, given their values in training."""
        known = (~np.isnan(covariates)).sum(0).clip(1)
        return replace(self, centre=tuple((np.nansum(covariates, 0) / known).tolist()))

    @property
    def slopes(self) -> list[str]:
        """The titles of the design's columns after the first."""
        titles = [title for each in self.covariates for title in each.titles]
        return [titles[column] for column in self._in_design]

    def centred(self, covariates: Array) -> Array:
        """Less their means in training, at which an unknown value is taken to be."""
        return np.asarray(np.nan_to_num(covariates - self.centre))

    def design(self, covariates: Array) -> Array:
        """X, in which a class's mean is linear. The paper's is one column of ones."""
        ones = np.ones((len(covariates), 1))
        if not self.centre:
            return ones
        return np.hstack([ones, self.centred(covariates)[:, self._in_design]])

    @property
    def _in_design(self) -> list[int]:
        """A category's first level has no slope: the others' are differences from it."""
        is_first = [
            bool(each.levels) and k == 0
            for each in self.covariates
            for k in range(len(each.titles))
        ]
        return [column for column in range(len(self.centre)) if not is_first[column]]


def default_axes(names: Sequence[str]) -> list[str]:
    """Those of x, y and z that are among the names, or else an export's coordinates."""
    xyz = [name for axis in COORDINATES for name in names if fold(name) == axis]
    return xyz if len(xyz) > 1 else exported_axes(names) or xyz  # X alone may number R's rows


def label_columns(table: pd.DataFrame, label: str, labels: Array) -> list[Any]:
    """The labels' own column. Labels that come as an array have lost their name."""
    named = (name for name in table.columns if str(name) == label or fold(name) == "label")
    return [name for name in named if _gives_labels(table[find(table, name)], labels)]


def possible_covariates(table: pd.DataFrame, label: str, encoding: Encoding) -> list[str]:
    """Of the columns that are not read: numbers of the subject, and categories of few levels."""
    subjects, cells = number_subjects(table, encoding.subject)[0], table[find(table, label)]
    labels, found = pd.factorize(cells.where(~is_unmeasured(cells)))[0], []
    spent = {fold(name) for name in (label, *encoding.names)}
    for name, cells in table.items():
        if fold(name) in spent or cells.dtype.kind in "mM" or exported_as(name, cells):
            continue
        if is_category(cells):
            is_usable = 2 <= len(common_levels(cells, subjects)) <= MOST_SUGGESTED_LEVELS
        else:
            values = to_floats(cells)
            is_usable = cells.nunique() > 1 and describes_subjects(values, subjects, nearly=True)
            is_usable &= not _TARGET_NUMBER_NAME.fullmatch(fold(name))
        if is_usable and not _tells_labels(cells, labels, subjects):
            found.append(str(name))
    return found


def _probability_columns(
    names: list[str], given: ProbabilityColumns
) -> tuple[tuple[str, str], ...]:
    if given is None:
        return ()
    if not isinstance(given, Mapping) or not all(isinstance(n, str) for n in given.values()):
        raise InputError(
            "Give the probabilities as a column's name for each class, like "
            f"probabilities={{'tumor': 'p_network'}}, not as a {type(given).__name__}."
        )
    available = pd.DataFrame(columns=names)
    return tuple((str(label), find(available, name)) for label, name in given.items())


def _tells_labels(cells: Series, labels: Array, subjects: Array) -> bool:
    """Whether a covariate is the label in other words, as a grade that only tumours have is."""
    seen = labels >= 0
    cells, labels, subjects = cells[seen], labels[seen], subjects[seen]
    levels = pd.factorize(keys_of(spelled(cells)).mask(is_unmeasured(cells)))[0] + 1
    if not is_category(cells) and levels.max() > MOST_GRADES:  # blank, the commonest, or any other
        levels = np.sign(levels) + (levels == np.bincount(levels)[1:].argmax() + 1)
    # What the levels explain of the labels, counting each class of a subject once.
    levels, labels, _ = np.unique(np.column_stack([levels, labels, subjects]), axis=0).T
    exceptions, by_chance = _exceptions(labels.astype(float), levels)
    return by_chance >= 5 and exceptions <= FEW_EXCEPTIONS * by_chance


def _refuse_coded_labels(
    table: pd.DataFrame, features: list[str], labels: Array, *, nearly: bool
) -> None:
    seen = labels >= 0
    coded = [
        name
        for name in features
        if _codes_labels(to_floats(table[find(table, name)])[seen], labels[seen], nearly=nearly)
    ]
    if coded:
        raise InputError(
            f"{listing(coded)} only code{'s' * (len(coded) == 1)} the label, with one value for a "
            "whole class, and would give the answer away. Leave it out (exclude=, --exclude)."
        )


def _default_features(table: pd.DataFrame, candidates: Sequence[str], subjects: Array) -> list[str]:
    """The columns of numbers that measure targets; the user is told of any other left out."""
    features, left_out, of_subjects = [], defaultdict(list), set()
    exported = set()
    for name in candidates:
        cells = table[find(table, name)]
        values = to_floats(cells)
        if what := exported_as(name, cells):
            if not np.isnan(values).all():
                left_out[what].append(name)
                exported.add(what)
        elif not _holds_numbers(cells, values):
            if cells.dtype.kind == "O" and not np.isnan(values).all():
                left_out["holding mostly text"].append(name)
            elif is_unmeasured(cells).all():
                left_out["being empty"].append(name)
        elif _counts_rows(name, values, subjects):
            left_out["numbering the rows"].append(name)
        elif describes_subjects(values, subjects, nearly=True):
            how = "never" if describes_subjects(values, subjects) else "hardly ever"
            left_out[reason := f"{how} varying within a subject"].append(name)
            of_subjects.add(reason)
        else:
            features.append(name)
    for reason, names in left_out.items():
        remedy = " Such columns can be covariates (covariates=, --covariates)."
        remedy *= reason in of_subjects
        remedy += " Name any that is a measurement (features=, --features)." * (reason in exported)
        warn(f"Left out of the features, as {reason}: {listing(names)}.{remedy}")
    return features


def describes_subjects(values: Array, subjects: Array, *, nearly: bool = False) -> bool:
    """Whether a column, such as age, has one value in each subject, where it could have more."""
    if (np.bincount(subjects) > 1).sum() < 3:
        return False
    exceptions, by_chance = _exceptions(values, subjects)
    if nearly and by_chance >= 5:
        return exceptions <= 1 + FEW_EXCEPTIONS * by_chance
    could_vary = (np.bincount(subjects[~np.isnan(values)], minlength=1) > 1).any()
    return bool(could_vary and exceptions == 0)


def _codes_labels(values: Array, labels: Array, *, nearly: bool) -> bool:
    """Whether a column has one value in each class, and so tells the classes, or some, apart.

    It `nearly` does with a few exceptions, or if it is a grade of which one value marks one class.
    """
    exceptions, by_chance = _exceptions(values, labels)
    if by_chance > 0 and exceptions <= nearly * FEW_EXCEPTIONS * by_chance:
        return True
    values, labels = values[~np.isnan(values)], labels[~np.isnan(values)]
    found, counts = np.unique_counts(values)
    if not (nearly and 0 < len(found) <= MOST_GRADES):
        return False
    for c, count in enumerate(np.bincount(labels)):
        least = min(count, len(values) - count)
        for value in found[abs(counts - count) <= FEW_EXCEPTIONS * least] if least >= 5 else ():
            if ((values == value) != (labels == c)).sum() <= FEW_EXCEPTIONS * least:
                return True
    return False


def _exceptions(values: Array, groups: Array) -> tuple[int, float]:
    """The cells that differ from their group's commonest; and about as many as would by chance."""
    known = ~np.isnan(values)
    values, groups = values[known], groups[known]
    if not len(values):
        return 0, 0.0
    counts, n_groups = np.unique_counts(values).counts, np.count_nonzero(np.bincount(groups))
    by_chance = float((len(values) - n_groups) * (1 - ((counts / len(values)) ** 2).sum()))
    if len(counts) - n_groups > 1 + FEW_EXCEPTIONS * by_chance:  # spares a measurement the rest
        return int(len(counts) - n_groups), by_chance
    cells = np.unique_counts(groups * len(counts) + pd.factorize(values)[0])
    commonest = np.zeros(groups.max() + 1, int)
    np.maximum.at(commonest, cells.values // len(counts), cells.counts)
    return len(values) - int(commonest.sum()), by_chance


def _holds_numbers(cells: Series, values: Array) -> bool:
    """With cells such as `<0.5` or `3 mm` it still does, so as to be reported and not dropped."""
    parsed = ~np.isnan(values)
    if cells.dtype.kind in "fiu":
        return bool(parsed.any())
    if cells.dtype.kind in "bmM":
        return False
    text = cells[~parsed & ~is_unmeasured(cells)].astype(str)
    nearly = text.str.strip().str.fullmatch(_NEARLY_A_NUMBER).sum()
    return bool(parsed.sum() + nearly > (len(text) - nearly) / 4)


def _gives_labels(cells: Series, labels: Array) -> bool:
    """Whether the labels follow from a column, which must then not come back as a feature."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    label_of = np.empty(len(distinct), labels.dtype)
    label_of[codes] = labels
    return len(distinct) < 0.9 * len(cells) and bool((label_of[codes] == labels).all())


def is_written_row_number(name: object) -> bool:
    """Whether pandas or R gave a column this name on numbering the rows."""
    return name == "X" or (fold(name) != "id" and bool(_ROW_NUMBER_NAME.fullmatch(fold(name))))


def _is_r_row_number(table: pd.DataFrame, name: str) -> bool:
    """R's read.csv calls the row numbers that its write.csv wrote `X`."""
    return name == "X" and _counts_rows(name, to_floats(table[name]), np.arange(len(table)))


def _counts_rows(name: str, values: Array, subjects: Array) -> bool:
    """Rows may have been dropped, or tables joined. A measure in whole numbers would have ties."""
    values, subjects = values[~np.isnan(values)], subjects[~np.isnan(values)]
    if not len(values) or not (values == np.round(values)).all():
        return False
    n, steps = len(values), np.diff(values)
    distinct = len(np.unique(values)) == n
    if _ROW_NUMBER_NAME.fullmatch(fold(name)) or (distinct and np.ptp(values) == n - 1):
        return True
    if n >= 12 and ((steps > 0).all() or (steps == 1).mean() > 0.7):
        return True
    if n >= 25 and distinct and np.ptp(values) < 2 * n:
        return True
    return _counts_targets(name, values, subjects)


def _counts_targets(name: str, values: Array, subjects: Array) -> bool:
    """1, 2, 3, ... within each subject. A score from 1 to 5 starts anywhere, and skips."""
    order = np.lexsort((values, subjects))
    values, follows = values[order], np.diff(subjects[order]) == 0
    steps, starts = np.diff(values)[follows], values[np.r_[True, ~follows]]
    if len(steps) < 3 or not steps.all() or np.ptp(values) >= 3 * np.bincount(subjects).max():
        return False
    if _TARGET_NUMBER_NAME.fullmatch(fold(name)):
        return True
    # In a long table, some rows may have been removed.
    least = 1 if len(steps) < 15 else 0.7
    return bool(min((steps == steps.min()).mean(), (starts == starts.min()).mean()) >= least)
