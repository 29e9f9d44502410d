"""The arrays that the compiled densities of `loops` read and write."""

from typing import NamedTuple

import numpy as np

from ...data.arrays import Array

NOBODY = -1


class Model(NamedTuple):
    """Arrays are (nodes, classes, features, ...)."""

    mean: Array
    noise: Array  # times Psi
    block: Array  # between any two targets of a class, where it is not among the loadings
    loadings: Array
    hidden: int  # how many of the loadings are the class's own
    spatial: bool  # whether a class's covariance is written out, or is a sum over its targets


class Subject(NamedTuple):
    features: Array
    own: Array  # (targets, classes, 2): further terms of a target, if not a stray and if one
    doubts: Array
    log_rates: Array  # (nodes, 2): likewise


class Work(NamedTuple):
    home: Array  # each target's class, or NOBODY for a stray
    strays: Array
    counts: Array  # of each class, strays included
    changes: Array  # (2, 3): up to two classes on trial, each with who leaves and who joins
    cells: Array  # (2, values): targets and features
    scratch: Array
    pieces: Array  # (targets, classes, p, p), made when first needed
    node_of_piece: Array
    sums: Array  # (classes, p, p)
    summaries: Array  # (classes + 3, q, q): each class's, two on trial, and the sum of the first

    @staticmethod
    def empty(model: Model, n: int) -> "Work":
        _, k, m, width = model.loadings.shape
        p, cells = width + 1, m * (n if model.spatial else 1)
        return Work(
            np.zeros(n, np.int64),
            np.zeros(n, np.int64),
            np.zeros(k, np.int64),
            np.zeros((2, 3), np.int64),
            np.zeros((2, cells), np.int64),
            np.zeros((cells + p, cells + p)),
            np.zeros((0 if model.spatial else n, k, p, p)),
            np.full((n, k), NOBODY),
            np.zeros((k, p, p)),
            np.zeros((k + 3, p - model.hidden, p - model.hidden)),
        )
