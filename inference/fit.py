"""The three ways from a cohort to a posterior: NUTS, quadrature and empirical Bayes.

They differ only in the values of the kernel's parameters at which they take the closed form.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ..data.arrays import Array, by_class_product, chunks
from ..data.cohort import Cohort, coordinates
from ..data.errors import listing, warn
from ..models.closed_form import SLOPES, ClosedForm, Conditional, CovariancePrior, coefficients_in
from ..models.kernels import Kernel
from ..models.priors import Values
from ..models.residuals import Residuals
from ..models.sums import log_likelihood_by_subject
from .draws import Draws, Sampling, check_draws, convergence
from .empirical import Laplace, empirical_bayes, laplace_approximation
from .posterior import Posterior
from .predictive import Normal, Student
from .quadrature import Rule, importance_sample, integrate, with_tails

SUMMARY_COLUMNS = ["mean", "sd", "5%", "95%", "ess", "r_hat"]
QUANTILES = [0.05, 0.95]


@dataclass(frozen=True)
class Fit:
    """A posterior to predict with, and beside it what a user inspects."""

    cohort: Cohort
    posterior: Posterior
    draws: Draws  # with a closed form, mu and Sigma are drawn only when they are asked for
    summary: pd.DataFrame  # a row for each parameter, but for means and covariances
    form: ClosedForm | None = None
    # Of the other variables of a user's own model, which are among the draws.
    own_dims: dict[str, tuple[str, ...]] = field(default_factory=dict)
    own_coords: dict[str, list[Any]] = field(default_factory=dict)

    is_separable: ClassVar[bool] = True  # whether the cohort's likelihood is eq. 6
    has_log_likelihood: ClassVar[bool] = True

    def log_likelihoods(self, draws: Values) -> Array:
        """(draws, subjects), at draws of all the parameters."""
        kernel = self.posterior.nodes.kernel
        values = {name: draws[name] for name in kernel.free}
        coefficients = coefficients_in(draws)
        return log_likelihood_by_subject(self.cohort, kernel, values, coefficients, draws["Sigma"])

    def log_priors(self, draws: Draws) -> dict[str, Array]:
        """(draws in all,) for each variable, up to a constant."""
        if draws.log_priors:  # PyMC's flat variables add nothing
            return {name: v.ravel() for name, v in draws.log_priors.items() if np.ptp(v)}
        parameters = self.posterior.nodes.kernel.parameters_for(self.cohort)
        return parameters.log_densities(draws.flat, draws.count) | self._log_priors(draws.flat)

    def _log_priors(self, draws: Values) -> dict[str, Array]:
        assert self.form is not None
        return self.form.log_priors(draws)

    def replicates(
        self, cohort: Cohort, draws: Values, rng: np.random.Generator
    ) -> Iterator[Array]:
        """At each draw, new features for the targets of a cohort, given their labels."""
        kernel = self.posterior.nodes.kernel
        residuals, roots = Residuals(cohort, kernel, np), np.linalg.cholesky(draws["Sigma"])
        for k, (coefficients, root) in enumerate(zip(coefficients_in(draws), roots, strict=True)):
            values = {name: draws[name][k] for name in kernel.free}
            drawn = residuals.draw(values, root, rng.standard_normal(cohort.features.shape))
            yield drawn + by_class_product(cohort.design, coefficients, cohort.labels)

    def with_rows(self, rows: pd.DataFrame) -> Self:
        """With more parameters in its summary."""
        return replace(self, summary=pd.concat([self.summary, rows]) if len(self.summary) else rows)


def by_nuts(
    form: ClosedForm, sampling: Sampling, rng: np.random.Generator, *, collapse: bool = True
) -> Fit:
    """Full Bayes from draws of the kernel's parameters or, without `collapse`, of them all."""
    from .nuts import sample_collapsed, sample_full  # PyMC is slow to import

    laplace = laplace_approximation(form)
    if collapse:
        draws = sample_collapsed(form, laplace, sampling, rng)
    else:
        draws = sample_full(form.cohort, form.kernel, form.prior, sampling, rng)
    summary = summarise_draws(draws, form.cohort, form.kernel)
    return Fit(form.cohort, posterior_from_draws(draws, form, laplace), draws, summary, form)


def by_quadrature(form: ClosedForm, sampling: Sampling, rng: np.random.Generator) -> Fit:
    """Full Bayes on a grid. Its moments are exact, and its draws serve only for inspection."""
    grid, parameters = integrate(form, laplace_approximation(form)), form.parameters
    rule, shape = grid.rule, (sampling.chains, sampling.draws)
    posterior = Posterior.of_rules(form, rule, rule, grid.levels(), sampled=False)

    points = grid.draw(sampling.chains * sampling.draws, rng)
    draws = Draws(shape, parameters.values(points.reshape(*shape, -1)))
    nodes = parameters.constrain(rule.points)
    mean = rule.weights @ nodes
    sd = np.sqrt(rule.weights @ (nodes - mean) ** 2)
    interval = np.quantile(parameters.constrain(points), QUANTILES, axis=0)
    summary = _summary(form.cohort, form.kernel, [mean, sd, *interval])
    return Fit(form.cohort, posterior, draws, summary, form)


def by_empirical_bayes(form: ClosedForm, sampling: Sampling) -> Fit:
    """At the one value of eq. 19. With no free parameter, this is exact."""
    laplace_approximation(form)  # which refuses a table that breaks the model
    point = empirical_bayes(form)
    values = form.parameters.values(point)
    draws = Draws.constant(sampling, values)
    summary = summarise_estimates(values, form.cohort, form.kernel)
    return Fit(form.cohort, Posterior.at_point(form, point), draws, summary, form)


def by_nuts_under(
    prior: CovariancePrior,
    cohort: Cohort,
    kernel: Kernel,
    sampling: Sampling,
    rng: np.random.Generator,
) -> Fit:
    """Full Bayes under a prior of mu and Sigma that has no closed form."""
    from .nuts import sample_full  # PyMC is slow to import

    draws = sample_full(cohort, kernel, prior, sampling, rng)
    summary = summarise_draws(draws, cohort, kernel)
    return Fit(cohort, posterior_from_full_draws(draws, kernel), draws, summary)


def posterior_from_draws(draws: Draws, form: ClosedForm, laplace: Laplace) -> Posterior:
    """The closed form at draws of the kernel's parameters, with quadrature for their tails."""
    if not form.kernel.free:
        return Posterior.at_point(form, laplace.mode)
    drawn = Rule.of(form.parameters.points(draws.flat, draws.count))
    if form.parameters.size <= 2:
        grid = integrate(form, laplace)
        wide, levels = grid.rule, grid.levels()
    else:
        wide, levels = importance_sample(form, drawn)
    return Posterior.of_rules(form, with_tails(drawn, wide), wide, levels, sampled=True)


def posterior_from_full_draws(draws: Draws, kernel: Kernel) -> Posterior:
    """The normal density at each draw of mu, Sigma and the kernel's parameters."""
    return Posterior.single(Normal.of(kernel, draws.flat))


def with_mu_and_sigma(draws: Draws, form: ClosedForm, rng: np.random.Generator) -> Draws:
    """One exact draw of them, and of any slopes, at each draw of the kernel's parameters."""
    theta = draws.only(form.kernel.free)
    one = form.conditional({name: value[:1] for name, value in theta.flat.items()})
    parts = []
    for run in chunks(draws.count, cells_each=one.root.size, budget=1 << 23):
        if theta.is_constant:
            given = Conditional(*(np.repeat(part, run.stop - run.start, axis=0) for part in one))
        else:
            given = form.conditional({name: value[run] for name, value in theta.flat.items()})
        parts.append(given.draw(rng, form.cohort.n_slopes))
    return draws.with_flat({name: np.concatenate([p[name] for p in parts]) for name in parts[0]})


def with_slopes(fit: Fit) -> Fit:
    """With a row of the summary for each class, covariate and feature."""
    if not fit.cohort.n_slopes:
        return fit
    if "slopes" in fit.draws.variables:
        x = fit.draws.flat["slopes"]
        columns = [x.mean(0), x.std(0, ddof=1), *np.quantile(x, QUANTILES, axis=0)]
        columns += convergence(fit.draws.variables["slopes"])
    else:
        columns = _exact_slopes(fit.posterior)
    index = pd.Index(_names("slopes", SLOPES, fit.cohort), name="parameter")
    return fit.with_rows(
        pd.DataFrame(dict(zip(SUMMARY_COLUMNS, map(np.ravel, columns), strict=False)), index)
    )


def _exact_slopes(posterior: Posterior) -> list[Array]:
    """At each node a slope is a t. The quantiles are those of a t with the mixture's moments."""
    nodes = posterior.level(posterior.first_wide - 1)
    assert isinstance(nodes, Student)
    (_, slopes, root), q = nodes.regression(), nodes.n_slopes
    weights, dof = np.exp(nodes.log_weights[0]), nodes.dof[0, 0, :, None, None] - root.shape[-1] + 1
    mean = np.tensordot(weights, slopes[0], 1)
    by_covariate, by_feature = (nodes.whitener[0, ..., :q, :q] ** 2).sum(-2), (root[0] ** 2).sum(-1)
    within = np.einsum("j,jcq,jcf->cqf", weights, by_covariate, by_feature) / dof
    with np.errstate(divide="ignore"):  # so few targets leave no finite variance
        excess = dof / (dof - 2).clip(0)
    scale = np.sqrt(within + np.tensordot(weights, (slopes[0] - mean) ** 2, 1) / excess)
    return [mean, scale * np.sqrt(excess), *(mean + scale * stdtrit(dof, p) for p in QUANTILES)]


def warn_if_uninformed(cohort: Cohort, kernel: Kernel) -> None:
    """Tell the user where the kernel's posterior is only its prior."""
    if "scale" in kernel.free and not np.ptp(cohort.coords, axis=0).any():
        warn("All targets have the same coordinates, so the data say nothing about the scale.")
    unpaired = np.asarray(cohort.block_sizes.max(0) < 2)
    if kernel.free and (unpaired.any() if kernel.per_class else unpaired.all()):
        which = "one class" if unpaired.all() else f"class {listing(cohort.classes[unpaired])}"
        warn(
            f"No subject has two targets of {which}, so the data say nothing about their "
            "correlation, and it comes from the prior alone. Fix it, as in 'compound(rho=0.5)', "
            "or use the independent kernel."
        )


def summarise_draws(
    draws: Draws, cohort: Cohort, kernel: Kernel, also: Sequence[str] = ()
) -> pd.DataFrame:
    """With the sampler's diagnostics, and a warning if they are poor. `also` names scalars."""
    measured, names = check_draws(draws), [*kernel.free, *also]
    if not names:
        return _summary(cohort, kernel, [])
    x = np.column_stack([draws.flat[name].reshape(draws.count, -1) for name in names])
    ess, r_hat = np.column_stack([np.reshape(measured[name], (2, -1)) for name in names])
    columns = [x.mean(0), x.std(0, ddof=1), *np.quantile(x, QUANTILES, axis=0), ess, r_hat]
    return _summary(cohort, kernel, columns, also)


def summarise_estimates(values: Values, cohort: Cohort, kernel: Kernel) -> pd.DataFrame:
    """`values` holds the kernel's free parameters, then any scalars."""
    column = np.concatenate([np.empty(0), *map(np.ravel, values.values())])
    return _summary(cohort, kernel, [column], list(values)[len(kernel.free) :])


def _summary(
    cohort: Cohort, kernel: Kernel, columns: list[Array], also: Sequence[str] = ()
) -> pd.DataFrame:
    names = [each for name in kernel.free for each in _names(name, kernel.dims(name), cohort)]
    index = pd.Index([*names, *also], name="parameter")
    return pd.DataFrame(dict(zip(SUMMARY_COLUMNS, columns, strict=False)), index)


def _names(name: str, dims: tuple[str, ...], cohort: Cohort) -> list[str]:
    coords = coordinates(cohort)
    places = product(*(coords[dim] for dim in dims))
    return [f"{name}[{', '.join(map(str, where))}]" if where else name for where in places]
