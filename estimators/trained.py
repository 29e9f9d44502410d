"""What a fitted estimator holds: all that it predicts with, and apart from that its record."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.cohort import Cohort, PartialCohort, Targets
from ..data.columns import Index, PerRow, is_unlabelled, per_row
from ..data.encoding import Encoding
from ..data.errors import InputError, held_warnings, is_in_fold, row_listing, warn
from ..data.frames import as_pandas
from ..data.histories import Histories
from ..data.rows import first_copies, tie_rate
from ..data.shift import Moments
from ..extensions.far_targets import FarTest
from ..extensions.missing import WithMissingValues
from ..extensions.recalibration import Recalibrated, Recalibration
from ..extensions.stacking.apart import plan_apart
from ..inference.configurations import Component, ConfigurationPosterior, Query
from ..inference.draws import Draws
from ..inference.fit import Fit
from ..inference.intervals import Alternatives
from ..inference.label_prior import LabelPrior, PriorSpec
from ..inference.prediction import JointPrediction
from ..inference.predictive import Student
from .uncertainty import HalfSamples, ParameterDraws, Refits

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Trained:
    """A `Component`, with what it takes to read a new table for it and to check that table."""

    encoding: Encoding
    classes: Index
    class_counts: Array  # of the labels
    n_subjects: int
    component: Component
    seed: int
    far_test: FarTest | None  # None without features
    tie_rate: float | None  # of different targets agreeing in all that is measured
    rates: Array  # of the classes, among targets with a label and without
    n_unlabelled: int = 0
    given_away: int | None = 0  # subjects whose mean would follow from a saved model, if known
    lone_classes: tuple[str, ...] = ()  # whose mean is one subject's
    lone_slopes: tuple[str, ...] = ()  # likewise
    sets_far_apart: bool = False  # or else the model is taken at its word, far targets and all
    halves: HalfSamples = field(default_factory=HalfSamples)
    is_ordered: bool = False
    moments: Moments | None = None  # of its columns; a file of format 2 has none
    recalibration: Recalibration | None = None
    takes_every_row: bool = False  # whether the rows that it gets are known to be distinct targets

    @staticmethod
    def of(cohort: Cohort, component: Component, seed: int) -> Trained:
        return Trained(
            cohort.encoding,
            cohort.classes,
            cohort.class_counts,
            cohort.n_subjects,
            component,
            seed,
            FarTest.of(cohort) if cohort.n_features else None,
            tie_rate(np.hstack([cohort.features, cohort.probabilities]), cohort.subjects),
            cohort.class_rates,
            is_ordered=cohort.is_ordered,
            moments=Moments.to_keep(cohort),
        )

    def counting(self, cohort: PartialCohort, rates: Array) -> Trained:
        """With the true labels of a cohort that was completed, and the `rates` of the whole."""
        counts, blanks = cohort.labelled.class_counts, int((cohort.labels < 0).sum())
        return replace(self, class_counts=counts, n_unlabelled=blanks, rates=rates)

    def with_training(self, cohort: PartialCohort, estimator: Any) -> Trained:
        """With the cohort and the unfitted estimator that it came from, if it takes refits."""
        if not self.takes_refits:
            return self
        if not self.halves.fingerprint:
            raise InputError(
                "A model of cotarget 0.1.0 cannot be refitted as it was. Fit it again."
            )
        halves = HalfSamples(estimator, cohort, self.seed)
        if halves.fingerprint != self.halves.fingerprint or cohort.encoding != self.encoding:
            raise InputError(
                "This is not the table that the model was fitted to: its values, its labels or the "
                f"order of its columns differ. That had {self.class_counts.sum()} labelled targets "
                f"in {self.n_subjects} subjects."
            )
        return replace(self, halves=halves)

    def alternatives(self, count: int | None) -> Alternatives:
        """For intervals."""
        if (own := self.recalibration) is not None:
            halves = [replace(own, pool=pool) for pool in own.halves[:count]]
            components = [Recalibrated(self.component, self.rates, each) for each in halves]
            return Refits(np.tile(own.ties.rates, (len(halves), 1)), components)
        if self.takes_refits:
            return self.halves.refits(count)
        assert isinstance(self.component, WithMissingValues)
        counts = self.rates * self.class_counts.sum()
        return ParameterDraws.of(self.component.posterior, counts, self.seed, count)

    @property
    def predictor(self) -> tuple[Component, Array]:
        """The component and the class rates, after any recalibration."""
        if (own := self.recalibration) is None:
            return self.component, self.rates
        return Recalibrated(self.component, self.rates, own), own.ties.rates

    @property
    def takes_refits(self) -> bool:
        """Whether it has no posterior to draw its parameters from."""
        if not isinstance(self.component, WithMissingValues):
            return True
        nodes = self.component.posterior.nodes
        return not isinstance(nodes, Student) and nodes.n_nodes == 1

    def predict(
        self,
        table: pd.DataFrame,
        prior: PriorSpec = None,
        known: PerRow | None = None,
        positive: object = None,
        effort: float = 1.0,
        *,
        earlier_only: PerRow | None = None,
    ) -> JointPrediction:
        """As `predict_joint`."""
        if not 0 < effort <= 1000:
            raise InputError(f"effort must lie between 0 and 1000, not {effort}.")
        prior = as_pandas(prior, table)
        features, each = self.encoding.feature_values(table), np.arange(len(table))
        component, rates = self.predictor
        label_prior = LabelPrior.read(table, self.classes, rates, prior, known, positive)
        first = (
            each if self.takes_every_row else self._first_rows(table, features, label_prior, known)
        )
        if not (is_first := first == each).all():
            label_prior = label_prior.take(each[is_first])
            targets = Targets.read(table[is_first], self.encoding, features[is_first])
        else:
            targets = Targets.read(table, self.encoding, features)
        far = self._far(targets)
        targets.tell_missing()
        if self.moments is not None and self.recalibration is None and not is_in_fold():
            self.moments.tell_shifts(targets, self.n_subjects)
        target_of_row = np.where(first < 0, -1, is_first.cumsum()[first] - 1)
        row_of_target = each[is_first]
        if earlier_only is not None:
            times = per_row(table, earlier_only, "times")[is_first]
            targets, original, places = Histories.of(targets, times)
            label_prior, row_of_target = label_prior.take(original), row_of_target[original]
            target_of_row = np.where(first < 0, -1, places[target_of_row])
            with held_warnings():  # for later targets must not tell which are far either
                far = self._far(targets)
        query = Query(targets, label_prior, self.seed, effort, far if self.sets_far_apart else None)
        return JointPrediction(
            ConfigurationPosterior(plan_apart(component, query)),
            far,
            pd.Series(target_of_row, table.index),
            self.alternatives,
            at_training_rates=prior is None,
            row_of_target=row_of_target,
        )

    def _far(self, targets: Targets) -> Array:
        if self.far_test is None:
            return np.zeros(len(targets.index), bool)
        costs = self.far_test.costs(targets)
        far = np.asarray(costs > self.far_test.limit)
        if self.far_test.is_beyond_chance(costs):
            consequence = (
                "Their values do not move their subjects' other targets."
                if self.sets_far_apart
                else "Under this model their subjects' probabilities mean little."
            )
            warn(
                f"{far.sum()} of {len(far)} targets are far from every class, on their own or "
                f"beside their neighbours ({row_listing(targets.index[far])}), and are marked "
                f"as far. {consequence} Check their values and units.",
                in_folds=False,
            )
        return far

    def _first_rows(
        self, table: pd.DataFrame, features: Array, prior: LabelPrior, known: PerRow | None
    ) -> Array:
        """The first copy of each row, or -1 if it is no target."""
        factors = prior.of_targets(np.arange(len(table)))
        measures = np.hstack([features, self.encoding.probability_values(table)])
        first = first_copies(table, self.encoding.subject, measures, factors, self.tie_rate)
        empty = self.encoding.is_empty(table)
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
    def parameters(self) -> xr.DataTree:
        """The part of `idata` that is quick to make."""
        import xarray as xr  # here and below, as it is slow to import

        from .idata import parameter_groups

        return xr.DataTree.from_dict(parameter_groups(*self._drawn))

    @cached_property
    def idata(self) -> xr.DataTree:
        from .idata import build_idata

        return build_idata(*self._drawn, np.random.default_rng([self.seed, 4]))

    def with_densities(self) -> xr.DataTree:
        """`idata`, but for the rows and their replicates."""
        from .idata import build_idata

        return build_idata(*self._drawn, None)

    @cached_property
    def criteria(self) -> xr.Dataset:
        from .criteria import build_criteria

        return build_criteria(*self._drawn)

    @cached_property
    def _drawn(self) -> tuple[Fit, Draws]:
        from .idata import all_draws

        assert self.fit is not None
        return self.fit, all_draws(self.fit, np.random.default_rng([self.seed, 1]))
