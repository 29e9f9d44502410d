"""From a cohort to a posterior, by NUTS, quadrature or empirical Bayes."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np
import pandas as pd

from ..data.cohort import Cohort
from ..data.errors import listing, warn
from ..models.closed_form import ClosedForm
from ..models.conjugate import Conjugate
from ..models.kernels import Kernel
from ..models.specification import Specification
from . import summaries
from .draws import Draws, Sampling
from .peak import Peak, maximise, posterior_peak, require_positive_definite
from .posterior import Posterior
from .predictive import Normal
from .quadrature import importance_sample, integrate
from .rules import Rule, with_tails


@dataclass(frozen=True)
class Fit:
    posterior: Posterior
    draws: Draws  # of the kernel's parameters; of mu and Sigma too if NUTS sampled them
    summary: pd.DataFrame
    form: ClosedForm | None


def fit(
    cohort: Cohort,
    specification: Specification,
    method: str,
    sampling: Sampling,
    rng: np.random.Generator,
    *,
    collapse: bool = True,
) -> Fit:
    specification.check(method, cohort)
    kernel, prior = specification.kernel, specification.covariance_prior
    _warn_if_uninformed(cohort, kernel)
    if not isinstance(prior, Conjugate):
        draws = _nuts().sample_full(cohort, specification, sampling, rng)
        summary = summaries.of_draws(draws, cohort, kernel)
        return Fit(posterior_from_full_draws(draws, kernel), draws, summary, None)

    form = ClosedForm(cohort, kernel, prior, empirical=method == "empirical")
    peak = posterior_peak(form)
    if method == "nuts" and not collapse:
        draws = _nuts().sample_full(cohort, specification, sampling, rng)
    elif method == "empirical" or not kernel.free:
        return _at_best_point(form, sampling)
    elif method == "quadrature":
        return _by_quadrature(form, peak, sampling, rng)
    else:
        draws = _nuts().sample_collapsed(form, peak, sampling, rng)
    summary = summaries.of_draws(draws, cohort, kernel)
    return Fit(posterior_from_draws(draws, form, peak), draws, summary, form)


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
    """Empirical Bayes (eq. 19): the prior sets only the range that is searched."""
    parameters, shape = form.parameters, (sampling.chains, sampling.draws)
    point = maximise(lambda at: form.log_evidence(parameters.values(at)), parameters.centre)
    require_positive_definite(form, point[None])
    values = parameters.values(point)
    if (~parameters.bounded & (point - parameters.centre > 8)).any():
        warn(
            "The correlation does not fall with distance, so the scale has no finite estimate. "
            "The compound kernel says the same more simply."
        )
    draws = Draws(shape, {k: np.broadcast_to(v, shape + v.shape) for k, v in values.items()})
    summary = summaries.of_point(form, point)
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
