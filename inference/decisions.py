"""From configuration probabilities to decisions of minimum risk (eq. 21), under eq. 22 or any loss.

The paper's loss adds over targets, so `Loss.best_by_target` decides each from its own marginal.
Only a loss that does not add needs a search among whole configurations.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..data.arrays import Array, chunks
from ..data.columns import Index, class_number, positive_classes
from ..data.errors import InputError, listing
from .configurations import Configurations

type LossFunction = Callable[[tuple[Any, ...], tuple[Any, ...]], float]
type LossSpec = pd.DataFrame | LossFunction | None

# From true configurations (T, n) and decisions (D, n), as class numbers, to costs (T, D).
type PairCosts = Callable[[Array, Array], Array]

# Up to this many configurations, the loss of every pair is tabulated once for a whole batch.
TABULATED = 512

# Of branch and bound.
PAIRS_AT_ONCE = 1 << 22
LIKELY_CANDIDATES = 1000


@dataclass(frozen=True)
class Loss:
    """A cost for each target, truth by decision, and perhaps one that does not add over them."""

    matrix: Array
    joint: PairCosts | None = None

    @staticmethod
    def read(
        classes: Index,
        alpha: float | None = None,
        positive: object = None,
        loss: LossSpec = None,
        miss_all: float = 0.0,
    ) -> Loss:
        """From the options of `JointPrediction.decide`."""
        if alpha is not None and loss is not None:
            raise InputError("Give alpha or a loss, not both.")
        if not 0 <= miss_all < np.inf:
            raise InputError(f"miss_all is a cost of at least 0, not {miss_all}.")
        if positive is not None:
            positive_classes(classes, positive)
        if callable(loss):
            if miss_all:
                raise InputError("Put the cost of missing every positive target into the function.")
            return Loss(np.zeros((len(classes),) * 2), _from_function(classes, loss))
        if loss is not None:
            matrix = _from_table(classes, loss)
        elif alpha is not None:
            matrix = _from_alpha(classes, alpha, positive)
        else:
            matrix = 1 - np.eye(len(classes))
        if not miss_all:
            return Loss(matrix)
        return Loss(matrix, _missing_all(positive_classes(classes, positive, "miss_all"), miss_all))

    def best_by_target(self, marginals: Array) -> Array:
        """Eq. 21 under the matrix alone: each target is decided from its own marginal.

        Under eq. 22 this equals `paper.decide`, which searches all configurations.
        """
        risks = marginals @ self.matrix
        # Where decisions cost the same, as the negative classes do under alpha, take the likeliest.
        tied = risks <= risks.min(-1, keepdims=True) + 1e-14 * np.abs(self.matrix).max()
        return np.asarray(np.where(tied, marginals, -1).argmax(-1))

    def could_turn(self, marginals: Array, shifts: Array, chosen: Array) -> Array:
        """For each target, whether moving so much probability could make another decision best."""
        if self.joint is not None:
            return shifts > 0
        costs = self.matrix.T
        excess = costs - costs[chosen, None]  # (targets, other decision, truth)
        margins = (excess @ marginals[..., None])[..., 0]
        # Of decisions that always cost the same, the likelier is taken.
        is_alike = ~excess.any(-1)
        margins[is_alike] = (marginals[np.arange(len(chosen)), chosen, None] - marginals)[is_alike]
        reach = shifts[:, None] * np.where(is_alike, 2, np.ptp(excess, axis=-1))
        return np.asarray(((margins < reach) & (np.arange(len(costs)) != chosen[:, None])).any(1))

    def between(self, truths: Array, decisions: Array) -> Array:
        """The whole loss of each pair of configurations, as (truths, decisions)."""
        total = np.zeros((len(truths), len(decisions)))
        for c, costs in enumerate(self.matrix.T):
            if costs.any():
                total += costs[truths] @ (decisions == c).T
        return total if self.joint is None else total + self.joint(truths, decisions)


def minimum_risk(part: Configurations, loss: Loss) -> Array:
    """Eq. 21: the decision (subjects, targets) of least expected loss."""
    if loss.joint is None:
        return loss.best_by_target(part.marginals)
    if part.exact and len(part.labels) <= TABULATED:
        risks = part.weights @ loss.between(part.labels, part.labels)
        tied = risks <= risks.min(1, keepdims=True) + 1e-12
        return np.asarray(part.labels[np.where(tied, part.weights, -1).argmax(1)])
    return np.array([_branch_and_bound(part, weights, loss)[0] for weights in part.weights])


def most_probable(part: Configurations) -> Array:
    """(subjects, targets): the configuration of highest probability, or MAP."""
    labels, probabilities = part.top
    return np.asarray(labels[probabilities.argmax(1)])


def expected_loss(part: Configurations, decisions: Array, loss: Loss) -> Array:
    """Each subject's risk under these `decisions` (subjects, targets)."""
    total = (part.marginals * loss.matrix.T[decisions]).sum((1, 2))
    if loss.joint is not None:
        distinct, which = np.unique(decisions, axis=0, return_inverse=True)
        total += (part.weights * loss.joint(part.labels, distinct).T[which]).sum(1)
    return np.asarray(total)


def value_of_verifying(part: Configurations, loss: Loss) -> Array:
    """(subjects, targets): the expected drop in the subject's risk from learning that label."""
    count, n, n_classes = part.marginals.shape
    if not part.exact:  # both risks from the same draws, whose error then cancels
        drawn = [part.weights @ (part.labels == c) for c in range(n_classes)]
        part = replace(part, marginals=np.stack(drawn, axis=-1))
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
                after[:, target] += [
                    _branch_and_bound(part, w, loss)[1] if w.any() else 0 for w in given
                ]
    return np.maximum(now[:, None] - after, 0)


def _pair_probabilities(labels: Array, weights: Array, n_classes: int) -> Array:
    """P(target i has class a and target j class b), as (subjects, i, a, j, b)."""
    width = labels.shape[1] * n_classes
    pairs = np.zeros((len(weights), width, width))
    for run in chunks(len(labels), cells_each=width * len(weights)):
        has_class = (labels[run, :, None] == np.arange(n_classes)).reshape(-1, width).astype(float)
        pairs += (has_class.T * weights[:, None, run]) @ has_class
    return pairs.reshape(len(weights), -1, n_classes, labels.shape[1], n_classes)


def _branch_and_bound(part: Configurations, weights: Array, loss: Loss) -> tuple[Array, float]:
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
        cheapest = int(risks.argmin())
        whole = risks[cheapest]
        if len(truths):
            whole += weights @ loss.joint(truths, candidates[[cheapest]])[:, 0]
        if whole < least:
            best, least = candidates[cheapest], whole
        still_in = (risks < least) & (np.arange(len(risks)) != cheapest)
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


def _from_alpha(classes: Index, alpha: float, positive: object) -> Array:
    """Eq. 22, `paper.loss`: a missed positive costs alpha, a false one 1 - alpha."""
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise InputError(f"alpha must lie strictly between 0 and 1, not {alpha!r}.")
    is_positive = positive_classes(classes, positive, "alpha")
    missed = np.outer(is_positive, ~is_positive)
    return np.asarray(alpha * missed + (1 - alpha) * missed.T)


def _from_table(classes: Index, loss: object) -> Array:
    expected = (
        f"A loss is a DataFrame with the true classes as its index and the decisions as its "
        f"columns, both {listing(classes)}, holding finite numbers."
    )
    if not isinstance(loss, pd.DataFrame):
        raise InputError(expected)
    rows, columns = ([class_number(classes, name) for name in axis] for axis in loss.axes)
    costs = loss.apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float)
    if (
        not sorted(rows) == sorted(columns) == list(range(len(classes)))
        or not np.isfinite(costs).all()
    ):
        raise InputError(expected)
    return np.asarray(costs[np.ix_(np.argsort(rows), np.argsort(columns))])


def _missing_all(is_positive: Array, cost: float) -> PairCosts:
    def costs(truths: Array, decisions: Array) -> Array:
        present: Any = is_positive[truths]
        found = present.astype(np.float32) @ is_positive[decisions].T.astype(np.float32)
        return np.asarray(cost * (present.any(1)[:, None] & (found == 0)))

    return costs


def _from_function(classes: Index, function: LossFunction) -> PairCosts:
    names = np.array(classes.tolist(), dtype=object)

    def costs(truths: Array, decisions: Array) -> Array:
        decided = list(map(tuple, names[decisions]))
        table = np.array(
            [[function(truth, d) for d in decided] for truth in map(tuple, names[truths])], float
        )
        if not ((table >= 0) & np.isfinite(table)).all():
            raise InputError(
                "A loss function must return a finite cost of at least 0. Adding a constant to "
                "it changes no decision."
            )
        return table

    return costs
