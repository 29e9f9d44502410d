"""Several classifiers' scores on the same rows, with intervals that resample subjects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data.arrays import Array
from .scores import ProbabilityScores, Resamples, decision_scores

RESAMPLES = 1000
LEVEL = 0.95
EQUAL_COSTS = "equal costs"
HIGHER_IS_BETTER = ("tpr", "auc", "sensitivity", "specificity")
CALIBRATION_BINS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Scoreboard:
    """Each table is computed on first use. Classes are numbers, as in `scores.py`."""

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
