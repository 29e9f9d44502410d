"""How well targets were classified, as they stand or with their subjects resampled.

Labels, decisions and `positive` are class numbers; probabilities are (targets, classes). A score
that the labels do not define, such as the true positive rate without positives, is NaN.
"""

from typing import NamedTuple

import numpy as np

from ..data.arrays import Array, chunks

SMALLEST_PROBABILITY = 1e-6  # in the log loss, which one sure mistake would make infinite

# More units than these are resampled in random bundles, whose totals vary just as much.
MOST_UNITS = 2000


class Resamples(NamedTuple):
    """How often each unit, a subject or a group of them, occurs in each resample."""

    units: Array  # (targets,)
    counts: Array  # (units, resamples)

    @staticmethod
    def original(n_targets: int) -> "Resamples":
        return Resamples(np.zeros(n_targets, int), np.ones((1, 1)))

    @staticmethod
    def draw(units: Array, count: int, seed: int) -> "Resamples":
        rng = np.random.default_rng(seed)
        n = min(units.max() + 1, MOST_UNITS)
        bundles = rng.permutation(units.max() + 1) % n
        cells = rng.integers(n, size=(n, count)) * count + np.arange(count)
        counts = np.bincount(cells.ravel(), minlength=n * count).reshape(n, count)
        return Resamples(bundles[units], counts.astype(float))

    def total(self, values: Array) -> Array:
        return np.asarray(np.bincount(self.units, values, len(self.counts)) @ self.counts)

    def mean(self, values: Array, among: Array | bool = True) -> Array:
        among = np.broadcast_to(among, values.shape)
        return _ratio(self.total(values * among), self.total(among))


def score(
    labels: Array, probabilities: Array, positive: int | None = None, decisions: Array | None = None
) -> dict[str, float]:
    """tpr and fpr (given `positive`), error_rate, auc, brier and log_loss.

    By default the decision is each target's most probable class.
    """
    once = Resamples.original(len(labels))
    decisions = probabilities.argmax(1) if decisions is None else decisions
    found = decision_scores(labels, decisions, positive, once)
    found |= ProbabilityScores(labels, probabilities, positive).of(once)
    return {name: float(value[0]) for name, value in found.items()}


def decision_scores(
    labels: Array, decisions: Array, positive: int | None, resamples: Resamples
) -> dict[str, Array]:
    """One value of each score for each resample."""
    rates = {}
    if positive is not None:
        called, truth = decisions == positive, labels == positive
        rates = {"tpr": resamples.mean(called, truth), "fpr": resamples.mean(called, ~truth)}
    return rates | {"error_rate": resamples.mean(decisions != labels)}


class ProbabilityScores:
    """The scores that need no decision, with all the work that resamples share done once.

    The AUC is of `positive` against the rest; without one, its mean over the classes that occur.
    The Brier score adds over classes, and is halved for two, as in scikit-learn.
    """

    def __init__(self, labels: Array, probabilities: Array, positive: int | None) -> None:
        n_classes = probabilities.shape[1]
        truth = labels[:, None] == np.arange(n_classes)
        self._squares = ((probabilities - truth) ** 2).sum(1) / (2 if n_classes == 2 else 1)
        self._surprise = -np.log(np.maximum(probabilities[truth], SMALLEST_PROBABILITY))
        ranked = np.flatnonzero(truth.any(0)).tolist() if positive is None else [positive]
        self._rankings = [_Ranking.of(truth[:, c], _odds(probabilities, c)) for c in ranked]

    def of(self, resamples: Resamples) -> dict[str, Array]:
        return {
            "auc": np.mean([ranking.auc(resamples) for ranking in self._rankings], axis=0),
            "brier": resamples.mean(self._squares),
            "log_loss": resamples.mean(self._surprise),
        }


class _Ranking(NamedTuple):
    positives: Array  # rows
    negatives: Array  # rows, in rising order of their values
    below: Array  # for each positive, how many negatives are below it
    not_above: Array

    @staticmethod
    def of(truth: Array, values: Array) -> "_Ranking":
        order = np.argsort(values, kind="stable")
        positives, negatives = order[truth[order]], order[~truth[order]]
        below = np.searchsorted(values[negatives], values[positives], "left")
        not_above = np.searchsorted(values[negatives], values[positives], "right")
        return _Ranking(positives, negatives, below, not_above)

    def auc(self, resamples: Resamples) -> Array:
        """The share of pairs of a positive and a negative that are in order; a tie counts half."""
        units, counts = resamples
        of_positives, of_negatives = units[self.positives], units[self.negatives]
        in_order, pairs = np.empty((2, counts.shape[1]))
        for run in chunks(counts.shape[1], cells_each=len(units)):
            some = np.ascontiguousarray(counts[:, run])
            passed = np.zeros((len(of_negatives) + 1, some.shape[1]))
            np.cumsum(some[of_negatives], axis=0, out=passed[1:])
            weights, twice_below = some[of_positives], passed[self.below] + passed[self.not_above]
            in_order[run] = np.einsum("tr,tr->r", weights, twice_below) / 2
            pairs[run] = weights.sum(0) * passed[-1]
        return _ratio(in_order, pairs)


def _odds(probabilities: Array, c: int) -> Array:
    """They rank as the probabilities do, and still differ where those have rounded to 1."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(probabilities[:, c] / np.delete(probabilities, c, axis=1).sum(1))


def _ratio(part: Array, whole: Array) -> Array:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))
