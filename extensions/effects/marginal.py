"""The likelihood of a cohort with its effects and missing values integrated out, and its gradient.

A subject's covariance C is a sum of Kronecker terms K x V, one for each of T, B and Sigma (see
`model`). The gradient of the log likelihood in V is half of

    sum K_jk s_j s_k' - sum K_jk W_jk,    with W = C^-1 and s = W (features - means):

what was observed, less what was expected.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...data.arrays import Array, chunks
from ...data.cohort import Cohort
from ...models._linalg import invert
from ...models.kernels import Kernel
from ..students import marginal_whitener, missing_patterns
from .model import Point, root_of

LOG_2PI = float(np.log(2 * np.pi))


class Gradient(NamedTuple):
    scores: Array  # (subjects, classes, features): s, added within each block
    information: Array  # (classes, features, classes, features): W, added likewise
    observed: Array  # (classes, features, features), for Sigma
    expected: Array


class Marginal:
    """A cohort in parts that fit in memory."""

    def __init__(self, cohort: Cohort, kernel: Kernel) -> None:
        self.kernel, sizes = kernel, np.bincount(cohort.subjects)
        self.solver = Pooled if kernel.exchangeable else Dense
        each = (sizes ** (1 + (self.solver is Dense)) + cohort.n_classes).mean()
        cells = int(each * cohort.n_features**2)
        runs = chunks(cohort.n_subjects, cells_each=cells, budget=1 << 20)
        order, ends = np.argsort(cohort.subjects, kind="stable"), np.r_[0, sizes.cumsum()]
        self.parts = [
            (
                cohort.take_subjects(np.arange(run.start, run.stop)),
                np.sort(order[ends[run.start] : ends[run.stop]]),
            )
            for run in runs
        ]

    def gradient(self, point: Point, weights: Array) -> tuple[Gradient, float]:
        """Its parts for the whole cohort, and the log likelihood."""
        solved = (self.solver(part, self.kernel, point, weights[rows]) for part, rows in self.parts)
        found = [(part.gradient(), part.log_likelihood) for part in solved]
        scores, *others = zip(*(gradient for gradient, _ in found), strict=True)
        total = sum(each.sum() for _, each in found)
        return Gradient(np.concatenate(scores), *(np.sum(each, 0) for each in others)), total

    def given_the_others(self, point: Point, weights: Array) -> Array:
        densities = np.empty(len(weights))
        for part, rows in self.parts:
            densities[rows] = Pooled(part, self.kernel, point, weights[rows]).given_the_others()
        return densities


class Pooled:
    """Under an exchangeable kernel, in time linear in a subject's targets.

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

        # Each block's effect, and what the block then tells of the subject's, after `shrinkage`.
        blocks, self.block = np.unique(cohort.blocks, return_inverse=True)
        self.subject, self.label = np.divmod(blocks, cohort.n_classes)
        self.between = (point.block + self.rho * point.sigma)[self.label]
        precision = _add(self.precision, self.block, weights)
        information_vector = _add(apply(self.whitener.mT, self.white), self.block, weights)
        roots = root_of(point.block + self.rho * point.sigma)[self.label]
        self.block_variance, log_ratios = _integrate(roots, precision, information_vector)
        self.shrinkage = np.eye(cohort.n_features) - precision @ self.block_variance
        self.block_precision = self.shrinkage @ precision
        self.information_vector = apply(self.shrinkage, information_vector)

        precision = _add(self.block_precision, self.subject)
        information_vector = _add(self.information_vector, self.subject)
        self.subject_variance, subject_ratios = _integrate(
            root_of(point.subject), precision, information_vector
        )
        self.subject_effect = apply(self.subject_variance, information_vector)
        own = -(self.constant + (self.white**2).sum(1)) / 2
        self.log_likelihood = (
            _add(own, cohort.subjects, weights) + _add(log_ratios, self.subject) + subject_ratios
        )

    def gradient(self) -> Gradient:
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
        return Gradient(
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
        scores = self.information_vector - apply(self.block_precision, effect)
        effect = effect + apply(self.between, scores)
        inherited = self.shrinkage.mT @ self.subject_variance[self.subject] @ self.shrinkage
        residuals = self.white - apply(self.whitener, effect[self.block])
        return scores, residuals, (self.block_variance + inherited)[self.block]


def _integrate(root: Array, precision: Array, information_vector: Array) -> tuple[Array, Array]:
    """An effect's posterior variance, and the log of its factor in the data's density."""
    if not root.any():
        return np.zeros_like(precision), np.zeros(len(information_vector))
    log_det, inverse = invert(np.eye(information_vector.shape[1]) + root.mT @ precision @ root)
    variance = root @ inverse @ root.mT
    squares = (information_vector * apply(variance, information_vector)).sum(1)
    return variance, (squares - log_det) / 2


def _add(values: Array, owners: Array, weights: Array | None = None, count: int = 0) -> Array:
    """The sum of `values` for each owner."""
    n, count = len(owners), count or owners.max() + 1
    entries = np.ones(n) if weights is None else weights
    adder = csr_array((entries, owners, np.arange(n + 1)), (n, count))
    return np.asarray(adder.T @ values.reshape(n, -1)).reshape(count, *values.shape[1:])


class Dense:
    """Under a kernel of distance, each subject's covariance is written out."""

    def __init__(self, cohort: Cohort, kernel: Kernel, point: Point, weights: Array) -> None:
        self.cohort, self.parts = cohort, []
        self.log_likelihood = np.empty(cohort.n_subjects)
        for groups, rows in cohort.by_size:
            labels, size = cohort.labels[rows], rows.shape[1] * cohort.n_features
            values = {
                name: value[labels][:, :, None] if kernel.per_class else value
                for name, value in point.values.items()
            }
            same = labels[:, :, None] == labels[:, None]
            psi = same * kernel.correlation_matrices(values, cohort.coords[rows])
            covariance = psi[:, :, None, :, None] * point.sigma[labels][:, :, :, None]
            covariance += same[:, :, None, :, None] * point.block[:, None] + point.subject[:, None]
            seen = ~cohort.missing[rows].reshape(-1, size)
            both = seen[:, None] & seen[..., None]
            log_det, inverse = invert(np.where(both, covariance.reshape(both.shape), np.eye(size)))
            inverse *= both
            residuals = np.nan_to_num(cohort.features[rows] - point.mean[labels])
            scores = apply(inverse, residuals.reshape(-1, size)).reshape(residuals.shape)
            squares = (scores * residuals).sum((1, 2))
            self.log_likelihood[groups] = -(seen.sum(1) * LOG_2PI + log_det + squares) / 2
            self.parts.append((groups, labels, psi, scores, inverse.reshape(covariance.shape)))

    def gradient(self) -> Gradient:
        k, m = self.cohort.n_classes, self.cohort.n_features
        found = Gradient(
            np.zeros((self.cohort.n_subjects, k, m)),
            np.zeros((k, m, k, m)),
            *np.zeros((2, k, m, m)),
        )
        for groups, labels, psi, scores, inverse in self.parts:
            member = np.eye(k)[labels]
            found.scores[groups] = member.mT @ scores
            found.information[:] += np.einsum(
                "sic,sifjg,sjd->cfdg", member, inverse, member, optimize=True
            )
            found.observed[:] += np.einsum("sic,sif,sig->cfg", member, scores, psi @ scores)
            found.expected[:] += np.tensordot(
                member, np.einsum("sij,sifjg->sifg", psi, inverse), axes=([0, 1], [0, 1])
            )
        return found


def block_squares(scores: Array) -> Array:
    """(classes, features, features)"""
    return np.asarray(scores.transpose(1, 2, 0) @ scores.swapaxes(0, 1))


def apply(matrices: Array, vectors: Array) -> Array:
    return np.asarray(np.einsum("ifg,ig->if", matrices, vectors))
