"""Eq. 1 about any mean: the density of a cohort's residuals, and draws of them.

`sums` is quicker, and needs a mean that is linear in the design. These formulas take the array
namespace as `xp`, so that they serve the PyMC distribution and NumPy alike. They index by
`take`, as PyTensor would look through an index in Python.
"""

from types import ModuleType

import numpy as np

from ..data.arrays import Array, Tensor
from ..data.cohort import Cohort
from .kernels import Kernel
from .priors import Values
from .sums import RaggedBlocks, block_order


class Residuals:
    """Rows are (targets, features), in the cohort's order."""

    def __init__(self, cohort: Cohort, kernel: Kernel, xp: ModuleType) -> None:
        self.cohort, self.kernel, self.xp = cohort, kernel, xp
        if not kernel.exchangeable:
            self.ragged = RaggedBlocks.of(cohort, kernel, by_subject=True)
            self.order = block_order(cohort)
            self.back = np.argsort(self.order)

    def draw(self, values: Values, root: Tensor, noise: Tensor) -> Tensor:
        """From standard normal `noise`, and the Cholesky factor of each class's Sigma."""
        if self.kernel.exchangeable:
            blocks, sizes = self.cohort.blocks, self.cohort.block_sizes.reshape(-1, 1)
            across, along = (
                self.xp.sqrt(each).take(blocks, 0) for each in self._eigenvalues(values)
            )
            means = (self._block_totals(noise) / sizes.clip(1)).take(blocks, 0)
            return times_of_class(across * (noise - means) + along * means, root.mT, self.cohort)
        # Both are slow to import, and an exchangeable kernel does without them.
        if self.xp is np:
            from ._linalg import correlate
        else:
            from ._ops import correlate

        pairs = self.ragged.correlations(values, self.xp)
        correlated = correlate(pairs, noise.take(self.order, 0), self.ragged.sizes)
        return times_of_class(correlated.take(self.back, 0), root.mT, self.cohort)

    def terms(self, values: Values, precision: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """log|Psi| and trace(Psi^-1 E Sigma^-1 E') of the rows E, each (subjects, classes)."""
        shape, m = self.cohort.block_sizes.shape, self.cohort.n_features
        if not self.kernel.exchangeable:
            sums = self.ragged._replace(rows=rows.take(self.order, 0)).sums(values, self.xp)
            squares = (sums.gram.reshape((*shape, m, m)) * precision).sum((2, 3))
            return sums.log_det.reshape(shape), squares
        (across, along), n = self._eigenvalues(values), self.cohort.block_sizes.reshape(-1, 1)
        solved = times_of_class(rows, precision, self.cohort)
        every = self._block_totals((rows * solved).sum(1, keepdims=True))
        of_mean = (self._block_totals(rows) * self._block_totals(solved)).sum(1, keepdims=True)
        squares = every / across + of_mean / n.clip(1) * (1 / along - 1 / across)
        log_det = (n - 1).clip(0) * self.xp.log(across) + self.xp.log(along)
        return log_det.reshape(shape), squares.reshape(shape)

    def _eigenvalues(self, values: Values) -> tuple[Tensor, Tensor]:
        """(blocks, 1): of an exchangeable Psi, across a block's mean and along it."""
        sizes = self.cohort.block_sizes
        rho = self.kernel.common_correlation(values) * np.ones(sizes.shape)
        return (1 - rho).reshape((-1, 1)), (1 + (sizes - 1).clip(0) * rho).reshape((-1, 1))

    def _block_totals(self, rows: Tensor) -> Tensor:
        blocks, count = self.cohort.blocks, self.cohort.block_sizes.size
        if self.xp is not np:
            return self.xp.zeros((count, rows.shape[1]))[self.xp.as_tensor(blocks)].inc(rows)
        totals: Array = np.column_stack([np.bincount(blocks, column, count) for column in rows.T])
        return totals


def times_of_class(rows: Tensor, matrices: Tensor, cohort: Cohort) -> Tensor:
    """As `by_class_product`, in one product, so that a graph does not grow with the classes."""
    (n, m), k = cohort.features.shape, cohort.n_classes
    side_by_side = matrices.transpose(1, 0, 2).reshape((-1, k * m))
    return (rows @ side_by_side).reshape((-1, m)).take(np.arange(n) * k + cohort.labels, 0)
