"""A cohort's residuals, rotated so that under the model they are independent."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from ...data.arrays import Array, batches_by_size
from ...data.cohort import Cohort
from ...models.closed_form import ClosedForm
from ...models.kernels import Kernel
from ...models.priors import Values
from ...models.sums import rows_of


@dataclass(frozen=True)
class ClassResiduals:
    """One class as a regression on its mean, with a row for each eigenvector of each block's Psi.

    Row k of a block is v_k'(Y - mu) / sqrt(eigenvalue_k): N(0, Sigma), but for the estimate of mu.
    Rows are in the order of `targets`, block after block.
    """

    targets: Array  # the class's rows in the cohort
    subjects: Array
    eigenvalues: Array
    design: Array  # the column of ones, rotated likewise and scaled to length 1
    rotated: Array  # (rows, features)
    surprise: Array  # (targets, features): each one given all the others, also N(0, Sigma)

    @staticmethod
    def of(cohort: Cohort, c: int, kernel: Kernel, values: Values) -> ClassResiduals:
        targets = np.flatnonzero(cohort.labels == c)
        z = rows_of(cohort, targets)
        rotated, solved = np.empty_like(z), np.empty_like(z)
        eigenvalues, precision = np.empty((2, len(z)))
        for _, rows in batches_by_size(cohort.subjects[targets]):
            spectrum, vectors = _spectrum(kernel, values, cohort.coords[targets[rows]])
            half = vectors / np.sqrt(spectrum)[..., None, :]  # Psi^-1 = half half'
            rotated[rows] = half.mT @ z[rows]
            solved[rows] = half @ rotated[rows]
            eigenvalues[rows], precision[rows] = spectrum, (half**2).sum(-1)

        weight = rotated[:, 0] @ rotated[:, 0]
        mean = rotated[:, 0] @ rotated[:, 1:] / weight
        variance = precision - solved[:, 0] ** 2 / weight
        return ClassResiduals(
            targets,
            cohort.subjects[targets],
            eigenvalues,
            design=rotated[:, 0] / np.sqrt(weight),
            rotated=rotated[:, 1:] - rotated[:, :1] * mean,
            surprise=(solved[:, 1:] - solved[:, :1] * mean) / np.sqrt(variance)[:, None],
        )

    def block_means(self) -> BlockMeans:
        subjects, block = np.unique(self.subjects, return_inverse=True)
        totals = np.zeros((len(subjects), self.rotated.shape[1]))
        np.add.at(totals, block, self.design[:, None] * self.rotated)
        leverage = np.bincount(block, self.design**2)
        return BlockMeans(subjects, totals / np.sqrt(leverage * (1 - leverage))[:, None])


class BlockMeans(NamedTuple):
    subjects: Array  # those that have the class
    residuals: Array  # (subjects, features): each block's weighted mean, scaled to N(0, Sigma)


def residuals_at(form: ClosedForm, point: Array) -> list[ClassResiduals]:
    """Those of each class, at one value of the kernel's parameters."""
    kernel, values = form.kernel, form.parameters.values(point)
    return [
        ClassResiduals.of(
            form.cohort, c, kernel, {k: v[c] if kernel.per_class else v for k, v in values.items()}
        )
        for c in range(form.cohort.n_classes)
    ]


def whitened(rows: Array) -> Array:
    """The rows in coordinates where their cross products add up to the identity."""
    return np.linalg.qr(rows).Q


def directions(rows: Array) -> Array:
    """Whitened rows of length 1, so that neither units nor heavy tails move a test."""
    white = whitened(rows)
    length = np.linalg.norm(white, axis=1, keepdims=True)
    return np.asarray(white / np.where(length > 1e-9, length, np.inf))  # a tie has no direction


def _spectrum(kernel: Kernel, values: Values, coords: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors (columns) of Psi, for blocks of one size."""
    n = coords.shape[1]
    if not kernel.exchangeable:
        return np.linalg.eigh(kernel.correlation_matrices(values, coords))
    slopes = np.r_[n - 1, -np.ones(n - 1)]
    return 1 + slopes * kernel.common_correlation(values), helmert(n, full=True).T
