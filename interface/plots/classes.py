"""The posterior of each class's means, covariances and slopes, as intervals side by side."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from cotarget.data.arrays import Array
from cotarget.data.columns import Names, select
from cotarget.data.encoding import Encoding
from cotarget.data.errors import InputError
from cotarget.estimators.idata import parameters_of
from cotarget.estimators.joint import JointClassifier

from .canvas import Canvas, Where
from .style import GREY, PALE, Look, key, plain

USUAL_FEATURES = 6
MOST_FEATURES = 12
MOST_ROWS = 400  # of intervals in one panel


class Panel(NamedTuple):
    title: str
    rows: list[str]
    draws: Array  # (draws, classes, rows)
    marks_zero: bool = False
    mixes_units: bool = False


def class_panels(model: JointClassifier, var_name: str, features: Names, ax: Where | None) -> Array:
    panels, classes = _panels(model, var_name, features), model.trained_.classes
    count = max(len(panel.rows) for panel in panels) * len(classes)
    if count > MOST_ROWS:
        raise InputError(
            f"A panel would have {count} intervals, and the limit is {MOST_ROWS}. Name fewer "
            "features, or give model.idata_ to ArviZ's plot_forest with coords=."
        )
    across = min(len(panels), 3)
    size = (2.5 + 2.6 * across, 0.6 + (1.0 + 0.14 * count) * np.ceil(len(panels) / across))
    canvas = Canvas.of(ax, len(panels), size, across)
    for k, (axes, panel) in enumerate(zip(canvas.axes, panels, strict=True)):
        _intervals(axes, panel)
        if k % across and panel.rows == panels[k - 1].rows:
            axes.set_yticklabels([])
    keys = [key(plain(name), **Look.of(c).points) for c, name in enumerate(classes)]
    widths = [key("50%", color=GREY, linewidth=3), key("90%", color=GREY, linewidth=1)]
    canvas.legend(keys + widths * (len(panels[0].draws) > 1))
    return canvas.axes


def _panels(model: JointClassifier, var_name: str, features: Names) -> list[Panel]:
    encoding, drawn = model.trained_.encoding, parameters_of(model.record_.parameters)
    if var_name not in ("mu", "Sigma", "slopes"):
        raise InputError(f"var_name is 'kernel', 'mu', 'Sigma' or 'slopes', not {var_name!r}.")
    if var_name not in drawn:
        raise InputError("This model has no slopes. Fit it with covariates (covariates=).")
    names = encoding.features[:USUAL_FEATURES]
    names = names if features is None else select(encoding.features, features, "a feature")
    if not 0 < len(names) <= MOST_FEATURES:
        raise InputError(f"Name from 1 to {MOST_FEATURES} features, not {len(names)}.")
    shown = [encoding.features.index(name) for name in names]
    titles = [encoding.titles[f] for f in shown]
    draws = np.concatenate(drawn[var_name].to_numpy())[..., shown]
    if var_name == "mu":
        return [Panel(f"mean of {title}", [""], draws[..., [f]]) for f, title in enumerate(titles)]
    if var_name == "slopes":
        units = _units(encoding, drawn)
        rows = [
            name if unit == 1 else f"{name}, per {unit:g}"
            for name, unit in zip(encoding.slopes, units, strict=True)
        ]
        return [
            Panel(f"slope of {title}", rows, units * draws[..., f], marks_zero=True)
            for f, title in enumerate(titles)
        ]
    sigma, (first, second) = draws[:, :, shown], np.triu_indices(len(shown), 1)
    spread = np.sqrt(np.diagonal(sigma, axis1=2, axis2=3))
    correlations = sigma[..., first, second] / spread[..., first] / spread[..., second]
    pairs = [f"{names[f]}, {names[g]}" for f, g in zip(first, second, strict=True)]
    panels = [Panel("standard deviation", titles, spread, mixes_units=True)]
    return panels + [Panel("correlation", pairs, correlations, marks_zero=True)] * bool(pairs)


def _units(encoding: Encoding, drawn: xr.Dataset) -> Array:
    """For each slope of a number, a power of ten near its spread, so that all fit on one axis."""
    # A mean's error over a slope's is about the covariate's standard deviation.
    errors = drawn[["mu", "slopes"]].std(("chain", "draw"))
    spreads = (errors["mu"] / errors["slopes"]).median(("class", "feature")).to_numpy()
    numbers = [each.name for each in encoding.covariates if each.levels is None]
    is_scaled = np.isin(encoding.slopes, numbers) & np.isfinite(spreads)
    return np.asarray(10 ** np.log10(np.where(is_scaled, 1.5 * spreads, 1)).round())


def _intervals(ax: Axes, panel: Panel) -> None:
    lowest, low, middle, high, highest = np.quantile(panel.draws, [0.05, 0.25, 0.5, 0.75, 0.95], 0)
    places, n_classes = np.arange(len(panel.rows)), len(middle)
    for c in range(n_classes):
        at, look = places + 0.7 * (c + 0.5) / n_classes - 0.35, Look.of(c)
        ax.hlines(at, lowest[c], highest[c], look.colour, linewidth=1)
        ax.hlines(at, low[c], high[c], look.colour, linewidth=3)
        ax.plot(middle[c], at, **look.points, markerfacecolor="white", markersize=5)
    if panel.marks_zero:
        ax.axvline(0, color=PALE, linewidth=0.8, zorder=0)
    if panel.mixes_units and highest.max() > 30 * lowest.min():
        ax.set_xscale("log")
    else:
        ax.locator_params(axis="x", nbins=4)
    ax.set_yticks(places, [plain(row, 30) for row in panel.rows])
    ax.set(xlabel=plain(panel.title, 30, lines=2), ylim=(len(places) - 0.5, -0.5))
    ax.tick_params(axis="y", length=0)
