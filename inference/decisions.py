"""From configuration probabilities to decisions, and what they are expected to cost (eq. 21)."""

import numpy as np

from ..data.arrays import Array, chunks
from .configurations import Configurations
from .losses import Loss
from .risk_search import search

# Up to this many configurations, the loss of every pair is tabulated once for a whole batch.
TABULATED = 512


def minimum_risk(part: Configurations, loss: Loss) -> Array:
    """(subjects, targets): the decision of least expected loss."""
    if loss.joint is None:
        return loss.best_by_target(part.marginals)
    if part.exact and len(part.labels) <= TABULATED:
        risks = part.weights @ loss.between(part.labels, part.labels)
        tied = risks <= risks.min(1, keepdims=True) + 1e-12
        return np.asarray(part.labels[np.where(tied, part.weights, -1).argmax(1)])
    return np.array([search(part, weights, loss)[0] for weights in part.weights])


def most_probable(part: Configurations) -> Array:
    labels, probabilities = part.leaders
    return np.asarray(labels[probabilities.argmax(1)])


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
                after[:, target] += [search(part, w, loss)[1] if w.any() else 0 for w in given]
    return np.maximum(now[:, None] - after, 0)


def _pair_probabilities(labels: Array, weights: Array, n_classes: int) -> Array:
    """P(target i has class a and target j class b), as (subjects, i, a, j, b)."""
    width = labels.shape[1] * n_classes
    pairs = np.zeros((len(weights), width, width))
    for run in chunks(len(labels), cells_each=width * len(weights)):
        has_class = (labels[run, :, None] == np.arange(n_classes)).reshape(-1, width).astype(float)
        pairs += (has_class.T * weights[:, None, run]) @ has_class
    return pairs.reshape(len(weights), -1, n_classes, labels.shape[1], n_classes)
