"""Run a study's replicates through joblib, and average them with their Monte Carlo errors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from joblib import Parallel, delayed

from ...data.errors import InputError, held_warnings, progress, warn

type Scenarios = dict[str, tuple[Any, ...]]


def average(values: xr.DataArray) -> xr.Dataset:
    """The mean over the replicates that have a value, with its standard error."""
    count = values.count("replicate")
    mean = values.sum("replicate") / count.where(count > 0)
    variance = ((values - mean) ** 2).sum("replicate") / (count - 1).where(count > 1)
    return xr.Dataset(
        {"estimate": mean, "mc_error": (variance / count) ** 0.5, "count": count, "value": values}
    )


@dataclass(frozen=True)
class Study:
    """`replicate(rng, **scenario)` gives one table, of `rows` by measures."""

    title: str
    replicate: Callable[..., pd.DataFrame]
    scenarios: Scenarios
    rows: str = "classifier"
    summarise: Callable[[xr.DataArray], xr.Dataset] = average
    replicates: int = 200

    def run(self, seed: int, n_jobs: int | None) -> xr.Dataset:
        axes: Scenarios = self.scenarios | {"replicate": tuple(range(self.replicates))}
        shape = tuple(map(len, axes.values()))
        # A replicate's seed is its number, so neither workers nor other scenarios can change it.
        tasks = (
            delayed(_attempt)(self.replicate, dict(zip(self.scenarios, at, strict=True)), seed, r)
            for *at, r in product(*axes.values())
        )
        done = Parallel(n_jobs, return_as="generator")(tasks)
        outcomes = list(progress(done, "Replicates", math.prod(shape)))

        first = _first_table(outcomes)
        blank = np.full(first.shape, np.nan)
        cells = [blank if isinstance(one, InputError) else one.to_numpy(float) for one in outcomes]
        coords = {name: list(values) for name, values in axes.items()}
        coords |= {self.rows: list(first.index), "measure": list(first.columns)}
        values = xr.DataArray(np.reshape(cells, shape + first.shape), coords, list(coords))
        result = self.summarise(values.transpose(..., "replicate"))
        return result.assign_attrs(title=self.title, seed=seed)


def _attempt(
    replicate: Callable[..., pd.DataFrame], scenario: dict[str, Any], seed: int, number: int
) -> pd.DataFrame | InputError:
    # A rough fit counts as it came out: dropping it would flatter the method.
    with held_warnings(in_fold=True):
        try:
            return replicate(np.random.default_rng([seed, number]), **scenario)
        except InputError as refusal:
            return refusal


def _first_table(outcomes: list[pd.DataFrame | InputError]) -> pd.DataFrame:
    """The first result, once the user has been told of the replicates that have none."""
    refusals = [one for one in outcomes if isinstance(one, InputError)]
    if len(refusals) == len(outcomes):
        raise InputError(f"No replicate could be fitted. The first: {refusals[0]}")
    if refusals:
        warn(
            f"{len(refusals)} of {len(outcomes)} replicates could not be fitted, and are left out "
            f"of every figure; `count` says how many remain. The first: {refusals[0]}"
        )
    return next(one for one in outcomes if isinstance(one, pd.DataFrame))
