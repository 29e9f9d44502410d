"""From a cohort to a posterior under effects, heavy tails or missing values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...data.arrays import Array, log_sum_exp
from ...data.cohort import Cohort
from ...inference._subsets import all_configurations
from ...inference.draws import Draws, Sampling
from ...inference.fit import Fit, summarise_draws, summarise_estimates
from ...inference.label_prior import LabelModel
from ...inference.posterior import Posterior
from ...inference.predictive import Predictive, Student
from ...models.closed_form import Conditional, Conjugate, ConjugatePrior, log_inverse_wishart
from ...models.kernels import Kernel
from ...models.priors import Values
from ...models.sums import Sums
from ..shrinkage import Shrunk, with_strength
from .estimate import Estimate, estimate
from .model import OF_VARIABLE, OUTLIER_PRIOR, MixedModel, effect_prior
from .predictive import Mixed, affordable_draws

# Which targets are outliers is summed over up to this many ways, and beyond that sampled.
MOST_PATTERNS = 256


@dataclass(frozen=True, kw_only=True)
class MixedFit(Fit):
    estimate: Estimate  # which gave the priors their scales

    is_separable = False

    def log_likelihoods(self, draws: Values) -> Array:
        """With the effects, the outliers and the missing values integrated out."""
        cohort, fitted = self.cohort, self.posterior.nodes
        nodes = Mixed.at(fitted.kernel, draws, getattr(fitted, "outliers", None))
        result, rng = np.empty((nodes.n_nodes, cohort.n_subjects)), np.random.default_rng(0)
        # Where only values are missing, the other subjects follow eq. 6, which is far quicker.
        is_plain = np.bincount(cohort.subjects, cohort.missing.any(1)) == 0
        is_plain &= not {"subject_covariance", "class_covariance", "stray_rate"} & set(draws)
        if is_plain.any():
            plain = cohort.take_subjects(np.flatnonzero(is_plain), keep_centre=True)
            result[:, is_plain] = Fit.log_likelihoods(replace(self, cohort=plain), draws)
        for batch in cohort.by_size:
            for subject, rows in zip(*batch.take(~is_plain[batch.groups]), strict=True):
                result[:, subject] = _log_likelihood(nodes, cohort, rows, rng)
        return result

    def _log_priors(self, draws: Values) -> dict[str, Array]:
        cohort, prior = self.estimate.winsorised, self.estimate.prior
        terms = prior.log_densities(prior.omega_for(cohort), cohort.design_sums, draws)
        for name in ("subject_covariance", "class_covariance"):
            if name in draws:
                terms[name] = log_inverse_wishart(draws[name], *effect_prior(cohort))
        if "stray_rate" in draws:
            terms["stray_rate"] = OUTLIER_PRIOR.log_density(draws["stray_rate"])
        return terms

    def replicates(
        self, cohort: Cohort, draws: Values, rng: np.random.Generator
    ) -> Iterator[Array]:
        """With new effects and new outliers."""
        owners = {"subject_covariance": cohort.subjects, "class_covariance": cohort.blocks}
        for k, drawn in enumerate(super().replicates(cohort, draws, rng)):
            for name, of_row in owners.items():
                if name in draws:
                    noise = rng.standard_normal((of_row.max() + 1, cohort.n_features))
                    drawn += noise[of_row] @ np.linalg.cholesky(draws[name][k]).T
            if (outliers := self.estimate.outliers) is not None:
                rows = rng.random(len(drawn)) < draws["stray_rate"][k]
                drawn[rows] = outliers.draw(cohort.labels[rows], rng)
            yield drawn


def fit_mixed(
    cohort: Cohort,
    assumed: MixedModel,
    sampling: Sampling,
    rng: np.random.Generator,
    *,
    by_nuts: bool,
    collapse: bool,
) -> Fit:
    """By NUTS, or else at the fast estimate."""
    found = estimate(cohort, assumed)
    if by_nuts:
        fit = _by_nuts(cohort, assumed, found, sampling, rng, collapse)
    else:
        fit = _at_estimate(cohort, assumed, found, sampling, rng)
    return with_strength(fit, found.prior) if isinstance(assumed.covariance_prior, Shrunk) else fit


def graph_around(cohort: Cohort, assumed: MixedModel, found: Estimate, collapse: bool) -> Any:
    """The PyMC model, whose Omega, scales and outliers come from the estimate."""
    from .pymc import mixed_model  # PyMC is slow to import

    if isinstance(assumed.covariance_prior, ConjugatePrior):
        assumed = assumed._replace(covariance_prior=found.prior)
    return mixed_model(
        cohort, assumed, found.winsorised, found.point, found.outliers, collapse=collapse
    )


def _at_estimate(
    cohort: Cohort,
    assumed: MixedModel,
    found: Estimate,
    sampling: Sampling,
    rng: np.random.Generator,
) -> Fit:
    point, kernel = found.point, assumed.kernel
    variables = {**point.values, "mu": point.mean, "Sigma": point.sigma}
    if assumed.subject_effect:
        variables["subject_covariance"] = point.subject
    if assumed.class_effect:
        variables["class_covariance"] = point.block
    if assumed.heavy_tails:
        variables["stray_rate"] = np.array(found.outlier_rate)
    one = {name: value[None] for name, value in variables.items()}
    draws = Draws.constant(sampling, variables)
    nodes: Predictive = Mixed.at(kernel, one, found.outliers)
    if assumed.is_separable:
        nodes = _closed_form(kernel, found, assumed)
        draws = draws.thinned(affordable_draws(*point.mean.shape) * 2)
        draws = draws.with_flat(nodes.draws(draws.count, rng))
    shown = {**point.values, **_scalars(one, cohort)}
    summary = summarise_estimates(shown, cohort, kernel)
    return MixedFit(cohort, Posterior.single(nodes), draws, summary, estimate=found)


def _closed_form(kernel: Kernel, found: Estimate, assumed: MixedModel) -> Student:
    """Where only values are missing, mu and Sigma are integrated given the expected sums."""
    point, prior = found.point, assumed.covariance_prior
    m = point.mean.shape[1]
    dof, scale = found.count + m - 1, found.count
    if isinstance(prior, Conjugate) and prior.omega is None:  # Omega follows the estimate
        dof = scale = found.count + prior.delta_for(m)
    root = np.linalg.cholesky(scale[:, None, None] * point.sigma)
    given = Conditional(found.weight[None], point.mean[None], root[None], dof[None])
    return Student.of(kernel, {k: v[None] for k, v in point.values.items()}, np.zeros(1), given)


def _by_nuts(
    cohort: Cohort,
    assumed: MixedModel,
    found: Estimate,
    sampling: Sampling,
    rng: np.random.Generator,
    collapse: bool,
) -> Fit:
    from ...inference.nuts import sample

    model, kernel = graph_around(cohort, assumed, found, collapse), assumed.kernel
    names = [n for n in (*kernel.free, *OF_VARIABLE, "stray_rate", "gram") if n in model.named_vars]
    is_known = isinstance(assumed.covariance_prior, ConjugatePrior)
    priors = [] if is_known else [each.name for each in model.free_RVs]
    # From starts further out, all targets could become outliers.
    draws = sample(model, names, sampling, rng, jitter=0.5, priors=priors)
    chosen = rng.permutation(draws.count)[: affordable_draws(*found.point.mean.shape)]
    nodes: Predictive | None = None
    if "gram" in names:  # mu and Sigma were integrated out
        winsorised, prior = found.winsorised, found.prior
        pseudo_data = prior.sums(
            prior.omega_for(winsorised), winsorised.design_sums, winsorised.class_means
        )
        given = Conditional.of(Sums(draws.flat["gram"], None), pseudo_data, winsorised.class_means)
        draws = draws.only(names[:-1]).with_flat(given.draw(rng))
        if assumed.is_separable:
            values = {name: draws.flat[name][chosen] for name in kernel.free}
            equal = np.full(len(chosen), -np.log(len(chosen)))
            some = Conditional(*(part[chosen] for part in given))
            nodes = Student.of(kernel, values, equal, some)
    if nodes is None:
        nodes = Mixed.at(
            kernel, {name: v[chosen] for name, v in draws.flat.items()}, found.outliers
        )
    scalars = _scalars(draws.flat, cohort)
    summary = summarise_draws(draws.with_flat(scalars), cohort, kernel, list(scalars))
    return MixedFit(cohort, Posterior.of_draws(nodes), draws, summary, estimate=found)


def _scalars(variables: dict[str, Array], cohort: Cohort) -> dict[str, Array]:
    """Each effect's share of the variance within classes, over all directions; the outliers'."""
    effects = {name: variables.get(f"{name}_covariance") for name in ("subject", "class")}
    present = {name: value for name, value in effects.items() if value is not None}
    total = sum(present.values(), np.einsum("c,dcfg->dfg", cohort.class_rates, variables["Sigma"]))
    shares = {
        f"{name}_share": np.linalg.solve(total, value).diagonal(axis1=1, axis2=2).mean(1)
        for name, value in present.items()
    }
    return shares | {name: v for name, v in variables.items() if name == "stray_rate"}


def _log_likelihood(nodes: Mixed, cohort: Cohort, rows: Array, rng: np.random.Generator) -> Array:
    """Of the subject with these rows, at each node."""
    no_terms = LabelModel().terms(cohort.positions[rows], cohort.n_classes)
    updates, labels = nodes.updates(cohort, rows, no_terms), cohort.labels[rows].astype(np.int8)
    chances = updates.outlier_proposal
    if 0 < len(chances) <= np.log2(MOST_PATTERNS):
        patterns = all_configurations(len(chances), 2).astype(bool)
        log_weights = np.log(np.where(patterns, chances, 1 - chances)).sum(1)
    else:
        patterns = rng.random((MOST_PATTERNS if len(chances) else 1, len(chances))) < chances
        log_weights = np.full(len(patterns), -np.log(len(patterns)))
    which = np.arange(nodes.n_nodes).repeat(len(patterns))
    particles = np.tile(labels, (len(which), 1)), np.tile(patterns, (nodes.n_nodes, 1)).copy()
    densities = updates.sweep(*particles, which, np.arange(0), updates.label_proposal, 1.0, rng)
    proposed = updates.label_proposal[np.arange(len(rows)), labels].sum()
    return np.asarray(log_sum_exp(densities.reshape(nodes.n_nodes, -1) + log_weights) + proposed)
