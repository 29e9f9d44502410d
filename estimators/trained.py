"""What a fitted estimator holds: all that it predicts with, and apart from that its record."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.cohort import Cohort, Targets
from ..data.columns import Index, PerRow, is_unlabelled, per_row, require_table
from ..data.encoding import Encoding
from ..data.errors import InputError, row_listing, warn
from ..data.rows import first_copies, tie_rate
from ..extensions.far_targets import FarTest
from ..extensions.stacking.apart import plan_apart
from ..inference.configurations import Component, ConfigurationPosterior, Query, plan
from ..inference.fit import Fit
from ..inference.label_prior import LabelPrior, PriorSpec
from ..inference.prediction import JointPrediction

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Trained:
    """A `Component`, with what it takes to read a new table for it and to check that table."""

    encoding: Encoding
    classes: Index
    class_counts: Array
    n_subjects: int
    component: Component
    seed: int
    far_test: FarTest
    tie_rate: float | None  # of different targets agreeing in every feature
    given_away: int | None = 0  # subjects whose mean would follow from a saved model, if known
    lone_classes: tuple[str, ...] = ()  # whose mean is one subject's
    sets_far_apart: bool = False  # or else the model is taken at its word, far targets and all

    @staticmethod
    def of(cohort: Cohort, component: Component, seed: int) -> "Trained":
        return Trained(
            cohort.encoding,
            cohort.classes,
            cohort.class_counts,
            cohort.n_subjects,
            component,
            seed,
            FarTest.of(cohort),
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
        """As `predict_joint`. With `every_row`, the rows are known to be distinct targets."""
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
        costs = self.far_test.costs(targets)
        far = costs > self.far_test.limit
        query = Query(targets, label_prior, self.seed, effort)
        if self.sets_far_apart:
            jobs = plan_apart(self.component, query, far)
            consequence = "They are classified apart from their subjects' other targets."
        else:
            jobs = plan(self.component, query)
            consequence = "Under this model their subjects' probabilities mean little."
        targets.tell_missing()
        found = ConfigurationPosterior(jobs)
        if self.far_test.is_beyond_chance(costs):
            warn(
                f"{far.sum()} of {len(far)} targets are far from every class, on their own or "
                f"beside their neighbours ({row_listing(targets.index[far])}), and are marked "
                f"`far`. {consequence} Check their values and units.",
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


class Record:
    """What a model keeps for inspection, apart from what it predicts with. Each is made on use."""

    def __init__(self, fit: Fit | None, seed: int) -> None:
        self.fit, self.seed = fit, seed  # a saved model has no fit, as that holds the cohort

    @property
    def subject_ids(self) -> Array:
        assert self.fit is not None
        return self.fit.cohort.subject_ids.to_numpy()

    @cached_property
    def idata(self) -> "xr.DataTree":
        from .idata import build_idata  # xarray is slow to import

        assert self.fit is not None
        return build_idata(self.fit, np.random.default_rng([self.seed, 1]))

    @cached_property
    def criteria(self) -> "xr.Dataset":
        from .idata import build_criteria

        assert self.fit is not None
        return build_criteria(self.fit, self.idata)
