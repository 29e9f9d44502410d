"""Every configuration of n targets in K classes, in counting order: the last target fastest."""

from functools import lru_cache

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
