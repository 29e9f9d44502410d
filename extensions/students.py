"""A Student t for each class, which takes targets one at a time, with any missing values."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri, gammaln

from ..data.arrays import Array, batches_by_size, by_class_product, chunks
from ..inference.predictive import Student
from ..models.closed_form import invert_triangular


@dataclass(frozen=True)
class Students:
    mean: Array  # (classes, features)
    scale: Array  # (classes, features, features)
    dof: Array  # (classes,)

    @staticmethod
    def of(nodes: Student) -> Students:
        """The closed form at its first node, for a target whose subject has no others."""
        root = invert_triangular(nodes.whitener[0, 0])
        dof = nodes.dof[0, 0] - nodes.mean.shape[-1] + 1
        spread = (1 + 1 / nodes.weight[0, 0]) / dof
        return Students(nodes.mean[0, 0], spread[:, None, None] * root @ root.mT, dof)

    def squares(self, features: Array) -> tuple[Array, Array]:
        """Squared Mahalanobis distances and log determinants, of what each target has observed."""
        missing, (n_classes, m) = np.isnan(features), self.mean.shape
        squares, log_dets = np.empty((2, len(features), n_classes))
        patterns, pattern_of_row = missing_patterns(missing)
        for groups, rows in batches_by_size(pattern_of_row):
            for run in chunks(len(groups), cells_each=n_classes * m * (m + rows.shape[1])):
                gone = patterns[groups[run], None]
                whitener, log_det = marginal_whitener(self.scale, gone)
                residuals = np.nan_to_num(features[rows[run]][:, None] - self.mean[:, None])
                white = residuals @ whitener.mT
                squares[rows[run]] = np.einsum("gcrf,gcrf->grc", white, white)
                log_dets[rows[run]] = log_det[:, None]
        return squares, log_dets

    def log_density(self, features: Array) -> Array:
        """(targets, classes)"""
        (squares, log_dets), dof = self.squares(features), self.dof
        count = np.arange(features.shape[1] + 1)[:, None]
        constant = gammaln((dof + count) / 2) - gammaln(dof / 2) - count / 2 * np.log(np.pi * dof)
        seen = (~np.isnan(features)).sum(1)
        tails = (dof + seen[:, None]) * np.log1p(squares / dof)
        return np.asarray(constant[seen] - (log_dets + tails) / 2)

    def draw(self, labels: Array, rng: np.random.Generator) -> Array:
        """(targets, features), for targets of these classes."""
        noise, dof = rng.standard_normal((len(labels), self.mean.shape[1])), self.dof[labels]
        noise *= np.sqrt(dof / rng.chisquare(dof))[:, None]
        roots = np.linalg.cholesky(self.scale)
        return np.asarray(self.mean[labels] + by_class_product(noise, roots.mT, labels))

    def limits(self, features: Array, probability: float) -> Array:
        """The squared distances (targets, classes) that are passed with this `probability`."""
        count = np.arange(features.shape[1] + 1).clip(1)[:, None]
        limits = count * fdtri(count, self.dof, 1 - probability)
        return np.asarray(limits[(~np.isnan(features)).sum(1)])


def missing_patterns(missing: Array) -> tuple[Array, Array]:
    """The distinct rows of `missing`, and which of them each row is."""
    if not missing.any():
        return missing[:1], np.zeros(len(missing), int)
    packed = np.ascontiguousarray(np.packbits(missing, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return missing[first], which


def marginal_whitener(covariance: Array, missing: Array) -> tuple[Array, Array]:
    """W with W'W the inverse of the observed part, and 0 elsewhere; that part's log determinant."""
    either = missing[..., None] | missing[..., None, :]
    root = np.linalg.cholesky(np.where(either, np.eye(missing.shape[-1]), covariance))
    log_det = 2 * np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(-1)
    return np.where(either, 0, invert_triangular(root)), log_det
