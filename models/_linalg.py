"""Compiled linear algebra on many small matrices, for NumPy and PyTensor alike.

A matrix that is not positive definite gets an infinite log determinant, never an exception.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from ..data.arrays import Array

# A pivot below this share of its diagonal entry is mere rounding error.
SINGULAR_BELOW = 1e-13


_OPTIONS = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
}
_BARE = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Cached on disk, and free of Python's lock. Sums may be reordered, but infinities are kept.

    The cache does not notice changes in other files, so compiled callees stay beside their callers.
    """
    return cast(Function, numba.njit(**_OPTIONS)(function))


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """For a step that allocates nothing, where counting references would outweigh the work."""
    return cast(Function, numba.njit(**_OPTIONS, **_BARE, forceinline=True)(function))


def called[Function: Callable[..., Any]](function: Function) -> Function:
    """As `inner`, for a longer step, whose copies in every caller would be slow to compile."""
    return cast(Function, numba.njit(**_OPTIONS, **_BARE)(function))


@compiled
def _factorise(a: Array, n: int) -> float:
    """Overwrite the lower triangle of a[:n, :n] with its Cholesky factor; return log|a|."""
    log_det = 0.0
    for i in range(n):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= a[i, k] * a[j, k]
            if j < i:
                a[i, j] = rest / a[j, j]
            elif rest > SINGULAR_BELOW * a[i, i]:
                a[i, i] = np.sqrt(rest)
                log_det += np.log(rest)
            else:
                return np.inf
    return log_det


@compiled
def _invert_factorised(a: Array, n: int, inverse: Array) -> None:
    """Fill inverse[:n, :n] from the Cholesky factor in `a`, last row first (Takahashi)."""
    column = np.empty(n)
    for i in range(n - 1, -1, -1):
        for k in range(n):
            column[k] = a[k, i] / a[i, i] if k > i else 0.0
        diagonal = 1 / a[i, i] ** 2
        for j in range(i + 1, n):
            total = 0.0
            for k in range(np.uint64(i + 1), np.uint64(n)):  # unsigned, so that it vectorises
                total -= inverse[j, k] * column[k]
            inverse[i, j] = inverse[j, i] = total
            diagonal -= total * column[j]
        inverse[i, i] = diagonal


@compiled
def _factorise_block(correlations: Array, first: int, n: int, a: Array) -> float:
    for i in range(n):
        for j in range(i):
            a[i, j] = correlations[first + i * (i - 1) // 2 + j]
        a[i, i] = 1.0
    return _factorise(a, n)


@compiled
def _largest(sizes: Array) -> int:
    largest = 0
    for size in sizes:
        largest = max(largest, size)
    return largest


@compiled
def invert(matrices: Array) -> tuple[Array, Array]:
    """Log determinants and inverses of symmetric matrices (count, n, n)."""
    count, n, _ = matrices.shape
    log_dets, inverses, a = np.empty(count), np.zeros((count, n, n)), np.empty((n, n))
    for c in range(count):
        for i in range(n):
            for j in range(i + 1):
                a[i, j] = matrices[c, i, j]
        log_dets[c] = _factorise(a, n)
        if log_dets[c] < np.inf:
            _invert_factorised(a, n, inverses[c])
    return log_dets, inverses


@compiled
def block_sums(
    correlations: Array, rows: Array, sizes: Array, owners: Array, counts: Array
) -> tuple[Array, Array]:
    """Z' Psi^-1 Z and log|Psi| of ragged blocks, added up for each of len(counts) owners.

    Blocks follow one another in `rows` (Z) and in `correlations` (each Psi's lower triangle).
    """
    p, largest = rows.shape[1], _largest(sizes)
    grams, log_dets = np.zeros((len(counts), p, p)), np.zeros(len(counts))
    a, white = np.empty((largest, largest)), np.empty((largest, p))
    row = pair = 0
    for block in range(len(sizes)):
        n, owner = sizes[block], owners[block]
        log_dets[owner] += _factorise_block(correlations, pair, n, a)
        if log_dets[owner] < np.inf:
            for i in range(n):
                scale = 1 / a[i, i]
                for f in range(p):
                    rest = rows[row + i, f]
                    for k in range(i):
                        rest -= a[i, k] * white[k, f]
                    white[i, f] = rest = rest * scale
                    for g in range(f + 1):
                        grams[owner, f, g] += rest * white[i, g]
        row, pair = row + n, pair + n * (n - 1) // 2
    for owner in range(len(counts)):
        for f in range(p):
            for g in range(f):
                grams[owner, g, f] = grams[owner, f, g]
    return grams, log_dets


@compiled
def block_sums_gradient(
    correlations: Array, rows: Array, sizes: Array, owners: Array, by_gram: Array, by_log_det: Array
) -> tuple[Array, Array]:
    """Carry a gradient by the results of `block_sums` back to the correlations and the rows."""
    p, largest = rows.shape[1], _largest(sizes)
    gradient, by_rows = np.zeros(len(correlations)), np.zeros(rows.shape)
    a, inverse = np.empty((largest, largest)), np.empty((largest, largest))
    solved = np.empty((largest, p))
    both_ways = np.empty(by_gram.shape)
    for owner, f, g in np.ndindex(by_gram.shape):
        both_ways[owner, f, g] = by_gram[owner, f, g] + by_gram[owner, g, f]
    row = pair = 0
    for block in range(len(sizes)):
        n, owner = sizes[block], owners[block]
        if _factorise_block(correlations, pair, n, a) < np.inf:
            _invert_factorised(a, n, inverse)
            for i in range(n):
                for f in range(p):
                    total = 0.0
                    for k in range(n):
                        total += inverse[i, k] * rows[row + k, f]
                    solved[i, f] = total
            for i in range(n):
                for f in range(p):
                    total = 0.0
                    for g in range(p):
                        total += both_ways[owner, f, g] * solved[i, g]
                    by_rows[row + i, f] = total
                for j in range(i):
                    total = 2 * by_log_det[owner] * inverse[i, j]
                    for f in range(p):
                        total -= by_rows[row + i, f] * solved[j, f]
                    gradient[pair + i * (i - 1) // 2 + j] = total
        row, pair = row + n, pair + n * (n - 1) // 2
    return gradient, by_rows


@compiled
def correlate(correlations: Array, rows: Array, sizes: Array) -> Array:
    """Each block's rows times the Cholesky factor of its Psi; NaN if it has none."""
    largest, result = _largest(sizes), np.zeros(rows.shape)
    a = np.empty((largest, largest))
    row = pair = 0
    for n in sizes:
        scale = 1.0 if _factorise_block(correlations, pair, n, a) < np.inf else np.nan
        for i in range(n):
            for k in range(i + 1):
                for f in range(rows.shape[1]):
                    result[row + i, f] += scale * a[i, k] * rows[row + k, f]
        row, pair = row + n, pair + n * (n - 1) // 2
    return result


@compiled
def _block_totals(rows: Array, blocks: Array, count: int) -> tuple[Array, Array]:
    totals, sizes = np.zeros((count, rows.shape[1])), np.zeros(count)
    for i in range(len(rows)):
        sizes[blocks[i]] += 1
        for f in range(rows.shape[1]):
            totals[blocks[i], f] += rows[i, f]
    return totals, sizes


@compiled
def compound_sums(rho: Array, rows: Array, blocks: Array, classes: Array) -> tuple[Array, Array]:
    """As `block_sums` under a `rho` for each class, from each row's block and each block's class.

    Psi^-1 is (I - share 11') / (1 - rho), so the time is linear in a block's size.
    """
    p, (totals, sizes) = rows.shape[1], _block_totals(rows, blocks, len(classes))
    grams, log_dets = np.zeros((len(rho), p, p)), np.zeros(len(rho))
    for b, c in enumerate(classes):
        along_mean = 1 + (sizes[b] - 1) * rho[c]
        log_dets[c] += np.log(along_mean * (1 - rho[c])) + (sizes[b] - 2) * np.log1p(-rho[c])
        for f in range(p):
            totals[b, f] *= rho[c] / along_mean
    for i in range(len(rows)):
        c = classes[blocks[i]]
        for f in range(p):
            solved = (rows[i, f] - totals[blocks[i], f]) / (1 - rho[c])
            for g in range(p):
                grams[c, f, g] += solved * rows[i, g]
    return grams, log_dets


@compiled
def compound_sums_gradient(
    rho: Array, rows: Array, blocks: Array, classes: Array, by_gram: Array, by_log_det: Array
) -> tuple[Array, Array]:
    """Carry a gradient by the results of `compound_sums` back to rho and the rows."""
    p, (totals, sizes) = rows.shape[1], _block_totals(rows, blocks, len(classes))
    by_rho, by_rows, solved = np.zeros(len(rho)), np.zeros(rows.shape), np.empty(p)
    both_ways = np.empty(by_gram.shape)
    for c, f, g in np.ndindex(by_gram.shape):
        both_ways[c, f, g] = by_gram[c, f, g] + by_gram[c, g, f]
    for b, c in enumerate(classes):
        others = sizes[b] - 1
        by_rho[c] += by_log_det[c] * others * (1 / (1 + others * rho[c]) - 1 / (1 - rho[c]))
    for i in range(len(rows)):
        b = blocks[i]
        c = classes[b]
        along_mean = 1 + (sizes[b] - 1) * rho[c]
        for f in range(p):
            solved[f] = (rows[i, f] - totals[b, f] * rho[c] / along_mean) / (1 - rho[c])
        for f in range(p):
            total = 0.0
            for g in range(p):
                total += both_ways[c, f, g] * solved[g]
            by_rows[i, f] = total
            by_rho[c] -= total * (totals[b, f] / along_mean - solved[f]) / 2
    return by_rho, by_rows


@compiled
def cholesky(matrices: Array) -> Array:
    """Lower factors of symmetric matrices (count, n, n); NaN where there is none."""
    roots, n = np.zeros(matrices.shape), matrices.shape[1]
    for c in range(len(matrices)):
        for i in range(n):
            for j in range(i + 1):
                roots[c, i, j] = matrices[c, i, j]
        if not _factorise(roots[c], n) < np.inf:
            roots[c, 0, 0] = np.nan
    return roots


@compiled
def cholesky_gradient(roots: Array, by_roots: Array) -> Array:
    """The steps of `_factorise` in reverse, made symmetric."""
    by, n = np.zeros(roots.shape), roots.shape[1]
    for c in range(len(roots)):
        for i in range(n):
            for j in range(i + 1):
                by[c, i, j] = by_roots[c, i, j]
        for i in range(n - 1, -1, -1):
            for j in range(i, -1, -1):
                by[c, i, j] = rest = by[c, i, j] / roots[c, j, j] / (2 if i == j else 1)
                if j < i:
                    by[c, j, j] -= rest * roots[c, i, j]
                for k in range(j):
                    by[c, i, k] -= rest * roots[c, j, k]
                    by[c, j, k] -= rest * roots[c, i, k]
        for i in range(n):
            for j in range(i):
                by[c, i, j] = by[c, j, i] = by[c, i, j] / 2
    return by
