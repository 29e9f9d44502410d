"""The marginal likelihood under a kernel of distance."""

import numpy as np

from ..data.arrays import Array
from ..data.cohort import Cohort
from ._linalg import invert
from .effects import Point
from .kernels import Kernel
from .slopes import LOG_2PI, Slopes, apply


class Dense:
    """Each subject's covariance is written out."""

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

    def slopes(self) -> Slopes:
        k, m = self.cohort.n_classes, self.cohort.n_features
        found = Slopes(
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
