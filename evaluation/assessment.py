"""Predictions of labelled targets that the model never saw, and all that is asked of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.cohort import revealed
from ..data.columns import Index, Series, class_number
from ..data.errors import InputError, listing
from ..inference.decisions import Loss, positive_number
from ..inference.prediction import JointPrediction
from .scores import EQUAL_COSTS, Scoreboard, direction

PAPER_ALPHAS = (0.2, 0.5, 0.8)
IGNORING = " [labels ignored]"

SCORE_NAMES = {"error_rate": "error rate", "auc": "AUC", "brier": "Brier", "log_loss": "log loss"}
PHRASES = {
    "worse": "loses to {}",
    "behind": "is behind {}, within the uncertainty",
    "better": "beats {}",
}


@dataclass(frozen=True, eq=False)
class Truth:
    """The rows that are scored. A subject that was held out twice counts as two."""

    index: Index
    classes: Index
    labels: Array
    subjects: Array
    units: Array
    is_whole: Array | bool = True  # (rows,): whether all of its subject's targets are among them

    def only(self, scored: Array) -> "Truth":
        is_whole = (np.bincount(self.subjects, ~scored) == 0)[self.subjects[scored]]
        subjects, units = (
            np.unique(each[scored], return_inverse=True)[1] for each in (self.subjects, self.units)
        )
        return Truth(
            self.index[scored], self.classes, self.labels[scored], subjects, units, is_whole
        )


@dataclass(frozen=True, eq=False)
class Predicted:
    """One classifier's answers for those rows, perhaps gathered from several folds."""

    probabilities: Array
    joints: Sequence[JointPrediction] = ()  # none if targets were taken one at a time
    order: Array | None = None  # from the joints' rows, end to end, to those scored

    @staticmethod
    def of(joints: Sequence[JointPrediction], order: Array | None = None) -> "Predicted":
        return Predicted(_gathered(joints, order, lambda j: j.probabilities), joints, order)

    def only(self, scored: Array) -> "Predicted":
        order = np.flatnonzero(scored) if self.order is None else self.order[scored]
        return Predicted(self.probabilities[scored], self.joints, order)

    def knowing(self, labels: Array) -> "Predicted":
        """From the same fits, given these class numbers of its rows; -1 where unknown."""
        labels = labels if self.order is None else labels[np.argsort(self.order)]
        parts = np.split(
            labels, np.cumsum([len(joint.is_target) for joint in self.joints[:-1]], dtype=int)
        )
        joints = [joint._knowing(own) for joint, own in zip(self.joints, parts, strict=True)]
        return Predicted.of(joints, self.order)

    @property
    def most_probable(self) -> Array:
        """Each target's class in its subject's most probable configuration."""
        if not self.joints:
            return np.asarray(self.probabilities.argmax(1))
        return _gathered(
            self.joints, self.order, lambda j: j.classes.get_indexer(pd.Index(j.most_probable()))
        )

    def any_positive(self, c: int, subjects: Array) -> Array:
        """For each target, the probability that its subject has a target of class `c`."""
        if self.joints:
            return _gathered(
                self.joints, self.order, lambda j: j.subjects.map(j.any_positive(j.classes[c]))
            )
        with np.errstate(divide="ignore"):
            log_none = np.bincount(subjects, np.log1p(-np.minimum(self.probabilities[:, c], 1)))
        return np.asarray(-np.expm1(log_none)[subjects])


class Costs(NamedTuple):
    positive: int | None
    alphas: tuple[float, ...]

    @staticmethod
    def read(classes: Index, positive: object, alpha: float | Sequence[float] | None) -> "Costs":
        if alpha is None:
            alpha = () if positive is None else PAPER_ALPHAS
        alphas = tuple(np.atleast_1d(alpha).tolist())
        for each in alphas:
            Loss.read(classes, each, positive)
        return Costs(None if positive is None else class_number(classes, positive), alphas)

    def decide(self, probabilities: Array) -> dict[str, Array]:
        """The decisions of minimum risk, by rule."""
        classes, decided = pd.RangeIndex(probabilities.shape[1]), {}
        for alpha in (None, *self.alphas):
            rule = EQUAL_COSTS if alpha is None else f"alpha {alpha:g}"
            decided[rule] = Loss.read(classes, alpha, self.positive).best_by_target(probabilities)
        return decided


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """What `cross_validate` and `score_model` return. Everything is computed on first use.

    `scores`, `decisions`, `intervals`, `differences` and `calibration` are those of `targets`;
    `subjects` has the same five tables for the question whether a subject has a positive target.
    """

    truth: Truth
    models: Mapping[str, Predicted]
    costs: Costs
    facts: Mapping[str, str]  # what was done: "Held out", "Method", "Features"
    make_baselines: Callable[[], dict[str, Predicted]] = dict
    seed: int = 0
    against: Mapping[str, Sequence[str]] = field(default_factory=dict)  # baselines, by model

    def of_labelled(self, reveal: float | None) -> "Assessment":
        """Scoring only the rows that have a label, and whose label was not revealed to the models.

        Each model is then also set against itself without the revealed labels.
        """
        truth, scored, facts = self.truth, self.truth.labels >= 0, dict(self.facts)
        if reveal is None and scored.all():
            return self
        if not scored.any():
            raise InputError("No held-out target has a label, so there is nothing to score.")
        if not scored.all():
            facts["Unlabelled"] = f"{(~scored).sum()} targets, which are not scored"
        models, blind, against = self.models, {}, self.against
        if reveal is not None:
            given = revealed(truth.subjects, np.flatnonzero(scored), reveal, self.seed)
            if not given.any():
                raise InputError(
                    f"No subject has enough labels to reveal {reveal:g} and score one."
                )
            scored &= ~given
            labels = np.where(given, truth.labels, -1)
            blind = {name + IGNORING: each for name, each in models.items()}
            models = {name: each.knowing(labels) for name, each in models.items()}
            against = {name: [*against.get(name, ()), name + IGNORING] for name in models}
            facts["Revealed"] = (
                f"the labels of {given.sum()} held-out targets, chosen at random; the other "
                f"{scored.sum()} are scored, and any baselines ignore those labels"
            )
        truth = truth.only(scored)
        return replace(
            self,
            truth=truth if reveal is None else replace(truth, is_whole=False),
            models={name: each.only(scored) for name, each in models.items()},
            facts=facts,
            make_baselines=partial(_only, blind, self.make_baselines, scored),
            against=against,
        )

    def __repr__(self) -> str:
        return f"<Assessment of {listing(self.models)}: {self.description}>"

    @property
    def description(self) -> str:
        """The folds and the methods that were used."""
        return ", by ".join(filter(None, map(self.facts.get, ("Held out", "Method"))))

    @cached_property
    def baselines(self) -> dict[str, Predicted]:
        return self.make_baselines()

    @cached_property
    def probabilities(self) -> pd.DataFrame:
        """The first model's: the index of X, and a column for each class."""
        return self.probabilities_of(next(iter(self.models)))

    def probabilities_of(self, name: str) -> pd.DataFrame:
        """As `probabilities`, for any of the classifiers.

        Parameters
        ----------
        name
            A model's or a baseline's, as in `scores`.
        """
        known = self.models if name in self.models else self._everyone
        if name not in known:
            raise InputError(f"There is no model {name!r}. The models are {listing(known, 15)}.")
        truth = self.truth
        return pd.DataFrame(known[name].probabilities, truth.index, truth.classes, copy=True)

    @property
    def labels(self) -> Series:
        """The true classes, in the order of `probabilities`."""
        return pd.Series(self.truth.classes[self.truth.labels], self.truth.index, name="label")

    @property
    def joints(self) -> Sequence[JointPrediction]:
        """The first model's joint prediction; one for each fold of a Pipeline."""
        return next(iter(self.models.values())).joints

    @cached_property
    def targets(self) -> Scoreboard:
        truth, everyone = self.truth, self._everyone
        decided = {
            name: {"MAP": each.most_probable} | self.costs.decide(each.probabilities)
            for name, each in everyone.items()
        }
        probabilities = {name: each.probabilities for name, each in everyone.items()}
        against, positive = list(self.baselines), self.costs.positive
        return Scoreboard(
            truth.labels, probabilities, decided, against, positive, truth.units, self.seed
        )

    @property
    def scores_subjects(self) -> bool:
        """Whether there is a positive class, and any subject with all its targets scored."""
        return self.costs.positive is not None and bool(np.any(self.truth.is_whole))

    @cached_property
    def subjects(self) -> Scoreboard:
        truth, positive = self.truth, self.costs.positive
        if positive is None:
            positive = positive_number(truth.classes, None, "Scoring subjects")
        if not self.scores_subjects:
            raise InputError("Only a subject whose targets are all scored can be, and none is.")
        first_rows = np.unique(truth.subjects, return_index=True)[1]
        first_rows = first_rows[np.broadcast_to(truth.is_whole, truth.labels.shape)[first_rows]]
        has_any = np.bincount(truth.subjects, truth.labels == positive) > 0
        labels = has_any[truth.subjects[first_rows]].astype(int)
        probabilities, costs = {}, Costs(1, self.costs.alphas)
        for name, each in self._everyone.items():
            some = each.any_positive(positive, truth.subjects)[first_rows]
            probabilities[name] = np.column_stack([1 - some, some])
        decided = {name: costs.decide(each) for name, each in probabilities.items()}
        against, units = (
            list(self.baselines),
            np.unique(truth.units[first_rows], return_inverse=True)[1],
        )
        return Scoreboard(labels, probabilities, decided, against, 1, units, self.seed, True)

    @property
    def scores(self) -> pd.DataFrame:
        return self.targets.scores

    @property
    def decisions(self) -> pd.DataFrame:
        return self.targets.decisions

    @property
    def intervals(self) -> pd.DataFrame:
        return self.targets.intervals

    @property
    def differences(self) -> pd.DataFrame:
        return self.targets.differences

    @property
    def calibration(self) -> pd.DataFrame:
        return self.targets.calibration

    @property
    def verdict(self) -> str:
        """Where each model loses to a baseline on its own features and where it wins, in words."""
        if not self.baselines:
            return ""
        fair = [baseline in self.against[model] for baseline, model, *_ in self.differences.index]
        return _in_words(self.differences[fair])

    @property
    def _everyone(self) -> dict[str, Predicted]:
        return {**self.models, **self.baselines}


def check_reveal(reveal: float | None) -> None:
    is_number = isinstance(reveal, Real) and not isinstance(reveal, bool)
    if reveal is not None and not (
        is_number and (0 < reveal < 1 or (reveal >= 1 and reveal % 1 == 0))
    ):
        raise InputError(
            "reveal is a share of each subject's labels, such as 0.5, or a whole number of them, "
            f"not {reveal!r}."
        )


def _only(
    first: dict[str, Predicted], make_others: Callable[[], dict[str, Predicted]], scored: Array
) -> dict[str, Predicted]:
    return {name: each.only(scored) for name, each in (first | make_others()).items()}


def _in_words(differences: pd.DataFrame) -> str:
    """A line for each model, losses first, from `Scoreboard.differences`."""
    rows = differences.reset_index()
    rows = rows[(rows["rule"] == EQUAL_COSTS) & rows["score"].isin(SCORE_NAMES)]
    behind = (rows["outcome"] == "unclear") & (rows["estimate"] * direction(rows["score"]) < 0)
    rows = rows.assign(outcome=np.where(behind, "behind", rows["outcome"]))
    lines = []
    for model, own in rows.groupby("model", sort=False):
        said = [
            phrase.format(_listed(found))
            for outcome, phrase in PHRASES.items()
            if len(found := own[own["outcome"] == outcome])
        ]
        if not own["outcome"].isin(["better", "worse"]).any():
            said.insert(0, "differs clearly from no baseline")
        lines.append(f"{model} {'. It '.join(said)}.")
    return "\n".join(lines)


def _listed(rows: pd.DataFrame) -> str:
    """`LDA, QDA (AUC, log loss); BDA (AUC)`"""
    by_scores: dict[str, list[str]] = {}
    for baseline, own in rows.groupby("baseline", sort=False):
        scores = ", ".join(own["score"].map(SCORE_NAMES))
        by_scores.setdefault(scores, []).append(str(baseline))
    return "; ".join(f"{', '.join(names)} ({scores})" for scores, names in by_scores.items())


def _gathered(
    joints: Sequence[JointPrediction], order: Array | None, ask: Callable[[JointPrediction], object]
) -> Array:
    answers = np.concatenate([np.asarray(ask(joint)) for joint in joints])
    return answers if order is None else answers[order]
