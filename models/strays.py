"""Heavy tails: a few targets are strays, which have nothing to do with the rest of their subject.

A stray is a Student t about its class, twice as wide as the bulk of the targets. Like the paper's
Omega, that density is taken from the training table; the share of strays is a parameter.
"""

from dataclasses import replace

import numpy as np

from ..data.arrays import Array
from ..data.cohort import Cohort
from .priors import Beta
from .shrinkage import pooled_target
from .students import Students

STRAY_PRIOR = Beta(1, 9)
DOF = 4.0
WIDTH = 2.0
STEPS = 12
WILD = 0.01  # the probability of lying further out


def robust_classes(cohort: Cohort) -> Students:
    """A t with one scale for all classes, which no few targets can move far."""
    x, labels, k, observed = cohort.features, cohort.labels, cohort.n_classes, ~cohort.missing
    members = np.eye(k)[labels].T
    mean = np.array([np.nanmedian(x[labels == c], axis=0) for c in range(k)])
    gaps = np.abs(x - mean[labels])
    scale = np.diag(np.nanmedian(np.where(gaps > 0, gaps, np.nan), axis=0) ** 2)
    for _ in range(STEPS):
        residuals = x - mean[labels]
        squares = Students(0 * mean[:1], scale[None], np.array([DOF])).squares(residuals)[0]
        weights = (DOF + observed.sum(1, keepdims=True)) / (DOF + squares) * observed
        residuals = np.nan_to_num(residuals)
        mean = mean + members @ (weights * residuals) / (members @ weights)
        rows = np.sqrt(weights) * residuals
        # A missing value counts as typical, or the scale would shrink with every gap.
        scatter = rows.T @ rows + np.diag(cohort.missing.sum(0) * np.diag(scale))
        scale = pooled_target(scatter[None], cohort.class_counts)
    return Students(mean, np.tile(scale, (k, 1, 1)), np.full(k, DOF))


def as_strays(classes: Students) -> Students:
    return replace(classes, scale=WIDTH**2 * classes.scale)


def tamed(cohort: Cohort, classes: Students) -> tuple[Cohort, Array]:
    """The cohort with gaps filled and wild targets drawn in; and 0 for those, 1 for the others."""
    own, centre = (np.arange(len(cohort.index)), cohort.labels), classes.mean[cohort.labels]
    excess = (classes.squares(cohort.features)[0] / classes.limits(cohort.features, WILD))[own]
    features = centre + np.nan_to_num(cohort.features - centre) / np.sqrt(excess.clip(1))[:, None]
    return replace(cohort, features=features), (excess <= 1).astype(float)
