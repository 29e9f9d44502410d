"""From a user's names, globs and defaults to the columns that a model reads."""

from typing import Any

import pandas as pd

from .arrays import Array
from .columns import Columns, Names, default_axes, find, fold, select, to_floats
from .default_features import codes_labels, default_features, gives_labels, is_r_row_number
from .errors import InputError, is_in_fold, listing
from .labels import Series, number_subjects


def choose_columns(
    table: pd.DataFrame,
    given: Series,
    *,
    subject: str,
    features: Names,
    exclude: Names,
    log: Names,
    coords: Names,
) -> Columns:
    """For the rows of `table` with the `given` labels; the options are `JointClassifier`'s."""
    subject, label = str(find(table, subject)), str(given.name)
    subjects, labels = number_subjects(table, subject)[0], pd.factorize(given)[0]
    spent = {subject, *map(str, label_columns(table, label, labels))}
    names = [str(name) for name in table.columns if str(name) not in spent]
    unwanted = set(select(names, exclude, "a column to exclude"))
    xyz = default_axes(names)
    usual = [name for name in xyz if name not in unwanted and not is_r_row_number(table, name)]
    axes = select(names, usual if coords is None else coords, "a coordinate")
    if len(axes) > 3:
        raise InputError(f"Coordinates have 1 to 3 columns, not {len(axes)}: {listing(axes)}.")
    if features is None:
        taken = unwanted.union(xyz, axes)
        chosen = default_features(table, [name for name in names if name not in taken], subjects)
    else:
        chosen = [name for name in select(names, features, "a feature") if name not in unwanted]
    if not chosen:
        raise InputError("No column is left to be a feature. Name some (features=, --features).")
    # A fold can lack the exceptions by which the whole table passed.
    _refuse_coded_labels(table, chosen, labels, nearly=features is None and not is_in_fold())
    return Columns(subject, tuple(chosen), select(chosen, log, "a feature to take logs of"), axes)


def label_columns(table: pd.DataFrame, label: str, labels: Array) -> list[Any]:
    """The labels' own column. Labels that come as an array have lost their name."""
    named = (name for name in table.columns if str(name) == label or fold(name) == "label")
    return [name for name in named if gives_labels(table[find(table, name)], labels)]


def _refuse_coded_labels(
    table: pd.DataFrame, features: list[str], labels: Array, *, nearly: bool
) -> None:
    coded = [
        name
        for name in features
        if codes_labels(to_floats(table[find(table, name)]), labels, nearly=nearly)
    ]
    if coded:
        raise InputError(
            f"{listing(coded)} only code{'s' * (len(coded) == 1)} the label, with one value for a "
            "whole class, and would give the answer away. Leave it out (exclude=, --exclude)."
        )
