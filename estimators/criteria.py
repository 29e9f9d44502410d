"""The terms by subject that `compare` needs: exact LOO, PSIS and DIC."""

import warnings

import numpy as np
import xarray as xr

from ..data.arrays import Array, log_sum_exp
from ..data.cohort import fingerprint
from ..inference.draws import Draws
from ..inference.fit import Fit
from ..inference.leave_one_out import exact_loo
from .idata import FEWEST_DRAWS, affordable_densities, log_likelihood_group, parameter_groups

FEWEST_FOR_PSIS = 40  # with fewer draws, no Pareto tail can be fitted

# Every saved model has these, so a large table takes so many times fewer draws than `idata_`.
THINNING = 10


def build_criteria(fit: Fit, draws: Draws) -> xr.Dataset:
    """The columns of `compare_by_subject`, with subjects in order of first appearance.

    A subject's `rank` is its place in an order that does not depend on that of the table's rows.
    """
    cohort, means = fit.cohort, {k: v.mean(0, keepdims=True) for k, v in draws.flat.items()}
    few = draws.thinned(max(affordable_densities(fit) // THINNING, FEWEST_DRAWS))
    groups = parameter_groups(fit, few) | {"log_likelihood": log_likelihood_group(fit, few)}
    idata = xr.DataTree.from_dict(groups)
    digests = cohort.subject_digests(cohort.features[:, np.argsort(cohort.encoding.features)])
    pointwise = {
        "rank": np.argsort(np.argsort(digests)),
        "elpd_exact": np.full(cohort.n_subjects, np.nan)
        if fit.form is None
        else exact_loo(fit.posterior, fit.form),
    }
    criteria = xr.Dataset(
        {name: ("subject", values) for name, values in pointwise.items()},
        attrs={"fingerprint": fingerprint(digests)},
    )
    return with_psis_and_dic(criteria, idata, fit.log_likelihoods(means)[0])


def with_psis_and_dic(criteria: xr.Dataset, idata: xr.DataTree, at_mean: Array) -> xr.Dataset:
    """`at_mean` is each subject's log likelihood at the posterior means."""
    from arviz_stats import loo

    drawn = idata["log_likelihood"]["features"].to_numpy().reshape(-1, len(at_mean))
    elpd, k = np.full((2, len(at_mean)), np.nan)
    good_k = 0.0
    if len(drawn) >= FEWEST_FOR_PSIS:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Estimated shape parameter")  # `high_k` says so
            found = loo(idata, pointwise=True)
        elpd, k, good_k = found.elpd_i.to_numpy(), found.pareto_k.to_numpy(), found.good_k
    p_dic = 2 * (at_mean - drawn.mean(0))
    pointwise = {
        "elpd_psis": elpd,
        "p_psis": log_sum_exp(drawn, axis=0) - np.log(len(drawn)) - elpd,
        "pareto_k": k,
        "high_k": ~(k <= good_k),
        "dic": 2 * (p_dic - at_mean),
        "p_dic": p_dic,
    }
    return criteria.assign({name: ("subject", values) for name, values in pointwise.items()})
