"""From a user's names, globs and defaults to the columns that a model reads."""

import pandas as pd

from .arrays import Array
from .columns import Columns, Names, default_axes, find, select
from .default_features import default_features, gives_labels, is_r_row_number
from .errors import InputError, listing


def choose_columns(
    table: pd.DataFrame,
    subject: str,
    subjects: Array,
    label: str,
    labels: Array,
    *,
    features: Names,
    exclude: Names,
    log: Names,
    coords: Names,
) -> Columns:
    """`subjects` and `labels` are each row's numbers; `label` is the name that the labels bear."""
    names = [str(name) for name in table.columns if str(name) != subject]
    if label in names and gives_labels(table[find(table, label)], labels):
        names.remove(label)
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
    return Columns(subject, tuple(chosen), select(chosen, log, "a feature to take logs of"), axes)
