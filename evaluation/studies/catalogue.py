"""The studies by name, with the scenarios that each runs unless told otherwise."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from ...data.errors import InputError, listing
from ...estimators.base import as_seed
from ...models.liver import DESIGNS, LARGEST_SEPARATION
from . import accuracy, calibration, coverage, paper, power
from .replicates import Study

STUDIES = {
    "table3": Study(
        "Table 3: subsamples of the simulated liver table, leaving out one patient at a time",
        paper.subsample,
        {"subjects": (10,)},
    ),
    "figure3": Study(
        "Figure 3: simulated cohorts, by the separation of the classes and the correlation",
        paper.separation_and_correlation,
        {
            "design": ("a", "b"),
            "subjects": (16, 50),
            "delta": (0.0, 0.5, 1.0),
            "rho": (0.0, 0.4, 0.8),
        },
    ),
    "misspecification": Study(
        "The compound kernel on simulated cohorts whose correlation decays exponentially",
        paper.misspecified,
        {"design": ("a",), "subjects": (16,), "delta": (1.0,), "correlation": (0.2, 0.5, 0.8)},
    ),
    "checks": Study(
        "The size and power of the checks: how often each flags a simulated cohort",
        power.rejections,
        {"design": ("a",), "subjects": (16, 50), "truth": tuple(power.TRUTHS)},
        rows="check",
        replicates=500,
    ),
    "sbc": Study(
        "Simulation-based calibration of the two PyMC models",
        calibration.parameter_ranks,
        {"model": ("collapsed", "full"), "kernel": ("compound",), "subjects": (8,)},
        rows="quantity",
        summarise=calibration.with_uniformity,
    ),
    "calibration": Study(
        "Calibration of the configuration probabilities, on tables simulated from the prior",
        calibration.configuration_tallies,
        {
            "fit": ("nuts", "quadrature", "empirical", "independent"),
            "kernel": ("compound",),
            "subjects": (8,),
        },
        rows="probability",
        summarise=calibration.as_frequencies,
    ),
    "intervals": Study(
        "How often 90% intervals hold the true probability, on tables simulated from the model",
        coverage.interval_coverage,
        {"estimator": ("nuts", "quadrature", "empirical"), "subjects": (16, 60, 250)},
        rows="targets",
    ),
    "scores": Study(
        "How often 95% intervals of scores hold the truth, on simulated correlated targets",
        accuracy.score_coverage,
        {"subjects": (60, 300), "sites": (1, 2)},
        rows="validation",
    ),
}


def _one_of(*names: str) -> tuple[Callable[[Any], bool], str]:
    return names.__contains__, f"one of {listing(names)}"


# Checked before any work: a replicate's own refusal would come after the other scenarios had run.
ALLOWED: dict[str, tuple[Callable[[Any], bool], str]] = {
    "subjects": (lambda count: count >= 3, "3 or more"),
    "sites": (lambda count: 1 <= count <= 5, "from 1 to 5"),
    "delta": (lambda delta: abs(delta) <= LARGEST_SEPARATION, f"within {LARGEST_SEPARATION} of 0"),
    "rho": (lambda rho: 0 <= rho < 1, "from 0 up to, but below, 1"),
    "correlation": (lambda value: 0 < value < 1, "strictly between 0 and 1"),
    "design": _one_of(*DESIGNS),
    "truth": _one_of(*power.TRUTHS),
    "model": _one_of(*STUDIES["sbc"].scenarios["model"]),
    "fit": _one_of(*STUDIES["calibration"].scenarios["fit"]),
    "estimator": _one_of(*coverage.ESTIMATORS),
    "kernel": _one_of(*calibration.KERNELS),
}


def study(
    name: str,
    *,
    replicates: int | None = None,
    seed: Any = 0,
    n_jobs: int | None = None,
    **scenarios: Any,
) -> xr.Dataset:
    """Run a simulation study.

    The result has the `value` in each replicate, and their mean `estimate`, its `mc_error` and the
    `count` of replicates behind it.

    Parameters
    ----------
    name
        table3, figure3, misspecification, checks, sbc, calibration, intervals or scores.
    replicates
        Of each scenario; by default 200, and 500 for the checks.
    seed, n_jobs
        The result depends on the seed, and not on the workers or on joblib's backend.
    **scenarios
        Other values for a scenario, as in `study("figure3", rho=[0.2, 0.6])`.
    """
    return named(name, replicates, scenarios).run(as_seed(seed), n_jobs)


def named(name: str, replicates: int | None, scenarios: dict[str, Any]) -> Study:
    if name not in STUDIES:
        raise InputError(f"There is no study {name!r}. The studies are {listing(STUDIES)}.")
    chosen = STUDIES[name]
    replicates = chosen.replicates if replicates is None else replicates
    if not isinstance(replicates, Integral) or replicates < 2:
        raise InputError(f"A Monte Carlo error needs 2 replicates or more, not {replicates!r}.")
    given = {axis: _values(chosen, axis, values) for axis, values in scenarios.items()}
    return replace(chosen, scenarios=chosen.scenarios | given, replicates=replicates)


def _values(chosen: Study, axis: str, given: Any) -> tuple[Any, ...]:
    """One value or several, perhaps as text, in the type of the study's own."""
    if axis not in chosen.scenarios:
        raise InputError(f"This study has no {axis!r}. It varies {listing(chosen.scenarios)}.")
    example = chosen.scenarios[axis][0]
    try:
        values = tuple(dict.fromkeys(type(example)(str(value)) for value in np.ravel(given)))
    except ValueError:
        values = ()
    if not values:
        raise InputError(f"{axis} takes values such as {example}, not {given!r}.")
    allowed, described = ALLOWED[axis]
    if wrong := [value for value in values if not allowed(value)]:
        raise InputError(f"{axis} must be {described}, not {listing(wrong)}.")
    return values
