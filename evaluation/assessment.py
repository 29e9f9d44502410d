"""Predictions of labelled targets that the model never saw, and all that is asked of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.cohort import revealed
from ..data.columns import Series, positive_classes
from ..data.errors import InputError, listing
from ..data.reduction import selection
from ..inference.prediction import JointPrediction
from .columns import Reading
from .predicted import Costs, Predicted, Truth
from .refitting import Refit, importance, learning_curve
from .scoreboard import EQUAL_COSTS, Scoreboard
from .scores import threshold_for
from .verdict import in_words

# By level, "targets" or "subjects", and then by model.
type Thresholds = dict[str, dict[str, float]]

IGNORING = " [labels ignored]"
ALONE = " [each target alone]"
CLASS_RATES = "class rates"


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """What `cross_validate` and `score_model` return. Everything is computed on first use.

    The tables of scores are those of `targets`; `subjects` has the same ones for the question
    whether a subject has a positive target.
    """

    truth: Truth
    models: Mapping[str, Predicted]
    costs: Costs
    facts: Mapping[str, str]  # what was done: "Held out", "Method", "Features"
    make_baselines: Callable[[], dict[str, Predicted]] = dict
    seed: int = 0
    against: Mapping[str, Sequence[str]] = field(default_factory=dict)  # baselines, by model
    readings: Mapping[str, Reading] = field(default_factory=dict)
    inner_thresholds: Sequence[Thresholds] = ()  # for each of the truth's splits, from the others
    refit: Refit | None = None  # only cross-validation can
    _tables: dict[tuple[str, str], pd.DataFrame] = field(default_factory=dict)

    def of_labelled(self, reveal: float | None) -> Assessment:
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
        known, blind, against = None, {}, self.against
        if reveal is not None:
            given = revealed(truth.subjects, np.flatnonzero(scored), reveal, self.seed)
            if not given.any():
                raise InputError(
                    f"No subject has enough labels to reveal {reveal:g} and score one."
                )
            scored &= ~given
            known = np.where(given, truth.labels, -1)
            blind = {name + IGNORING: each for name, each in self.models.items()}
            against = {name: [*against.get(name, ()), name + IGNORING] for name in self.models}
            facts["Revealed"] = (
                f"the labels of {given.sum()} held-out targets, chosen at random; the other "
                f"{scored.sum()} are scored, and any baselines ignore those labels"
            )
            truth = replace(truth, is_whole=np.zeros(len(scored), bool))
        as_scored = partial(_as_scored, known, scored)
        return replace(
            self,
            truth=truth.only(scored),
            models={name: as_scored(each) for name, each in self.models.items()},
            facts=facts,
            make_baselines=partial(_only, blind, self.make_baselines, scored),
            against=against,
            readings={name: each.only(scored) for name, each in self.readings.items()},
            refit=self.refit and partial(_refitted, self.refit, as_scored),
        )

    def __repr__(self) -> str:
        return f"<Assessment of {listing(self.models)}: {self.description}>"

    @property
    def description(self) -> str:
        """The folds and the methods that were used."""
        return ", by ".join(filter(None, map(self.facts.get, ("Held out", "Method"))))

    @property
    def positive(self) -> str:
        """What is to be detected, in words; empty if nothing was named."""
        return self.costs.positive(self.truth.classes)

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
        known = self.models if name in self.models else {**self.models, **self.baselines}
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
        return self._scoreboard("targets")

    @property
    def scores_subjects(self) -> bool:
        """Whether there is a positive class, and any subject with all its targets scored."""
        return self.costs.is_positive is not None and bool(self.truth.is_whole.any())

    @cached_property
    def subjects(self) -> Scoreboard:
        if self.costs.is_positive is None:
            positive_classes(self.truth.classes, None, "Scoring subjects")
        if not self.scores_subjects:
            raise InputError("No subject has all its targets scored together, so none can be.")
        return self._scoreboard("subjects")

    @property
    def levels(self) -> dict[str, Scoreboard]:
        """That of targets and, where they can be scored, that of subjects."""
        return {name: getattr(self, name) for name in self._level_names}

    @property
    def scores(self) -> pd.DataFrame:
        return self.targets.scores

    @property
    def decisions(self) -> pd.DataFrame:
        return self.targets.decisions

    @property
    def two_by_two(self) -> pd.DataFrame:
        return self.targets.two_by_two

    @property
    def intervals(self) -> pd.DataFrame:
        return self.targets.intervals

    @property
    def results(self) -> pd.DataFrame:
        return self.targets.results

    @property
    def differences(self) -> pd.DataFrame:
        return self.targets.differences

    def difference(self, model: str, other: str) -> pd.DataFrame:
        """One less the other, in the same resamples, by rule and score.

        Parameters
        ----------
        model, other
            Any two names, as in `scores`.
        """
        return self.targets.difference(model, other)

    @property
    def calibration(self) -> pd.DataFrame:
        return self.targets.calibration

    @property
    def calibration_curve(self) -> pd.DataFrame:
        return self.targets.calibration_curve

    @property
    def decision_curve(self) -> pd.DataFrame:
        return self.targets.decision_curve

    @property
    def subgroups(self) -> pd.DataFrame:
        return self.targets.subgroups

    @property
    def thresholds(self) -> pd.DataFrame:
        """For new subjects, by model and level: the probability with the wanted sensitivity."""
        if self.costs.sensitivity is None:
            raise InputError("Say which sensitivity is wanted (wanted_sensitivity=).")
        return pd.DataFrame(self.thresholds_for(self.costs.sensitivity)).rename_axis("model")

    def thresholds_for(self, sensitivity: float) -> Thresholds:
        found: Thresholds = {}
        for level in self._level_names:
            _, labels, is_positive, everyone = self._question(level)
            assert is_positive is not None
            risks = {k: each.risk(is_positive)[is_positive[labels]] for k, each in everyone.items()}
            found[level] = {name: threshold_for(sensitivity, own) for name, own in risks.items()}
            if CLASS_RATES in risks:  # they can find that many only by calling all positive
                found[level][CLASS_RATES] = 0.0
        return found

    @property
    def selection(self) -> Series:
        """After screening: for each feature, the share of the first model's folds that chose it."""
        return self.selection_of(next(iter(self.models)))

    def selection_of(self, model: str) -> Series:
        return selection(list(self.models[self._named(model)].chosen))

    def importance(self, model: str | None = None) -> pd.DataFrame:
        """How much each column, and the subject's other targets, lower the held-out log loss.

        Parameters
        ----------
        model
            Its name; by default the first.
        """
        if (key := ("importance", name := self._named(model))) not in self._tables:
            predicted = self.models[name] if self.refit is None else self.refit(name, 1.0)[1]
            self._tables[key] = importance(predicted, self.truth, self.seed)
        return self._tables[key]

    def learning_curve(self, model: str | None = None) -> pd.DataFrame:
        """Held-out scores by the number of training subjects, from 15 refits or more.

        `excess` is the log loss less that with the most subjects, from `lower` to `upper`.

        Parameters
        ----------
        model
            Its name; by default the first.
        """
        if self.refit is None:
            raise InputError("A learning curve takes refits, so it comes from cross_validate.")
        if (key := ("learning", name := self._named(model))) not in self._tables:
            self._tables[key] = learning_curve(partial(self.refit, name), self.targets, self.costs)
        return self._tables[key]

    def fair(self, differences: pd.DataFrame) -> pd.DataFrame:
        """Those from a model's own baselines, and from readers."""
        own = {name: [*self.against.get(name, ()), *self.readings] for name in self.models}
        return differences[
            np.array([other in own[name] for other, name, *_ in differences.index], bool)
        ]

    @property
    def verdict(self) -> str:
        """Where each model loses to a baseline on its own features and where it wins, in words."""
        if not self.targets.baselines:
            return ""
        said = in_words(self.fair(self.differences))
        if self.costs.rule == EQUAL_COSTS:
            return said
        return f"{said}\nThose error rates are by the likeliest class."

    def _named(self, model: str | None) -> str:
        if model is not None and model not in self.models:
            raise InputError(f"There is no model {model!r}. The models are {listing(self.models)}.")
        return next(iter(self.models)) if model is None else model

    @property
    def _level_names(self) -> list[str]:
        return ["targets", "subjects"] if self.scores_subjects else ["targets"]

    def _question(
        self, level: str
    ) -> tuple[Array, Array, Array | None, Mapping[str, Predicted | Reading]]:
        """The rows that stand for what is scored, its labels, the positive ones, and answers."""
        truth, is_positive = self.truth, self.costs.is_positive
        everyone: dict[str, Predicted | Reading] = {
            **self.models,
            **self.baselines,
            **self.readings,
        }
        if level == "targets" or is_positive is None:
            return np.arange(len(truth.labels)), truth.labels, is_positive, everyone
        rows = np.unique(truth.subjects, return_index=True)[1]
        rows = rows[truth.is_whole[rows]]
        has_any = np.bincount(truth.subjects, is_positive[truth.labels])[truth.subjects[rows]] > 0
        everyone = {
            k: each.of_subjects(is_positive, truth.subjects, rows) for k, each in everyone.items()
        }
        return rows, has_any.astype(int), np.array([False, True]), everyone

    def _scoreboard(self, level: str) -> Scoreboard:
        rows, labels, is_positive, everyone = self._question(level)
        truth, costs = self.truth.take(rows), self.costs._replace(is_positive=is_positive)
        answers = {}
        for name, each in everyone.items():
            by_split = np.array(
                [own.get(level, {}).get(name, np.nan) for own in self.inner_thresholds]
            )
            is_chosen = len(by_split) and not np.isnan(by_split).any()
            answers[name] = each.answers(costs, by_split[truth.splits] if is_chosen else None)
        groupings = truth.groupings
        if level == "subjects":  # by the columns that hardly vary within subjects
            varies = self.truth.groupings.groupby(self.truth.subjects).nunique() > 1
            groupings = groupings.loc[:, varies.mean() < 0.02]
        return Scoreboard(
            labels,
            None if is_positive is None else is_positive[labels],
            answers,
            [*self.baselines, *self.readings],
            truth.units,
            truth.strata,
            self.seed,
            costs.rule,
            groupings,
            is_ordered=truth.is_ordered and level == "targets",
            of_subjects=level == "subjects",
        )


def simplest_baselines(
    models: Mapping[str, Predicted], truth: Truth, rates: Array | None, *, alone: bool
) -> dict[str, Predicted]:
    """Each model without its ties, if any subject has several targets; and any class `rates`."""
    found = {}
    if alone and np.bincount(truth.subjects).max() > 1:
        found = {name + ALONE: each.alone() for name, each in models.items()}
    if rates is not None:
        found[CLASS_RATES] = Predicted(np.tile(rates, (len(truth.labels), 1)))
    return found


def earlier_only_fact(times: Series | None) -> dict[str, str]:
    if times is None:
        return {}
    return {"Earlier only": f"no target is classified with any of a later {times.name}"}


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


def _as_scored(known: Array | None, scored: Array, predicted: Predicted) -> Predicted:
    return (predicted if known is None else predicted.knowing(known)).only(scored)


def _refitted(
    refit: Refit, as_scored: Callable[[Predicted], Predicted], name: str, share: float
) -> tuple[int, Predicted]:
    size, predicted = refit(name, share)
    return size, as_scored(predicted)
