"""From a cohort to a posterior under effects, heavy tails or missing values."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...data.arrays import Array
from ...data.cohort import Cohort
from ...models.closed_form import Conditional, Conjugate
from ...models.effects import OF_VARIABLE
from ...models.kernels import Kernel
from ...models.specification import Specification
from ...models.sums import Sums
from .. import summaries
from ..draws import Draws, Sampling
from ..fitted import Fit
from ..posterior import Posterior
from ..predictive import Predictive
from ..separable import Student
from .estimate import Estimate, estimate
from .predictive import Mixed, affordable_draws


def fit_mixed(
    cohort: Cohort,
    specification: Specification,
    method: str,
    sampling: Sampling,
    rng: np.random.Generator,
    collapse: bool,
) -> Fit:
    found = estimate(cohort, specification)
    if method == "nuts":
        fit = _by_nuts(cohort, specification, found, sampling, rng, collapse)
    else:
        fit = _at_estimate(cohort, specification, found, sampling, rng)
    return fit.with_strength(found.prior) if specification.is_shrunk else fit


def graph_around(
    cohort: Cohort, specification: Specification, found: Estimate, collapse: bool
) -> Any:
    """The PyMC model, whose Omega, scales and strays come from the estimate."""
    from ...models.mixed_graphs import mixed_model  # and with it PyMC

    if specification.is_conjugate:
        specification = replace(specification, covariance_prior=found.prior)
    return mixed_model(
        cohort, specification, found.tame, found.point, found.strays, collapse=collapse
    )


def _at_estimate(
    cohort: Cohort,
    specification: Specification,
    found: Estimate,
    sampling: Sampling,
    rng: np.random.Generator,
) -> Fit:
    point, kernel = found.point, specification.kernel
    variables = {**point.values, "mu": point.mean, "Sigma": point.sigma}
    if specification.subject_effect:
        variables["subject_covariance"] = point.subject
    if specification.class_effect:
        variables["class_covariance"] = point.block
    if specification.heavy_tails:
        variables["stray_rate"] = np.array(found.stray_rate)
    one = {name: value[None] for name, value in variables.items()}
    draws = Draws.constant(sampling, variables)
    nodes: Predictive = Mixed.at(kernel, one, found.strays)
    if specification.is_separable:
        nodes = _closed_form(kernel, found, specification)
        draws = draws.thinned(affordable_draws(*point.mean.shape) * 2)
        _, mu, sigma = nodes.draws(draws.count, rng)
        draws = _with(draws, mu=mu, Sigma=sigma)
    shown = {**point.values, **_scalars(one, cohort)}
    return Fit(Posterior.single(nodes), draws, summaries.of_estimates(shown, cohort, kernel), None)


def _closed_form(kernel: Kernel, found: Estimate, specification: Specification) -> Student:
    """Where only values are missing, mu and Sigma are integrated given the expected sums."""
    point, prior = found.point, specification.covariance_prior
    m = point.mean.shape[1]
    dof, scale = found.count + m - 1, found.count
    if isinstance(prior, Conjugate) and prior.omega is None:  # Omega follows the estimate
        dof = scale = found.count + prior.delta_for(m)
    root = np.linalg.cholesky(scale[:, None, None] * point.sigma)
    given = Conditional(found.weight[None], point.mean[None], root[None], dof[None])
    return Student.of(kernel, {k: v[None] for k, v in point.values.items()}, np.zeros(1), given)


def _by_nuts(
    cohort: Cohort,
    specification: Specification,
    found: Estimate,
    sampling: Sampling,
    rng: np.random.Generator,
    collapse: bool,
) -> Fit:
    from ..nuts import sample

    model, kernel = graph_around(cohort, specification, found, collapse), specification.kernel
    names = [n for n in (*kernel.free, *OF_VARIABLE, "stray_rate", "gram") if n in model.named_vars]
    draws = sample(model, names, sampling, rng, jitter=0.5)  # further out, all could become strays
    chosen = rng.permutation(draws.count)[: affordable_draws(*found.point.mean.shape)]
    nodes: Predictive | None = None
    if "gram" in names:  # mu and Sigma were integrated out
        tame, prior = found.tame, found.prior
        pseudo_data = prior.sums(prior.omega_for(tame), tame.class_counts, tame.class_means)
        given = Conditional.of(Sums(draws.flat["gram"], None), pseudo_data, tame.class_means)
        mu, sigma = given.draw(rng)
        draws = _with(draws.only(names[:-1]), mu=mu, Sigma=sigma)
        if specification.is_separable:
            values = {name: draws.flat[name][chosen] for name in kernel.free}
            equal = np.full(len(chosen), -np.log(len(chosen)))
            some = Conditional(*(part[chosen] for part in given))
            nodes = Student.of(kernel, values, equal, some)
    if nodes is None:
        nodes = Mixed.at(kernel, {name: v[chosen] for name, v in draws.flat.items()}, found.strays)
    scalars = _scalars(draws.flat, cohort)
    summary = summaries.of_draws(_with(draws, **scalars), cohort, kernel, list(scalars))
    return Fit(Posterior.of_draws(nodes), draws, summary, None)


def _scalars(variables: dict[str, Array], cohort: Cohort) -> dict[str, Array]:
    """Each effect's share of the variance within classes, averaged over directions; the strays'."""
    effects = {name: variables.get(f"{name}_covariance") for name in ("subject", "class")}
    present = {name: value for name, value in effects.items() if value is not None}
    total = sum(present.values(), np.einsum("c,dcfg->dfg", cohort.class_rates, variables["Sigma"]))
    shares = {
        f"{name}_share": np.linalg.solve(total, value).diagonal(axis1=1, axis2=2).mean(1)
        for name, value in present.items()
    }
    return shares | {name: v for name, v in variables.items() if name == "stray_rate"}


def _with(draws: Draws, **flat: Array) -> Draws:
    shaped = {name: value.reshape(draws.shape + value.shape[1:]) for name, value in flat.items()}
    return replace(draws, variables=draws.variables | shaped)
