"""What the solvers of `marginal` return.

A subject's covariance C is a sum of Kronecker terms K x V, one for each of T, B and Sigma (see
`effects`). The slope of the log likelihood in V is half of

    sum K_jk s_j s_k' - sum K_jk W_jk,    with W = C^-1 and s = W (features - means):

what was observed, less what was expected.
"""

from typing import NamedTuple

import numpy as np

from ..data.arrays import Array

LOG_2PI = float(np.log(2 * np.pi))


class Slopes(NamedTuple):
    scores: Array  # (subjects, classes, features): s, added within each block
    information: Array  # (classes, features, classes, features): W, added likewise
    observed: Array  # (classes, features, features), for Sigma
    expected: Array


def block_squares(scores: Array) -> Array:
    """(classes, features, features)"""
    return np.asarray(scores.transpose(1, 2, 0) @ scores.swapaxes(0, 1))


def apply(matrices: Array, vectors: Array) -> Array:
    return np.asarray(np.einsum("ifg,ig->if", matrices, vectors))
