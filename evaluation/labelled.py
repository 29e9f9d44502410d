"""A labelled table, taken apart before any model or transformer sees it."""

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd

from ..data.columns import find
from ..data.labels import PerRow, Series, number_classes, per_row
from ..data.targets import require_table


def labelled_rows(
    X: pd.DataFrame,
    y: PerRow,
    groups: "PerRow | None",
    subject: str,
    classes: Sequence[Hashable] | None,
) -> tuple[pd.DataFrame, Series, "Series | None"]:
    """The rows of the listed classes, their labels and their groups.

    The columns of labels and of groups are taken out, so that no step can make them features.
    """
    require_table(X)
    labels = per_row(X, y, "labels")
    given = None if groups is None else per_row(X, groups, "groups")
    spent = {labels.name, None if given is None else given.name} - {find(X, subject)}
    kept: Any = slice(None) if classes is None else number_classes(X, labels, classes)[0] >= 0
    X = X.loc[kept, ~X.columns.isin(spent)]
    return X, labels[kept], None if given is None else given[kept]
