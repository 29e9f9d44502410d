"""Results as tables of text, the same for a terminal and for the page."""

from collections.abc import Iterable, Sequence

import pandas as pd

from cotarget.data.columns import Series, fold
from cotarget.data.encoding import Encoding
from cotarget.evaluation.scoreboard import widened
from cotarget.evaluation.verdict import SCORE_NAMES

HEADINGS = SCORE_NAMES | {
    **{name: name.upper() for name in ("tpr", "fpr", "ppv", "npv")},
    "kappa": "weighted kappa",
    "calibration_slope": "calibration slope",
    "calibration_intercept": "calibration intercept",
}
FORMS = {"ess": "{:.0f}", "r_hat": "{:.3f}"}  # of the columns that always have their own


def formatted(table: pd.DataFrame, form: str = "{:z.3f}") -> pd.DataFrame:
    """Every cell as text, with a dash for a missing number, and scores under their headings."""

    def column(values: Series) -> Series:
        spelled = FORMS.get(str(values.name), form).format
        return values.map(
            lambda v: str(v) if not isinstance(v, float) else "-" if pd.isna(v) else spelled(v)
        )

    return table.astype(object).apply(column).rename(columns=HEADINGS)


def in_brackets(intervals: pd.DataFrame, form: str = "{:z.3f}", gap: str = " ") -> pd.Series[str]:
    """`estimate (lower, upper)`, for each row."""

    def cell(estimate: float, *ends: float) -> str:
        if pd.isna(estimate):
            return "-"
        return (form if pd.isna(ends[0]) else f"{form}{gap}({form}, {form})").format(
            estimate, *ends
        )

    rows = intervals[["estimate", "lower", "upper"]].to_numpy()
    return pd.Series([cell(*row) for row in rows], intervals.index, dtype=object)


def with_intervals(
    intervals: pd.DataFrame, scores: Sequence[str], form: str = "{:z.3f}", gap: str = " "
) -> pd.DataFrame:
    """The same, in a column for each of these scores that there is."""
    rows = intervals[intervals.index.get_level_values("score").isin(scores)]
    return widened(in_brackets(rows, form, gap)).filter(list(scores)).fillna("-")


def parameters(summary: pd.DataFrame) -> pd.DataFrame:
    """Of a model's `summary_`."""
    return formatted(
        summary if "sd" in summary else summary.set_axis(["estimate"], axis=1), "{:.4g}"
    )


def without_slopes(summary: pd.DataFrame) -> pd.DataFrame:
    """Of a model's `summary_`, and without the columns that only they fill."""
    rows = summary[~summary.index.astype(str).str.startswith("slopes[")]
    return rows.dropna(axis=1, how="all")


def close_to_best(comparison: pd.DataFrame) -> str:
    """A sentence to follow the name of the model that `compare` ranks first."""
    others = comparison.iloc[1:]
    close = others.index[-others["elpd_diff"].round(6) <= 2 * others["elpd_diff_se"]]
    return f" Within two standard errors of it: {some(close)}." if len(close) else ""


def columns_used(encoding: Encoding, available: Iterable[object]) -> dict[str, str]:
    used = {fold(name) for name in encoding.names}
    return {
        "Features": some(encoding.titles),
        "Made from": some(encoding.inputs if encoding.components else ()),
        "Covariates": some(
            each.name if each.levels is None else f"{each.name} ({some(each.levels, 4)})"
            for each in encoding.covariates
        ),
        "Probabilities": some(f"{column} (of {label})" for label, column in encoding.probabilities),
        "Coordinates": some(encoding.coords),
        "Not used": some(name for name in available if fold(name) not in used),
    }


def some(names: Iterable[object], most: int = 30) -> str:
    shown = list(map(str, names))
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")
