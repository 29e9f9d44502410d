"""The Kronecker-separable likelihood (eq. 6) given mu and Sigma: `paper.log_likelihood`, fast."""

import math

import numpy as np

from ..data.arrays import Array, Tensor, chunks
from ..data.cohort import Cohort
from .kernels import Kernel, Values
from .sums import PooledBlocks, blocks_of


def log_likelihood(
    counts: Tensor, m: int, log_det_psi: Tensor, log_det_sigma: Tensor, squares: Tensor
) -> Tensor:
    """Eq. 6, where `squares` is the trace of Psi^-1 (Y - mu) Sigma^-1 (Y - mu)'."""
    return -(counts * (m * math.log(2 * math.pi) + log_det_sigma) + m * log_det_psi + squares) / 2


def log_likelihood_by_subject(
    cohort: Cohort, kernel: Kernel, values: Values, mu: Array, sigma: Array
) -> Array:
    """(draws, subjects), for draws of the kernel's parameters, of mu and of Sigma."""
    m = cohort.n_features
    # Residuals are Z [-mu, I]', so their weighted squares are the sums times this form.
    root = np.linalg.cholesky(sigma)
    identity = np.broadcast_to(np.eye(m), sigma.shape)
    whiten = np.linalg.solve(
        root, np.concatenate([(cohort.class_means - mu)[..., None], identity], axis=-1)
    )
    forms = whiten.mT @ whiten
    log_det_sigma = 2 * np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(-1)

    result = np.empty((len(mu), cohort.n_subjects))
    each = forms[0].size + 3 * cohort.n_classes * len(mu)
    for subjects in chunks(cohort.n_subjects, cells_each=each):
        part = cohort.take_subjects(np.arange(cohort.n_subjects)[subjects], keep_centre=True)
        log_det_psi, squares = _squares(part, kernel, values, forms)
        terms = log_likelihood(part.block_sizes, m, log_det_psi, log_det_sigma[:, None], squares)
        result[:, subjects] = terms.sum(-1)
    return result


def _squares(cohort: Cohort, kernel: Kernel, values: Values, forms: Array) -> tuple[Array, Array]:
    """log|Psi| and the weighted squares, both (draws, subjects, classes)."""
    blocks, count = blocks_of(cohort, kernel, by_subject=True), len(forms)
    if isinstance(blocks, PooledBlocks):
        eigenvalues = 1 + blocks.slope * blocks.rho(kernel, values, count)
        by_class = [
            np.tensordot(forms[:, c], blocks.scatter[:, c], axes=([1, 2], [2, 3]))
            for c in range(cohort.n_classes)
        ]
        log_det = np.einsum("dsct,sct->dsc", np.log(eigenvalues), blocks.multiplicity)
        return log_det, np.einsum("dsct,dsct->dsc", np.stack(by_class, 2), 1 / eigenvalues)

    log_det, squares = np.empty((2, count, *cohort.block_sizes.shape))
    previous = None
    for draw in range(count):
        current = {name: value[draw : draw + 1] for name, value in values.items()}
        # Empirical Bayes has one value for all draws, and NUTS sometimes stays put.
        if previous is None or any((current[name] != previous[name]).any() for name in current):
            sums, previous = blocks.at(kernel, current, 1), current
        log_det[draw] = sums.log_det[0]
        squares[draw] = np.einsum("scfg,cfg->sc", sums.gram[0], forms[draw])
    return log_det, squares
