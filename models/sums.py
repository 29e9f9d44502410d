"""The sums through which the data enter every density, given the kernel's parameters.

With Z = [1, features - class mean] for a block, they are Z' Psi^-1 Z and log|Psi|, added over the
blocks of an owner: a class, or a class within one subject. They hold `paper.weighted_sums`.
"""

from types import ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np

from ..data.arrays import Array, Tensor, batches_by_size
from ..data.checks import check_complete
from ..data.cohort import Cohort
from .kernels import DistanceKernel, Kernel, Values, common_correlation


class Sums(NamedTuple):
    gram: Tensor  # (..., classes, 1 + features, 1 + features)
    log_det: Tensor  # (..., classes)


class PooledBlocks(NamedTuple):
    """Blocks under one correlation for all pairs, which add up before rho is known.

    Psi has the eigenvalue 1 + (n - 1) rho along a block's mean and 1 - rho across it, whatever
    rho is. So the data reduce to one scatter matrix for each distinct eigenvalue.
    """

    scatter: Tensor  # ([subjects,] classes, eigenvalues, 1 + features, 1 + features)
    slope: Tensor  # ([subjects,] classes, eigenvalues): each is 1 + slope * rho
    multiplicity: Tensor

    @staticmethod
    def of(cohort: Cohort, *, by_subject: bool) -> "PooledBlocks":
        rows, n_classes = _with_ones(cohort.centred), cohort.n_classes
        p = rows.shape[1]
        batches = batches_by_size(cohort.blocks)
        owners = (cohort.n_subjects * n_classes, 2) if by_subject else (n_classes, 1 + len(batches))
        scatter, slope, count = np.zeros((*owners, p, p)), np.full(owners, -1.0), np.zeros(owners)
        for term, (blocks, members) in enumerate(batches, start=1):
            n = members.shape[1]
            means = rows[members].mean(1, keepdims=True)
            across = rows[members] - means
            if by_subject:
                scatter[blocks, 0], scatter[blocks, 1] = across.mT @ across, n * means.mT @ means
                slope[blocks, 1], count[blocks] = n - 1, (n - 1, 1)
                continue
            for c in range(n_classes):
                own = blocks % n_classes == c
                within, between = across[own].reshape(-1, p), means[own, 0]
                scatter[c, 0] += within.T @ within
                scatter[c, term] = n * between.T @ between
                count[c, 0] += own.sum() * (n - 1)
                slope[c, term], count[c, term] = n - 1, own.sum()
        shape = (-1, n_classes, 2) if by_subject else owners
        return PooledBlocks(
            scatter.reshape(*shape, p, p), slope.reshape(shape), count.reshape(shape)
        )

    def sums(self, rho: Tensor, xp: ModuleType) -> Sums:
        """`rho` broadcasts against `slope`."""
        eigenvalues = 1 + self.slope * rho
        log_det = (self.multiplicity * xp.log(eigenvalues)).sum(-1)
        if xp is np:  # the same sum, without an array for each of its terms
            gram = np.einsum("...t,...tfg->...fg", 1 / eigenvalues, self.scatter)
            return Sums(gram, log_det)
        return Sums((self.scatter / eigenvalues[..., None, None]).sum(-3), log_det)

    def at(self, kernel: Kernel, values: Values, count: int) -> Sums:
        """The sums at `count` values of the parameters."""
        return self.sums(self.rho(kernel, values, count), np)

    def rho(self, kernel: Kernel, values: Values, count: int) -> Array:
        rho = class_rho(kernel, values, count)
        return rho.reshape(count, *[1] * (self.slope.ndim - 2), -1, 1)


class RaggedBlocks(NamedTuple):
    """Blocks whose Psi depends on their coordinates, laid end to end in flat arrays.

    One call serves blocks of every size, so a PyTensor graph does not grow with the cohort.
    """

    gaps: Tensor  # for each pair of targets in a block
    pair_class: Tensor
    rows: Tensor  # Z
    sizes: Tensor  # for each block
    owners: Tensor
    counts: Tensor  # ([subjects,] classes): each owner's targets

    @staticmethod
    def of(cohort: Cohort, kernel: DistanceKernel, *, by_subject: bool) -> "RaggedBlocks":
        batches = batches_by_size(cohort.blocks)
        gaps = []
        for _, members in batches:
            later, earlier = np.tril_indices(members.shape[1], -1)
            offsets = cohort.coords[members[:, later]] - cohort.coords[members[:, earlier]]
            gaps.append(kernel.gaps(offsets.reshape(-1, cohort.coords.shape[1])))
        blocks = np.concatenate([batch.groups for batch in batches])
        order = np.concatenate([batch.rows.ravel() for batch in batches])
        sizes, classes = cohort.block_sizes.ravel()[blocks], blocks % cohort.n_classes
        return RaggedBlocks(
            gaps=np.concatenate(gaps),
            pair_class=np.repeat(classes, sizes * (sizes - 1) // 2),
            rows=_with_ones(cohort.centred[order]),
            sizes=sizes,
            owners=blocks if by_subject else classes,
            counts=cohort.block_sizes if by_subject else cohort.class_counts,
        )

    def correlations(self, kernel: Kernel, values: Values, xp: ModuleType) -> Tensor:
        assert isinstance(kernel, DistanceKernel)
        if kernel.per_class:
            values = {name: value[self.pair_class] for name, value in values.items()}
        return kernel.between(self.gaps, values, xp)

    def at(self, kernel: Kernel, values: Values, count: int) -> Sums:
        """The sums at `count` values of the parameters."""
        from .cholesky import block_sums  # numba is slow to import, and only needed here

        p, counts = self.rows.shape[1], self.counts.ravel()
        gram, log_det = np.empty((count, len(counts), p, p)), np.empty((count, len(counts)))
        for i in range(count):
            pairs = self.correlations(kernel, {name: v[i] for name, v in values.items()}, np)
            gram[i], log_det[i] = block_sums(pairs, self.rows, self.sizes, self.owners, counts)
        shape = (count, *self.counts.shape)
        return Sums(gram.reshape(*shape, p, p), log_det.reshape(shape))


Blocks: TypeAlias = PooledBlocks | RaggedBlocks


def blocks_of(cohort: Cohort, kernel: Kernel, *, by_subject: bool = False) -> Blocks:
    check_complete(cohort)
    if isinstance(kernel, DistanceKernel):
        return RaggedBlocks.of(cohort, kernel, by_subject=by_subject)
    return PooledBlocks.of(cohort, by_subject=by_subject)


def class_rho(kernel: Kernel, values: Values, count: int) -> Array:
    """The correlation of a kernel without distances, as (count, classes or 1)."""
    rho = common_correlation(kernel, values)
    return np.reshape(rho, (count, -1)) if values else np.full((count, 1), rho)


def _with_ones(features: Array) -> Array:
    rows = np.ones((len(features), 1 + features.shape[1]))
    rows[:, 1:] = features
    return rows
