"""What a wrong decision costs."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.columns import Index, class_number
from ..data.errors import InputError, listing

LossFunction: TypeAlias = Callable[[tuple[Any, ...], tuple[Any, ...]], float]
LossSpec: TypeAlias = pd.DataFrame | LossFunction | None

# From true configurations (T, n) and decisions (D, n), as class numbers, to costs (T, D).
PairCosts: TypeAlias = Callable[[Array, Array], Array]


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
    ) -> "Loss":
        """From the options of `JointPrediction.decide`."""
        if alpha is not None and loss is not None:
            raise InputError("Give alpha or a loss, not both.")
        if not 0 <= miss_all < np.inf:
            raise InputError(f"miss_all is a cost of at least 0, not {miss_all}.")
        if positive is not None:
            class_number(classes, positive)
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
        return Loss(matrix, _missing_all(positive_number(classes, positive, "miss_all"), miss_all))

    def best_by_target(self, marginals: Array) -> Array:
        """Eq. 21 under the matrix alone: each target is decided from its own marginal.

        Under eq. 22 this equals `paper.decide`, which searches all configurations.
        """
        risks = marginals @ self.matrix
        # Where decisions cost the same, as the negative classes do under alpha, take the likeliest.
        tied = risks <= risks.min(-1, keepdims=True) + 1e-14 * np.abs(self.matrix).max()
        return np.asarray(np.where(tied, marginals, -1).argmax(-1))

    def between(self, truths: Array, decisions: Array) -> Array:
        """(T, D): the whole loss."""
        total = np.zeros((len(truths), len(decisions)))
        for c, costs in enumerate(self.matrix.T):
            if costs.any():
                total += costs[truths] @ (decisions == c).T
        return total if self.joint is None else total + self.joint(truths, decisions)


def positive_number(classes: Index, positive: object, needed_by: str) -> int:
    if positive is None:
        raise InputError(
            f"{needed_by} needs the positive class, one of {listing(classes)} "
            "(positive=, --positive)."
        )
    return class_number(classes, positive)


def _from_alpha(classes: Index, alpha: float, positive: object) -> Array:
    """Eq. 22: a missed positive costs alpha, a false one 1 - alpha."""
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise InputError(f"alpha must lie strictly between 0 and 1, not {alpha!r}.")
    is_positive = np.arange(len(classes)) == positive_number(classes, positive, "alpha")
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


def _missing_all(positive: int, cost: float) -> PairCosts:
    def costs(truths: Array, decisions: Array) -> Array:
        present = truths == positive
        found = present.astype(np.float32) @ (decisions == positive).T.astype(np.float32)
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
