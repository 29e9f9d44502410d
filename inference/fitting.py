"""From a cohort to a posterior, by NUTS, quadrature or empirical Bayes."""

from types import ModuleType
from typing import Any

import numpy as np

from ..data.cohort import Cohort
from ..data.errors import listing, warn
from ..models.closed_form import ClosedForm, ConjugatePrior
from ..models.kernels import Kernel
from ..models.specification import Specification
from . import summaries
from .draws import Draws, Sampling
from .fitted import Fit
from .label_fitting import with_label_model
from .peak import Peak, maximise, posterior_peak, require_positive_definite
from .posterior import Posterior
from .quadrature import importance_sample, integrate
from .rules import Rule, with_tails
from .separable import Normal


def fit(
    cohort: Cohort,
    specification: Specification,
    method: str,
    sampling: Sampling,
    rng: np.random.Generator,
    *,
    collapse: bool = True,
) -> Fit:
    """The labels and the features given them share no parameter, so each is fitted on its own."""
    specification.check(method, cohort)
    _warn_if_uninformed(cohort, specification.kernel)
    if specification.is_separable and cohort.is_complete:
        found = _fit_separable(cohort, specification, method, sampling, rng, collapse)
    else:
        from .mixed.fitting import fit_mixed  # and with it numba, which is slow to import

        found = fit_mixed(cohort, specification, method, sampling, rng, collapse)
    if specification.label_prior == "rates":
        return found
    return with_label_model(found, cohort, specification.label_prior, method, sampling, rng)


def graph(cohort: Cohort, specification: Specification, *, collapse: bool = True) -> Any:
    from ..models.pymc import collapsed_model, full_model
    from .mixed.estimate import estimate
    from .mixed.fitting import graph_around

    specification.check("nuts", cohort)
    kernel, prior = specification.kernel, specification.covariance_prior
    if not (specification.is_separable and cohort.is_complete):
        return graph_around(cohort, specification, estimate(cohort, specification), collapse)
    if collapse and isinstance(prior, ConjugatePrior):
        return collapsed_model(cohort, kernel, prior)
    return full_model(cohort, kernel, prior)


def _fit_separable(
    cohort: Cohort,
    specification: Specification,
    method: str,
    sampling: Sampling,
    rng: np.random.Generator,
    collapse: bool,
) -> Fit:
    kernel, prior = specification.kernel, specification.covariance_prior
    if not isinstance(prior, ConjugatePrior):
        draws = _nuts().sample_full(cohort, specification, sampling, rng)
        summary = summaries.of_draws(draws, cohort, kernel)
        return Fit(posterior_from_full_draws(draws, kernel), draws, summary, None)

    form = ClosedForm(cohort, kernel, prior, empirical=method == "empirical")
    peak = posterior_peak(form)
    if method == "empirical" or not (kernel.free or (method == "nuts" and not collapse)):
        found = _at_best_point(form, sampling)
    elif method == "quadrature":
        found = _by_quadrature(form, peak, sampling, rng)
    else:
        if collapse:
            draws = _nuts().sample_collapsed(form, peak, sampling, rng)
        else:
            draws = _nuts().sample_full(cohort, Specification(kernel, form.prior), sampling, rng)
        summary = summaries.of_draws(draws, cohort, kernel)
        found = Fit(posterior_from_draws(draws, form, peak), draws, summary, form)
    return found.with_strength(form.prior) if specification.is_shrunk else found


def posterior_from_draws(draws: Draws, form: ClosedForm, peak: Peak) -> Posterior:
    """The closed form at draws of the kernel's parameters, with quadrature for their tails."""
    if not form.kernel.free:
        return Posterior.at_point(form, peak.point)
    drawn = Rule.of(form.parameters.points(draws.flat, draws.count))
    if form.parameters.size <= 2:
        grid = integrate(form, peak)
        wide, levels = grid.rule, grid.levels()
    else:
        wide, levels = importance_sample(form, drawn)
    return Posterior.of(form, with_tails(drawn, wide), wide, levels, sampled=True)


def posterior_from_full_draws(draws: Draws, kernel: Kernel) -> Posterior:
    flat = draws.flat
    values = {name: flat[name] for name in kernel.free}
    return Posterior.single(Normal.of(kernel, values, flat["mu"], flat["Sigma"]))


def _nuts() -> ModuleType:
    from . import nuts  # and with it PyMC, which the other methods do without

    return nuts


def _at_best_point(form: ClosedForm, sampling: Sampling) -> Fit:
    """Empirical Bayes (eq. 19, `paper.empirical_rho`): the prior sets only the range searched."""
    parameters = form.parameters
    point = maximise(lambda at: form.log_evidence(parameters.values(at)), parameters.centre)
    require_positive_definite(form, point[None])
    values = parameters.values(point)
    if (~parameters.bounded & (point - parameters.centre > 8)).any():
        warn(
            "The correlation does not fall with distance, so the scale has no finite estimate. "
            "The compound kernel says the same more simply."
        )
    draws = Draws.constant(sampling, values)
    summary = summaries.of_estimates(values, form.cohort, form.kernel)
    return Fit(Posterior.at_point(form, point), draws, summary, form)


def _by_quadrature(
    form: ClosedForm, peak: Peak, sampling: Sampling, rng: np.random.Generator
) -> Fit:
    grid, parameters = integrate(form, peak), form.parameters
    rule, shape = grid.rule, (sampling.chains, sampling.draws)
    points = grid.draw(sampling.chains * sampling.draws, rng)
    draws = Draws(shape, parameters.values(points.reshape(*shape, -1)))
    summary = summaries.of_rule(form, rule, points)
    return Fit(Posterior.of(form, rule, rule, grid.levels(), sampled=False), draws, summary, form)


def _warn_if_uninformed(cohort: Cohort, kernel: Kernel) -> None:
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
