"""The conjugate prior for each class's mean and covariance (eq. 10)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..data.arrays import Array, Tensor
from ..data.checks import check_covariances
from ..data.cohort import Cohort
from ..data.errors import InputError


class PriorSums(NamedTuple):
    """A conjugate prior as pseudo-data, to be added to the data's sums."""

    gram: Tensor  # (..., classes, 1 + features, 1 + features); the mean is relative to `centre`
    dof: Tensor  # (..., classes): of the posterior inverse Wishart, so with the data counted


@dataclass(frozen=True)
class Conjugate:
    """Sigma ~ inverse Wishart(delta, omega) and mu ~ N(mean, Sigma / weight), for each class.

    The defaults are the paper's: delta = m - 1, omega = delta times the class's sample covariance,
    and a flat prior on mu (weight 0). That prior is improper and depends on the data. For one
    that is neither, give all four, with delta above m - 1.

    `omega` is a number (times the identity), an m x m matrix or one for each class; `mean` is a
    number, m numbers or m for each class. Both are in the units of the features, after any log.
    """

    delta: float | None = None
    omega: Any = None
    mean: Any = 0.0
    weight: float = 0.0

    def delta_for(self, n_features: int) -> float:
        delta = n_features - 1 if self.delta is None else self.delta
        if not (n_features - 1 <= delta < np.inf and 0 <= self.weight < np.inf):
            raise InputError(
                f"With {n_features} features, delta must be at least {n_features - 1}, and weight "
                f"at least 0: not {self}."
            )
        return float(delta)

    def is_proper(self, n_features: int) -> bool:
        return self.weight > 0 and self.delta_for(n_features) > n_features - 1

    def omega_for(self, cohort: Cohort) -> Array:
        """(classes, features, features)"""
        if self.omega is None:
            check_covariances(cohort)
            return self.delta_for(cohort.n_features) * cohort.class_covariances
        return self.given_omega(cohort.n_classes, cohort.n_features)

    def given_omega(self, n_classes: int, m: int) -> Array:
        given = np.asarray(self.omega, dtype=float)
        omega = _broadcast("omega", given if given.ndim else given * np.eye(m), (n_classes, m, m))
        if given.ndim == 1 or not np.allclose(omega, omega.mT, atol=0):
            raise InputError("omega must be a number or a symmetric matrix.")
        try:
            np.linalg.cholesky(omega)
        except np.linalg.LinAlgError:
            raise InputError("omega must be positive definite.") from None
        return omega

    def mean_for(self, n_classes: int, m: int) -> Array:
        return _broadcast("mean", np.asarray(self.mean, dtype=float), (n_classes, m))

    def sums(self, omega: Array, counts: Array, centre: Array) -> PriorSums:
        """The prior with this `omega`, for classes of `counts` targets centred at `centre`."""
        n_classes, m = centre.shape
        row = np.column_stack([np.ones(n_classes), self.mean_for(n_classes, m) - centre])
        gram = np.zeros((*omega.shape[:-2], m + 1, m + 1))
        gram[..., 1:, 1:] = omega
        gram += self.weight * row[:, :, None] * row[:, None, :]
        # A flat prior leaves one target to be spent on the mean.
        return PriorSums(gram, self.delta_for(m) + counts - (self.weight == 0))


def _broadcast(name: str, given: Array, shape: tuple[int, ...]) -> Array:
    if given.shape != shape[len(shape) - given.ndim :] or not np.isfinite(given).all():
        raise InputError(
            f"{name} must be finite, of shape {shape[1:]} or {shape}; it has shape {given.shape}."
        )
    return np.broadcast_to(given, shape)
