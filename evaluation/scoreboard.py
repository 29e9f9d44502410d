"""Several classifiers' scores on the same rows, as tables with intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.errors import InputError, listing
from ..inference.explanation import log_odds
from . import calibration, scores
from .calibration import Calibration
from .resampling import RESAMPLES, Resamples
from .scores import CELLS, Ranking

EQUAL_COSTS = "equal costs"
OF_DECISIONS = ("tpr", "fpr", "sensitivity", "specificity", "ppv", "npv", "error_rate", "kappa")
HIGHER_IS_BETTER = ("tpr", "auc", "sensitivity", "specificity", "ppv", "npv", "kappa")
OF_CALIBRATION = ("calibration_slope", "calibration_intercept")  # neither is better when higher
THRESHOLDS = np.arange(1, 100) / 100
EVERYONE = "call all positive"


@dataclass(frozen=True, eq=False)
class Answers:
    """One classifier's. A reader may give only a rating, or only a call."""

    probabilities: Array | None  # (rows, classes)
    decided: Mapping[str, Array]  # by rule: class numbers
    called: Mapping[str, Array]  # by rule: whether positive
    risk: Array | None = None  # of being positive
    ranks: Array | None = None  # higher for the more suspicious

    def only(self, rows: Array) -> Answers:
        def cut(values: Array | None) -> Array | None:
            return None if values is None else values[rows]

        decided, called = ({k: v[rows] for k, v in d.items()} for d in (self.decided, self.called))
        return Answers(cut(self.probabilities), decided, called, cut(self.risk), cut(self.ranks))


@dataclass(frozen=True, eq=False, repr=False)
class Scoreboard:
    """Each table is computed on first use. Intervals are 95%, and resample the `units`."""

    labels: Array
    truth: Array | None  # whether each row is positive
    answers: Mapping[str, Answers]  # by model
    baselines: Sequence[str]  # which of the models the others are set against
    units: Array
    strata: Array
    seed: int = 0
    rule: str = EQUAL_COSTS  # the one that `results` is about
    groupings: pd.DataFrame = field(default_factory=pd.DataFrame)  # a column for each
    is_ordered: bool = False
    of_subjects: bool = False

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each model: its scores when all errors cost the same."""
        table = widened(self._estimates[0].xs(EQUAL_COSTS, level="rule"))
        first = [*self._of_table_2, "auc", "brier", "log_loss"]
        return table[sorted(table, key=lambda name: [*first, name].index(name))]

    @cached_property
    def decisions(self) -> pd.DataFrame:
        """The paper's Table 2: a row for each model and rule of decision."""
        return widened(self._estimates[0]).filter(self._of_table_2).dropna(how="all")

    @cached_property
    def two_by_two(self) -> pd.DataFrame:
        """By model and rule, the numbers of true and false positives and negatives."""
        truth, once = self._truth("A 2 x 2 table"), Resamples.original(len(self.labels))
        rows = {
            (model, rule): scores.two_by_two(truth, called, once)[:, 0].astype(int)
            for model, own in self.answers.items()
            for rule, called in own.called.items()
        }
        return pd.DataFrame(rows, list(CELLS)).T.rename_axis(["model", "rule"])

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """`estimate`, `lower` and `upper`, by model, rule and score."""
        draws, table = self._resampled.to_numpy(), self._estimates.set_axis(["estimate"], axis=1)
        ends = self.resamples.percentiles(draws)
        for row, (key, share) in enumerate(zip(table.index, table["estimate"], strict=True)):
            if among := self._among(*key):
                # Percentiles fall short near 0 and 1, and Wilson's where the draws are skewed.
                both = np.r_[ends[:, row], self.resamples.wilson(share, draws[row], among)]
                ends[:, row] = both.min(), both.max()
        return table.assign(lower=ends[0], upper=ends[1])

    @property
    def results(self) -> pd.DataFrame:
        """The `intervals` by model and score, with decisions by the one rule that was asked for."""
        return self.at_rule(self.intervals)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Each model less each baseline, in the same resamples, by baseline, model, rule and score.

        `outcome` is "better" or "worse" where the interval leaves out 0, and else "unclear".
        """
        return self._less(self.models, self.baselines)

    def difference(self, model: str, other: str) -> pd.DataFrame:
        """As `differences`, for any two, by rule and score.

        Parameters
        ----------
        model, other
            Names, as in `scores`. It is the first less the second.
        """
        if unknown := [name for name in (model, other) if name not in self.answers]:
            raise InputError(
                f"There is no model {listing(unknown)}. They are {listing(self.answers, 15)}."
            )
        return self._less([model], [other]).droplevel(["baseline", "model"])

    @cached_property
    def between_models(self) -> pd.DataFrame:
        """As `differences`, for each model less each later one."""
        names = self.models
        return pd.concat([self._less([name], names[k + 1 :]) for k, name in enumerate(names)])

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """By model and tenth of the predicted probability: `count`, mean `predicted`, `observed`.

        The probability is that of being positive or, without that, of the likeliest class.
        """
        tables = {name: calibration.by_tenth(*event) for name, event in self._events.items()}
        return pd.concat(tables, names=["model", "from"])

    @cached_property
    def calibration_curve(self) -> pd.DataFrame:
        """The same as a smooth curve, by model and `predicted`: `observed`, `lower` and `upper`."""
        curves = {k: calibration.curve(*event, self.resamples) for k, event in self._events.items()}
        return pd.concat(curves, names=["model"])

    @cached_property
    def decision_curve(self) -> pd.DataFrame:
        """The net benefit, by model and threshold. That of calling none positive is 0."""
        truth, once = self._truth("A decision curve"), Resamples.original(len(self.labels))
        risks = {name: own.risk for name, own in self.answers.items() if own.risk is not None}
        for name, own in self.answers.items():
            if own.risk is None and EQUAL_COSTS in own.called:
                risks[name] = 1.0 * own.called[EQUAL_COSTS]
        curves = {}
        for name, risk in (risks | {EVERYONE: np.ones(len(truth))}).items():
            estimate, draws = (
                scores.net_benefit(truth, risk, THRESHOLDS, r) for r in (once, self.resamples)
            )
            curves[name] = with_interval(
                pd.Series(estimate[:, 0], THRESHOLDS), draws, self.resamples
            )
        return pd.concat(curves, names=["model", "threshold"])

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        """The models' `results` by column and subgroup, with its `rows` and `positives`."""
        tables = {}
        for column, cells in self.groupings.items():
            for level in cells.cat.remove_unused_categories().cat.categories:
                part = self.only(np.flatnonzero(cells == level), self.models)
                tables[column, level] = part.results.assign(rows=len(part.labels))
                if part.truth is not None:
                    tables[column, level]["positives"] = part.truth.sum()
        if not tables:
            raise InputError("Name the columns of the subgroups (subgroups=, --subgroups).")
        return pd.concat(tables, names=["column", "subgroup"])

    @property
    def models(self) -> list[str]:
        return [name for name in self.answers if name not in self.baselines]

    @cached_property
    def resamples(self) -> Resamples:
        return Resamples.draw(self.units, RESAMPLES, self.seed, self.strata)

    def only(self, rows: Array, names: Sequence[str]) -> Scoreboard:
        return replace(
            self,
            labels=self.labels[rows],
            truth=None if self.truth is None else self.truth[rows],
            answers={name: self.answers[name].only(rows) for name in names},
            units=self.units[rows],
            strata=self.strata[rows],
            groupings=pd.DataFrame(),
        )

    def at_rule(self, table: pd.DataFrame) -> pd.DataFrame:
        """Of a table by rule and score: the scores of probabilities, and those of `rule`."""
        rule, score = (table.index.get_level_values(level) for level in ("rule", "score"))
        is_kept = (rule == self.rule) | ~score.isin(OF_DECISIONS)
        return table[is_kept & ~score.isin(["tpr", "fpr"])].droplevel("rule")

    def _truth(self, needed_by: str) -> Array:
        if self.truth is None:
            raise InputError(f"{needed_by} needs the positive class (positive=, --positive).")
        return self.truth

    @property
    def _of_table_2(self) -> list[str]:
        return [
            *(("sensitivity", "specificity") if self.of_subjects else ("tpr", "fpr")),
            "error_rate",
        ]

    @property
    def _events(self) -> dict[str, tuple[Array, Array]]:
        """By model: whether something is so, and its predicted probability."""
        if self.truth is not None:
            return {k: (self.truth, a.risk) for k, a in self.answers.items() if a.risk is not None}
        given = {k: a.probabilities for k, a in self.answers.items() if a.probabilities is not None}
        return {name: (p.argmax(1) == self.labels, p.max(1)) for name, p in given.items()}

    @cached_property
    def _estimates(self) -> pd.DataFrame:
        return self._measured(Resamples.original(len(self.labels)))

    @cached_property
    def _resampled(self) -> pd.DataFrame:
        return self._measured(self.resamples)

    @cached_property
    def _rankings(self) -> dict[str, list[Ranking]]:
        """Without a positive class, the AUC is the mean of each class's against the rest."""
        found = {}
        for name, own in self.answers.items():
            if self.truth is not None and own.ranks is not None:
                found[name] = [Ranking.of(self.truth, own.ranks)]
            elif (p := own.probabilities) is not None:
                found[name] = [
                    Ranking.of(self.labels == c, log_odds(p, np.arange(p.shape[1]) == c))
                    for c in np.unique(self.labels)
                ]
        return found

    @cached_property
    def _calibrations(self) -> dict[str, Calibration]:
        return {} if self.truth is None else {k: Calibration(*e) for k, e in self._events.items()}

    def _measured(self, resamples: Resamples) -> pd.DataFrame:
        """A row for each model, rule and score, and a column for each resample."""
        rows: dict[tuple[str, str, str], Array] = {}
        for model, own in self.answers.items():
            for rule in dict.fromkeys([*own.decided, *own.called, EQUAL_COSTS]):
                found = self._of_decisions(own, rule, resamples)
                found |= self._of_probabilities(model, resamples) if rule == EQUAL_COSTS else {}
                rows |= {(model, rule, score): values for score, values in found.items()}
        index = pd.MultiIndex.from_tuples(rows, names=["model", "rule", "score"])
        return pd.DataFrame(np.array(list(rows.values())), index)

    def _of_decisions(self, own: Answers, rule: str, resamples: Resamples) -> dict[str, Array]:
        found = {}
        if self.truth is not None and rule in own.called:
            found = scores.rates(self.truth, own.called[rule], resamples)
            if self.of_subjects:
                del found["tpr"], found["fpr"]
        if (decided := own.decided.get(rule)) is not None:
            found["error_rate"] = resamples.mean(decided != self.labels)
            if self.is_ordered:
                found["kappa"] = scores.weighted_kappa(self.labels, decided, resamples)
        return found

    def _of_probabilities(self, model: str, resamples: Resamples) -> dict[str, Array]:
        found = {}
        if model in self._rankings:
            found["auc"] = np.mean([each.auc(resamples) for each in self._rankings[model]], axis=0)
        if (p := self.answers[model].probabilities) is not None:
            found |= {k: resamples.mean(v) for k, v in scores.losses(self.labels, p).items()}
        return found | (
            self._calibrations[model].of(resamples) if model in self._calibrations else {}
        )

    def _among(self, model: str, rule: str, score: str) -> tuple[Array, ...]:
        """If the score is a share: of which rows, or of pairs from which sets of rows."""
        if score == "error_rate":
            return (np.ones(len(self.labels), bool),)
        if score == "auc":
            kinds = self.labels if self.truth is None else self.truth
            return tuple(kinds == each for each in np.unique(kinds))
        if self.truth is None or rule not in (called := self.answers[model].called):
            return ()
        rows = scores.denominators(self.truth, called[rule]).get(score)
        return () if rows is None else (rows,)

    def _less(self, models: Sequence[str], others: Sequence[str]) -> pd.DataFrame:
        rows = self._estimates.index.to_frame(index=False).reset_index(names="row")
        rows = rows[~rows["score"].isin(OF_CALIBRATION)]
        against = rows[rows["model"].isin(others)].rename(
            columns={"model": "baseline", "row": "other"}
        )
        pairs = rows[rows["model"].isin(models)].merge(against, on=["rule", "score"])
        index = pd.MultiIndex.from_frame(pairs[["baseline", "model", "rule", "score"]])
        estimates, draws = (
            values[pairs["row"]] - values[pairs["other"]]
            for values in (self._estimates[0].to_numpy(), self._resampled.to_numpy())
        )
        table = with_interval(pd.Series(estimates, index), draws, self.resamples)
        side: Array = (table["lower"] > 1e-9).to_numpy(dtype=int) - (
            table["upper"] < -1e-9
        ).to_numpy()
        gain = side * direction(pairs["score"])
        return table.assign(outcome=np.array(["worse", "unclear", "better"])[gain + 1])


def direction(scores: pd.Series[str] | pd.Index[str]) -> Array:
    """1 for the scores that are better when higher, and -1 for the others."""
    return np.where(scores.isin(HIGHER_IS_BETTER), 1, -1)


def widened(values: pd.Series[Any]) -> pd.DataFrame:
    """With a column for each score, and rows and columns in the order that they came in."""
    index: Any = values.index
    rows, scores = index.droplevel("score").unique(), index.unique("score")
    return values.unstack("score").reindex(index=rows, columns=scores).rename_axis(columns=None)


def with_interval(estimates: pd.Series[float], draws: Array, resamples: Resamples) -> pd.DataFrame:
    lower, upper = resamples.percentiles(draws)
    return estimates.to_frame("estimate").assign(lower=lower, upper=upper)
