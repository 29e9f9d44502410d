"""A fit as the DataTree that ArviZ reads, and the terms by subject that `compare` needs."""

import hashlib
import warnings

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from ..data.arrays import Array, log_sum_exp
from ..data.cohort import Cohort, coordinates
from ..extensions.effects.model import OF_VARIABLE
from ..inference.draws import Draws
from ..inference.fit import Fit, with_mu_and_sigma
from ..inference.leave_one_out import exact_loo
from ..inference.posterior import Posterior
from ..inference.predictive import Student

# Draws are thinned to keep within these numbers of cells, and of arithmetic operations.
SIGMA_CELLS = 20_000_000
LOG_LIKELIHOOD_CELLS = 2_000_000
MIXED_CELLS = 200_000  # each takes some microseconds
FACTORISING_WORK = 2e10
FEWEST_DRAWS = 100

# ArviZ sizes the Pareto tail by the posterior's effective draws over the log likelihood's draws,
# and `loo` fails where that ratio leaves the tail fewer than five.
MOST_THINNING = 10

FEWEST_FOR_PSIS = 40  # with fewer, no Pareto tail can be fitted


def build_idata(fit: Fit, rng: np.random.Generator) -> xr.DataTree:
    """Draws of all parameters, with the log likelihood of each subject."""
    cohort, kernel, draws = fit.cohort, fit.posterior.nodes.kernel, fit.draws
    cells = LOG_LIKELIHOOD_CELLS if fit.is_separable else MIXED_CELLS
    scored = max(cells // cohort.n_subjects, FEWEST_DRAWS)
    most = min(SIGMA_CELLS // (cohort.n_classes * cohort.n_features**2), MOST_THINNING * scored)
    if not kernel.exchangeable and not draws.only(kernel.free).is_constant:
        sizes = cohort.block_sizes.astype(float)
        work = (sizes**3 / 6 + sizes * (100 + cohort.n_features**2)).sum()
        most = min(most, int(FACTORISING_WORK / work))
    draws = draws.thinned(max(most, 4 * FEWEST_DRAWS))
    if "mu" not in draws.variables:
        assert fit.form is not None
        draws = with_mu_and_sigma(draws, fit.form, rng)

    if draws.is_constant:
        draws = Draws((1, 1), {name: value[:1, :1] for name, value in draws.variables.items()})

    dims = {name: kernel.dims(name) for name in kernel.free} | OF_VARIABLE
    posterior = _dataset(draws.variables, dims).assign_coords(coordinates(cohort))
    fixed = [name for name in draws.variables if draws.count > 1 and draws.only([name]).is_constant]
    groups = {"posterior": posterior.drop_vars(fixed)}
    if fixed:
        groups["constant_data"] = posterior[fixed].isel(chain=0, draw=0, drop=True)
    if draws.statistics:
        groups["sample_stats"] = _dataset(draws.statistics, {})

    if not fit.has_log_likelihood:
        return xr.DataTree.from_dict(groups)
    few = draws.thinned(scored)
    pointwise = fit.log_likelihoods(few.flat).reshape(*few.shape, -1)
    by_subject = _dataset({"features": pointwise}, {"features": ("subject",)})
    groups["log_likelihood"] = by_subject.assign_coords(
        draw=few.spacing // draws.spacing * np.arange(few.shape[1]),
        subject=cohort.subject_ids.to_numpy(),
    )
    return xr.DataTree.from_dict(groups)


def parameters_of(idata: xr.DataTree) -> xr.Dataset:
    """The posterior, with any estimate beside each draw."""
    posterior = idata["posterior"].to_dataset()
    if "constant_data" not in idata.children:
        return posterior
    each = {dim: posterior[dim] for dim in ("chain", "draw")}
    return posterior.merge(idata["constant_data"].to_dataset().expand_dims(each))


def with_redrawn(drawn: xr.Dataset, posterior: Posterior, rng: np.random.Generator) -> xr.Dataset:
    """With mu and Sigma from the closed form, at the node that is nearest to each draw."""
    nodes, shape = posterior.level(-1), (drawn.sizes["chain"], drawn.sizes["draw"])
    assert isinstance(nodes, Student)
    nearest = np.zeros(shape[0] * shape[1], int)
    if nodes.n_nodes > 1:
        points = np.hstack([drawn[k].to_numpy().reshape(len(nearest), -1) for k in nodes.values])
        places = np.hstack([value.reshape(nodes.n_nodes, -1) for value in nodes.values.values()])
        nearest = KDTree(places / points.std(0)).query(points / points.std(0))[1]
    mu, sigma = (value.reshape(*shape, *value.shape[1:]) for value in nodes.draw_at(nearest, rng))
    return drawn.merge(_dataset({"mu": mu, "Sigma": sigma}, OF_VARIABLE))


def build_criteria(fit: Fit, idata: xr.DataTree) -> xr.Dataset:
    """The columns of `compare_by_subject`, with subjects in order of first appearance.

    A subject's `rank` is its place in an order that does not depend on that of the table's rows.
    """
    cohort, drawn = fit.cohort, parameters_of(idata).mean(("chain", "draw"))
    means = {str(name): value.to_numpy()[None] for name, value in drawn.items()}
    digests = _subject_digests(cohort)
    pointwise = {
        "rank": np.argsort(np.argsort(digests)),
        "elpd_exact": np.full(cohort.n_subjects, np.nan)
        if fit.form is None
        else exact_loo(fit.posterior, fit.form),
    }
    criteria = xr.Dataset(
        {name: ("subject", values) for name, values in pointwise.items()},
        attrs={"fingerprint": hashlib.sha256(np.sort(digests).tobytes()).hexdigest()},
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


def _dataset(variables: dict[str, Array], dims: dict[str, tuple[str, ...]]) -> xr.Dataset:
    chains, draws = next(iter(variables.values())).shape[:2]
    return xr.Dataset(
        {
            name: (("chain", "draw", *dims.get(name, ())), np.array(v))
            for name, v in variables.items()
        },
        coords={"chain": np.arange(chains), "draw": np.arange(draws)},
    )


def _subject_digests(cohort: Cohort) -> Array:
    """One number for each subject's labels and features, whatever their order."""
    by_name = cohort.features[:, np.argsort(cohort.encoding.features)]
    # Single precision, as logarithms differ in their last bit from machine to machine.
    rows = pd.DataFrame(np.hstack([*np.frexp(by_name)]).astype(np.float32)).assign(c=cohort.labels)
    digests = np.zeros(cohort.n_subjects, np.uint64)
    np.add.at(digests, cohort.subjects, pd.util.hash_pandas_object(rows, index=False).to_numpy())
    return digests
