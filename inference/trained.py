"""All that a fitted model needs in order to predict, and all that a saved one restores exactly."""

from dataclasses import dataclass
from typing import Protocol

import pandas as pd

from ..data.arrays import Array
from ..data.cohort import Cohort
from ..data.columns import Columns
from ..data.errors import InputError, warn
from ..data.labels import Index, PerRow
from ..data.targets import Targets
from .configurations import ConfigurationPosterior, Source
from .joint import JointPrediction
from .label_prior import LabelPrior, PriorSpec


class Predictor(Protocol):
    """One model's `Belief`, or a `Stack` of several."""

    def source(self, targets: Targets, prior: LabelPrior, seed: int, effort: float) -> Source: ...


@dataclass(frozen=True)
class Trained:
    columns: Columns
    classes: Index
    class_counts: Array
    n_subjects: int
    predictor: Predictor
    seed: int

    @staticmethod
    def of(cohort: Cohort, predictor: Predictor, seed: int) -> "Trained":
        return Trained(
            cohort.columns, cohort.classes, cohort.class_counts, cohort.n_subjects, predictor, seed
        )

    def predict(
        self,
        table: pd.DataFrame,
        prior: PriorSpec = None,
        known: "PerRow | None" = None,
        positive: object = None,
        effort: float = 1.0,
    ) -> JointPrediction:
        if not 0 < effort <= 1000:
            raise InputError(f"effort must lie between 0 and 1000, not {effort}.")
        targets = Targets.read(table, self.columns)
        rates = self.class_counts / self.class_counts.sum()
        label_prior = LabelPrior.read(table, self.classes, rates, prior, known, positive)
        jobs = self.predictor.source(targets, label_prior, self.seed, effort).jobs()
        targets.tell_missing()
        found = ConfigurationPosterior(targets, self.classes, jobs)
        if (far := found.far).any():
            warn(
                f"{far.sum()} of {len(far)} targets are far from every class (the first is row "
                f"{table.index[int(far.argmax())]}), so their subjects' probabilities mean little; "
                "they are marked `far`. Check that their units are those of the training table."
            )
        return JointPrediction(found)
