"""The paper's model where some training labels are blank, by multiple imputation.

Labels and parameters are drawn in turn (Tanner and Wong 1987). A few of the completed cohorts are
then fitted as the user asked, and their draws pooled, so the posterior allows for the blanks.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.cohort import Cohort, PartialCohort
from ..data.errors import held_warnings, progress
from ..extensions.blank_labels import with_drawn_labels
from ..extensions.effects.predictive import Mixed, affordable_draws
from ..extensions.missing import WithMissingValues
from ..inference.draws import Draws, Sampling
from ..inference.fit import Fit, with_mu_and_sigma
from ..inference.posterior import Posterior
from ..inference.predictive import Normal, Predictive, Separable
from ..models.closed_form import Conjugate
from .specification import Specification, fit

WARM_UP = 20
IMPUTATIONS = 5
STEPS_BETWEEN = 4


class ImputedFit(Fit):
    """Its cohort is the last that was completed."""

    has_log_likelihood = False


def fit_by_imputation(
    cohort: PartialCohort,
    specification: Specification,
    fit_to: Callable[[Cohort, Specification], Fit],
    rng: np.random.Generator,
) -> tuple[Fit, Array]:
    """The fit, and the class rates among all targets. With no blank, that is one plain fit."""
    if isinstance(cohort, Cohort):
        return fit_to(cohort, specification), cohort.class_rates
    cohort = cohort.for_drawing()
    completed, fits, rates = cohort.labelled, [], []
    for step in progress(range(WARM_UP + (IMPUTATIONS - 1) * STEPS_BETWEEN + 1), "Imputing labels"):
        with held_warnings():  # the fits that are kept say the same
            drawn = WithMissingValues(_at_a_draw(completed, specification, rng))
        completed = with_drawn_labels(cohort, drawn, rng.dirichlet(completed.class_counts), rng)
        rates.append(completed.class_rates)
        if step >= WARM_UP and (step - WARM_UP) % STEPS_BETWEEN == 0:
            fits.append(fit_to(completed, specification))
    return _pooled(fits, specification, rng), np.mean(rates[WARM_UP:], axis=0)


def _at_a_draw(cohort: Cohort, specification: Specification, rng: np.random.Generator) -> Posterior:
    """Of mu and Sigma where they have a closed form; else at the fast estimate."""
    if specification.obstacle("empirical", cohort):
        specification = replace(specification, covariance_prior=Conjugate(), model=None)
    method = specification.fastest_method(cohort)
    method = "empirical" if method == "nuts" else method
    posterior = fit(cohort, specification, method, Sampling(10, chains=1), rng).posterior
    if not isinstance(nodes := posterior.level(-1), Separable):
        return posterior
    one = Posterior.single(Normal.of(nodes.kernel, nodes.draws(1, rng)))
    return replace(one, label_model=posterior.label_model)


def _pooled(fits: list[Fit], specification: Specification, rng: np.random.Generator) -> Fit:
    """Shuffled or averaged: the difference between two imputations would give targets' rows."""
    last, kernel = fits[-1], specification.kernel
    most = affordable_draws(*last.cohort.class_means.shape)
    each = [own.draws.thinned(2 * most) for own in fits]
    each = [draws.only(k for k in draws.variables if k not in last.own_dims) for draws in each]
    each = [
        draws
        if "mu" in draws.variables or own.form is None
        else with_mu_and_sigma(draws, own.form, rng)
        for draws, own in zip(each, fits, strict=True)
    ]
    shape = each[0].shape
    picks = rng.integers(len(fits), size=shape), *np.indices(shape)
    variables = {}
    for name in each[0].variables:
        values = np.array([draws.variables[name] for draws in each])
        variables[name] = values.mean(0) if each[0].only([name]).is_constant else values[picks]
    statistics = {k: np.array([d.statistics[k] for d in each])[picks] for k in each[0].statistics}
    draws = Draws(shape, variables, statistics, each[0].spacing)

    chosen = rng.permutation(draws.count)[: 1 if draws.is_constant else most]
    flat = {name: values[chosen] for name, values in draws.flat.items()}
    nodes: Predictive = Mixed.at(kernel, flat, getattr(last.posterior.nodes, "outliers", None))
    if specification.is_separable:
        nodes = Normal.of(kernel, flat)
    posterior = Posterior.single(nodes) if draws.is_constant else Posterior.of_draws(nodes)
    posterior = replace(posterior, label_model=last.posterior.label_model)
    return ImputedFit(
        last.cohort, posterior, draws, _by_rubins_rules([own.summary for own in fits])
    )


def _by_rubins_rules(summaries: list[pd.DataFrame]) -> pd.DataFrame:
    by_parameter = pd.concat(summaries).groupby(level=0, sort=False)
    pooled: pd.DataFrame = by_parameter.mean()
    if "sd" in pooled:
        between = (1 + 1 / len(summaries)) * by_parameter["mean"].var()
        pooled["sd"] = np.sqrt(pooled["sd"] ** 2 + between)
        # About the ends for the mixture of the posteriors, and within a parameter's range.
        pooled["5%"], pooled["95%"] = (
            by_parameter["5%"].quantile(0.25),
            by_parameter["95%"].quantile(0.75),
        )
    if "r_hat" in pooled:
        pooled["r_hat"] = by_parameter["r_hat"].max()
    return pooled
