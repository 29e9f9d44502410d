"""Eq. 14 and 16 as the paper writes them: each configuration on its own, over a grid of rho.

The grid is weighted by the posterior, so that this gives the same answer as cotarget.
"""

from itertools import product

import numpy as np
from scipy.special import logsumexp, multigammaln, softmax

import cotarget as ct
from cotarget.data.arrays import Array


def configuration_probabilities(cohort: ct.Cohort, features: Array, nodes: int = 500) -> Array:
    rho, m = (np.arange(nodes) + 0.5) / nodes, cohort.n_features

    def sums(y: Array) -> list[Array]:
        """A block's terms of eq. 7 and 8, and log|Psi|, for every node."""
        n, total = len(y), y.sum(0)
        r = 1 / (1 + (n - 1) * rho)
        squares = (y.T @ y - (rho * r)[:, None, None] * np.outer(total, total)) / (1 - rho)[
            :, None, None
        ]
        return [n * r, r[:, None] * total, squares, (n - 1) * np.log1p(-rho) - np.log(r)]

    training = []
    for c in range(cohort.n_classes):
        blocks = np.unique(cohort.blocks[cohort.labels == c])
        each = [sums(cohort.features[cohort.blocks == block]) for block in blocks]
        training.append([np.sum(terms, axis=0) for terms in zip(*each, strict=True)])

    def log_density(c: int, y: Array) -> Array:
        weight, total, squares, log_psi = map(np.add, training[c], sums(y), strict=True)
        scatter = squares - total[:, :, None] * total[:, None, :] / weight[:, None, None]
        dof = cohort.class_counts[c] + len(y) + m - 2
        log_det = np.linalg.slogdet((m - 1) * cohort.class_covariances[c] + scatter).logabsdet
        rate = len(y) * np.log(cohort.class_counts[c])
        return np.asarray(
            rate + multigammaln(dof / 2, m) - (m * (log_psi + np.log(weight)) + dof * log_det) / 2
        )

    classes = range(cohort.n_classes)
    scores = [
        logsumexp(sum(log_density(c, features[np.equal(labels, c)]) for c in classes))
        for labels in product(classes, repeat=len(features))
    ]
    return np.asarray(softmax(scores))
