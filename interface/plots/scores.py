"""Held-out probabilities: how well they rank targets, and whether they mean what they say."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import auc, roc_curve

from cotarget.data.columns import as_list
from cotarget.data.errors import InputError, listing
from cotarget.evaluation.assessment import Assessment
from cotarget.evaluation.curves import merged
from cotarget.evaluation.scoreboard import EVERYONE, Scoreboard

from .canvas import Canvas, Where
from .style import GREY, PALE, Key, Look, key, plain

SIZE = (5.0, 5.6)


def roc(
    result: Assessment,
    models: Sequence[str] | str | None = None,
    *,
    level: str = "targets",
    ax: Where | None = None,
) -> Axes:
    """The ROC curve of each model and baseline, with the first one's decisions at each alpha.

    `result` is that of `cross_validate` or `score_model`. If it has no positive class, the curves
    are the first model's, of each class against the rest. The `level` "subjects" is for the
    question whether a subject has a positive target.
    """
    board, names = scoreboard(result, models, level)
    if board.truth is None:
        classes, p = result.truth.classes, result.probabilities_of(names[0]).to_numpy()
        curves = [(str(classes[c]), board.labels == c, p[:, c]) for c in np.unique(board.labels)]
        title = f"Each class against the rest, by {plain(names[0])}"
    else:
        curves = [(name, board.truth, np.asarray(board.answers[name].ranks)) for name in names]
        title = f"Detecting {_event(result, level)}"
    if not 0 < curves[0][1].mean() < 1:
        raise InputError(f"An ROC curve needs both positive and negative {level}.")
    canvas, keys = _unit_square(ax, "1 - specificity", "sensitivity", title), []
    for number, (label, truth, ranks) in enumerate(curves):
        fpr, tpr, _ = roc_curve(truth, ranks)
        (line,) = canvas.ax.plot(fpr, tpr, **Look.of(number).curve, zorder=3 if number else 4)
        keys.append((line, f"{plain(label, lines=3)} (AUC {auc(fpr, tpr):.3f})"))
    canvas.legend(keys + _mark_rules(canvas.ax, board, names[0]))
    return canvas.ax


def reliability(
    result: Assessment,
    models: Sequence[str] | str | None = None,
    *,
    level: str = "targets",
    fewest: int = 10,
    ax: Where | None = None,
) -> Axes:
    """Observed against predicted rates, by tenth of the probability; the table `calibration`.

    Neighbouring tenths are merged until each point has `fewest` rows, and a marker's area follows
    their number. The other arguments are those of `roc`.
    """
    board, names = scoreboard(result, models, level)
    title = f"Probability of {_event(result, level)}"
    canvas, keys = _unit_square(ax, "predicted probability", "observed rate", title), []
    for number, name in enumerate(name for name in names if name in board.calibration.index):
        bins, look = merged(pd.DataFrame(board.calibration.xs(name)), fewest), Look.of(number)
        x, y, order = bins["predicted"], bins["observed"], 3 if number else 4
        area = 10 + 250 * bins["count"] / len(board.labels)
        canvas.ax.plot(x, y, **look.curve, linewidth=1, zorder=order)
        canvas.ax.scatter(x, y, area, look.colour, marker=look.marker, alpha=0.8, zorder=order)
        keys.append(key(plain(name, lines=3), **look.curve, marker=look.marker))
    canvas.legend(keys)
    return canvas.ax


def calibration(
    result: Assessment, model: str | None = None, *, level: str = "targets", ax: Where | None = None
) -> Axes:
    """One model's smooth calibration curve in its 95% band, with the rates by tenth as points.

    The model is by default the first. The other arguments are those of `roc`.
    """
    board, (name, *_) = scoreboard(result, model, level)
    if name not in board.calibration_curve.index.get_level_values("model"):
        raise InputError("A calibration curve needs both outcomes, and probabilities that differ.")
    curve, bins = (
        board.calibration_curve.xs(name),
        merged(pd.DataFrame(board.calibration.xs(name)), 10),
    )
    title, look = f"Probability of {_event(result, level)}", Look.of(0)
    canvas = _unit_square(ax, "predicted probability", "observed rate", title)
    band = canvas.ax.fill_between(
        curve.index, curve["lower"], curve["upper"], color=look.colour, alpha=0.2, lw=0
    )
    (line,) = canvas.ax.plot(curve.index, curve["observed"], **look.curve)
    canvas.ax.scatter(
        bins["predicted"], bins["observed"], 10 + 250 * bins["count"] / len(board.labels), GREY
    )
    points = key("by tenth", color=GREY, marker="o", linestyle="none")
    canvas.legend([(line, plain(name, lines=3)), (band, "95% band"), points])
    return canvas.ax


def decision_curve(
    result: Assessment,
    models: Sequence[str] | str | None = None,
    *,
    level: str = "targets",
    ax: Where | None = None,
) -> Axes:
    """The net benefit of acting above each threshold, with the first model's 95% band.

    The arguments are those of `roc`.
    """
    board, names = scoreboard(result, models, level)
    curves, canvas, keys = board.decision_curve, Canvas.of(ax, 1, SIZE), list[Key]()
    for number, name in enumerate(name for name in names if name in curves.index):
        own, look = curves.xs(name), Look.of(number)
        (line,) = canvas.ax.plot(
            own.index, own["estimate"], **look.curve, zorder=3 if number else 4
        )
        keys.append((line, plain(name, lines=3)))
        if not number:
            canvas.ax.fill_between(
                own.index, own["lower"], own["upper"], color=look.colour, alpha=0.2, lw=0
            )
    everyone = curves["estimate"].xs(EVERYONE)
    keys.append((canvas.ax.plot(everyone.index, everyone, color=GREY, linewidth=1)[0], EVERYONE))
    keys.append((canvas.ax.axhline(0, color=PALE, linewidth=1), "call none"))
    top = max(everyone.max(), 0.01)
    canvas.ax.set(
        xlim=(0, 1), ylim=(-0.15 * top, 1.15 * top), xlabel="threshold", ylabel="net benefit"
    )
    canvas.ax.set_title(f"Acting on {_event(result, level)}", fontsize="medium")
    canvas.legend(keys)
    return canvas.ax


def scoreboard(
    result: Assessment, models: Sequence[str] | str | None, level: str
) -> tuple[Scoreboard, list[str]]:
    """The scores at a level, and the names of the models to draw: by default, all."""
    if not isinstance(result, Assessment):
        raise InputError(
            f"Expected the result of cross_validate or score_model, not {type(result).__name__}."
        )
    if level not in ("targets", "subjects"):
        raise InputError(f"level is 'targets' or 'subjects', not {level!r}.")
    board = result.targets if level == "targets" else result.subjects
    names = as_list(models) or list(board.answers)
    if unknown := [name for name in names if name not in board.answers]:
        raise InputError(
            f"There is no model {listing(unknown)}. They are {listing(board.answers, 15)}."
        )
    return board, names


def _event(result: Assessment, level: str) -> str:
    name = plain(result.positive or "the likeliest class", 30)
    return name if level == "targets" else f"any {name} in a subject"


def _unit_square(where: Where | None, across: str, up: str, title: str) -> Canvas:
    canvas, limits = Canvas.of(where, 1, SIZE), (-0.04, 1.04)
    canvas.ax.plot([0, 1], [0, 1], color=PALE, linewidth=0.8)
    canvas.ax.set(xlim=limits, ylim=limits, xlabel=across, ylabel=up)
    canvas.ax.set_title(title, fontsize="medium")
    return canvas


def _mark_rules(ax: Axes, board: Scoreboard, name: str) -> list[Key]:
    """Hollow and of growing size, so that two rules with the same decisions both show."""
    if not board.answers[name].called:
        return []
    rules, keys = board.two_by_two.xs(name).filter(regex="alpha|sensitivity", axis=0), list[Key]()
    for number, (rule, tp, fn, fp, tn) in enumerate(pd.DataFrame(rules).itertuples()):
        shape, size = Look.of(number).marker, 7 + 1.5 * min(number, 4)
        at = fp / (fp + tn), tp / (tp + fn)
        (mark,) = ax.plot(*at, f"k{shape}", markersize=size, fillstyle="none", zorder=5)
        keys.append((mark, str(rule)))
    return keys
