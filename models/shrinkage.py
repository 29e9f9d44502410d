"""Class covariances shrunk toward the pooled one, by an amount that is learned."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy.special import gammaln

from ..data.arrays import Array, log_sum_exp
from ..data.checks import COLLINEAR_BELOW, check_spread
from ..data.cohort import Cohort
from ..data.errors import InputError
from .conjugate import Conjugate

STRENGTHS = np.geomspace(0.25, 2**18, 41)
FOLDS = 5
MOST_DISCOUNT = 4.0

# How far, in the logarithm, held-out labels are expected to move the evidence's choice.
LOG_SPREAD = 1.5


@dataclass(frozen=True)
class Shrunk:
    """Sigma ~ inverse Wishart(m - 1 + strength, strength x the pooled covariance), for each class.

    So the pooled covariance counts as `strength` more targets of every class. By default that is
    learned; see `learned_strength`. A class then needs no more targets than there are features.
    """

    strength: float | None = None

    def __post_init__(self) -> None:
        usable = isinstance(self.strength, Real) and 0 < float(self.strength) <= 1e6
        if self.strength is not None and not usable:
            raise InputError(f"strength must be above 0 and at most 1e6, not {self.strength!r}.")

    def strength_for(self, cohort: Cohort) -> float:
        check_spread(cohort)
        return learned_strength(cohort) if self.strength is None else float(self.strength)

    def conjugate(self, cohort: Cohort) -> Conjugate:
        """The prior that this comes to, for a cohort without missing values."""
        strength = self.strength_for(cohort)
        return toward(pooled_covariance(cohort), strength)


def as_conjugate(prior: Conjugate | Shrunk, cohort: Cohort) -> Conjugate:
    return prior.conjugate(cohort) if isinstance(prior, Shrunk) else prior


def toward(target: Array, strength: float) -> Conjugate:
    return Conjugate(delta=len(target) - 1 + strength, omega=strength * target)


def pooled_covariance(cohort: Cohort) -> Array:
    return pooled_target(*_scatters(cohort))


def pooled_target(scatters: Array, counts: Array) -> Array:
    """The pooled covariance, itself shrunk toward its diagonal by what the evidence prefers.

    It therefore has full rank even with more features than targets.
    """
    scatter, count = scatters.sum(0), max(float(counts.sum()), 1.0)
    variances = np.diag(scatter) / count
    eigenvalues = np.linalg.eigvalsh(scatter / np.sqrt(np.outer(variances, variances)))
    if count > len(variances):  # an exact dependence would break on the first rounded row
        eigenvalues[eigenvalues < COLLINEAR_BELOW * count] = count
    heights = _log_evidence(np.maximum(eigenvalues, 0)[None], np.array([count]))
    strength = _expected_strength(heights)
    return np.asarray((scatter + strength * np.diag(variances)) / (count + strength))


def learned_strength(cohort: Cohort) -> float:
    """The evidence proposes a strength, and the log loss of held-out subjects' labels revises it.

    The evidence alone would follow any difference between the classes' covariances, also one that
    comes from features that are not normal and only makes a classifier overconfident.
    """
    scatters, counts = _scatters(cohort)
    proposed = _expected_strength(_log_evidence(_axes(scatters, counts)[0], counts))
    heights = -((np.log(STRENGTHS / proposed) / LOG_SPREAD) ** 2) / 2
    correlation = _correlation_within_blocks(cohort)
    for fold in subject_folds(cohort, FOLDS):
        rest = cohort.take_subjects(np.setdiff1d(np.arange(cohort.n_subjects), fold))
        if (rest.centred.std(0) > 1e-6 * cohort.centred.std(0)).all():
            held_out = cohort.take_subjects(fold)
            classmates = held_out.block_sizes.ravel()[held_out.blocks] - 1
            # Correlated targets are worth fewer independent ones, but share only part of a loss.
            worth = 1 / np.minimum(1 + correlation * classmates, MOST_DISCOUNT)
            heights += _label_scores(rest, held_out) @ worth
    return _expected_strength(heights)


def subject_folds(cohort: Cohort, count: int) -> list[Array]:
    """Subjects dealt into folds by their class counts, whatever their ids, order or units.

    A subject is never held out if its fold would take a class's last values of a feature.
    """
    scaled = np.nan_to_num(cohort.centred / np.nanstd(cohort.centred, 0))
    order = np.lexsort(
        (np.bincount(cohort.subjects, scaled.sum(1)).round(6), *cohort.block_sizes.T)
    )
    seen = np.zeros((cohort.block_sizes.size, cohort.n_features), dtype=int)
    np.add.at(seen, cohort.blocks, ~cohort.missing)
    seen = seen.reshape(cohort.n_subjects, -1)
    folds = []
    for first in range(min(count, cohort.n_subjects)):
        fold = order[first::count]
        taken = seen[fold].sum(0) == seen.sum(0)
        folds.append(np.sort(fold[~seen[fold][:, taken].any(1)]))
    return [fold for fold in folds if len(fold)]


def _correlation_within_blocks(cohort: Cohort) -> float:
    """Of two targets of one class in one subject, averaged over the features."""
    scaled, sizes = cohort.centred / cohort.centred.std(0), cohort.block_sizes.ravel()
    totals = np.array([np.bincount(cohort.blocks, column) for column in scaled.T])
    pairs = cohort.n_features * max(sizes @ (sizes - 1), 1)
    return float(np.clip(((totals**2).sum() - (scaled**2).sum()) / pairs, 0, 1))


def _scatters(cohort: Cohort) -> tuple[Array, Array]:
    counts = cohort.class_counts - 1
    return cohort.class_covariances * counts[:, None, None], counts


def _axes(scatters: Array, counts: Array) -> tuple[Array, Array]:
    """Each class's scatter along axes on which it is diagonal and the pooled covariance is I."""
    whitener = np.linalg.inv(np.linalg.cholesky(pooled_target(scatters, counts)).T)
    eigenvalues, directions = np.linalg.eigh(whitener.T @ scatters @ whitener)
    return np.maximum(eigenvalues, 0), whitener @ directions


def _log_evidence(eigenvalues: Array, counts: Array) -> Array:
    """For each strength, of scatters (classes, features) about a target of I."""
    strength, count = STRENGTHS[:, None, None], counts[:, None]
    dof = strength + np.arange(eigenvalues.shape[1])
    terms = gammaln((dof + count) / 2) - gammaln(dof / 2) - count / 2 * np.log(strength)
    terms -= (dof[..., -1:] + count) / 2 * np.log1p(eigenvalues / strength)
    return np.asarray(terms.sum((1, 2)))


def _label_scores(training: Cohort, held_out: Cohort) -> Array:
    """(strengths, targets): each label's log probability, with targets taken one at a time."""
    scatters, counts = _scatters(training)
    (eigenvalues, axes), m = _axes(scatters, counts), training.n_features
    scores = np.empty((len(STRENGTHS), len(held_out.labels), training.n_classes))
    for c, count in enumerate(training.class_counts):
        squares = ((held_out.features - training.class_means[c]) @ axes[c]) ** 2
        spread, dof = (STRENGTHS[:, None] + eigenvalues[c]) * (1 + 1 / count), STRENGTHS + count - 1
        constant = gammaln((dof + m) / 2) - gammaln(dof / 2) - np.log(spread).sum(1) / 2
        falls = (dof + m)[:, None] / 2 * np.log1p(1 / spread @ squares.T)
        scores[..., c] = np.log(count) + constant[:, None] - falls
    own = scores[:, np.arange(len(held_out.labels)), held_out.labels] - log_sum_exp(scores)
    return np.asarray(np.maximum(own, np.log(1e-2)))  # one outlier must not decide


def _expected_strength(heights: Array) -> float:
    return float(np.exp(np.exp(heights - log_sum_exp(heights)) @ np.log(STRENGTHS)))
