"""Models set against one another, as differences with their uncertainty."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes

from cotarget.data.errors import InputError, listing
from cotarget.estimators.joint import JointClassifier
from cotarget.evaluation.assessment import Assessment
from cotarget.evaluation.comparison import compare
from cotarget.evaluation.scoreboard import EQUAL_COSTS, HIGHER_IS_BETTER
from cotarget.evaluation.verdict import SCORE_NAMES

from .canvas import Canvas, Where
from .scores import scoreboard
from .style import COLOURS, GREY, PALE, plain

CRITERIA = {
    "elpd": "elpd less the best (higher is better)",
    "dic": "DIC less the best (lower is better)",
}


def comparison(
    models: pd.DataFrame | Mapping[str, JointClassifier],
    criterion: str = "elpd",
    *,
    ax: Where | None = None,
) -> Axes:
    """Each model's "elpd" or "dic" less the best, within two standard errors of that difference.

    `models` is the table of `compare`, or its argument. ArviZ's `plot_compare` takes no axes.
    """
    if criterion not in CRITERIA:
        raise InputError(f"The criterion is one of {listing(CRITERIA)}, not {criterion!r}.")
    table = models if isinstance(models, pd.DataFrame) else compare(models)
    if not {f"{criterion}_diff", f"{criterion}_diff_se"} <= set(table.columns):
        raise InputError("Expected the table that compare returns, or fitted models by name.")
    gap, reach = table[f"{criterion}_diff"], 2 * table[f"{criterion}_diff_se"]
    rows = pd.DataFrame({"estimate": gap, "lower": gap - reach, "upper": gap + reach})
    rows = rows.round(6)  # models that are the same differ by rounding alone
    return _intervals(ax, rows, f"{CRITERIA[criterion]},\nwithin two standard errors")


def differences(
    result: Assessment,
    score: str = "log_loss",
    model: str | None = None,
    *,
    ax: Where | None = None,
) -> Axes:
    """A model's held-out score less that of each baseline, with 95% intervals.

    The score is "error_rate", "auc", "brier" or "log_loss", and the model by default the first.
    """
    board, (name, *_) = scoreboard(result, model, "targets")
    if score not in SCORE_NAMES:
        raise InputError(f"The score is one of {listing(SCORE_NAMES)}, not {score!r}.")
    if not board.baselines or name in board.baselines:
        raise InputError("Differences need a model and baselines, as cross_validate gives.")
    rows = result.fair(board.differences).xs(
        (name, EQUAL_COSTS, score), level=("model", "rule", "score")
    )
    side = "right" if score in HIGHER_IS_BETTER else "left"
    label = f"{SCORE_NAMES[score]} of {plain(name)} less the baseline's\n({side} of 0, it wins)"
    return _intervals(ax, pd.DataFrame(rows), label)


def importance(
    result: Assessment, model: str | None = None, *, most: int = 12, ax: Where | None = None
) -> Axes:
    """How much the `most` important columns lower the held-out log loss, with 95% intervals."""
    scoreboard(result, model, "targets")
    return _intervals(ax, result.importance(model).head(most), "fall in the held-out log loss")


def learning_curve(
    result: Assessment, model: str | None = None, *, ax: Where | None = None
) -> Axes:
    """The held-out log loss by the number of training subjects.

    A bar is the 95% interval of the difference from the last point.
    """
    scoreboard(result, model, "targets")
    curve, axes = result.learning_curve(model), Canvas.of(ax, 1, (5.0, 3.5)).ax
    last = curve["log_loss"].iloc[-1]
    axes.axhline(last, color=PALE, linewidth=1, zorder=0)
    axes.vlines(curve.index, last + curve["lower"], last + curve["upper"], GREY, linewidth=1.5)
    axes.plot(curve.index, curve["log_loss"], "o-", color=COLOURS[0])
    axes.set(xlabel="training subjects", ylabel="held-out log loss", xticks=curve.index)
    return axes


def _intervals(where: Where | None, rows: pd.DataFrame, label: str) -> Axes:
    """A marker is filled where its interval leaves out 0."""
    ax, places = Canvas.of(where, 1, (5.5, 1.1 + 0.5 * len(rows))).ax, range(len(rows))
    clear = (rows["lower"] > 0) | (rows["upper"] < 0)
    ax.axvline(0, color=PALE, linewidth=1, zorder=0)
    ax.hlines(places, rows["lower"], rows["upper"], GREY, linewidth=1.5)
    faces = [COLOURS[0] if each else "white" for each in clear]
    ax.scatter(rows["estimate"], places, c=faces, edgecolors=COLOURS[0], linewidths=1.5, zorder=3)
    ax.set_yticks(places, [plain(name, 22, lines=3) for name in rows.index])
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.set_xlabel(label, fontsize="small")
    ax.locator_params(axis="x", nbins=5)
    return ax
