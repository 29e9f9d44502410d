"""The paper's Figure 2, of any labelled table."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cotarget.data.arrays import Array
from cotarget.data.cohort import Cohort
from cotarget.data.columns import PerRow
from cotarget.data.errors import InputError
from cotarget.evaluation.curves import deviations, pairs_within

from .canvas import Canvas, Where
from .style import PALE, Look, class_keys, dots, key, plain

MOST_POINTS = 4000  # of one kind in a panel; more would only hide one another
MOST_HISTOGRAMS = 4
UNLIKE = "#999999"


def features(
    X: pd.DataFrame | Cohort,
    y: PerRow = "label",
    *,
    most: int = 5,
    ax: Where | None = None,
    **columns: Any,
) -> Array:
    """Figure 2, top: each feature against each other, by class, with its spread on the diagonal.

    `columns` are as for `JointClassifier`: subject, features, log, ... The first `most` features
    are drawn, on a square of axes whose upper half stays empty. Blank cells are skipped.
    """
    cohort, note = _first_features(X, y, most, columns)
    m, names = cohort.n_features, _names(cohort, 13)
    side = max(4.0, 1.5 * m)
    canvas = Canvas.of(ax, m * m, (side, side + 0.5), columns=m)
    axes, values = canvas.axes.reshape(m, m), cohort.features
    rows = np.random.default_rng(0).permutation(len(values))[:MOST_POINTS]
    for (row, column), panel in np.ndenumerate(axes):
        if column > row:
            panel.set_axis_off()
            continue
        if row == column:
            spread = _histograms if cohort.n_classes <= MOST_HISTOGRAMS else _ranges
            spread(panel, values[:, row], cohort.labels)
            panel.set_yticks([])
        else:
            _scatter(panel, values[rows, column], values[rows, row], cohort.labels[rows])
            panel.sharex(axes[column, column])
            panel.locator_params(axis="y", nbins=3)
        panel.locator_params(axis="x", nbins=3)
        panel.tick_params(labelsize="x-small", labelbottom=row == m - 1, labelleft=column == 0)
        panel.set_xlabel(names[column] if row == m - 1 else "", fontsize="small")
        panel.set_ylabel(names[row] if column == 0 else "", fontsize="small")
    canvas.title(f"Features by class{note}")
    canvas.legend(class_keys(cohort.classes), inside=axes[0, -1])
    return axes


def pairs(
    X: pd.DataFrame | Cohort,
    y: PerRow = "label",
    *,
    most: int = 9,
    ax: Where | None = None,
    **columns: Any,
) -> Array:
    """Figure 2, bottom: one target against another of its subject, in a panel for each feature.

    Values are less their class's mean. Pairs of one class lie along the diagonal if targets are
    correlated; the model takes those of different classes, in grey, to be uncorrelated. The
    arguments are those of `features`.
    """
    cohort, note = _first_features(X, y, most, columns)
    alike, any_two = (pairs_within(each, MOST_POINTS) for each in (cohort.blocks, cohort.subjects))
    if not any_two.size:
        raise InputError("No subject has two targets, so there are no pairs to draw.")
    unlike = any_two[:, cohort.labels[any_two[0]] != cohort.labels[any_two[1]]]
    m, across = cohort.n_features, 2 if cohort.n_features == 4 else min(cohort.n_features, 3)
    canvas = Canvas.of(ax, m, (max(4.0, 2.3 * across), 2.3 * math.ceil(m / across) + 1), across)
    for panel, name, x in zip(canvas.axes, _names(cohort, 18), deviations(cohort).T, strict=True):
        panel.plot(*_complete(*x[unlike]), ".", color=UNLIKE, **dots(unlike.shape[1] // 4))
        _scatter(panel, x[alike[0]], x[alike[1]], cohort.labels[alike[0]])
        reach = 1.08 * np.abs(np.nan_to_num(x)).max() or 1
        panel.axline((0, 0), slope=1, color=PALE, linewidth=0.8, zorder=0)
        panel.set(xlim=(-reach, reach), ylim=(-reach, reach))
        panel.set_title(name, fontsize="small")
        panel.locator_params(nbins=4)
        panel.tick_params(labelsize="x-small")
    canvas.title(f"Two targets of one subject, less their class's mean{note}")
    keys = class_keys(cohort.classes) if alike.size else []
    canvas.legend([*keys, key("different classes", color=UNLIKE, marker=".", linestyle="none")])
    return canvas.axes


def _first_features(
    X: pd.DataFrame | Cohort, y: PerRow, most: int, columns: dict[str, Any]
) -> tuple[Cohort, str]:
    if most < 1:
        raise InputError(f"most must be at least 1, not {most}.")
    if isinstance(X, Cohort) and columns:
        raise InputError(f"A Cohort has its columns already. Leave out {', '.join(columns)}.")
    cohort = X if isinstance(X, Cohort) else Cohort.from_table(X, y, read_coords=False, **columns)
    if cohort.n_features <= most:
        return cohort, ""
    kept = replace(cohort.encoding, features=cohort.encoding.features[:most])
    note = f"\n(the first {most} of {cohort.n_features} features)"
    return replace(cohort, encoding=kept, features=cohort.features[:, :most]), note


def _names(cohort: Cohort, width: int) -> list[str]:
    columns = cohort.encoding
    return [plain(title, width, lines=2) for title in columns.titles]


def _complete(x: Array, y: Array) -> tuple[Array, Array]:
    known = ~np.isnan(x + y)
    return x[known], y[known]


def _scatter(ax: Axes, x: Array, y: Array, labels: Array) -> None:
    counts = np.bincount(labels)
    for c in np.argsort(-counts, kind="stable").tolist():  # rare classes on top
        ax.plot(*_complete(x[labels == c], y[labels == c]), **Look.of(c).points, **dots(len(x)))


def _histograms(ax: Axes, values: Array, labels: Array) -> None:
    known = ~np.isnan(values)
    edges = np.histogram_bin_edges(values[known], "sturges")
    for c in np.unique(labels[known]):
        density, _ = np.histogram(values[known & (labels == c)], edges, density=True)
        ax.stairs(density, edges, **Look.of(c).curve)


def _ranges(ax: Axes, values: Array, labels: Array) -> None:
    """Each class's median and middle 80%, where histograms would tangle."""
    for c, own in enumerate(values[labels == c] for c in range(labels.max() + 1)):
        low, median, high = pd.Series(own).quantile([0.1, 0.5, 0.9])
        ax.plot(
            [low, median, high],
            [-c] * 3,
            color=Look.of(c).colour,
            marker=Look.of(c).marker,
            markevery=[1],
            markersize=4,
            linewidth=1,
        )
