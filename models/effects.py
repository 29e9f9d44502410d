"""Effects that move several targets of a subject together, and their priors.

A target of class c in subject i is mu_c + a_i + b_ic + e, where the subject effect a is N(0, T),
the class-in-subject effect b is N(0, B), and e is the paper's matrix normal.
"""

from typing import NamedTuple

import numpy as np

from ..data.arrays import Array
from ..data.cohort import Cohort
from .closed_form import MU, SIGMA
from .priors import Values
from .shrinkage import pooled_covariance

# T and B are inverse Wishart, with this share of the pooled covariance as their mean, and with the
# weight of this many subjects.
EFFECT_SHARE = 0.2
EFFECT_STRENGTH = 2.0


EFFECT = ("feature", "other_feature")
OF_VARIABLE = {"mu": MU, "Sigma": SIGMA, "subject_covariance": EFFECT, "class_covariance": EFFECT}


class Point(NamedTuple):
    """One value of all parameters. An effect that the model lacks has a covariance of zeros."""

    mean: Array  # (classes, features)
    sigma: Array  # (classes, features, features)
    subject: Array  # T
    block: Array  # B
    values: Values  # of the kernel


def effect_target(cohort: Cohort) -> Array:
    """The prior mean of T and of B."""
    return EFFECT_SHARE * pooled_covariance(cohort)


def root_of(covariances: Array) -> Array:
    """Cholesky factors, and zeros for zeros."""
    return np.linalg.cholesky(covariances) if covariances.any() else covariances
