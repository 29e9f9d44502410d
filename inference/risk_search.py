"""Minimum risk under a loss that does not add over targets, by branch and bound."""

import numpy as np

from ..data.arrays import Array
from .configurations import Configurations
from .losses import Loss

PAIRS_AT_ONCE = 1 << 22
LIKELY_CANDIDATES = 1000


def search(part: Configurations, weights: Array, loss: Loss) -> tuple[Array, float]:
    """The best decision for one subject's weights of `part.labels`, and its risk.

    The joint costs of true configurations are added up from the likeliest down. None is negative,
    so a candidate is out as soon as its partial risk passes the whole risk of another.
    """
    assert loss.joint is not None
    order = np.argsort(-weights)[: np.count_nonzero(weights)]
    truths, weights = part.labels[order], weights[order]
    marginals = np.stack([np.bincount(column, weights, len(loss.matrix)) for column in truths.T])
    candidates = part.labels if part.exact else _likely_and_nearby(truths, marginals, loss)
    risks = np.zeros(len(candidates))
    for costs, decided in zip(marginals @ loss.matrix, candidates.T, strict=True):
        risks += costs[decided]

    best, least, step = candidates[0], np.inf, 1
    while len(candidates):
        leader = int(risks.argmin())
        whole = risks[leader]
        if len(truths):
            whole += weights @ loss.joint(truths, candidates[[leader]])[:, 0]
        if whole < least:
            best, least = candidates[leader], whole
        still_in = (risks < least) & (np.arange(len(risks)) != leader)
        candidates, risks = candidates[still_in], risks[still_in]
        if len(candidates) and len(truths):
            risks += weights[:step] @ loss.joint(truths[:step], candidates)
            truths, weights = truths[step:], weights[step:]
            step = min(4 * step, PAIRS_AT_ONCE // len(candidates))
    return best, float(least)


def _likely_and_nearby(truths: Array, marginals: Array, loss: Loss) -> Array:
    """Where not all can be listed: likely ones, and the additive decision with one change."""
    n, n_classes = marginals.shape
    targets, classes = np.divmod(np.arange(n * n_classes), n_classes)
    changed = np.tile(loss.best_by_target(marginals).astype(truths.dtype), (len(targets), 1))
    changed[np.arange(len(targets)), targets] = classes
    return np.vstack([truths[:LIKELY_CANDIDATES], changed])
