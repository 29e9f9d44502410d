"""The rows that are scored, a classifier's answers for them, and the rules of decision."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.cohort import PartialCohort
from ..data.columns import Index, either, positive_classes
from ..data.errors import InputError
from ..inference.decisions import Loss
from ..inference.explanation import log_odds
from ..inference.prediction import JointPrediction
from .folds import Units
from .scoreboard import EQUAL_COSTS, Answers

PAPER_ALPHAS = (0.2, 0.5, 0.8)

BY_ROW = ("index", "ids", "labels", "subjects", "units", "strata", "splits", "is_whole")


@dataclass(frozen=True, eq=False)
class Truth:
    """The rows that are scored. A subject that was held out twice counts as two."""

    index: Index
    ids: Index  # of their subjects
    labels: Array
    subjects: Array
    units: Array  # to resample
    strata: Array  # to resample within
    splits: Array  # the part of the table for which each row's threshold is chosen
    is_whole: Array  # whether all of its subject's targets are among them
    groupings: pd.DataFrame  # its subgroups
    classes: Index
    is_ordered: bool

    @staticmethod
    def of(cohort: PartialCohort, units: Units, groupings: pd.DataFrame) -> Truth:
        subjects = cohort.subjects
        groups, none = units.of_subject[subjects], np.zeros(len(subjects), int)
        return Truth(
            cohort.index,
            cohort.subject_ids[subjects],
            cohort.labels,
            subjects,
            units=subjects if units.are_few else groups,
            strata=groups if units.are_few else none,
            splits=none,
            is_whole=none == 0,
            groupings=groupings,
            classes=cohort.classes,
            is_ordered=cohort.is_ordered,
        )

    def take(self, rows: Array) -> Truth:
        arrays = {name: getattr(self, name)[rows] for name in BY_ROW}
        return replace(self, groupings=self.groupings.iloc[rows], **arrays)

    def only(self, scored: Array) -> Truth:
        is_whole = self.is_whole & (np.bincount(self.subjects, ~scored) == 0)[self.subjects]
        part = replace(self, is_whole=is_whole).take(np.flatnonzero(scored))
        return replace(part, subjects=np.unique(part.subjects, return_inverse=True)[1])


class Costs(NamedTuple):
    is_positive: Array | None  # (classes,)
    alphas: tuple[float, ...]
    sensitivity: float | None = None  # that is wanted

    @staticmethod
    def read(
        classes: Index,
        positive: object,
        alpha: float | Sequence[float] | None,
        sensitivity: float | None = None,
    ) -> Costs:
        if alpha is None:
            alpha = () if positive is None else PAPER_ALPHAS
        alphas = tuple(np.atleast_1d(alpha).tolist())
        for each in alphas:
            Loss.read(classes, each, positive)
        if sensitivity is not None and not (isinstance(sensitivity, Real) and 0 < sensitivity < 1):
            raise InputError(f"A wanted sensitivity is a share such as 0.9, not {sensitivity!r}.")
        if positive is None and sensitivity is None:
            return Costs(None, alphas)
        return Costs(
            positive_classes(classes, positive, "A wanted sensitivity"), alphas, sensitivity
        )

    @property
    def rules(self) -> dict[str, float | None]:
        """Those of minimum risk, with their alphas."""
        return {EQUAL_COSTS: None} | {f"alpha {alpha:g}": alpha for alpha in self.alphas}

    @property
    def rule(self) -> str:
        """The wanted sensitivity; else the alpha, if there is just one; else equal costs."""
        if self.sensitivity is not None:
            return f"sensitivity {self.sensitivity:g}"
        return list(self.rules)[-1 if len(self.alphas) == 1 else 0]

    def positive(self, classes: Index) -> str:
        return "" if self.is_positive is None else either(classes[self.is_positive])

    def answers(self, p: Array, thresholds: Array | None, first: Mapping[str, Array]) -> Answers:
        """`thresholds` are each row's for the wanted sensitivity. Some rules may come `first`."""
        classes, is_positive = pd.RangeIndex(p.shape[1]), self.is_positive
        positive = None if is_positive is None else classes[is_positive]
        decided = dict(first) | {
            rule: Loss.read(classes, alpha, positive).best_by_target(p)
            for rule, alpha in self.rules.items()
        }
        if is_positive is None:
            return Answers(p, decided, {})
        risk = p @ is_positive
        if thresholds is not None:
            decided[self.rule] = np.where(
                (risk >= thresholds)[:, None] == is_positive, p, -1
            ).argmax(1)
        called = {rule: is_positive[each] for rule, each in decided.items()}
        return Answers(p, decided, called, risk, log_odds(p, is_positive))


@dataclass(frozen=True, eq=False)
class Predicted:
    """One classifier's probabilities for those rows, perhaps gathered from several folds."""

    probabilities: Array
    joints: Sequence[JointPrediction] = ()  # none if targets were taken one at a time
    order: Array | None = None  # from the joints' rows, end to end, to those scored
    chosen: Sequence[tuple[str, ...]] = ()  # the features that each fold's screening kept

    @staticmethod
    def of(joints: Sequence[JointPrediction], order: Array | None = None) -> Predicted:
        return Predicted(np.empty(0), joints, order)._anew()

    def only(self, scored: Array) -> Predicted:
        order = np.flatnonzero(scored) if self.order is None else self.order[scored]
        return replace(self, probabilities=self.probabilities[scored], order=order)

    def knowing(self, labels: Array) -> Predicted:
        """From the same fits, given these class numbers of its rows; -1 where unknown."""
        joints = [joint._knowing(own) for joint, own in self.by_joint(labels)]
        return replace(self, joints=joints)._anew()

    def alone(self) -> Predicted:
        """From the same fits, with each target as a subject of its own."""
        return Predicted(self.gathered(lambda joint: joint._alone))

    def by_joint(self, labels: Array) -> list[tuple[JointPrediction, Array]]:
        """Each with its rows' share of these class numbers; -1 for a row that is not scored."""
        ends = np.cumsum([len(joint.probabilities) for joint in self.joints])
        spread = np.full(ends[-1], -1)
        spread[slice(None) if self.order is None else self.order] = labels
        return list(zip(self.joints, np.split(spread, ends[:-1]), strict=True))

    def gathered(self, ask: Callable[[JointPrediction], object]) -> Array:
        answers = np.concatenate([np.asarray(ask(joint)) for joint in self.joints])
        return answers if self.order is None else answers[self.order]

    def risk(self, is_positive: Array) -> Array:
        return np.asarray(self.probabilities @ is_positive)

    def answers(self, costs: Costs, thresholds: Array | None) -> Answers:
        if not self.joints:
            return costs.answers(
                self.probabilities, thresholds, {"MAP": self.probabilities.argmax(1)}
            )
        best = self.gathered(lambda j: j.classes.get_indexer(pd.Index(j.most_probable())))
        return costs.answers(self.probabilities, thresholds, {"MAP": best})

    def of_subjects(self, is_positive: Array, subjects: Array, rows: Array) -> OfSubjects:
        """Whether the subjects of some `rows` have any positive target."""
        if self.joints:
            some = self.gathered(lambda j: j.subjects.map(j.any_positive(j.classes[is_positive])))
        else:
            some = any_of_independent(self.risk(is_positive), subjects)
        return OfSubjects(np.column_stack([1 - some[rows], some[rows]]))

    def _anew(self) -> Predicted:
        return replace(self, probabilities=self.gathered(lambda joint: joint.probabilities))


class OfSubjects(Predicted):
    def answers(self, costs: Costs, thresholds: Array | None) -> Answers:
        return costs.answers(self.probabilities, thresholds, {})


def any_of_independent(risk: Array, subjects: Array) -> Array:
    """For each target, the probability that its subject has a positive one."""
    with np.errstate(divide="ignore"):
        return np.asarray(
            -np.expm1(np.bincount(subjects, np.log1p(-np.minimum(risk, 1))))[subjects]
        )
