"""The paper's Table 1 for any table: correlations between features, and between targets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...data.arrays import Array
from ...data.cohort import Cohort
from ...data.columns import PerRow
from ...data.frames import Table

SAME, DIFFERENT = "same class", "different classes"


@dataclass(frozen=True, repr=False)
class Table1:
    """Pearson correlations of the features, after any logarithm and less their class's mean.

    `within` is Table 1(a): between the features of a target, as (class, feature) by feature.
    `between` is 1(b): of each feature, over all pairs of targets in a subject that are of the same
    class, and over those of different classes. `pairs` counts both. What is undefined is NaN.
    """

    within: pd.DataFrame
    between: pd.DataFrame
    pairs: dict[str, int]

    @staticmethod
    def of(cohort: Cohort) -> Table1:
        x, features = cohort.residuals, list(cohort.encoding.features)
        within = {
            name: pd.DataFrame(x[cohort.labels == c], columns=features).corr()
            for c, name in enumerate(cohort.classes)
        }
        # With a column of ones, the sums over a target's partners also count them.
        z = np.column_stack([np.ones(len(x)), x])
        in_block, in_subject = _group_sums(z, cohort.blocks), _group_sums(z, cohort.subjects)
        partners = {SAME: in_block - z, DIFFERENT: in_subject - in_block}
        between = [_pair_correlation(x, sums[:, 0], sums[:, 1:]) for sums in partners.values()]
        return Table1(
            pd.concat(within, names=["class", "feature"]),
            pd.DataFrame(between, list(partners), features),
            {kind: round(sums[:, 0].sum() / 2) for kind, sums in partners.items()},
        )

    def span(self, kind: str) -> str:
        """The range over features of one row of `between`, in words."""
        row = self.between.T[kind].dropna()
        if row.empty:
            return "an undefined amount"
        ends = {row.idxmin(): row.min(), row.idxmax(): row.max()}
        return " to ".join(f"{value:z.2f} ({name})" for name, value in ends.items())

    def __repr__(self) -> str:
        by_class = {
            name: part.droplevel(0) for name, part in self.within.groupby(level=0, sort=False)
        }
        titled = {f"in {name}": table for name, table in by_class.items()}
        if len(by_class) == 2:  # the paper's layout
            (lower, below), (upper, above) = by_class.items()
            side = np.subtract.outer(*[np.arange(len(below))] * 2)
            both = below.where(side > 0, above.where(side < 0))
            titled = {f"{lower} below the diagonal, {upper} above": both}
        parts = [f"(a) Correlation of features: {title}\n{_text(t)}" for title, t in titled.items()]
        between = _text(self.between.assign(**{"(pairs)": list(self.pairs.values())}))
        return "\n\n".join([*parts, f"(b) Correlation between the targets of a subject\n{between}"])


def table_1(X: Table, y: PerRow = "label", **columns: Any) -> Table1:
    """The paper's Table 1. `columns` are as for `JointClassifier`: subject, features, log, ..."""
    return Table1.of(Cohort.from_table(X, y, read_coords=False, **columns))


def _group_sums(rows: Array, groups: Array) -> Array:
    return pd.DataFrame(rows).groupby(groups).transform("sum").to_numpy()


def _pair_correlation(x: Array, partners: Array, their_sum: Array) -> Array:
    """Over pairs taken in both orders, without listing them."""
    with np.errstate(divide="ignore", invalid="ignore"):
        shift = (partners @ x) ** 2 / partners.sum()
        return np.asarray(((x * their_sum).sum(0) - shift) / (partners @ x**2 - shift))


def _text(table: pd.DataFrame) -> str:
    return table.rename_axis(None).to_string(
        float_format="{:z.2f}".format, na_rep="", line_width=100
    )
