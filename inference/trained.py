"""All that a fitted model needs in order to predict, and all that a saved one restores."""

from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.cohort import Cohort, Targets
from ..data.columns import Index, PerRow, is_unlabelled, per_row, require_table
from ..data.encoding import Encoding
from ..data.errors import InputError, row_listing, warn
from ..data.rows import first_copies, tie_rate
from .configurations import ConfigurationPosterior, Job
from .joint import JointPrediction
from .label_prior import LabelPrior, PriorSpec
from .outliers import OutlierTest


class Predictor(Protocol):
    """One model's `Belief`, or a `Stack` of several."""

    far_means: ClassVar[str]  # for its subject, in a sentence

    def jobs(
        self, targets: Targets, prior: LabelPrior, far: Array, seed: int, effort: float
    ) -> list[Job]: ...


@dataclass(frozen=True)
class Trained:
    encoding: Encoding
    classes: Index
    class_counts: Array
    n_subjects: int
    predictor: Predictor
    seed: int
    outliers: OutlierTest
    tie_rate: float | None  # of different targets agreeing in every feature
    given_away: int | None = 0  # subjects whose mean would follow from a saved model, if known
    lone_classes: tuple[str, ...] = ()  # whose mean is one subject's

    @staticmethod
    def of(cohort: Cohort, predictor: Predictor, seed: int) -> "Trained":
        return Trained(
            cohort.encoding,
            cohort.classes,
            cohort.class_counts,
            cohort.n_subjects,
            predictor,
            seed,
            OutlierTest.of(cohort),
            tie_rate(cohort.features, cohort.subjects),
        )

    def predict(
        self,
        table: pd.DataFrame,
        prior: PriorSpec = None,
        known: "PerRow | None" = None,
        positive: object = None,
        effort: float = 1.0,
        *,
        every_row: bool = False,
    ) -> JointPrediction:
        """With `every_row`, the rows are known to be distinct targets."""
        if not 0 < effort <= 1000:
            raise InputError(f"effort must lie between 0 and 1000, not {effort}.")
        require_table(table)
        features, each = self.encoding.feature_values(table), np.arange(len(table))
        rates = self.class_counts / self.class_counts.sum()
        label_prior = LabelPrior.read(table, self.classes, rates, prior, known, positive)
        first = each if every_row else self._first_rows(table, features, label_prior, known)
        if not (is_first := first == each).all():
            label_prior = replace(label_prior, log_factors=label_prior.of_targets(each[is_first]))
            targets = Targets.read(table[is_first], self.encoding, features[is_first])
        else:
            targets = Targets.read(table, self.encoding, features)
        costs = self.outliers.costs(targets)
        far = costs > self.outliers.limit
        jobs = self.predictor.jobs(targets, label_prior, far, self.seed, effort)
        targets.tell_missing()
        found = ConfigurationPosterior(targets, self.classes, jobs)
        if self.outliers.is_beyond_chance(costs):
            warn(
                f"{far.sum()} of {len(far)} targets are far from every class, on their own or "
                f"beside their neighbours ({row_listing(targets.index[far])}), and are marked "
                f"`far`. {self.predictor.far_means} Check their values and units.",
                in_folds=False,
            )
        target_of_row = np.where(first < 0, -1, is_first.cumsum()[first] - 1)
        return JointPrediction(found, far, pd.Series(target_of_row, table.index))

    def _first_rows(
        self, table: pd.DataFrame, features: Array, prior: LabelPrior, known: "PerRow | None"
    ) -> Array:
        """The first copy of each row, or -1 if it is no target."""
        factors = prior.of_targets(np.arange(len(table)))
        first = first_copies(table, self.encoding.subject, features, factors, self.tie_rate)
        empty = np.asarray(np.isnan(features).all(1))
        if known is not None:
            empty &= is_unlabelled(per_row(table, known, "known labels"), self.classes)
        if empty.all():
            raise InputError("No row has any of the model's features. Fill them in.")
        if empty.any():
            warn(f"Left blank, for want of any feature: {row_listing(table.index[empty])}.")
        return np.where(empty, -1, first)
