"""A fit as the DataTree that ArviZ reads."""

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from ..data.arrays import Array
from ..data.cohort import coordinates
from ..extensions.effects.model import OF_VARIABLE
from ..inference.draws import Draws
from ..inference.fit import Fit, with_mu_and_sigma
from ..inference.posterior import Posterior
from ..inference.predictive import Student

# Draws are thinned to keep within these numbers of cells, and of arithmetic operations.
SIGMA_CELLS = 20_000_000
GROUP_CELLS = 20_000_000  # of the log likelihood, and of the replicates
FACTORISING_WORK = 2e10
MIXED_COST = 10  # of a cell of the log likelihood with effects, which takes some microseconds

FEWEST_DRAWS = 100
FEWEST_REPLICATES = 400  # to keep as many, some subjects go without

RESERVED = ("chain", "draw", "target", "subject", "features", "label")


def all_draws(fit: Fit, rng: np.random.Generator) -> Draws:
    """Of every parameter. An estimate of them all is one draw."""
    cohort, kernel, draws = fit.cohort, fit.posterior.nodes.kernel, fit.draws
    cells = cohort.n_classes * cohort.values.shape[1] ** 2
    most = min(SIGMA_CELLS // cells, max(affordable_densities(fit), 10 * FEWEST_DRAWS))
    if not kernel.exchangeable and not draws.only(kernel.free).is_constant:
        sizes = cohort.block_sizes.astype(float)
        work = (sizes**3 / 6 + sizes * (100 + cohort.n_features**2)).sum()
        most = min(most, int(FACTORISING_WORK / work))
    draws = draws.thinned(max(most, min(FEWEST_REPLICATES, 2 * SIGMA_CELLS // cells)))
    if "mu" not in draws.variables:
        assert fit.form is not None
        draws = with_mu_and_sigma(draws, fit.form, rng)
    if draws.is_constant:
        return Draws((1, 1), {name: value[:1, :1] for name, value in draws.variables.items()})
    return draws


def affordable_densities(fit: Fit) -> int:
    """The number of draws at which every subject's log likelihood can be kept."""
    return GROUP_CELLS // (fit.cohort.n_subjects * (1 if fit.is_separable else MIXED_COST))


def parameter_groups(fit: Fit, draws: Draws) -> dict[str, xr.Dataset]:
    """`posterior`, and any `constant_data` and `sample_stats`."""
    kernel = fit.posterior.nodes.kernel
    dims = {name: kernel.dims(name) for name in kernel.free} | OF_VARIABLE
    draws = draws.only(name for name in draws.variables if name not in fit.own_dims)
    posterior = _dataset(draws.variables, dims)
    usual = {dim: v for dim, v in coordinates(fit.cohort).items() if not dim.endswith("_column")}
    posterior = posterior.assign_coords(usual)
    fixed = [name for name in draws.variables if draws.count > 1 and draws.only([name]).is_constant]
    groups = {"posterior": posterior.drop_vars(fixed)}
    if fixed:
        groups["constant_data"] = posterior[fixed].isel(chain=0, draw=0, drop=True)
    if draws.statistics:
        groups["sample_stats"] = _dataset(draws.statistics, {})
    return groups


def log_likelihood_group(fit: Fit, draws: Draws) -> xr.Dataset:
    pointwise = fit.log_likelihoods(draws.flat).reshape(*draws.shape, -1)
    by_subject = _dataset({"features": pointwise}, {"features": ("subject",)}, copy=False)
    return by_subject.assign_coords(subject=fit.cohort.subject_ids.to_numpy())


def build_idata(fit: Fit, draws: Draws, rng: np.random.Generator | None) -> xr.DataTree:
    """Every group has the same draws. Without `rng`, none holds rows or their replicates."""
    if not fit.has_log_likelihood:
        return xr.DataTree.from_dict(parameter_groups(fit, draws))
    most = max(affordable_densities(fit), FEWEST_DRAWS)
    if rng is not None:
        most = min(most, max(GROUP_CELLS // fit.cohort.features.size, FEWEST_REPLICATES))
    draws = draws.thinned(most)
    groups = parameter_groups(fit, draws) | {"log_likelihood": log_likelihood_group(fit, draws)}
    if draws.count > 1:
        log_priors = Draws(draws.shape, {}).with_flat(fit.log_priors(draws))
        groups["log_prior"] = _dataset(log_priors.variables, {})
    if rng is None:
        return xr.DataTree.from_dict(groups)
    if fit.own_dims:
        own = _dataset(draws.only(fit.own_dims).variables, fit.own_dims)
        own = own.assign_coords({dim: v for dim, v in fit.own_coords.items() if dim in own.dims})
        groups["posterior"] = groups["posterior"].merge(own, join="left")
    return xr.DataTree.from_dict(groups | _predictive_groups(fit, draws, groups, rng))


def _predictive_groups(
    fit: Fit, draws: Draws, groups: dict[str, xr.Dataset], rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """With a variable for each feature, so that ArviZ never pools two units in one panel."""
    cohort, most = fit.cohort, max(GROUP_CELLS // (draws.count * fit.cohort.n_features), 1)
    order = rng.permutation(cohort.n_subjects)
    sizes = cohort.block_sizes.sum(1)[order]
    subjects = np.sort(order[sizes.cumsum() - sizes < most])
    part = cohort.take_subjects(subjects)
    # ArviZ would take a missing value for one that lies below all its replicates.
    if not len(rows := np.flatnonzero(~part.missing.any(1))[:most]):
        return {}
    replicates = np.empty((cohort.n_features, draws.count, len(rows)))
    for k, drawn in enumerate(fit.replicates(part, draws.flat, rng)):
        replicates[:, k] = drawn[rows].T
    names = _variable_names(cohort.encoding.titles)
    of_rows = {
        "target": cohort.row_labels[np.isin(cohort.subjects, subjects)][rows],
        "subject": ("target", part.subject_ids[part.subjects[rows]].to_numpy()),
        "label": ("target", part.classes[part.labels[rows]].to_numpy()),
    }
    observed = {name: ("target", v) for name, v in zip(names, part.features[rows].T, strict=True)}
    by_name = dict(zip(names, replicates.reshape(len(names), *draws.shape, -1), strict=True))
    predictive = _dataset(by_name, dict.fromkeys(names, ("target",)), copy=False)
    # LOO-PIT looks up each variable's name in the log likelihood, and must leave out whole
    # subjects. As coordinates these are found, while `loo` and `psense` count each subject once.
    by_subject = groups["log_likelihood"]
    of_subject = by_subject["features"].to_numpy()[..., subjects[part.subjects[rows]]]
    weights = dict.fromkeys(names, (("chain", "draw", "target"), of_subject))
    by_subject = by_subject.assign_coords(target=of_rows["target"])
    return {
        "observed_data": xr.Dataset(observed, of_rows),
        "posterior_predictive": predictive.assign_coords(of_rows),
        "log_likelihood": by_subject.assign(weights).set_coords(names),
    }


def _variable_names(titles: list[str]) -> list[str]:
    """A tree's variables cannot hold a slash, or be called as its dimensions are."""
    names: list[str] = []
    for name in (title.replace("/", "_") for title in titles):
        while name in names or name in RESERVED:
            name += "_"
        names.append(name)
    return names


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
    again = Draws(shape, {}).with_flat(nodes.draw_at(nearest, rng))
    return drawn.merge(_dataset(again.variables, OF_VARIABLE))


def _dataset(
    variables: dict[str, Array], dims: dict[str, tuple[str, ...]], *, copy: bool = True
) -> xr.Dataset:
    chains, draws = next(iter(variables.values())).shape[:2]
    return xr.Dataset(
        {
            name: (("chain", "draw", *dims.get(name, ())), np.array(v, copy=copy))
            for name, v in variables.items()
        },
        coords={"chain": np.arange(chains), "draw": np.arange(draws)},
    )
