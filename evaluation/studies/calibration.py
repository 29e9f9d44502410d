"""With the parameters drawn from the prior, a right posterior is exactly calibrated.

For the parameters this is simulation-based calibration; for configurations, a reliability table.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from ...data.arrays import Array
from ...data.cohort import Cohort
from ...estimators.joint import JointClassifier
from ...inference.prediction import JointPrediction
from ...models.closed_form import Conjugate
from ...models.kernels import Compound, Exponential, Kernel
from ...models.priors import LogNormal
from ...models.simulate import simulate
from ...models.sums import log_likelihood_by_subject
from .replicates import average

# Proper and free of the data, with classes close enough that many targets stay in doubt.
PRIOR = Conjugate(
    delta=8.0,
    omega=((4.0, 2.0, -1.0), (2.0, 4.0, 0.0), (-1.0, 0.0, 4.0)),
    mean=((0.0, 0.0, 0.0), (0.5, 0.0, -0.5)),
    weight=4.0,
)
KERNELS = {"compound": Compound(), "exponential": Exponential(scale=LogNormal(4.0, 0.7))}
RATES = {"a": 0.6, "b": 0.4}
NEW_SUBJECTS = 100
EDGES = np.array([0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1])

# Ranks are uniform only among nearly independent draws, so NUTS's are thinned.
SAMPLING: dict[str, Any] = {"chains": 1, "tune": 200, "draws": 400}
THINNING = 4


@dataclass(frozen=True)
class Truth:
    """One draw from the prior, made by SciPy and so not by the code that it is to test."""

    kernel: Kernel
    values: dict[str, Array]
    mu: Array
    sigma: Array

    @staticmethod
    def draw(kernel: Kernel, rng: np.random.Generator) -> Truth:
        values = {name: prior.draw(rng, ()) for name, prior in kernel.free.items() if prior}
        sigma = stats.invwishart.rvs(PRIOR.delta, np.array(PRIOR.omega), len(RATES), rng)
        pairs = zip(PRIOR.mean, sigma / PRIOR.weight, strict=True)
        return Truth(kernel, values, np.array([rng.multivariate_normal(*p) for p in pairs]), sigma)

    def table(self, counts: Array, rng: np.random.Generator) -> pd.DataFrame:
        return simulate(self.mu, self.sigma, counts, self.kernel, values=self.values, seed=rng)

    def training_table(self, subjects: int, rng: np.random.Generator) -> pd.DataFrame:
        return self.table(rng.integers(1, 4, (subjects, len(RATES))), rng)


def parameter_ranks(
    rng: np.random.Generator, model: str, kernel: str, subjects: int
) -> pd.DataFrame:
    """Where each true quantity falls among its posterior draws, from 0 to 1."""
    truth = Truth.draw(KERNELS[kernel], rng)
    table = truth.training_table(subjects, rng)
    fitted = _classifier(truth.kernel, "nuts", rng).set_params(collapse=model == "collapsed")
    cohort = fitted.cohort(table, "label")
    posterior = fitted.fit_cohort(cohort).record_.parameters["posterior"]
    true = truth.values | {"mu": truth.mu, "Sigma": truth.sigma}
    stacked = {
        name: np.concatenate([[value], posterior[name].to_numpy()[0, ::THINNING]])
        for name, value in true.items()
    }
    quantities = _quantities(cohort, truth.kernel, stacked)
    # Spread over its step, a rank is uniform on the whole interval.
    below = (quantities < quantities.iloc[0]).sum() + rng.random(quantities.shape[1])
    rank = below / len(quantities)
    inside = {f"in {level:.0%}": abs(rank - 0.5) < level / 2 for level in (0.5, 0.9)}
    names = [name for each in KERNELS.values() for name in each.free if name not in rank]
    ranks = pd.DataFrame({"rank": rank} | inside, dtype=float)
    return ranks.reindex(sorted([*rank.index, *names], key=str.casefold))


def _quantities(cohort: Cohort, kernel: Kernel, draws: dict[str, Array]) -> pd.DataFrame:
    mu, sigma = draws["mu"], draws["Sigma"]
    values = {name: draws[name] for name in kernel.free}
    # Only a quantity that involves the data would expose a sampler that returned the prior.
    log_likelihood = log_likelihood_by_subject(cohort, kernel, values, mu[:, :, None], sigma).sum(1)
    return pd.DataFrame(
        values
        | {"mu[a, f1]": mu[:, 0, 0], "mu[b, f3]": mu[:, 1, 2]}
        | {"Sigma[a, f1, f2]": sigma[:, 0, 0, 1], "Sigma[b, f3, f3]": sigma[:, 1, 2, 2]}
        | {"log likelihood": log_likelihood}
    )


def with_uniformity(values: xr.DataArray) -> xr.Dataset:
    """Adds `p_uniform`, the Kolmogorov-Smirnov test of each quantity's ranks."""

    def test(ranks: Array) -> float:
        known = ranks[~np.isnan(ranks)]
        return float(stats.kstest(known, "uniform").pvalue) if len(known) else np.nan

    ranks = values.sel(measure="rank", drop=True)
    p = xr.apply_ufunc(test, ranks, input_core_dims=[["replicate"]], vectorize=True)
    return average(values).assign(p_uniform=p)


def configuration_tallies(
    rng: np.random.Generator, fit: str, kernel: str, subjects: int
) -> pd.DataFrame:
    """All configurations of some new subjects, binned by their probability.

    `fit` is a method, or "independent": a wrong model, which shows what a failure looks like.
    """
    truth = Truth.draw(KERNELS[kernel], rng)
    table = truth.training_table(subjects, rng)
    new = truth.table(rng.multinomial(rng.integers(1, 6, NEW_SUBJECTS), [*RATES.values()]), rng)
    model = _classifier(truth.kernel, fit, rng)
    if fit == "independent":
        model.set_params(kernel="independent", method="quadrature")
    return _tallies(model.fit(table, "label").predict_joint(new, prior=RATES), new)


def _tallies(joint: JointPrediction, table: pd.DataFrame) -> pd.DataFrame:
    listed = joint.configurations(top=None)
    true = listed["subject"].map(table.groupby("subject")["label"].agg(tuple))
    p, hit = listed["probability"].to_numpy(), (listed["labels"] == true).to_numpy(float)
    sums = {"predicted": p, "observed": hit, "gap": hit - p, "size": None}
    bins = np.digitize(p, EDGES[1:-1])
    return pd.DataFrame(
        {name: np.bincount(bins, weights, len(EDGES) - 1) for name, weights in sums.items()},
        index=[f"{low:g} to {high:g}" for low, high in pairwise(EDGES)],
    )


def as_frequencies(tallies: xr.DataArray) -> xr.Dataset:
    """Shares of all the configurations in a bin. Errors count replicates, which are independent."""
    sums, size = tallies.drop_sel(measure="size"), tallies.sel(measure="size", drop=True)
    usual = size.mean("replicate").where(lambda mean: mean > 0)
    ratio = sums.mean("replicate") / usual
    # A ratio of totals, linearised: these values have it as their mean, and give its error.
    return average((sums - ratio * size) / usual + ratio)


def _classifier(kernel: Kernel, method: str, rng: np.random.Generator) -> JointClassifier:
    return JointClassifier(
        kernel=kernel, method=method, covariance_prior=PRIOR, random_state=rng, **SAMPLING
    )
