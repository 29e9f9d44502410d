"""Held-out probabilities: how well they rank targets, and whether they mean what they say."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from cotarget.data.columns import as_list
from cotarget.data.errors import InputError, listing
from cotarget.evaluation.assessment import Assessment
from cotarget.evaluation.curves import merged
from cotarget.evaluation.scores import Scoreboard, score

from .canvas import Canvas, Where
from .style import PALE, Key, Look, key, plain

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
    classes = result.truth.classes
    if board.positive is None:
        curves = [(str(classes[c]), names[0], int(c)) for c in np.unique(board.labels)]
        title = f"Each class against the rest, by {plain(names[0])}"
    else:
        curves = [(name, name, board.positive) for name in names]
        title = f"Detecting {_event(result, level)}"
    if not 0 < np.mean(board.labels == curves[0][2]) < 1:
        raise InputError(f"An ROC curve needs both positive and negative {level}.")
    canvas, keys = _unit_square(ax, "false positive rate", "true positive rate", title), []
    for number, (label, name, c) in enumerate(curves):
        probabilities = board.probabilities[name]
        fpr, tpr, _ = roc_curve(board.labels == c, probabilities[:, c])
        (line,) = canvas.ax.plot(fpr, tpr, **Look.of(number).curve, zorder=3 if number else 4)
        auc = score(board.labels, probabilities, c)["auc"]
        keys.append((line, f"{plain(label, lines=3)} (AUC {auc:.3f})"))
    canvas.legend(keys + _mark_alphas(canvas.ax, board, names[0]))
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
    event = "the likeliest class" if board.positive is None else _event(result, level)
    title = f"Probability of {event}"
    canvas, keys = _unit_square(ax, "predicted probability", "observed rate", title), []
    for number, name in enumerate(names):
        bins, look = merged(pd.DataFrame(board.calibration.xs(name)), fewest), Look.of(number)
        x, y, order = bins["predicted"], bins["observed"], 3 if number else 4
        area = 10 + 250 * bins["count"] / len(board.labels)
        canvas.ax.plot(x, y, **look.curve, linewidth=1, zorder=order)
        canvas.ax.scatter(x, y, area, look.colour, marker=look.marker, alpha=0.8, zorder=order)
        keys.append(key(plain(name, lines=3), **look.curve, marker=look.marker))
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
    names = as_list(models) or list(board.probabilities)
    if unknown := [name for name in names if name not in board.probabilities]:
        raise InputError(
            f"There is no model {listing(unknown)}. They are {listing(board.probabilities, 15)}."
        )
    return board, names


def _event(result: Assessment, level: str) -> str:
    name = plain(result.truth.classes[result.costs.positive or 0])
    return name if level == "targets" else f"any {name} in a subject"


def _unit_square(where: Where | None, across: str, up: str, title: str) -> Canvas:
    canvas, limits = Canvas.of(where, 1, SIZE), (-0.04, 1.04)
    canvas.ax.plot([0, 1], [0, 1], color=PALE, linewidth=0.8)
    canvas.ax.set(xlim=limits, ylim=limits, xlabel=across, ylabel=up)
    canvas.ax.set_title(title, fontsize="medium")
    return canvas


def _mark_alphas(ax: Axes, board: Scoreboard, name: str) -> list[Key]:
    """Hollow and of growing size, so that two alphas with the same decisions both show."""
    rules, keys = board.decisions.xs(name), list[Key]()
    for number, (rule, rates) in enumerate(rules.filter(like="alpha", axis=0).iterrows()):
        tpr, fpr = (
            (rates["sensitivity"], 1 - rates["specificity"])
            if board.as_a_test
            else (rates["tpr"], rates["fpr"])
        )
        shape, size = Look.of(number).marker, 7 + 1.5 * min(number, 4)
        (mark,) = ax.plot(fpr, tpr, f"k{shape}", markersize=size, fillstyle="none", zorder=5)
        keys.append((mark, str(rule)))
    return keys
