"""The arrays that the compiled updates of `gibbs` read and write."""

from typing import NamedTuple

import numpy as np

from ...data.arrays import Array
from ...models.closed_form import log_evidence_constant
from ..separable import Student


class Model(NamedTuple):
    """A subject's rows Z = [1, features], and each node's posterior as a matrix H of sums."""

    rows: Array  # (targets, p)
    dof: Array  # (classes,)
    size_terms: Array  # (classes, targets + 1), with those of a learned prior
    inverse: Array  # of H: (nodes, classes, p, p)
    log_det: Array  # of H: (nodes, classes)
    weight: Array  # H[0, 0]: (nodes, classes)

    @staticmethod
    def of(nodes: Student, features: Array, by_count: Array) -> "Model":
        """In the whitened coordinates of one node and class, where no unit costs digits."""
        (n, m), best = features.shape, nodes.log_weights[0].argmax()
        origin, whitener = nodes.mean[0, best, 0], nodes.whitener[0, best, 0]
        rows = np.column_stack([np.ones(n), (features - origin) @ whitener.T])
        # H = [[R, R y'], [R y, L + R y y']] has the inverse F'F + diag(1/R, 0): F = L^-1/2 [-y, I].
        own = nodes.whitener[0] @ np.linalg.inv(whitener.T).T
        shift = nodes.whitener[0] @ (origin - nodes.mean[0])[..., None]
        factor = np.concatenate([shift, own], axis=-1)
        inverse, weight, dof = factor.mT @ factor, nodes.weight[0], nodes.dof[0, 0]
        inverse[..., 0, 0] += 1 / weight
        log_det = np.log(weight) - 2 * np.log(np.diagonal(own, axis1=-2, axis2=-1)).sum(-1)
        size_terms = log_evidence_constant(dof[:, None] + np.arange(n + 1), 0.0, m) + by_count
        arrays = rows, dof, size_terms, inverse, log_det, weight
        return Model(*(np.array(array, dtype=float, order="C") for array in arrays))


class State(NamedTuple):
    """Working memory, by class."""

    size: Array
    total: Array  # the sum of the members' rows, for a compound kernel
    members: Array  # for a kernel of distance, with their Psi^-1 in `precision`
    precision: Array
    inverse: Array  # of M
    tally: Array  # (2, classes, 6): as the class stands, and as it would after the last trial
    residual: Array  # of the last trial: e, M^-1 e, and its regression on the members
    solved: Array
    regression: Array
    beside: Array  # the last trial's correlations with the members

    @staticmethod
    def empty(model: Model, *, spatial: bool) -> "State":
        (n, p), k = model.rows.shape, len(model.dof)
        room = n if spatial else 0
        return State(
            size=np.zeros(k, np.int64),
            total=np.zeros((k, p)),
            members=np.zeros((k, room), np.int64),
            precision=np.zeros((k, room, room)),
            inverse=np.zeros((k, p, p)),
            tally=np.zeros((2, k, 6)),
            residual=np.zeros((k, p)),
            solved=np.zeros((k, p)),
            regression=np.zeros((k, room)),
            beside=np.zeros(room),
        )
