"""A labelled table, taken apart before any model or transformer sees it."""

from collections.abc import Callable, Hashable, Sequence

import pandas as pd

from ..data.columns import PerRow, Series, find, per_row, require_table
from ..data.encoding import Encoding, label_columns
from ..data.rows import training_rows


def labelled_rows(
    X: pd.DataFrame,
    y: PerRow,
    groups: "PerRow | None",
    subject: str,
    classes: Sequence[Hashable] | None,
    fit_encoding: Callable[[pd.DataFrame, Series], Encoding],
) -> tuple[pd.DataFrame, Series, "Series | None"]:
    """The distinct targets of the listed classes, their labels and their groups.

    The columns of labels and of groups are taken out, so that no step can make them features.
    """
    require_table(X)
    labels = per_row(X, y, "labels")
    given = None if groups is None else per_row(X, groups, "groups")
    spent = {labels.name, None if given is None else given.name}
    spent |= {*label_columns(X, "label", pd.factorize(labels)[0])}
    X = X.loc[:, ~X.columns.isin(spent - {find(X, subject)})]
    kept = training_rows(X, labels, classes, fit_encoding).kept
    return X[kept], labels[kept], None if given is None else given[kept]
