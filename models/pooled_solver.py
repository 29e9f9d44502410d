"""The marginal likelihood under a kernel without distances."""

import numpy as np
from scipy.sparse import csr_array

from ..data.arrays import Array
from ..data.cohort import Cohort
from ._linalg import invert
from .effects import Point, root_of
from .kernels import Kernel
from .slopes import LOG_2PI, Slopes, apply, block_squares
from .students import marginal_whitener, missing_patterns


class Pooled:
    """In time linear in a subject's targets.

    The compound kernel is a block effect rho Sigma and independent noise (1 - rho) Sigma. Blocks'
    effects are integrated first, then subjects'. A target counts by its entry in `weights`.
    """

    def __init__(self, cohort: Cohort, kernel: Kernel, point: Point, weights: Array) -> None:
        self.cohort, self.weights, labels = cohort, weights, cohort.labels
        values = {name: value[None] for name, value in point.values.items()}
        self.rho = kernel.class_correlations(values, 1)[0, :, None, None]
        patterns, pattern = missing_patterns(cohort.missing)
        kinds, kind = np.unique(pattern * cohort.n_classes + labels, return_inverse=True)
        pattern, label = np.divmod(kinds, cohort.n_classes)
        noise = (1 - self.rho) * point.sigma
        whitener, log_det = marginal_whitener(noise[label], patterns[pattern])
        self.whitener, self.precision = whitener[kind], (whitener.mT @ whitener)[kind]
        self.white = apply(self.whitener, np.nan_to_num(cohort.features - point.mean[labels]))
        self.constant = log_det[kind] + (~cohort.missing).sum(1) * LOG_2PI

        # Each block's effect, and what the block then tells of the subject's: `passing` of it all.
        blocks, self.block = np.unique(cohort.blocks, return_inverse=True)
        self.subject, self.label = np.divmod(blocks, cohort.n_classes)
        self.between = (point.block + self.rho * point.sigma)[self.label]
        precision = _add(self.precision, self.block, weights)
        pull = _add(apply(self.whitener.mT, self.white), self.block, weights)
        roots = root_of(point.block + self.rho * point.sigma)[self.label]
        self.block_variance, gains = _integrate(roots, precision, pull)
        self.passing = np.eye(cohort.n_features) - precision @ self.block_variance
        self.block_precision, self.pull = self.passing @ precision, apply(self.passing, pull)

        precision, pull = _add(self.block_precision, self.subject), _add(self.pull, self.subject)
        self.subject_variance, subject_gains = _integrate(root_of(point.subject), precision, pull)
        self.subject_effect = apply(self.subject_variance, pull)
        own = -(self.constant + (self.white**2).sum(1)) / 2
        self.log_likelihood = (
            _add(own, cohort.subjects, weights) + _add(gains, self.subject) + subject_gains
        )

    def slopes(self) -> Slopes:
        cohort, (scores, residuals, variance) = self.cohort, self._given_subject()
        shape = (cohort.n_subjects, cohort.n_classes, cohort.n_features)
        all_scores, precisions = np.zeros(shape), np.zeros((*shape, shape[-1]))
        all_scores[self.subject, self.label] = scores
        precisions[self.subject, self.label] = self.block_precision
        spread = precisions @ self.subject_variance[:, None]
        information = -np.tensordot(spread, precisions, axes=([0, 3], [0, 3]))
        classes = np.arange(cohort.n_classes)
        information[classes, :, classes] += precisions.sum(0)

        own = apply(self.whitener.mT, residuals)
        unexplained = self.precision - self.precision @ variance @ self.precision
        observed, expected = (
            _add(each, cohort.labels, self.weights, cohort.n_classes)
            for each in (own[:, None] * own[..., None], unexplained)
        )
        return Slopes(
            all_scores,
            information,
            (1 - self.rho) * observed + self.rho * block_squares(all_scores),
            (1 - self.rho) * expected + self.rho * information[classes, :, classes],
        )

    def given_the_others(self) -> Array:
        """Each target's log density, given the other targets of its subject at their weights."""
        _, residuals, variance = self._given_subject()
        variance, identity = self.whitener @ variance @ self.whitener.mT, np.eye(residuals.shape[1])

        def log_mean_density(power: Array) -> Array:
            log_det, inverse = invert(identity + power[:, None, None] * variance)
            squares = (residuals * apply(inverse, residuals)).sum(1)
            return np.asarray(-(log_det + power * (self.constant + squares)) / 2)

        return log_mean_density(1 - self.weights) - log_mean_density(-self.weights)

    def _given_subject(self) -> tuple[Array, Array, Array]:
        """Blocks' scores; targets' whitened residuals, and the variance of their effects."""
        effect = self.subject_effect[self.subject]
        scores = self.pull - apply(self.block_precision, effect)
        effect = effect + apply(self.between, scores)
        inherited = self.passing.mT @ self.subject_variance[self.subject] @ self.passing
        residuals = self.white - apply(self.whitener, effect[self.block])
        return scores, residuals, (self.block_variance + inherited)[self.block]


def _integrate(root: Array, precision: Array, pull: Array) -> tuple[Array, Array]:
    """An effect's variance given data of this `precision` and `pull`; the log density's gain."""
    if not root.any():
        return np.zeros_like(precision), np.zeros(len(pull))
    log_det, inverse = invert(np.eye(pull.shape[1]) + root.mT @ precision @ root)
    variance = root @ inverse @ root.mT
    return variance, ((pull * apply(variance, pull)).sum(1) - log_det) / 2


def _add(values: Array, owners: Array, weights: Array | None = None, count: int = 0) -> Array:
    """The sum of `values` for each owner."""
    n, count = len(owners), count or owners.max() + 1
    entries = np.ones(n) if weights is None else weights
    adder = csr_array((entries, owners, np.arange(n + 1)), (n, count))
    return np.asarray(adder.T @ values.reshape(n, -1)).reshape(count, *values.shape[1:])
