"""Results as tables of text, the same for a terminal and for the page."""

from collections.abc import Iterable

import pandas as pd

from cotarget.data.columns import Series, fold
from cotarget.data.encoding import Encoding
from cotarget.evaluation.assessment import SCORE_NAMES
from cotarget.evaluation.scores import EQUAL_COSTS, Scoreboard, widened

HEADINGS = SCORE_NAMES | {"tpr": "TPR", "fpr": "FPR"}
FORMS = {"ess": "{:.0f}", "r_hat": "{:.3f}"}  # of the columns that always have their own


def formatted(table: pd.DataFrame, form: str = "{:z.3f}") -> pd.DataFrame:
    """Every cell as text, with a dash for a missing number, and scores under their headings."""

    def column(values: Series) -> Series:
        spelled = FORMS.get(str(values.name), form).format
        return values.map(
            lambda v: str(v) if not isinstance(v, float) else "-" if pd.isna(v) else spelled(v)
        )

    return table.astype(object).apply(column).rename(columns=HEADINGS)


def with_intervals(intervals: pd.DataFrame, form: str = "{:.3f}", gap: str = " ") -> pd.DataFrame:
    """`estimate (lower, upper)`, in a column for each score."""
    ends = intervals[["estimate", "lower", "upper"]]
    cells = ends.apply(lambda row: f"{form}{gap}({form}, {form})".format(*row), axis=1)
    return widened(cells.where(ends["estimate"].notna(), "-"))


def scores(board: Scoreboard, gap: str = " ") -> pd.DataFrame:
    """A row for each model, when all errors cost the same."""
    return with_intervals(pd.DataFrame(board.intervals.xs(EQUAL_COSTS, level="rule")), gap=gap)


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
