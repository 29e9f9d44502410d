"""Every configuration of a subject, and the principal minors of every subset of its targets.

Configurations are in counting order, the last target fastest. Subset number s holds target j if
bit j of s is set. Matrices are (n, n, ...), and only their lower triangles are read.
"""

from functools import lru_cache
from typing import Literal

import numpy as np

from ..data.arrays import Array


@lru_cache(maxsize=32)
def all_configurations(n: int, n_classes: int) -> Array:
    """(K^n, n) class numbers."""
    return np.indices((n_classes,) * n, dtype=np.int8).reshape(n, -1).T


@lru_cache(maxsize=32)
def class_subsets(n: int, n_classes: int) -> Array:
    """(K, K^n): the subset of targets that each configuration gives each class.

    The last target is the lowest bit, so that the subsets too come nearly in counting order.
    """
    bits = np.eye(n_classes, dtype=np.intp) << np.arange(n)[::-1, None, None]
    compact = np.intp if n_classes <= 4 else np.uint16  # the first indexes fastest
    return np.array([sum_over_targets(bits[:, c]).astype(compact) for c in range(n_classes)])


def sum_over_targets(terms: Array) -> Array:
    """From a term for each target and class (n, K, ...), each configuration's sum (K^n, ...)."""
    total = terms[-1]
    for term in terms[-2::-1]:
        total = (term[:, None] + total).reshape(-1, *terms.shape[2:])
    return np.asarray(total)


def marginalise(probabilities: Array, n: int, n_classes: int) -> Array:
    """From (K^n, ...) to (n, K, ...)."""
    marginals = np.empty((n, n_classes, *probabilities.shape[1:]))
    for target in range(n):
        split = probabilities.reshape(n_classes, -1, *probabilities.shape[1:])
        marginals[target], probabilities = split.sum(1), split.sum(0)
    return marginals


# A pivot below this share of its diagonal entry is rounding error, and could be negative.
SMALLEST_PIVOT = 1e-14


def log_minors(matrices: Array) -> Array:
    """log|M_S| for all 2^n subsets S, as (2^n, ...), in O(2^n) (Griffin and Tsatsomeros 2006).

    After step k, columns[l][s, j - l] is entry (j, l) of the Schur complement of subset s of the
    first k targets. Leaving target k out changes nothing; taking it in is one elimination.
    """
    n, batch = len(matrices), matrices.shape[2:]
    # NumPy is fast along the axis that is innermost in memory, if that is long.
    order: Literal["C", "F"] = "F" if 1 << n > 64 * matrices[0, 0].size else "C"
    columns = [np.empty((1 << j, n - j, *batch), matrices.dtype, order) for j in range(n)]
    for j, column in enumerate(columns):
        column[0] = matrices[j:, j]
    minors = np.empty((1 << n, *batch), matrices.dtype, order)
    minors[0] = 0
    for k, column in enumerate(columns):
        without, taken = slice(0, 1 << k), slice(1 << k, 2 << k)
        pivots = np.maximum(column[:, 0], SMALLEST_PIVOT * matrices[k, k].real, out=column[:, 0])
        np.log(pivots, out=minors[taken])
        minors[taken] += minors[without]
        multipliers = column[:, 1:] / pivots[:, None]
        for j in range(k + 1, n):
            later = columns[j]
            np.multiply(column[:, j - k :], multipliers[:, j - k - 1, None], out=later[taken])
            np.subtract(later[without], later[taken], out=later[taken])
    return minors


def pick(table: Array, rows: Array, *, like: Array) -> Array:
    """table[rows], laid out in memory as `like` is."""
    if like.strides[0] == like.itemsize:
        return table.T.take(rows, axis=-1, mode="clip").T
    return table.take(rows, axis=0, mode="clip")


def subset_totals(matrices: Array) -> tuple[Array, Array]:
    """The trace of M_S and the sum of its entries below the diagonal, for all subsets."""
    n = len(matrices)
    traces, below = np.zeros((2, 1 << n, *matrices.shape[2:]))
    for k in range(n):
        without, taken = slice(0, 1 << k), below[1 << k : 2 << k]
        np.add(traces[without], matrices[k, k], out=traces[1 << k : 2 << k])
        for j in range(k):
            np.add(taken[: 1 << j], matrices[k, j], out=taken[1 << j : 2 << j])
        taken += below[without]
    return traces, below


def log_minors_and_traces(matrices: Array, others: Array) -> tuple[Array, Array]:
    """log|M_S| and the trace of M_S^-1 Q_S, for all subsets.

    The trace is the derivative of log|M_S + h Q_S| in h, which an imaginary h gives exactly.
    """
    step = 1e-120
    minors = log_minors(matrices + 1j * step * others)
    return minors.real, minors.imag / step


def is_positive_definite(correlations: Array) -> Array:
    """For full symmetric matrices with a unit diagonal."""
    valid = np.ones(correlations.shape[2:], dtype=bool)
    rest = correlations
    while len(rest):
        valid &= rest[0, 0] > 10 * SMALLEST_PIVOT
        rest = rest[1:, 1:] - rest[1:, :1] * (valid * rest[:1, 1:] / np.where(valid, rest[0, 0], 1))
    return valid


@lru_cache(maxsize=32)
def subset_sizes(n: int) -> Array:
    return np.bitwise_count(np.arange(1 << n)).astype(np.intp)
