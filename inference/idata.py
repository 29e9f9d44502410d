"""A fit as the DataTree that ArviZ reads."""

from dataclasses import replace

import numpy as np
import xarray as xr

from ..data.arrays import Array
from ..data.cohort import Cohort
from ..models.closed_form import ClosedForm, Conditional
from ..models.dimensions import MU, SIGMA, coordinates
from ..models.kernels import DistanceKernel, Kernel
from ..models.likelihood import log_likelihood_by_subject
from .draws import Draws

# Draws are thinned to keep within these numbers of cells, and of arithmetic operations.
SIGMA_CELLS = 20_000_000
LOG_LIKELIHOOD_CELLS = 2_000_000
FACTORISING_WORK = 2e10
FEWEST_DRAWS = 100

# ArviZ sizes the Pareto tail by the posterior's effective draws over the log likelihood's draws,
# and `loo` fails where that ratio leaves the tail fewer than five.
MOST_THINNING = 10


def build_idata(
    cohort: Cohort, kernel: Kernel, draws: Draws, form: ClosedForm | None, rng: np.random.Generator
) -> xr.DataTree:
    """Draws of the kernel's parameters, mu and Sigma, with the log likelihood of each subject."""
    scored = max(LOG_LIKELIHOOD_CELLS // cohort.n_subjects, FEWEST_DRAWS)
    most = min(SIGMA_CELLS // (cohort.n_classes * cohort.n_features**2), MOST_THINNING * scored)
    if isinstance(kernel, DistanceKernel) and not _is_constant(draws):
        sizes = cohort.block_sizes.astype(float)
        work = (sizes**3 / 6 + sizes * (100 + cohort.n_features**2)).sum()
        most = min(most, int(FACTORISING_WORK / work))
    draws = draws.thinned(max(most, 4 * FEWEST_DRAWS))
    if "mu" not in draws.variables:
        assert form is not None
        draws = _with_mu_and_sigma(draws, form, rng)

    dims = {name: kernel.dims(name) for name in kernel.free} | {"mu": MU, "Sigma": SIGMA}
    groups = {"posterior": _dataset(draws.variables, dims).assign_coords(coordinates(cohort))}
    if draws.statistics:
        groups["sample_stats"] = _dataset(draws.statistics, dict.fromkeys(draws.statistics, ()))

    few = draws.thinned(scored)
    flat = few.flat
    pointwise = log_likelihood_by_subject(
        cohort, kernel, {name: flat[name] for name in kernel.free}, flat["mu"], flat["Sigma"]
    )
    by_subject = _dataset(
        {"features": pointwise.reshape(*few.shape, -1)}, {"features": ("subject",)}
    )
    groups["log_likelihood"] = by_subject.assign_coords(
        draw=few.spacing // draws.spacing * np.arange(few.shape[1]),
        subject=cohort.subject_ids.to_numpy(),
    )
    return xr.DataTree.from_dict(groups)


def _with_mu_and_sigma(draws: Draws, form: ClosedForm, rng: np.random.Generator) -> Draws:
    if _is_constant(draws):
        one = form.conditional({name: value[:1] for name, value in draws.flat.items()})
        given = Conditional(*(np.repeat(part, draws.count, axis=0) for part in one))
    else:
        given = form.conditional(draws.flat)
    mu, sigma = (value.reshape(*draws.shape, *value.shape[1:]) for value in given.draw(rng))
    return replace(draws, variables=draws.variables | {"mu": mu, "Sigma": sigma})


def _is_constant(draws: Draws) -> bool:
    return all((value == value[0, 0]).all() for value in draws.variables.values())


def _dataset(variables: dict[str, Array], dims: dict[str, tuple[str, ...]]) -> xr.Dataset:
    chains, draws = next(iter(variables.values())).shape[:2]
    return xr.Dataset(
        {name: (("chain", "draw", *dims[name]), np.array(v)) for name, v in variables.items()},
        coords={"chain": np.arange(chains), "draw": np.arange(draws)},
    )
