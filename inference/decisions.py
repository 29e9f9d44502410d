"""From configuration probabilities to decisions, and what they are expected to cost (eq. 21)."""

import numpy as np

from ..data.arrays import Array, chunks
from .configurations import Configurations
from .losses import Loss

# Up to this many configurations, the loss of every pair is tabulated once for a whole batch.
TABULATED = 512


def by_target(marginals: Array, loss: Loss) -> Array:
    """Minimum risk under a loss that adds over targets: each is decided from its own marginal."""
    risks = marginals @ loss.matrix
    # Where decisions cost the same, as the negative classes do under alpha, take the likeliest.
    tied = risks <= risks.min(-1, keepdims=True) + 1e-14 * np.abs(loss.matrix).max()
    return np.asarray(np.where(tied, marginals, -1).argmax(-1))


def minimum_risk(part: Configurations, loss: Loss) -> Array:
    """(subjects, targets): the decision of least expected loss."""
    if loss.joint is None:
        return by_target(part.marginals, loss)
    if part.exact and len(part.labels) <= TABULATED:
        risks = part.weights @ loss.between(part.labels, part.labels)
        tied = risks <= risks.min(1, keepdims=True) + 1e-12
        return np.asarray(part.labels[np.where(tied, part.weights, -1).argmax(1)])
    return np.array([_search(part, weights, loss)[0] for weights in part.weights])


def most_probable(part: Configurations) -> Array:
    return np.asarray(part.labels[part.weights.argmax(1)])


def expected_loss(part: Configurations, decisions: Array, loss: Loss) -> Array:
    """(subjects,), for decisions (subjects, targets)."""
    total = (part.marginals * loss.matrix.T[decisions]).sum((1, 2))
    if loss.joint is not None:
        distinct, which = np.unique(decisions, axis=0, return_inverse=True)
        total += (part.weights * loss.joint(part.labels, distinct).T[which]).sum(1)
    return np.asarray(total)


def value_of_verifying(part: Configurations, loss: Loss) -> Array:
    """(subjects, targets): the expected drop in the subject's risk from learning that label."""
    count, n, n_classes = part.marginals.shape
    now = expected_loss(part, minimum_risk(part, loss), loss)
    after = np.zeros((count, n))
    # Weights are left unnormalised, so each outcome's risk carries that outcome's probability.
    if loss.joint is None:
        for run in chunks(count, cells_each=(n * n_classes) ** 2):
            pairs = _pair_probabilities(part.labels, part.weights[run], n_classes)
            after[run] = (pairs @ loss.matrix).min(-1).sum((2, 3))
    else:
        small = part.exact and len(part.labels) <= TABULATED
        table = loss.between(part.labels, part.labels) if small else None
        for target, c in np.ndindex(n, n_classes):
            given = part.weights * (part.labels[:, target] == c)
            if table is not None:
                after[:, target] += (given @ table).min(1)
            else:
                after[:, target] += [_search(part, w, loss)[1] if w.any() else 0 for w in given]
    return np.maximum(now[:, None] - after, 0)


def _pair_probabilities(labels: Array, weights: Array, n_classes: int) -> Array:
    """P(target i has class a and target j class b), as (subjects, i, a, j, b)."""
    width = labels.shape[1] * n_classes
    pairs = np.zeros((len(weights), width, width))
    for run in chunks(len(labels), cells_each=width * len(weights)):
        has_class = (labels[run, :, None] == np.arange(n_classes)).reshape(-1, width).astype(float)
        pairs += (has_class.T * weights[:, None, run]) @ has_class
    return pairs.reshape(len(weights), -1, n_classes, labels.shape[1], n_classes)


def _search(part: Configurations, weights: Array, loss: Loss) -> tuple[Array, float]:
    """The best decision and its risk, by branch and bound.

    The joint costs of true configurations are added up from the likeliest down. None is negative,
    so a candidate is out as soon as its partial risk passes the whole risk of another.
    """
    assert loss.joint is not None
    joint, n_classes = loss.joint, len(loss.matrix)
    order = np.argsort(-weights)[: np.count_nonzero(weights)]
    truths, weights = part.labels[order], weights[order]
    marginals = np.stack([np.bincount(column, weights, n_classes) for column in truths.T])
    by_class = marginals @ loss.matrix
    candidates = (
        part.labels if part.exact else _nearby(truths, by_target(marginals, loss), n_classes)
    )
    risks = sum(costs[column] for costs, column in zip(by_class, candidates.T, strict=True))
    assert isinstance(risks, np.ndarray)
    best, least, done, step = candidates[0], np.inf, 0, 1
    while len(candidates):
        leader = int(risks.argmin())
        rest = (
            weights[done:] @ joint(truths[done:], candidates[[leader]])[:, 0]
            if done < len(truths)
            else 0
        )
        if risks[leader] + rest < least:
            best, least = candidates[leader], risks[leader] + rest
        still_in = risks < least
        still_in[leader] = False
        candidates, risks = candidates[still_in], risks[still_in]
        run = slice(done, min(done + step, len(truths)))
        if len(candidates) and run.stop > done:
            risks += weights[run] @ joint(truths[run], candidates)
        done, step = run.stop, min(4 * step, max(1, (1 << 22) // max(1, len(candidates))))
    return best, float(least)


def _nearby(truths: Array, decision: Array, n_classes: int) -> Array:
    """Candidates where not all can be listed: likely ones, and `decision` changed once."""
    n = len(decision)
    changed = np.tile(decision.astype(truths.dtype), (n * n_classes, 1))
    changed[np.arange(n * n_classes), np.repeat(np.arange(n), n_classes)] = np.tile(
        np.arange(n_classes), n
    )
    return np.vstack([truths[:1000], changed])
