"""One subject: where its targets are, what is believed of each, and its likeliest labellings."""

import numpy as np
import pandas as pd

from cotarget.data.arrays import Array
from cotarget.data.columns import Names, PerRow, either, positive_classes
from cotarget.data.errors import InputError
from cotarget.evaluation.assessment import Assessment
from cotarget.inference.prediction import JointPrediction

from .canvas import Canvas, Where, figure_of
from .case import Case, held_out
from .style import class_keys, plain
from .subject_panels import MOST_NUMBERED, draw_labellings, draw_map, draw_probabilities


def subject(
    prediction: JointPrediction | Assessment,
    subject: object,
    X: pd.DataFrame | None = None,
    y: PerRow | None = None,
    *,
    independent: JointPrediction | pd.DataFrame | None = None,
    coords: Names = None,
    positive: object = None,
    alpha: float | None = None,
    top: int = 4,
    model: str | None = None,
    ax: Where | None = None,
) -> Array:
    """Three panels: a map of the targets, their probabilities, and the subject's labellings.

    Parameters
    ----------
    prediction, model
        The result of `predict_joint`, or that of `cross_validate` and which of its models to draw.
        An assessment brings its own `y`, `positive` and, from its BDA, `independent`.
    X, coords
        The table that was predicted, for its coordinates: by default x, y and z. Without any there
        is no map, and two panels.
    y, independent
        The true labels, and the prediction or probabilities of an independent classifier.
    positive, alpha
        The class whose probability is drawn, and the cost of missing it. By default all errors
        cost the same, and the probability is that of each target's joint decision.
    top
        The number of most probable configurations.
    """
    if isinstance(prediction, Assessment):
        case, fold = held_out(prediction, model, subject)
        is_scored = bool((fold[case.own] >= 0).all())  # or else some of its labels are blank
        y = prediction.labels.iloc[fold] if y is None and is_scored else y
        if independent is None and is_scored and "BDA" in prediction.baselines:
            independent = prediction.probabilities_of("BDA").iloc[fold]
        if positive is None and prediction.costs.is_positive is not None:
            positive = case.classes[prediction.costs.is_positive]
    elif isinstance(prediction, JointPrediction):
        case = Case.among([prediction], subject)
    else:
        raise InputError(
            "Expected the result of predict_joint or cross_validate, "
            f"not {type(prediction).__name__}."
        )
    beliefs = {"joint": case.probabilities}
    beliefs |= {} if independent is None else {"independent": case.others(independent)}
    decided = {name: case.decide(each, alpha, positive) for name, each in beliefs.items()}
    labellings = ({} if y is None else {"truth": case.labels(X, y)}) | decided
    configurations, weights = case.configurations(top)
    places, n = case.coordinates(X, coords), len(case.probabilities)

    counted, of = np.eye(len(case.classes), dtype=bool)[decided["joint"]], "the joint decision"
    if positive is not None:
        counted = positive_classes(case.classes, positive)
        of = plain(either(case.classes[counted]), 18)
    shown = {name: (each * counted).sum(1) for name, each in beliefs.items()}
    order = np.arange(n) if n <= MOST_NUMBERED else np.argsort(shown["joint"], kind="stable")

    canvas = _canvas(ax, has_map=len(places.columns) > 0)
    *maps, upper, lower = canvas.axes
    for panel in maps:
        draw_map(panel, places, decided["joint"], shown["joint"], f"probability of\n{of}")
    threshold = None if positive is None or alpha is None else 1 - alpha
    keys = draw_probabilities(upper, {k: p[order] for k, p in shown.items()}, threshold)
    upper.set_ylabel(f"probability of\n{of}", fontsize="small")
    rows = [*labellings.values(), *configurations]
    draw_labellings(lower, np.array(rows)[:, order], list(labellings), weights, len(case.classes))
    rule = "all errors cost the same" if alpha is None else f"decisions at alpha {alpha:g}"
    canvas.title(f"Subject {plain(subject, 28)}: {rule}")
    known = class_keys(case.classes)
    canvas.legend([known[k] for k in np.unique(rows)] + keys, inside=upper)
    return canvas.axes


def _canvas(where: Where | None, *, has_map: bool) -> Canvas:
    figure = figure_of(where, (10, 5) if has_map else (6.5, 5))
    if figure is None:
        return Canvas.given(where, 2 + has_map)
    if has_map and figure.bbox.width > figure.bbox.height:
        panels = figure.subplot_mosaic("MP;ML", height_ratios=[2, 3])
    else:
        layout, heights = ("M;P;L", [4, 2, 3]) if has_map else ("P;L", [2, 3])
        panels = figure.subplot_mosaic(layout, height_ratios=heights)
    return Canvas(np.array([panels[name] for name in "MPL" if name in panels]), figure)
