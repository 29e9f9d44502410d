"""Targets that no class explains, whose probabilities therefore mean little."""

import numpy as np
from scipy.special import fdtri

from ..data.arrays import Array, Batch
from ..data.cohort import Targets
from .posterior import Posterior
from .predictive import Student

# How seldom a target of a class lies as far out as one that is called far.
FAR_PROBABILITY = 1e-9


def far_from_every_class(posterior: Posterior, targets: Targets, batch: Batch) -> Array:
    """(subjects, targets): whether each lies beyond the predictive distribution of every class."""
    nodes, m = posterior.rung(0, batch.groups), targets.n_features
    node = nodes.take(nodes=nodes.log_weights.sum(0).argmax(keepdims=True))
    if isinstance(node, Student):
        dof = node.dof.T - m + 1
        limit = fdtri(m, dof, 1 - FAR_PROBABILITY) * m / dof * (1 + 1 / node.weight.T)
    else:  # one draw of Sigma may be on the small side, so a Student's tails make room
        limit = m * fdtri(m, 30, 1 - FAR_PROBABILITY)
    white = node.whitened(targets.features[batch.rows])
    squares = np.einsum("ncjfs,ncjfs->ncjs", white, white)
    return np.asarray((squares > limit).all((1, 2)).T)
