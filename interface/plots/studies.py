"""The paper's Figure 3, from a simulation study."""

from typing import Any

import numpy as np
import xarray as xr

from cotarget.data.arrays import Array
from cotarget.data.errors import InputError, listing

from .canvas import Canvas, Where
from .style import Look, key, plain

MEASURES = {"error_rate": "error rate", "tpr": "true positive rate", "fpr": "false positive rate"}


def study(
    result: xr.Dataset,
    *,
    design: str | None = None,
    subjects: int | None = None,
    ax: Where | None = None,
) -> Array:
    """Figure 3: three rates (rows) against rho, for each separation of the classes (columns).

    `result` is that of `ct.study("figure3")`. Its first `design` and number of `subjects` are
    drawn unless others are named. Bars reach two Monte Carlo errors either way.
    """
    if not isinstance(result, xr.Dataset) or not {"rho", "delta", "classifier"} <= set(result.dims):
        raise InputError("Expected the result of ct.study('figure3').")
    scenario = _one_scenario(result, {"design": design, "subjects": subjects}).sortby("rho")
    deltas, names = scenario["delta"].to_numpy(), scenario["classifier"].to_numpy()
    size = (max(4.5, 1 + 2.2 * len(deltas)), 7)
    canvas = Canvas.of(ax, len(MEASURES) * len(deltas), size, columns=len(deltas))
    axes = canvas.axes.reshape(len(MEASURES), len(deltas))
    for row, (measure, title) in zip(axes, MEASURES.items(), strict=True):
        for panel, delta in zip(row, deltas, strict=True):
            for number, name in enumerate(names):
                line = scenario.sel(measure=measure, delta=delta, classifier=name)
                look = Look.of(number)
                panel.errorbar(
                    *(line["rho"], line["estimate"], 2 * line["mc_error"]),
                    **look.curve,
                    marker=look.marker,
                    markersize=5,
                    fillstyle="none" if number else "full",
                    elinewidth=0.7,
                )
            if panel is not row[0]:
                panel.sharey(row[0])
            panel.tick_params(labelleft=panel is row[0])
            panel.margins(x=0.08)
        row[0].set_ylabel(title)
        row[0].autoscale(axis="y")
    for top, bottom, delta in zip(axes[0], axes[-1], deltas, strict=True):
        top.set_title(f"delta = {delta:g}", fontsize="medium")
        bottom.set_xlabel("rho")
    canvas.title(
        f"Simulated cohorts of {scenario['subjects'].item()} subjects, "
        f"design {scenario['design'].item()}"
    )
    looks = map(Look.of, range(len(names)))
    keys = zip(names, looks, strict=True)
    canvas.legend([key(plain(name), **look.curve, marker=look.marker) for name, look in keys])
    return axes


def _one_scenario(result: xr.Dataset, wanted: dict[str, Any]) -> xr.Dataset:
    for axis, value in wanted.items():
        known = np.atleast_1d(result[axis]).tolist()
        if value is not None and value not in known:
            raise InputError(f"The study has no {axis} {value!r}, only {listing(known)}.")
        if axis in result.dims:
            result = result.sel({axis: known[0] if value is None else value})
    return result
