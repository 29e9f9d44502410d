"""What a model of the features may add to the paper's, and the priors of those additions.

A target of class c in subject i is mu_c + a_i + b_ic + e, where the subject effect a is N(0, T),
the class-in-subject effect b is N(0, B), and e is the paper's matrix normal.

Under heavy tails a few targets are outliers, which have nothing to do with the rest of their
subject. An outlier is a Student t about its class, twice as wide as the bulk of the targets. Like
the paper's Omega, that density is taken from the training table; their share is a parameter.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...data.arrays import Array
from ...data.cohort import Cohort, Targets
from ...models.closed_form import MU, SIGMA, SLOPES, CovariancePrior
from ...models.kernels import Kernel
from ...models.priors import Beta, Values
from ..shrinkage import pooled_covariance, pooled_target
from ..students import Students

# T and B are inverse Wishart, with this share of the pooled covariance as their mean, and with the
# weight of this many subjects.
EFFECT_SHARE = 0.2
EFFECT_STRENGTH = 2.0

EFFECT = ("feature", "other_feature")
OF_VARIABLE = {
    "mu": MU,
    "slopes": SLOPES,
    "Sigma": SIGMA,
    "subject_covariance": EFFECT,
    "class_covariance": EFFECT,
}

OUTLIER_PRIOR = Beta(1, 9)
OUTLIER_DOF = 4.0
OUTLIER_WIDTH = 2.0
STEPS = 12
WINSORISED = 0.01  # the probability of lying further out than a winsorised target

MOST_DENSE_VALUES = 300  # of a subject whose covariance is written out


class MixedModel(NamedTuple):
    kernel: Kernel
    covariance_prior: CovariancePrior
    subject_effect: bool
    class_effect: bool
    heavy_tails: bool

    @property
    def is_separable(self) -> bool:
        """Whether it is the paper's model, and only has values missing."""
        return not (self.subject_effect or self.class_effect or self.heavy_tails)


class Point(NamedTuple):
    """One value of all parameters. An effect that the model lacks has a covariance of zeros."""

    mean: Array  # (classes, features)
    sigma: Array  # (classes, features, features)
    subject: Array  # T
    block: Array  # B
    values: Values  # of the kernel


def check_dense_sizes(targets: Targets, kernel: Kernel, among: Array | slice = slice(None)) -> None:
    if not kernel.exchangeable:
        targets.require_at_most(
            max(MOST_DENSE_VALUES // targets.n_features, 1),
            f" in {targets.n_features} features for a kernel of distance with effects or gaps",
            "Use the compound kernel, perhaps with the label prior 'neighbours'.",
            among=among,
        )


def effect_target(cohort: Cohort) -> Array:
    """The prior mean of T and of B."""
    return EFFECT_SHARE * pooled_covariance(cohort)


def effect_prior(cohort: Cohort) -> tuple[float, Array]:
    """Their inverse Wishart's degrees of freedom and scale."""
    return cohort.n_features + 1 + EFFECT_STRENGTH, EFFECT_STRENGTH * effect_target(cohort)


def root_of(covariances: Array) -> Array:
    """Cholesky factors, and zeros for zeros."""
    return np.linalg.cholesky(covariances) if covariances.any() else covariances


def robust_classes(cohort: Cohort) -> Students:
    """A t with one scale for all classes, which no few targets can move far."""
    x, labels, k, observed = cohort.features, cohort.labels, cohort.n_classes, ~cohort.missing
    members = np.eye(k)[labels].T
    mean = np.array([np.nanmedian(x[labels == c], axis=0) for c in range(k)])
    gaps = np.abs(x - mean[labels])
    scale = np.diag(np.nanmedian(np.where(gaps > 0, gaps, np.nan), axis=0) ** 2)
    for _ in range(STEPS):
        residuals = x - mean[labels]
        squares = Students(0 * mean[:1], scale[None], np.array([OUTLIER_DOF])).squares(residuals)[0]
        seen = observed.sum(1, keepdims=True)
        weights = (OUTLIER_DOF + seen) / (OUTLIER_DOF + squares) * observed
        residuals = np.nan_to_num(residuals)
        mean = mean + members @ (weights * residuals) / (members @ weights)
        rows = np.sqrt(weights) * residuals
        # A missing value counts as typical, or the scale would shrink with every gap.
        scatter = rows.T @ rows + np.diag(cohort.missing.sum(0) * np.diag(scale))
        scale = pooled_target(scatter[None], cohort.class_counts)
    return Students(mean, np.tile(scale, (k, 1, 1)), np.full(k, OUTLIER_DOF))


def outlier_density(classes: Students) -> Students:
    return replace(classes, scale=OUTLIER_WIDTH**2 * classes.scale)


def winsorise(cohort: Cohort, classes: Students) -> tuple[Cohort, Array]:
    """With gaps filled and outlying targets drawn in; and 0 for those, 1 for the others."""
    own, centre = (np.arange(len(cohort.index)), cohort.labels), classes.mean[cohort.labels]
    limits = classes.limits(cohort.features, WINSORISED)
    excess = (classes.squares(cohort.features)[0] / limits)[own]
    features = centre + np.nan_to_num(cohort.features - centre) / np.sqrt(excess.clip(1))[:, None]
    return replace(cohort, features=features), (excess <= 1).astype(float)
