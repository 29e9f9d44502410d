"""The sums through which the data enter every density (eq. 7 and 8), and the likelihood (eq. 6).

For a block, Z is its rows of the design matrix X beside its features less their class's mean. The
sums are Z' Psi^-1 Z and log|Psi|, added over the blocks of a class, or of a class in one subject.
The paper's X is a column of ones, and then they hold all of `paper.weighted_sums`.
"""

import math
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..data.arrays import Array, Tensor, batches_by_size, chunks
from ..data.checks import check_complete
from ..data.cohort import Cohort
from .kernels import Kernel
from .priors import Values


class Sums(NamedTuple):
    """The paper's gram holds its total weight R, the mean y of eq. 7 and the scatter S of eq. 8.

    It is [[R, R y'], [R y, S + R y y']].
    """

    gram: Tensor  # Z' Psi^-1 Z: (..., classes, columns of Z, columns of Z)
    log_det: Tensor  # (..., classes)


def blocks_of(cohort: Cohort, kernel: Kernel, *, by_subject: bool = False) -> Blocks:
    """The cohort's blocks, ready to give their `Sums` at any value of the parameters."""
    check_complete(cohort)
    kind = PooledBlocks if kernel.exchangeable else RaggedBlocks
    return kind.of(cohort, kernel, by_subject=by_subject)


class PooledBlocks(NamedTuple):
    """Blocks under an exchangeable kernel, which add up before rho is known.

    Psi has the eigenvalue 1 + (n - 1) rho along a block's mean and 1 - rho across it, whatever
    rho is. So the data reduce to one scatter matrix for each distinct eigenvalue.
    """

    kernel: Kernel
    scatter: Tensor  # ([subjects,] classes, eigenvalues, columns of Z, columns of Z)
    slope: Tensor  # ([subjects,] classes, eigenvalues): each is 1 + slope * rho
    multiplicity: Tensor  # likewise: how often each occurs

    @staticmethod
    def of(cohort: Cohort, kernel: Kernel, *, by_subject: bool) -> PooledBlocks:
        rows, n_classes = rows_of(cohort), cohort.n_classes
        p = rows.shape[1]
        batches = batches_by_size(cohort.blocks)
        # Term 0 is across the means. Along them, each size of block has a term of its own.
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
            kernel, scatter.reshape(*shape, p, p), slope.reshape(shape), count.reshape(shape)
        )

    def sums(self, values: Values, xp: ModuleType) -> Sums:
        """At one value of the parameters, in NumPy or PyTensor."""
        rho = self.kernel.common_correlation(values)
        eigenvalues = 1 + self.slope * (rho[..., None] if rho.ndim else rho)
        log_det = (self.multiplicity * xp.log(eigenvalues)).sum(-1)
        if xp is np:  # the same sum, without an array for each of its terms
            gram = np.einsum("...t,...tfg->...fg", 1 / eigenvalues, self.scatter)
            return Sums(gram, log_det)
        return Sums((self.scatter / eigenvalues[..., None, None]).sum(-3), log_det)

    def at(self, values: Values, count: int = 1) -> Sums:
        """At `count` values of the parameters, which make a leading axis."""
        rho = self.kernel.class_correlations(values, count)
        return self.sums({"rho": rho.reshape(count, *[1] * (self.slope.ndim - 2), -1)}, np)

    def traces(self, values: Values, forms: Array) -> tuple[Array, Array]:
        """log|Psi| and trace(form @ gram), each (draws, subjects, classes), without the grams."""
        rho = self.kernel.class_correlations(values, len(forms))
        eigenvalues = 1 + self.slope * rho[:, None, :, None]
        by_class = [
            np.tensordot(forms[:, c], self.scatter[:, c], axes=([1, 2], [2, 3]))
            for c in range(forms.shape[1])
        ]
        log_det = np.einsum("dsct,sct->dsc", np.log(eigenvalues), self.multiplicity)
        return log_det, np.einsum("dsct,dsct->dsc", np.stack(by_class, 2), 1 / eigenvalues)


class RaggedBlocks(NamedTuple):
    """Blocks whose Psi depends on their coordinates, laid end to end in flat arrays.

    One call serves blocks of every size, so a PyTensor graph does not grow with the cohort.
    """

    kernel: Kernel
    gaps: Tensor  # for each pair of targets in a block
    pair_class: Tensor  # likewise
    rows: Tensor  # Z
    sizes: Tensor  # for each block
    owners: Tensor  # for each block, which of the sums it adds to
    counts: Tensor  # ([subjects,] classes): each owner's targets

    @staticmethod
    def of(cohort: Cohort, kernel: Kernel, *, by_subject: bool) -> RaggedBlocks:
        batches = batches_by_size(cohort.blocks)
        gaps = []
        for _, members in batches:
            later, earlier = np.tril_indices(members.shape[1], -1)
            offsets = cohort.coords[members[:, later]] - cohort.coords[members[:, earlier]]
            gaps.append(kernel.gaps(offsets.reshape(-1, cohort.coords.shape[1])))
        blocks = np.concatenate([batch.groups for batch in batches])
        sizes, classes = cohort.block_sizes.ravel()[blocks], blocks % cohort.n_classes
        return RaggedBlocks(
            kernel=kernel,
            gaps=np.concatenate(gaps),
            pair_class=np.repeat(classes, sizes * (sizes - 1) // 2),
            rows=rows_of(cohort, block_order(cohort)),
            sizes=sizes,
            owners=blocks if by_subject else classes,
            counts=cohort.block_sizes if by_subject else cohort.class_counts,
        )

    def sums(self, values: Values, xp: ModuleType) -> Sums:
        # Both are slow to import, and an exchangeable kernel does without them.
        if xp is np:
            from ._linalg import block_sums
        else:
            from ._ops import block_sums

        pairs = self.correlations(values, xp)
        return Sums(*block_sums(pairs, self.rows, self.sizes, self.owners, self.counts.ravel()))

    def correlations(self, values: Values, xp: ModuleType) -> Tensor:
        """Of each pair."""
        if self.kernel.per_class:
            values = {name: value[self.pair_class] for name, value in values.items()}
        return self.kernel.between(self.gaps, values, xp)

    def at(self, values: Values, count: int = 1) -> Sums:
        p, owners = self.rows.shape[1], self.counts.size
        gram, log_det = np.empty((count, owners, p, p)), np.empty((count, owners))
        for i in range(count):
            gram[i], log_det[i] = self.sums({name: v[i] for name, v in values.items()}, np)
        shape = (count, *self.counts.shape)
        return Sums(gram.reshape(*shape, p, p), log_det.reshape(shape))

    def traces(self, values: Values, forms: Array) -> tuple[Array, Array]:
        log_det, traces = np.empty((2, len(forms), *self.counts.shape))
        previous = None
        for draw, form in enumerate(forms):
            current = {name: value[draw : draw + 1] for name, value in values.items()}
            # Empirical Bayes has one value for all draws, and NUTS sometimes stays put.
            if previous is None or any((current[name] != previous[name]).any() for name in current):
                sums, previous = self.at(current), current
            log_det[draw] = sums.log_det[0]
            traces[draw] = np.einsum("scfg,cfg->sc", sums.gram[0], form)
        return log_det, traces


type Blocks = PooledBlocks | RaggedBlocks


def block_order(cohort: Cohort) -> Array:
    """The targets as `RaggedBlocks` lays them out."""
    return np.concatenate([batch.rows.ravel() for batch in batches_by_size(cohort.blocks)])


def rows_of(cohort: Cohort, targets: Array | slice = slice(None)) -> Array:
    """Z for these targets, row by row in memory."""
    design, centred = cohort.design[targets], cohort.centred[targets]
    rows = np.empty((len(design), design.shape[1] + centred.shape[1]))
    return np.concatenate([design, centred], axis=1, out=rows)


def log_likelihood(
    counts: Tensor, m: int, log_det_psi: Tensor, log_det_sigma: Tensor, squares: Tensor
) -> Tensor:
    """Eq. 6, `paper.log_likelihood`. `squares` is trace(Psi^-1 (Y - mu) Sigma^-1 (Y - mu)')."""
    return -(counts * (m * math.log(2 * math.pi) + log_det_sigma) + m * log_det_psi + squares) / 2


def log_likelihood_by_subject(
    cohort: Cohort, kernel: Kernel, values: Values, coefficients: Array, sigma: Array
) -> Array:
    """(draws, subjects), for draws of the kernel's parameters, of B and of Sigma."""
    m, offsets = cohort.n_features, -coefficients.mT
    offsets[..., 0] += cohort.class_means
    # Residuals are Z [-B', I]', so their weighted squares are the sums times this form.
    root = np.linalg.cholesky(sigma)
    identity = np.broadcast_to(np.eye(m), sigma.shape)
    whiten = np.linalg.solve(root, np.concatenate([offsets, identity], axis=-1))
    forms = whiten.mT @ whiten
    log_det_sigma = 2 * np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(-1)

    result = np.empty((len(sigma), cohort.n_subjects))
    each = forms[0].size + 3 * cohort.n_classes * len(sigma)
    for subjects in chunks(cohort.n_subjects, cells_each=each):
        part = cohort.take_subjects(np.arange(cohort.n_subjects)[subjects], keep_centre=True)
        log_det_psi, squares = blocks_of(part, kernel, by_subject=True).traces(values, forms)
        terms = log_likelihood(part.block_sizes, m, log_det_psi, log_det_sigma[:, None], squares)
        result[:, subjects] = terms.sum(-1)
    return result
