"""A fit as the DataTree that ArviZ reads."""

from dataclasses import replace

import numpy as np
import xarray as xr

from ..data.arrays import Array
from ..data.cohort import Cohort, coordinates
from ..models.closed_form import ClosedForm, Conditional
from ..models.effects import OF_VARIABLE
from .draws import Draws
from .fitted import Fit
from .pointwise import log_likelihoods
from .posterior import Posterior
from .separable import Student

# Draws are thinned to keep within these numbers of cells, and of arithmetic operations.
SIGMA_CELLS = 20_000_000
LOG_LIKELIHOOD_CELLS = 2_000_000
MIXED_CELLS = 200_000  # each takes some microseconds
FACTORISING_WORK = 2e10
FEWEST_DRAWS = 100

# ArviZ sizes the Pareto tail by the posterior's effective draws over the log likelihood's draws,
# and `loo` fails where that ratio leaves the tail fewer than five.
MOST_THINNING = 10


def build_idata(cohort: Cohort, fit: Fit, rng: np.random.Generator) -> xr.DataTree:
    """Draws of all parameters, with the log likelihood of each subject."""
    kernel, draws = fit.posterior.nodes.kernel, fit.draws
    cells = LOG_LIKELIHOOD_CELLS if fit.is_separable(cohort) else MIXED_CELLS
    scored = max(cells // cohort.n_subjects, FEWEST_DRAWS)
    most = min(SIGMA_CELLS // (cohort.n_classes * cohort.n_features**2), MOST_THINNING * scored)
    if not kernel.exchangeable and not draws.only(kernel.free).is_constant:
        sizes = cohort.block_sizes.astype(float)
        work = (sizes**3 / 6 + sizes * (100 + cohort.n_features**2)).sum()
        most = min(most, int(FACTORISING_WORK / work))
    draws = draws.thinned(max(most, 4 * FEWEST_DRAWS))
    if "mu" not in draws.variables:
        assert fit.form is not None
        draws = _with_mu_and_sigma(draws, fit.form, rng)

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

    few = draws.thinned(scored)
    pointwise = log_likelihoods(cohort, fit, few.flat).reshape(*few.shape, -1)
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
    from scipy.spatial import KDTree

    nodes, shape = posterior.rung(-1, np.arange(0)), (drawn.sizes["chain"], drawn.sizes["draw"])
    assert isinstance(nodes, Student)
    nearest = np.zeros(shape[0] * shape[1], int)
    if nodes.n_nodes > 1:
        points = np.hstack([drawn[k].to_numpy().reshape(len(nearest), -1) for k in nodes.values])
        places = np.hstack([value.reshape(nodes.n_nodes, -1) for value in nodes.values.values()])
        nearest = KDTree(places / points.std(0)).query(points / points.std(0))[1]
    mu, sigma = (value.reshape(*shape, *value.shape[1:]) for value in nodes.draw_at(nearest, rng))
    return drawn.merge(_dataset({"mu": mu, "Sigma": sigma}, OF_VARIABLE))


def _with_mu_and_sigma(draws: Draws, form: ClosedForm, rng: np.random.Generator) -> Draws:
    theta = draws.only(form.kernel.free)
    if theta.is_constant:
        one = form.conditional({name: value[:1] for name, value in theta.flat.items()})
        given = Conditional(*(np.repeat(part, draws.count, axis=0) for part in one))
    else:
        given = form.conditional(theta.flat)
    mu, sigma = (value.reshape(*draws.shape, *value.shape[1:]) for value in given.draw(rng))
    return replace(draws, variables=draws.variables | {"mu": mu, "Sigma": sigma})


def _dataset(variables: dict[str, Array], dims: dict[str, tuple[str, ...]]) -> xr.Dataset:
    chains, draws = next(iter(variables.values())).shape[:2]
    return xr.Dataset(
        {
            name: (("chain", "draw", *dims.get(name, ())), np.array(v))
            for name, v in variables.items()
        },
        coords={"chain": np.arange(chains), "draw": np.arange(draws)},
    )
