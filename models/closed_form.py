"""What is exact given the kernel's parameters, under the conjugate prior of eq. 10.

That is the evidence (eq. 12, `paper.log_evidence`) and the posterior of mu and Sigma (eq. 13,
`paper.draw_mu_and_sigma`), here for many values of the parameters at once.

With covariates, the rows of a class have the means X B, where B holds mu and the slopes, and the
prior is flat in all of B. Then R = X' Psi^-1 X is a matrix, and each slope costs Sigma's posterior
one degree of freedom, as mu does.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from ..data.arrays import Array, Tensor, chunks
from ..data.checks import check_covariances
from ..data.cohort import Cohort
from ..data.design import DesignSums, about_means
from ..data.errors import InputError
from .kernels import Kernel, as_kernel
from .priors import Values
from .sums import Sums, blocks_of

# The dimensions of the classes' parameters, in a PyMC model and in its draws.
MU = ("class", "feature")
SIGMA = ("class", "feature", "other_feature")
SLOPES = ("class", "covariate", "feature")

# The data that a PyMC model has if its mean is given by target, and so is not in its draws.
BLOCKS = "target_blocks"

# A slope that a class's rows leave open has a normal prior, which is worth this many targets: over
# the covariate's range, it moves the mean by about three standard deviations.
WEAK_WEIGHT = 0.1


class PriorSums(NamedTuple):
    """A conjugate prior as pseudo-data, to be added to the data's sums."""

    gram: Tensor  # as that of `Sums`; the mean is relative to `centre`
    dof: Tensor  # (..., classes): of the posterior inverse Wishart, so with the data counted


class ConjugatePrior(ABC):
    """Any prior of mu and Sigma that has the closed form."""

    @abstractmethod
    def as_conjugate(self, cohort: Cohort, kernel: Kernel) -> Conjugate:
        """What it comes to, for a cohort without missing values."""


@dataclass(frozen=True)
class Conjugate(ConjugatePrior):
    """Sigma ~ inverse Wishart(delta, omega) and mu ~ N(mean, Sigma / weight), for each class.

    The defaults are the paper's (eq. 10), which are improper and depend on the data. For a prior
    that is neither, give all four, with delta above m - 1. Values are in the units of the m
    features, after any log.

    Parameters
    ----------
    delta
        The degrees of freedom; by default m - 1.
    omega
        A number (times the identity), an m x m matrix or one for each class; by default delta times
        the class's sample covariance.
    mean
        A number, m numbers or m for each class.
    weight
        How many targets `mean` is worth; 0 is a flat prior.
    """

    delta: float | None = None
    omega: Any = None
    mean: Any = 0.0
    weight: float = 0.0

    def as_conjugate(self, cohort: Cohort, kernel: Kernel) -> Conjugate:
        return self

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
        """Omega for each class, as (classes, features, features)."""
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

    def sums(self, omega: Array, design: DesignSums, centre: Array) -> PriorSums:
        """The prior with this `omega`, for classes that are centred at `centre`."""
        (n_classes, m), p = centre.shape, 1 + design.undetermined.shape[-1]
        row = np.zeros((n_classes, p + m))
        row[:, 0], row[:, p:] = 1, self.mean_for(n_classes, m) - centre
        gram = _beside(WEAK_WEIGHT * design.undetermined, omega)
        gram += self.weight * row[:, :, None] * row[:, None, :]
        # A flat prior leaves one target to be spent on each term of the mean.
        return PriorSums(gram, self.delta_for(m) + design.dof + (self.weight > 0))

    def log_densities(self, omega: Array, design: DesignSums, draws: Values) -> dict[str, Array]:
        """Eq. 10 at draws, up to constants, for each variable in which it is not flat."""
        mu, sigma = draws["mu"], draws["Sigma"]
        (n_classes, m), log_det = mu.shape[1:], log_determinant(sigma)
        terms = {"Sigma": log_inverse_wishart(sigma, self.delta_for(m), omega)}
        if self.weight:
            gaps = (mu - self.mean_for(n_classes, m))[..., None]
            squares = (gaps * np.linalg.solve(sigma, gaps)).sum((-2, -1))
            terms["mu"] = -(self.weight * squares + log_det) / 2
        if design.undetermined.any():
            precision = np.linalg.inv(sigma)
            terms["slopes"] = log_prior_of_slopes(design, draws["slopes"], log_det, precision)
        return {name: term.sum(-1) for name, term in terms.items()}


# The prior of mu and Sigma: conjugate, or a function that creates them as PyMC variables.
type CovariancePrior = ConjugatePrior | Callable[[Cohort], tuple[Tensor, Tensor]]


class Conditional(NamedTuple):
    """Sigma ~ inverse Wishart(dof, L) and mu ~ N(mean, Sigma / weight): eq. 13.

    Any covariates stand before the features, in `mean` and in `root`, whose last block is then
    that of L. The normal is that of the class's mean at the weighted mean of its covariates.
    """

    weight: Array  # (..., classes): R, the effective number of targets
    mean: Array  # (..., classes, features): eq. 7
    root: Array  # (..., classes, features, features): the Cholesky factor of L = Omega + eq. 8
    dof: Array  # (..., classes)

    @staticmethod
    def of(sums: Sums, prior: PriorSums, centre: Array) -> Conditional:
        # One factorisation of [[R, R y'], [R y, L + R y y']] gives all three.
        factor = np.linalg.cholesky(sums.gram + prior.gram)
        first = factor[..., 0, 0]
        mean = factor[..., 1:, 0] / first[..., None]
        mean[..., -centre.shape[-1] :] += centre
        dof = np.broadcast_to(prior.dof, first.shape)
        return Conditional(first**2, mean, factor[..., 1:, 1:], dof)

    def draw(self, rng: np.random.Generator, q: int = 0) -> dict[str, Array]:
        """One exact draw of mu, Sigma and the slopes of q covariates, for each entry."""
        mean, root = self.mean[..., q:], self.root[..., q:, q:]
        m = mean.shape[-1]
        bartlett = np.tril(rng.standard_normal(root.shape), -1)
        squares = rng.chisquare(self.dof[..., None] - np.arange(m))
        bartlett[..., np.arange(m), np.arange(m)] = np.sqrt(squares)
        half = np.linalg.solve(bartlett, root.mT).mT
        noise = (half @ rng.standard_normal((*mean.shape, 1)))[..., 0]
        mean = mean + noise / np.sqrt(self.weight)[..., None]
        scattered = self.root[..., q:, :q] + half @ rng.standard_normal((*mean.shape, q))
        slopes = (scattered @ invert_triangular(self.root[..., :q, :q])).mT
        mu = mean - (self.mean[..., None, :q] @ slopes)[..., 0, :]
        return class_parameters(mu, half @ half.mT, slopes)


def class_parameters(mu: Array, sigma: Array, slopes: Array) -> dict[str, Array]:
    """By their names among the draws. mu is a class's mean where the centred covariates are 0."""
    return {"mu": mu, "Sigma": sigma} | ({"slopes": slopes} if slopes.shape[-2] else {})


def slopes_in(draws: Values) -> Array:
    """Without covariates, an empty array of the same form."""
    return np.asarray(draws.get("slopes", draws["mu"][..., None, :][..., :0, :]))


def coefficients_in(draws: Values) -> Array:
    """B, as (..., classes, terms, features): mu, and below it any slopes."""
    return np.concatenate([draws["mu"][..., None, :], slopes_in(draws)], axis=-2)


def log_prior_of_slopes(
    design: DesignSums, slopes: Tensor, log_det_sigma: Tensor, precision: Tensor
) -> Tensor:
    """(..., classes), up to a constant. It is flat in the slopes that the design determines."""
    squares = ((design.undetermined @ slopes) * (slopes @ precision)).sum((-2, -1))
    n_open = 1 + design.undetermined.shape[-1] - design.rank
    return -(WEAK_WEIGHT * squares + n_open * log_det_sigma) / 2


def log_evidence(
    sums: Sums,
    prior: PriorSums,
    m: Tensor,
    p: int,
    xp: ModuleType,
    log_det: Callable[[Tensor], Tensor],
) -> Tensor:
    """The terms of eq. 12 that depend on the kernel, for each class, with p terms in its mean.

    -m/2 log|Psi| - m/2 log|R| - dof/2 log|L|, where |R| |L| is the determinant of all the sums.
    """
    gram = sums.gram + prior.gram
    log_r = xp.log(gram[..., 0, 0]) if p == 1 else log_det(gram[..., :p, :p])
    return ((prior.dof - m) * log_r - prior.dof * log_det(gram) - m * sums.log_det) / 2


def log_evidence_constant(dof: Array, delta: float, m: int) -> Array:
    """The terms of eq. 12 that depend on the number of targets, for each class."""
    return log_multigamma(dof / 2, m) - (dof - delta) * m / 2 * math.log(math.pi)


class ClosedForm:
    """The model of a cohort with mu and Sigma integrated out, in NumPy.

    Methods take the kernel's free parameters by name, each with a leading axis of values to try:
    `ClosedForm(cohort).log_evidence({"rho": np.linspace(0, 0.99, 100)})`.

    Parameters
    ----------
    cohort, kernel, prior
        As for `collapsed_model`.
    empirical
        Whether Omega follows the parameters (eq. 18).
    """

    def __init__(
        self,
        cohort: Cohort,
        kernel: Kernel | str = "compound",
        prior: ConjugatePrior = Conjugate(),
        *,
        empirical: bool = False,
    ) -> None:
        self.cohort, self.kernel = cohort, as_kernel(kernel)
        self.prior = prior = prior.as_conjugate(cohort, self.kernel)
        self.parameters = self.kernel.parameters_for(cohort)
        self.blocks = blocks_of(cohort, self.kernel)
        self.delta = prior.delta_for(cohort.n_features)
        self.omega = prior.omega_for(cohort)
        self.empirical = empirical and prior.omega is None
        self._fixed_prior = self._prior_with(self.omega)
        self.cells = self._fixed_prior.gram.size  # of the sums at one value of the parameters

    def log_evidence(self, values: Values) -> Array:
        """log p(features | labels, parameters), eq. 12; -inf where Psi is not positive definite.

        An improper prior has no normalising constant, so that is left out.

        Parameters
        ----------
        values
            Each of the kernel's free parameters by name, with a leading axis of values to try.
        """
        return np.concatenate([self._log_evidence(sums) for sums in self._sums(values)])

    def log_posterior(self, points: Array) -> Array:
        """The kernel's unnormalised posterior, at points (count, size) of `Parameters`."""
        return self.log_evidence(self.parameters.values(points)) + self.parameters.log_prior(points)

    def conditional(self, values: Values) -> Conditional:
        """The posterior of mu and Sigma given the parameters, eq. 13.

        Parameters
        ----------
        values
            Each of the kernel's free parameters by name, with a leading axis of values to try.
        """
        centre = self.cohort.class_means
        parts = [Conditional.of(sums, self.prior_sums(sums), centre) for sums in self._sums(values)]
        return Conditional(*map(np.concatenate, zip(*parts, strict=True)))

    def log_priors(self, draws: Values) -> dict[str, Array]:
        """Of mu, Sigma and the slopes. An Omega that follows the kernel is at its estimate."""
        (first,) = self._sums({name: draws[name][:1] for name in self.kernel.free})
        omega = self.omega_at(first)
        return self.prior.log_densities(omega, self.cohort.design_sums, draws)

    def omega_at(self, sums: Sums) -> Array:
        """Under empirical Bayes it follows the parameters: eq. 18, `paper.empirical_omega`."""
        if not self.empirical:
            return self.omega
        return self.delta * weighted_covariance(sums.gram, self.cohort.design_sums)

    def prior_sums(self, sums: Sums) -> PriorSums:
        return self._prior_with(self.omega_at(sums)) if self.empirical else self._fixed_prior

    def _prior_with(self, omega: Array) -> PriorSums:
        return self.prior.sums(omega, self.cohort.design_sums, self.cohort.class_means)

    def singular_subject(self, values: Values) -> InputError:
        """The error for values at which some subject's Psi is not positive definite."""
        blocks = blocks_of(self.cohort, self.kernel, by_subject=True)
        subject = blocks.at(values).log_det[0].sum(-1).argmax()
        return not_positive_definite(self.cohort.subject_ids[subject], self.kernel)

    def _sums(self, values: Values) -> Iterator[Sums]:
        if set(values) != set(self.kernel.free):
            raise InputError(f"Expected values for {list(self.kernel.free)}, not {list(values)}.")
        arrays = {name: np.atleast_1d(np.asarray(v, dtype=float)) for name, v in values.items()}
        count = max(map(len, arrays.values()), default=1)
        return (
            self.blocks.at({k: v[run] for k, v in arrays.items()}, run.stop - run.start)
            for run in chunks(count, cells_each=self.cells)
        )

    def _log_evidence(self, sums: Sums) -> Array:
        m, delta = self.cohort.n_features, self.delta
        valid = np.isfinite(sums.log_det).all(-1)
        sums = Sums(sums.gram[valid], sums.log_det[valid])
        prior = self.prior_sums(sums)
        terms = log_evidence(sums, prior, m, 1 + self.cohort.n_slopes, np, log_determinant)
        terms += log_evidence_constant(prior.dof, delta, m)
        if delta > 0:  # the prior's constant h of eq. 11, as far as it exists
            terms += delta / 2 * np.linalg.slogdet(self.omega_at(sums)).logabsdet
        if self.prior.is_proper(m):
            terms += m / 2 * np.log(self.prior.weight) - log_multigamma(np.array(delta / 2), m)
        total = np.full(len(valid), -np.inf)
        total[valid] = terms.sum(-1)
        return total


def weighted_covariance(gram: Array, design: DesignSums) -> Array:
    """Eq. 8 over its degrees of freedom. Without correlation it is the sample covariance."""
    scatter, q = about_means(gram), design.undetermined.shape[-1]
    if q:
        slopes = np.linalg.solve(scatter[..., :q, :q] + design.undetermined, scatter[..., :q, q:])
        scatter = scatter[..., q:, q:] - scatter[..., q:, :q] @ slopes
    return np.asarray(scatter / design.dof[..., None, None])


def not_positive_definite(subject: object, kernel: Kernel) -> InputError:
    return InputError(
        f"The correlation matrix of subject {str(subject)!r} is not positive definite under the "
        f"kernel {kernel}. Targets at the same or very close coordinates need a nugget, which is "
        "estimated by default; in three dimensions, use the spherical kernel, not the circular."
    )


def _beside(of_slopes: Array, omega: Array) -> Array:
    """The block diagonal matrix of a zero and these two."""
    p, shape = 1 + of_slopes.shape[-1], np.broadcast_shapes(of_slopes.shape[:-2], omega.shape[:-2])
    gram = np.zeros((*shape, p + omega.shape[-1], p + omega.shape[-1]))
    gram[..., 1:p, 1:p], gram[..., p:, p:] = of_slopes, omega
    return gram


def _broadcast(name: str, given: Array, shape: tuple[int, ...]) -> Array:
    if given.shape != shape[len(shape) - given.ndim :] or not np.isfinite(given).all():
        raise InputError(
            f"{name} must be finite, of shape {shape[1:]} or {shape}; it has shape {given.shape}."
        )
    return np.broadcast_to(given, shape)


def log_inverse_wishart(sigma: Array, delta: float, omega: Array) -> Array:
    """Without its constant."""
    trace = (np.linalg.inv(sigma) * omega).sum((-2, -1))
    return np.asarray(-((delta + sigma.shape[-1] + 1) * log_determinant(sigma) + trace) / 2)


def log_multigamma(a: Array, m: int) -> Array:
    terms = gammaln(np.asarray(a)[..., None] - np.arange(m) / 2)
    return np.asarray(terms.sum(-1) + m * (m - 1) / 4 * np.log(np.pi))


def log_determinant(matrices: Array) -> Array:
    """Infinite where a matrix is singular, which makes its evidence 0."""
    sign, value = np.linalg.slogdet(matrices)
    return np.asarray(np.where(sign > 0, value, np.inf))


def invert_triangular(lower: Array) -> Array:
    # Transposed, the solver never pivots, so features of very different units stay accurate.
    return np.ascontiguousarray(np.linalg.inv(lower.mT).mT)
