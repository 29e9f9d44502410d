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
from ...models.closed_form import ClosedForm, Conjugate
from ...models.effects import EFFECT_STRENGTH, Point, effect_target
from ...models.marginal import Marginal
from ...models.priors import REACH
from ...models.shrinkage import Shrunk, pooled_target, toward
from ...models.slopes import Slopes, block_squares
from ...models.specification import Specification
from ...models.strays import STRAY_PRIOR, WIDTH, as_strays, robust_classes, tamed
from ...models.students import Students
from ..peak import maximise

MOST_ROUNDS = 40
PRIOR_WEIGHT = 0.1  # of the kernel's prior: as in eq. 19 the data decide, unless they say nothing

# The log likelihood has settled once a round gains less than this, and this for each target.
SETTLED_WITHIN = 0.02
SETTLED_FOR_EACH = {"normal": 1e-5, "heavy": 5e-4}  # strays can drift for long, to little effect


@dataclass(frozen=True)
class Estimate:
    point: Point
    tame: Cohort  # without missing values or, under heavy tails, wild ones: for scales and priors
    prior: Conjugate  # of mu and Sigma, with its Omega settled
    weight: Array  # (classes,): the effective number of targets, for the mean
    count: Array  # and for the covariance, with the prior's
    strays: Students | None
    stray_rate: float


def estimate(cohort: Cohort, specification: Specification) -> Estimate:
    search, previous = _Search(cohort, specification), -np.inf
    each = SETTLED_FOR_EACH[specification.tails]
    for number in progress(range(MOST_ROUNDS), "Estimating"):
        stop_if_abandoned()
        of_strays = search.weigh_strays()
        if number < _kernel_moves(cohort, specification):
            search.move_kernel()
        for _ in range(2 if specification.heavy_tails and not specification.effects else 4):
            height = search.step() + of_strays
        if abs(height - previous) < SETTLED_WITHIN + each * len(cohort.index):
            break
        previous = height
    return search.result()


def _kernel_moves(cohort: Cohort, specification: Specification) -> float:
    """Each is dozens of steps' work, and on a wide table would only follow Sigma's noise."""
    n, m = cohort.features.shape
    return 0 if specification.is_separable and n < 5 * m else max(2e8 / (n * m**3), 3)


class _Search:
    def __init__(self, cohort: Cohort, specification: Specification) -> None:
        self.cohort, self.specification = cohort, specification
        self.marginal = Marginal(cohort, specification.kernel)
        self.parameters = specification.kernel.parameters_for(cohort)
        self.theta, self.weights = self.parameters.centre, np.ones(len(cohort.index))
        self.tame = cohort.filled_by_class()
        check_spread(self.tame)
        self.strays, self.stray_rate = None, 0.0
        if specification.heavy_tails:
            classes = robust_classes(cohort)
            self.strays, self.stray_rate = as_strays(classes), STRAY_PRIOR.typical
            self.tame, self.weights = tamed(cohort, classes)
            own = np.arange(len(cohort.index)), cohort.labels
            self.as_stray = self.strays.log_density(cohort.features)[own]

        prior, m = specification.covariance_prior, cohort.n_features
        self.given = prior if isinstance(prior, Conjugate) else Conjugate()
        self.strength, self.omega = 0.0, np.zeros((m, m))
        if isinstance(prior, Shrunk):
            self.strength = prior.strength_for(self.tame, specification.kernel)
        elif self.given.omega is not None:
            self.strength = self.given.delta_for(m) - m + 1
            self.omega = self.given.omega_for(self.tame)
        else:
            check_covariances(self.tame)
        if specification.is_separable and self.parameters.size:  # start from the filled table's
            given = Shrunk(self.strength) if isinstance(prior, Shrunk) else self.given
            form = ClosedForm(self.tame, specification.kernel, given)
            self.theta = maximise(form.log_posterior, self.theta, roughly=True)
        self.effect = effect_target(self.tame)
        counts = cohort.class_counts - 1.0
        self.point = Point(
            self.tame.class_means,
            self._sigma(self.tame.class_covariances * counts[:, None, None], counts),
            self.effect * specification.subject_effect,
            self.effect * specification.class_effect,
            self.parameters.values(self.theta),
        )

    def step(self) -> float:
        """Move the means and covariances; return the log likelihood from before."""
        point, (k, m) = self.point, self.point.mean.shape
        slopes, height = self.marginal.slopes(point, self.weights)
        if not np.isfinite(height):
            form = ClosedForm(self.tame, self.specification.kernel, Shrunk(1))
            raise form.singular_subject({name: v[None] for name, v in point.values.items()})
        self.information = np.einsum("cfcg->cfg", slopes.information)
        factor = cho_factor(self._of_means(slopes))
        mean = point.mean + cho_solve(factor, slopes.scores.sum(0).ravel()).reshape(k, m)
        scatter, count = _pseudo_data(point.sigma, slopes.observed, slopes.expected)
        sigma = self._sigma(scatter, np.maximum(count - 1, 0))
        subject, block = self._effects(slopes)
        self.point = Point(mean, sigma, subject, block, point.values)
        return height

    def _of_means(self, slopes: Slopes) -> Array:
        """Their precision. The ridge holds a class all of whose targets have become strays."""
        ridge = 1e-6 * block_diag(*np.linalg.inv(self.point.sigma))
        return np.asarray(slopes.information.reshape(ridge.shape) + ridge)

    def _sigma(self, scatter: Array, count: Array) -> Array:
        if self.strays is not None:  # or the normal part could close in on tied values
            scatter, count = scatter + 2 * self.strays.scale / WIDTH**2, count + 2
        if self.specification.is_shrunk:
            self.omega = self.strength * pooled_target(scatter, count)
        self.count = count + self.strength
        return np.asarray((scatter + self.omega) / self.count[:, None, None])

    def _effects(self, slopes: Slopes) -> list[Array]:
        by_subject, covariances = slopes.scores.sum(1), []
        for covariance, observed, expected in [
            (self.point.subject, by_subject.T @ by_subject, slopes.information.sum((0, 2))),
            (self.point.block, block_squares(slopes.scores).sum(0), self.information.sum(0)),
        ]:
            if covariance.any():
                scatter, count = _pseudo_data(covariance, observed, expected)
                covariance = (scatter + EFFECT_STRENGTH * self.effect) / (count + EFFECT_STRENGTH)
            covariances.append(covariance)
        return covariances

    def weigh_strays(self) -> float:
        """Let each target count by its probability of being no stray.

        Returns what the strays add to a lower bound of the log likelihood.
        """
        if self.strays is None:
            return 0.0
        odds = self.marginal.given_the_others(self.point, self.weights) - self.as_stray
        prior = STRAY_PRIOR
        for _ in range(20):
            self.weights = expit(odds - logit(self.stray_rate))
            strays = (1 - self.weights).sum()
            self.stray_rate = (strays + prior.alpha) / (len(odds) + prior.alpha + prior.beta)
        doubts = 1 - self.weights
        surprise = rel_entr(doubts, self.stray_rate) + rel_entr(self.weights, 1 - self.stray_rate)
        return float(doubts @ self.as_stray - surprise.sum())

    def move_kernel(self) -> None:
        """Together with the size of Sigma, which the data tie closely to the correlation."""
        if not self.parameters.size:
            return
        sigma, parameters = self.point.sigma, self.parameters

        def at(x: Array) -> Point:
            return self.point._replace(sigma=sigma * np.exp(x[0]), values=parameters.values(x[1:]))

        def depth(x: Array) -> float:
            slopes, height = self.marginal.slopes(at(x), self.weights)
            height -= (
                np.linalg.slogdet(self._of_means(slopes)).logabsdet / 2
            )  # mu is integrated out
            each = -(height + PRIOR_WEIGHT * parameters.log_prior(x[1:])) / len(self.weights)
            return float(each) if np.isfinite(each) else 1e6

        bounds = [(-5, 5), *((x - REACH / 2, x + REACH / 2) for x in parameters.centre)]
        options = {"maxiter": 8, "eps": 1e-6, "ftol": 0, "gtol": 0.1 / len(self.weights)}
        found = minimize(depth, np.r_[0, self.theta], bounds=bounds, options=options).x
        self.point, self.theta = at(found), found[1:]

    def result(self) -> Estimate:
        point, m, prior = self.point, self.cohort.n_features, self.given
        if self.specification.is_shrunk:
            prior = toward(self.omega / self.strength, self.strength)
        elif prior.omega is None and m > 1:  # as eq. 18
            prior = replace(prior, omega=prior.delta_for(m) * point.sigma)
        weight = np.einsum("cfg,cfg->c", point.sigma, self.information) / m
        return Estimate(point, self.tame, prior, weight, self.count, self.strays, self.stray_rate)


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
