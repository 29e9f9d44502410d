"""The fast estimate of a model with effects, heavy tails or missing values.

It is expectation-maximisation with the longest step that keeps each covariance positive definite.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.special import expit, logit, rel_entr

from ...data.arrays import Array, stop_if_abandoned
from ...data.checks import check_covariances, check_spread
from ...data.cohort import Cohort
from ...data.errors import InputError, progress
from ...inference.empirical import maximise
from ...models.closed_form import ClosedForm, Conjugate
from ...models.priors import REACH
from ..shrinkage import Shrunk, pooled_target, toward
from ..students import Students
from .marginal import Gradient, Marginal, block_squares
from .model import (
    EFFECT_STRENGTH,
    OUTLIER_PRIOR,
    OUTLIER_WIDTH,
    MixedModel,
    Point,
    effect_target,
    outlier_density,
    robust_classes,
    winsorise,
)

MOST_ROUNDS = 40
PRIOR_WEIGHT = 0.1  # of the kernel's prior: as in eq. 19 the data decide, unless they say nothing

# The log likelihood has converged once a round gains less than this, and this for each target.
CONVERGED_WITHIN = 0.02
CONVERGED_FOR_EACH = 1e-5
CONVERGED_WITH_OUTLIERS = 5e-4  # they drift for long, to little effect


@dataclass(frozen=True)
class Estimate:
    point: Point
    winsorised: Cohort  # without gaps or, under heavy tails, outlying values: it sets the priors
    prior: Conjugate  # of mu and Sigma, with its final Omega
    weight: Array  # (classes,): the effective number of targets, for the mean
    count: Array  # and for the covariance, with the prior's
    outliers: Students | None
    outlier_rate: float


def estimate(cohort: Cohort, assumed: MixedModel) -> Estimate:
    search, previous = _Search(cohort, assumed), -np.inf
    each = CONVERGED_WITH_OUTLIERS if assumed.heavy_tails else CONVERGED_FOR_EACH
    has_effects = assumed.subject_effect or assumed.class_effect
    for number in progress(range(MOST_ROUNDS), "Estimating"):
        stop_if_abandoned()
        of_outliers = search.weigh_outliers()
        if number < _kernel_moves(cohort, assumed):
            search.move_kernel()
        for _ in range(2 if assumed.heavy_tails and not has_effects else 4):
            log_density = search.step() + of_outliers
        if abs(log_density - previous) < CONVERGED_WITHIN + each * len(cohort.index):
            break
        previous = log_density
    return search.result()


def _kernel_moves(cohort: Cohort, assumed: MixedModel) -> float:
    """Each is dozens of steps' work, and on a wide table would only follow Sigma's noise."""
    n, m = cohort.features.shape
    return 0 if assumed.is_separable and n < 5 * m else max(2e8 / (n * m**3), 3)


class _Search:
    def __init__(self, cohort: Cohort, assumed: MixedModel) -> None:
        self.cohort, self.assumed = cohort, assumed
        self.marginal = Marginal(cohort, assumed.kernel)
        self.parameters = assumed.kernel.parameters_for(cohort)
        self.theta, self.weights = self.parameters.centre, np.ones(len(cohort.index))
        self.winsorised = cohort.filled_by_class()
        check_spread(self.winsorised)
        self.outliers, self.outlier_rate = None, 0.0
        if assumed.heavy_tails:
            classes = robust_classes(cohort)
            self.outliers, self.outlier_rate = outlier_density(classes), OUTLIER_PRIOR.typical
            self.winsorised, self.weights = winsorise(cohort, classes)
            own = np.arange(len(cohort.index)), cohort.labels
            self.as_outlier = self.outliers.log_density(cohort.features)[own]

        prior, m = assumed.covariance_prior, cohort.n_features
        self.given = prior if isinstance(prior, Conjugate) else Conjugate()
        self.strength, self.omega = 0.0, np.zeros((m, m))
        if isinstance(prior, Shrunk):
            self.strength = prior.strength_for(self.winsorised, assumed.kernel)
        elif self.given.omega is not None:
            self.strength = self.given.delta_for(m) - m + 1
            self.omega = self.given.omega_for(self.winsorised)
        else:
            check_covariances(self.winsorised)
        if assumed.is_separable and self.parameters.size:  # start from the filled table's
            given = Shrunk(self.strength) if isinstance(prior, Shrunk) else self.given
            form = ClosedForm(self.winsorised, assumed.kernel, given)
            self.theta = maximise(form.log_posterior, self.theta, roughly=True)
        self.effect = effect_target(self.winsorised)
        counts = cohort.class_counts - 1.0
        self.point = Point(
            self.winsorised.class_means,
            self._sigma(self.winsorised.class_covariances * counts[:, None, None], counts),
            self.effect * assumed.subject_effect,
            self.effect * assumed.class_effect,
            self.parameters.values(self.theta),
        )

    def step(self) -> float:
        """Move the means and covariances; return the log likelihood from before."""
        point, (k, m) = self.point, self.point.mean.shape
        gradient, log_density = self.marginal.gradient(point, self.weights)
        if not np.isfinite(log_density):
            form = ClosedForm(self.winsorised, self.assumed.kernel, Shrunk(1))
            raise form.singular_subject({name: v[None] for name, v in point.values.items()})
        self.information = np.einsum("cfcg->cfg", gradient.information)
        factor = cho_factor(self._of_means(gradient))
        mean = point.mean + cho_solve(factor, gradient.scores.sum(0).ravel()).reshape(k, m)
        scatter, count = _pseudo_data(point.sigma, gradient.observed, gradient.expected)
        sigma = self._sigma(scatter, np.maximum(count - 1, 0))
        subject, block = self._effects(gradient)
        self.point = Point(mean, sigma, subject, block, point.values)
        return log_density

    def _of_means(self, gradient: Gradient) -> Array:
        """Their precision. The ridge holds a class all of whose targets have become outliers."""
        ridge = 1e-6 * block_diag(*np.linalg.inv(self.point.sigma))
        return np.asarray(gradient.information.reshape(ridge.shape) + ridge)

    def _sigma(self, scatter: Array, count: Array) -> Array:
        if self.outliers is not None:  # or the normal part could close in on tied values
            scatter, count = scatter + 2 * self.outliers.scale / OUTLIER_WIDTH**2, count + 2
        if isinstance(self.assumed.covariance_prior, Shrunk):
            self.omega = self.strength * pooled_target(scatter, count)
        self.count = count + self.strength
        return np.asarray((scatter + self.omega) / self.count[:, None, None])

    def _effects(self, gradient: Gradient) -> list[Array]:
        by_subject, covariances = gradient.scores.sum(1), []
        for covariance, observed, expected in [
            (self.point.subject, by_subject.T @ by_subject, gradient.information.sum((0, 2))),
            (self.point.block, block_squares(gradient.scores).sum(0), self.information.sum(0)),
        ]:
            if covariance.any():
                scatter, count = _pseudo_data(covariance, observed, expected)
                covariance = (scatter + EFFECT_STRENGTH * self.effect) / (count + EFFECT_STRENGTH)
            covariances.append(covariance)
        return covariances

    def weigh_outliers(self) -> float:
        """Let each target count by its probability of being no outlier.

        Returns what the outliers add to a lower bound of the log likelihood.
        """
        if self.outliers is None:
            return 0.0
        odds = self.marginal.given_the_others(self.point, self.weights) - self.as_outlier
        prior = OUTLIER_PRIOR
        for _ in range(20):
            self.weights = expit(odds - logit(self.outlier_rate))
            outliers = (1 - self.weights).sum()
            self.outlier_rate = (outliers + prior.alpha) / (len(odds) + prior.alpha + prior.beta)
        chances, rate = 1 - self.weights, self.outlier_rate
        divergence = rel_entr(chances, rate) + rel_entr(self.weights, 1 - rate)
        return float(chances @ self.as_outlier - divergence.sum())

    def move_kernel(self) -> None:
        """Together with the size of Sigma, which the data tie closely to the correlation."""
        if not self.parameters.size:
            return
        sigma, parameters = self.point.sigma, self.parameters

        def at(x: Array) -> Point:
            return self.point._replace(sigma=sigma * np.exp(x[0]), values=parameters.values(x[1:]))

        def objective(x: Array) -> float:
            gradient, log_density = self.marginal.gradient(at(x), self.weights)
            # mu is integrated out
            log_density -= np.linalg.slogdet(self._of_means(gradient)).logabsdet / 2
            each = -(log_density + PRIOR_WEIGHT * parameters.log_prior(x[1:])) / len(self.weights)
            return float(each) if np.isfinite(each) else 1e6

        bounds = [(-5, 5), *((x - REACH / 2, x + REACH / 2) for x in parameters.centre)]
        options = {"maxiter": 8, "eps": 1e-6, "ftol": 0, "gtol": 0.1 / len(self.weights)}
        found = minimize(objective, np.r_[0, self.theta], bounds=bounds, options=options).x
        self.point, self.theta = at(found), found[1:]

    def result(self) -> Estimate:
        point, m, prior = self.point, self.cohort.n_features, self.given
        if isinstance(self.assumed.covariance_prior, Shrunk):
            prior = toward(self.omega / self.strength, self.strength)
        elif prior.omega is None and m > 1:  # as eq. 18
            prior = replace(prior, omega=prior.delta_for(m) * point.sigma)
        weight = np.einsum("cfg,cfg->c", point.sigma, self.information) / m
        return Estimate(
            point, self.winsorised, prior, weight, self.count, self.outliers, self.outlier_rate
        )


def _pseudo_data(covariance: Array, observed: Array, expected: Array) -> tuple[Array, Array]:
    """A scatter and a count whose ratio is the next estimate of a covariance."""
    try:
        root = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise InputError(
            "The effects leave no variation in some direction: within subjects, features repeat "
            "or follow from one another. Leave out what is redundant (exclude=, --exclude)."
        ) from None
    count = np.linalg.eigvalsh(root.mT @ expected @ root)[..., -1]
    scatter = count[..., None, None] * covariance + covariance @ (observed - expected) @ covariance
    return (scatter + scatter.mT) / 2, count
