"""Class covariances shrunk toward the pooled one, by an amount that is learned."""

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaln

from ..data.arrays import Array, log_sum_exp
from ..data.checks import COLLINEAR_BELOW, check_spread
from ..data.cohort import Cohort, inner_folds
from ..data.errors import InputError
from ..inference.fit import Fit
from ..models.closed_form import WEAK_WEIGHT, Conjugate, ConjugatePrior
from ..models.kernels import Compound, Kernel
from ..models.sums import blocks_of

STRENGTHS = np.geomspace(0.25, 2**18, 41)
FOLDS = 5
MOST_DISCOUNT = 4.0
LOG_SPREAD = 1.5  # of the strength's prior


@dataclass(frozen=True)
class Shrunk(ConjugatePrior):
    """Sigma ~ inverse Wishart(m - 1 + strength, strength x the pooled covariance), for each class.

    So the pooled covariance counts as `strength` more targets of every class. By default that is
    learned; see `learned_strength`. A class then needs no more targets than there are features.
    """

    strength: float | None = None

    def __post_init__(self) -> None:
        usable = isinstance(self.strength, Real) and 0 < float(self.strength) <= 1e6
        if self.strength is not None and not usable:
            raise InputError(f"strength must be above 0 and at most 1e6, not {self.strength!r}.")

    def as_conjugate(self, cohort: Cohort, kernel: Kernel) -> Conjugate:
        strength = self.strength_for(cohort, kernel)
        return toward(pooled_covariance(cohort), strength)

    def strength_for(self, cohort: Cohort, kernel: Kernel) -> float:
        check_spread(cohort)
        return learned_strength(cohort, kernel) if self.strength is None else float(self.strength)


def toward(target: Array, strength: float) -> Conjugate:
    return Conjugate(delta=len(target) - 1 + strength, omega=strength * target)


def with_strength(fit: Fit, shrunk: Conjugate) -> Fit:
    """With the strength that `toward` was given as a row of its summary."""
    m, index = fit.cohort.n_features, pd.Index(["shrinkage"], name="parameter")
    return fit.with_rows(pd.DataFrame({"mean": shrunk.delta_for(m) - m + 1}, index))


def pooled_covariance(cohort: Cohort) -> Array:
    counts = cohort.design_sums.dof
    return pooled_target(cohort.class_covariances * counts[:, None, None], counts)


def pooled_target(scatters: Array, counts: Array) -> Array:
    """The pooled covariance, itself shrunk toward its diagonal by what the evidence prefers.

    It therefore has full rank even with more features than targets.
    """
    scatter, count = scatters.sum(0), max(float(counts.sum()), 1.0)
    variances = np.diag(scatter) / count
    eigenvalues = np.linalg.eigvalsh(scatter / np.sqrt(np.outer(variances, variances)))
    if count > len(variances):  # an exact dependence would break on the first rounded row
        eigenvalues[eigenvalues < COLLINEAR_BELOW * count] = count
    log_scores = _log_evidence(eigenvalues.clip(0), count)
    strength = _expected_strength(log_scores)
    return np.asarray((scatter + strength * np.diag(variances)) / (count + strength))


def learned_strength(cohort: Cohort, kernel: Kernel) -> float:
    """By the log loss of held-out subjects' labels, from a prior around two targets a feature.

    The evidence would follow any difference between the classes' covariances, also one that comes
    from features that are not normal and only makes a classifier overconfident. A compound kernel,
    at the observed correlation, stands in for any kernel but the independent one.
    """
    correlation = correlation_within_blocks(cohort)
    rho = min(correlation, 0.95) if kernel.correlates else 0.0
    log_scores = -((np.log(STRENGTHS / (2 * cohort.n_features)) / LOG_SPREAD) ** 2) / 2
    for training, held_out in inner_folds(cohort, FOLDS):
        if (training.residuals.std(0) < 1e-6 * cohort.residuals.std(0)).any():
            continue  # it has no more targets than slopes
        classmates = held_out.block_sizes.ravel()[held_out.blocks] - 1
        # Correlated targets are worth fewer independent ones, but share only part of a loss.
        worth = 1 / np.minimum(1 + correlation * classmates, MOST_DISCOUNT)
        log_scores += _label_scores(training, held_out, rho) @ worth
    return _expected_strength(log_scores)


def correlation_within_blocks(cohort: Cohort) -> float:
    """Of two targets of one class in one subject, averaged over the features."""
    scaled, sizes = cohort.residuals / cohort.residuals.std(0), cohort.block_sizes.ravel()
    totals = np.array([np.bincount(cohort.blocks, column) for column in scaled.T])
    pairs = cohort.n_features * max(sizes @ (sizes - 1), 1)
    return float(np.clip(((totals**2).sum() - (scaled**2).sum()) / pairs, 0, 1))


class _Axes(NamedTuple):
    """For each class, axes on which its scatter is diagonal and the pooled covariance is I."""

    directions: Array
    scatter: Array
    coefficients: Array  # (classes, terms, features): mu and any slopes
    uncertainty: Array  # R^-1

    @staticmethod
    def of(cohort: Cohort, rho: float) -> _Axes:
        gram = blocks_of(cohort, Compound(rho)).at({}).gram[0]
        p = 1 + cohort.n_slopes
        gram[:, 1:p, 1:p] += WEAK_WEIGHT * cohort.design_sums.undetermined
        uncertainty = np.linalg.inv(gram[:, :p, :p])
        coefficients = uncertainty @ gram[:, :p, p:]
        scatters = gram[:, p:, p:] - gram[:, p:, :p] @ coefficients
        coefficients[:, 0] += cohort.class_means
        whitener = np.linalg.inv(np.linalg.cholesky(pooled_covariance(cohort)).T)
        eigenvalues, directions = np.linalg.eigh(whitener.T @ scatters @ whitener)
        return _Axes(whitener @ directions, eigenvalues.clip(0), coefficients, uncertainty)


def _log_evidence(eigenvalues: Array, count: float) -> Array:
    """For each strength, of a scatter with these eigenvalues about a target of I."""
    strength = STRENGTHS[:, None]
    dof = strength + np.arange(len(eigenvalues))
    terms = gammaln((dof + count) / 2) - gammaln(dof / 2) - count / 2 * np.log(strength)
    terms -= (dof[:, -1:] + count) / 2 * np.log1p(eigenvalues / strength)
    return np.asarray(terms.sum(1))


def _label_scores(training: Cohort, held_out: Cohort, rho: float) -> Array:
    """(strengths, targets): each label's log probability, given the rest of its subject."""
    axes, m = _Axes.of(training, rho), training.n_features
    scores = np.empty((len(STRENGTHS), len(held_out.labels), training.n_classes))
    for c, count in enumerate(training.class_counts):
        residuals = held_out.features - held_out.design @ axes.coefficients[c]
        own, z = held_out.labels == c, np.hstack([held_out.design, residuals @ axes.directions[c]])
        totals = np.zeros((held_out.n_subjects, z.shape[1]))
        np.add.at(totals, held_out.subjects[own], z[own])
        others = held_out.block_sizes[held_out.subjects, c] - own
        share = rho / (1 + (others - 1) * rho)
        z -= share[:, None] * (totals[held_out.subjects] - own[:, None] * z)
        x, rows = z[:, :-m], z[:, -m:]
        variance = 1 - others * rho * share + (x @ axes.uncertainty[c] * x).sum(1)
        spread, dof = STRENGTHS[:, None] + axes.scatter[c], STRENGTHS + training.design_sums.dof[c]
        constant = gammaln((dof + m) / 2) - gammaln(dof / 2) - np.log(spread).sum(1) / 2
        tails = (dof + m)[:, None] / 2 * np.log1p(1 / spread @ (rows**2).T / variance)
        scores[..., c] = np.log(count) + constant[:, None] - m / 2 * np.log(variance) - tails
    own = scores[:, np.arange(len(held_out.labels)), held_out.labels] - log_sum_exp(scores)
    return np.asarray(np.maximum(own, np.log(1e-2)))  # one outlier must not decide


def _expected_strength(log_scores: Array) -> float:
    return float(np.exp(np.exp(log_scores - log_sum_exp(log_scores)) @ np.log(STRENGTHS)))
