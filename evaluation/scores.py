"""How well targets were classified, as they stand or with their subjects resampled.

Labels, decisions and `positive` are class numbers; probabilities are (targets, classes). A score
that the labels do not define, such as the true positive rate without positives, is NaN.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.arrays import Array, chunks

SMALLEST_PROBABILITY = 1e-6  # in the log loss, which one sure mistake would make infinite

# More units than these are resampled in random bundles, whose totals vary just as much.
MOST_UNITS = 2000

RESAMPLES = 1000
LEVEL = 0.95
EQUAL_COSTS = "equal costs"
HIGHER_IS_BETTER = ("tpr", "auc", "sensitivity", "specificity")
CALIBRATION_BINS = 10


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


@dataclass(frozen=True, eq=False, repr=False)
class Scoreboard:
    """Several classifiers' scores on the same rows. Each table is computed on first use."""

    labels: Array
    probabilities: Mapping[str, Array]  # by model
    decided: Mapping[str, Mapping[str, Array]]  # by model and rule
    baselines: Sequence[str]  # which of the models the others are set against
    positive: int | None
    units: Array  # of each row, to resample by
    seed: int = 0
    as_a_test: bool = False  # whether to give sensitivity and specificity for tpr and fpr

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each model: its scores when all errors cost the same."""
        return self._by_rule.loc[(slice(None), EQUAL_COSTS), :].droplevel("rule")

    @cached_property
    def decisions(self) -> pd.DataFrame:
        """The paper's Table 2: a row for each model and rule of decision."""
        return self._by_rule.drop(columns=["auc", "brier", "log_loss"])

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """`estimate`, `lower` and `upper` (95%), by model, rule and score."""
        return _with_interval(self._estimates, self._resampled)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Each model less each baseline, in the same resamples, by baseline, model, rule and score.

        `outcome` is "better" or "worse" where the interval leaves out 0, and else "unclear".
        """
        rows = self._estimates.index.to_frame(index=False).reset_index(names="row")
        is_baseline = rows["model"].isin(self.baselines)
        against = rows[is_baseline].rename(columns={"model": "baseline", "row": "other"})
        pairs = rows[~is_baseline].merge(against, on=["rule", "score"])
        index = pd.MultiIndex.from_frame(pairs[["baseline", "model", "rule", "score"]])
        estimates, resampled = (
            pd.DataFrame(values[pairs["row"]] - values[pairs["other"]], index)
            for values in (self._estimates.to_numpy(), self._resampled.to_numpy())
        )
        table = _with_interval(estimates, resampled)
        side: Array = (table["lower"] > 0).to_numpy(dtype=int) - (table["upper"] < 0).to_numpy()
        gain = side * direction(pairs["score"])
        return table.assign(outcome=np.array(["worse", "unclear", "better"])[gain + 1])

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """By model and tenth of the predicted probability: `count`, mean `predicted`, `observed`.

        The probability is that of the positive class or, without one, of the likeliest class.
        """
        tables = {}
        for name, probabilities in self.probabilities.items():
            c = probabilities.argmax(1) if self.positive is None else self.positive
            p = probabilities[np.arange(len(probabilities)), c]
            start = np.minimum(p * CALIBRATION_BINS // 1, CALIBRATION_BINS - 1) / CALIBRATION_BINS
            bins = pd.DataFrame({"predicted": p, "observed": self.labels == c}).groupby(start)
            tables[name] = pd.concat([bins.size().rename("count"), bins.mean()], axis=1)
        return pd.concat(tables, names=["model", "from"])

    @cached_property
    def _estimates(self) -> pd.DataFrame:
        return self._measured(Resamples.original(len(self.labels)))

    @cached_property
    def _resampled(self) -> pd.DataFrame:
        return self._measured(Resamples.draw(self.units, RESAMPLES, self.seed))

    @cached_property
    def _by_rule(self) -> pd.DataFrame:
        return widened(self._estimates[0])

    def _measured(self, resamples: Resamples) -> pd.DataFrame:
        """A row for each model, rule and score, and a column for each resample."""
        rows: dict[tuple[str, str, str], Array] = {}
        for model, probabilities in self.probabilities.items():
            for rule, decisions in self.decided[model].items():
                found = decision_scores(self.labels, decisions, self.positive, resamples)
                if self.as_a_test:
                    rates = {"sensitivity": found.pop("tpr"), "specificity": 1 - found.pop("fpr")}
                    found = rates | found
                if rule == EQUAL_COSTS:
                    found |= ProbabilityScores(self.labels, probabilities, self.positive).of(
                        resamples
                    )
                rows |= {(model, rule, score): values for score, values in found.items()}
        index = pd.MultiIndex.from_tuples(rows, names=["model", "rule", "score"])
        return pd.DataFrame(np.array(list(rows.values())), index)


def direction(scores: "pd.Series[str] | pd.Index[str]") -> Array:
    """1 for the scores that are better when higher, and -1 for the others."""
    return np.where(scores.isin(HIGHER_IS_BETTER), 1, -1)


def widened(values: "pd.Series[float] | pd.Series[str]") -> pd.DataFrame:
    """With a column for each score, and rows and columns in the order that they came in."""
    index: Any = values.index
    rows, scores = index.droplevel("score").unique(), index.unique("score")
    return values.unstack("score").reindex(index=rows, columns=scores).rename_axis(columns=None)


def _with_interval(estimates: pd.DataFrame, resampled: pd.DataFrame) -> pd.DataFrame:
    """Resamples in which a score is undefined, for want of a class, are left out."""
    ends = resampled.quantile([(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=1).to_numpy()
    return estimates.set_axis(["estimate"], axis=1).assign(lower=ends[0], upper=ends[1])
