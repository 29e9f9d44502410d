"""What a fitted model has learned: of the correlation between targets, and of the classes."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from cotarget.data.arrays import Array
from cotarget.data.cohort import Cohort
from cotarget.data.columns import Names, PerRow
from cotarget.data.errors import InputError
from cotarget.estimators.idata import parameters_of
from cotarget.estimators.joint import JointClassifier
from cotarget.estimators.specification import METHODS
from cotarget.evaluation.curves import Marginal, correlation_at, correlogram, marginals

from .canvas import Canvas, Where
from .classes import class_panels
from .style import COLOURS, GREY, PALE, Key, Look, key, plain

BAND = (0.05, 0.95)  # as in `summary_`


def posterior(
    model: JointClassifier,
    var_name: str = "kernel",
    *,
    features: Names = None,
    ax: Where | None = None,
) -> Array:
    """The posterior of the kernel's parameters, or of the classes' means, covariances or slopes.

    Parameters
    ----------
    model
        A fitted `JointClassifier`.
    var_name
        "kernel" draws each of its parameters over the curve that the closed form gives, which needs
        at most two parameters, the conjugate prior, and a model that was not loaded from a file.
        "mu" and "slopes" have a panel for each feature, with 50% and 90% intervals by class.
        "Sigma" has one of the standard deviations, and one of the correlations.
    features
        Names or globs of those to show; by default the first six.
    ax
        As many axes as there are panels, or an empty figure.
    """
    _require_fitted(model)
    if var_name != "kernel":
        return class_panels(model, var_name, features, ax)
    kernel, drawn = model.specification().kernel, parameters_of(model.record_.parameters)
    if not kernel.free:
        raise InputError(
            f"The kernel {kernel} has no free parameter, so no posterior to draw. "
            "Ask for 'mu', 'Sigma' or 'slopes'."
        )
    panels = [
        (name, where, drawn[name].sel(dict(zip(kernel.dims(name), where, strict=True))))
        for name in kernel.free
        for where in product(*(drawn[dim].to_numpy() for dim in kernel.dims(name)))
    ]
    form = model.record_.fit and model.record_.fit.form
    curves = marginals(form) if form else []
    across = min(len(panels), 3)
    size = (1.5 + 3 * across, 0.9 + 2.4 * np.ceil(len(panels) / across))
    canvas, keys = Canvas.of(ax, len(panels), size, across), []
    for k, (panel, (name, where, draws)) in enumerate(zip(canvas.axes, panels, strict=True)):
        prior = kernel.free[name]
        logarithmic = prior is None or prior.support[1] == np.inf
        keys = _curves(panel, curves[k], logarithmic) if curves else []
        # Quadrature's draws come from the curve, and would only seem to confirm it.
        if model.method != "quadrature" or not curves:
            keys.append(_draws(panel, draws.to_numpy().ravel(), model.method, logarithmic))
        panel.locator_params(axis="x", nbins=5)
        if logarithmic:
            _logarithmic_axis(panel)
        panel.set_xlabel(plain(", ".join(map(str, (name, *where))), lines=2))
        panel.set(ylabel="" if k % across else "density", yticks=[], ylim=(0, None))
    canvas.legend(keys)
    return canvas.axes


def correlation(
    model: JointClassifier,
    X: pd.DataFrame | None = None,
    y: PerRow = "label",
    *,
    bins: int = 8,
    ax: Where | None = None,
) -> Axes:
    """The correlation of two targets of one class against their distance, fitted and observed.

    The curve is the posterior median, in a 90% band: one for each class or axis that has its own.
    The points are of the table X, by default the one that a kernel of distance was fitted to.
    """
    _require_fitted(model)
    if bins < 1:
        raise InputError(f"bins must be at least 1, not {bins}.")
    cohort = _with_coordinates(model, X, y)
    observed, kernel = correlogram(cohort.adjusted(), bins), model.specification().kernel
    farthest = observed["distance"].max() if len(observed) else np.ptp(cohort.coords)
    distances = np.linspace(0, 1, 201)[1:] ** 2 * (1.15 * farthest or 1)
    drawn, axes = parameters_of(model.record_.parameters), cohort.encoding.coords
    dims = list(dict.fromkeys(dim for name in kernel.free for dim in kernel.dims(name)))
    canvas, keys = Canvas.of(ax, 1, (5.5, 4.2)), []
    for number, place in enumerate(product(*(drawn[dim].to_numpy() for dim in dims))):
        at, look = dict(zip(dims, place, strict=True)), Look.of(number)
        own = drawn.sel({"class": at["class"]}) if "class" in at else drawn
        draws = {name: np.concatenate(own[name].to_numpy()) for name in kernel.free}
        direction = np.eye(len(axes))[axes.index(at["axis"]) if "axis" in at else 0]
        curves = correlation_at(kernel, draws, distances[:, None] * direction)
        band = np.quantile(curves, BAND, axis=0)
        canvas.ax.fill_between(distances, *band, color=look.colour, alpha=0.18, linewidth=0)
        (line,) = canvas.ax.plot(distances, np.median(curves, axis=0), **look.curve)
        keys.append((line, plain(", ".join(map(str, place))) or "fitted, with its 90% band"))
    if len(observed):
        canvas.ax.vlines(observed["distance"], observed["lower"], observed["upper"], GREY, lw=1)
        (points,) = canvas.ax.plot(observed["distance"], observed["correlation"], "o", color=GREY)
        keys.append((points, "observed, with 95% intervals"))
    canvas.ax.axhline(0, color=PALE, linewidth=0.8, zorder=0)
    canvas.ax.set_title(plain(kernel, 44, lines=2), fontsize="medium")
    canvas.ax.set(xlabel=f"distance in {plain(', '.join(axes), 36)}", xlim=(0, distances[-1]))
    canvas.ax.set(ylabel="correlation within a class", ylim=(None, 1.02))
    canvas.legend(keys)
    return canvas.ax


def _require_fitted(model: object) -> None:
    if not isinstance(model, JointClassifier):
        raise InputError(f"Expected a fitted JointClassifier, not {type(model).__name__}.")
    if not hasattr(model, "trained_"):
        raise InputError("The model has not been fitted. Call its fit first.")


def _with_coordinates(model: JointClassifier, X: pd.DataFrame | None, y: PerRow) -> Cohort:
    used = model.trained_.encoding
    if X is None:
        if not used.coords or model.record_.fit is None:
            raise InputError(
                "This model keeps no coordinates: it was saved, or its kernel reads none. "
                "Give the table too, as in correlation(model, X, y)."
            )
        return model.record_.fit.cohort
    options = {name: getattr(used, name) for name in ("subject", "features", "log")}
    options["covariates"] = [each.name for each in used.covariates]
    options["coords"] = used.coords or model.coords
    cohort = Cohort.from_table(X, y, classes=model.classes, **options)
    if not cohort.encoding.coords:
        raise InputError("The table has no coordinates, so no distances. Name some (coords=).")
    return cohort


def _curves(ax: Axes, marginal: Marginal, logarithmic: bool) -> list[Key]:
    edges = marginal.edges
    middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(np.log(edges) if logarithmic else edges)
    (exact,) = ax.plot(middles, marginal.posterior / widths, color="black")
    # A prior may be unbounded at an end, and must not set the height.
    (prior,) = ax.plot(middles, marginal.prior / widths, "--", color=GREY, linewidth=1)
    ax.set_ylim(0, 1.3 * (marginal.posterior / widths).max())
    return [(exact, "closed form"), (prior, "prior")]


def _draws(ax: Axes, draws: Array, method: str, logarithmic: bool) -> Key:
    title = METHODS[method].title
    if not np.ptp(draws):
        ax.axvline(draws[0], color=COLOURS[1], linestyle="-.")
        return key(title, color=COLOURS[1], linestyle="-.")
    density, edges = np.histogram(np.log(draws) if logarithmic else draws, 32, density=True)
    ax.stairs(density, np.exp(edges) if logarithmic else edges, fill=True, color=COLOURS[5])
    ax.set_ylim(0, max(ax.get_ylim()[1], 1.05 * density.max()))
    return Patch(color=COLOURS[5]), f"draws by {title}"


def _logarithmic_axis(ax: Axes) -> None:
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high / low < 60:  # too short for powers of ten alone
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high / low > 8 else MaxNLocator(4))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
