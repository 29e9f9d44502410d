"""The stack's weights, from its variants' log loss on subjects that they were not fitted to."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.cohort import Cohort, inner_folds, sample_of_subjects
from ..data.errors import InputError, held_warnings, progress, warn
from ..extensions.stacking.per_target import PerTarget
from ..extensions.stacking.stack import Stack
from ..extensions.stacking.weights import (
    LEAST_WEIGHT,
    SMALLEST_PROBABILITY,
    calibrate,
    mixture_weights,
    pruned_weights,
)
from ..inference.configurations import Component, ConfigurationPosterior, Query, plan
from ..inference.label_prior import LabelPrior
from .variants import PLAIN, Fitter, Variant, variants_for

FOLDS = 5
MOST_TARGETS = 12_000  # a larger table is weighed on a sample of its subjects
EFFORT = 0.002  # for a sampled subject: its Monte Carlo error averages out over the others

# Once this many targets are held out, a variant that has earned no weight is not tried further.
ENOUGH_TO_DROP = 300


@dataclass
class Entry:
    """A variant's record on the held-out targets so far."""

    variant: Variant
    densities: list[Array] = field(default_factory=list)  # of one that takes them one at a time
    own: Array = field(default_factory=lambda: np.empty(0))  # the probability of each one's label
    power: float = 1.0
    weight: float = 0.0
    remark: str = ""  # why it is not tried further
    failed: bool = False

    @property
    def log_loss(self) -> float:
        return np.nan if self.remark else float(-np.log(self.own).mean())

    def fitted(self, fitter: Fitter) -> Component | None:
        try:
            return self.variant.fit(fitter)
        except InputError as error:
            self.remark, self.failed = f"Could not be fitted. {error}", True
            return None


def fit_stack(cohort: Cohort, seed: int, *, any_composition: bool) -> tuple[Stack, pd.DataFrame]:
    """The stack, and a table of all the variants that were tried."""
    whole = Fitter(cohort, any_composition=any_composition)
    sample = sample_of_subjects(cohort, MOST_TARGETS, seed)
    with held_warnings():
        whole.posterior(PLAIN)  # what this cannot fit, nothing can
        entries = [Entry(variant) for variant in variants_for(whole)]
        for entry in entries:
            if len(sample.index) * cohort.n_features**3 > entry.variant.most_work:
                entry.remark = "Not tried: too slow with this many features."
        _hold_out(sample, entries, seed, any_composition=any_composition)
        stack = _of_weighted(entries, whole)
    if failed := [entry for entry in entries if entry.failed]:
        warn(f"The stack does without {len(failed)} of its variants. {failed[0].remark}")
    table = pd.DataFrame(
        [(entry.weight, entry.log_loss, 1 / entry.power, entry.remark) for entry in entries],
        index=pd.Index([entry.variant.name for entry in entries], name="variant"),
        columns=["weight", "log_loss", "temperature", "remark"],
    )
    return stack, table.sort_values("weight", ascending=False, kind="stable")


def _hold_out(cohort: Cohort, entries: list[Entry], seed: int, *, any_composition: bool) -> None:
    labels, log_rates = np.empty(0, int), np.empty((0, cohort.n_classes))
    for training, held_out in progress(inner_folds(cohort, FOLDS), "Weighing the variants", FOLDS):
        fitter = Fitter(training, any_composition=any_composition)
        if Entry(entries[0].variant).fitted(fitter) is None:  # the fold's fault, and no variant's
            continue
        prior = LabelPrior.at_rates(cohort.classes, training.class_rates)
        rows = np.arange(len(held_out.labels))
        labels = np.r_[labels, held_out.labels]
        log_rates = np.vstack([log_rates, prior.of_targets(rows)])
        for entry in entries:
            model = None if entry.remark else entry.fitted(fitter)
            if isinstance(model, PerTarget):
                entry.densities.append(model.log_density(held_out.features))
                entry.power, entry.own = calibrate(np.vstack(entry.densities), log_rates, labels)
            elif model is not None:
                jobs = plan(model, Query(held_out, prior, seed, EFFORT))
                found = ConfigurationPosterior(jobs).marginals
                own = found[rows, held_out.labels].clip(SMALLEST_PROBABILITY)
                entry.own = np.r_[entry.own, own]
        if held_out.n_subjects > 2 and len(labels) >= ENOUGH_TO_DROP:
            _drop_far_behind(entries, len(labels))
    if not len(labels):
        raise InputError(
            "No subject can be held out without losing a class, so the variants cannot be weighed. "
            "Each class should occur in several subjects."
        )


def _drop_far_behind(entries: list[Entry], count: int) -> None:
    running = _weigh(entries, mixture_weights)
    best = min(entry.log_loss for entry in running)
    for entry in running:
        if not entry.densities and entry.weight < LEAST_WEIGHT and entry.log_loss > 1.5 * best:
            entry.remark = f"Dropped after {count} targets, far behind the others."


def _of_weighted(entries: list[Entry], whole: Fitter) -> Stack:
    weighted, models = _weigh(entries, pruned_weights), []
    for entry in weighted:
        if (model := entry.fitted(whole)) is None:  # its weight must go to the others
            return _of_weighted(entries, whole)
        models.append(replace(model, power=entry.power) if isinstance(model, PerTarget) else model)
    weights = np.array([entry.weight for entry in weighted])
    return Stack(tuple(models), weights, whole.cohort.class_rates)


def _weigh(entries: list[Entry], rule: Callable[[Array, Array], Array]) -> list[Entry]:
    """Set all weights; return the entries that have any."""
    running = [entry for entry in entries if not entry.remark]
    own = np.array([entry.own for entry in running])
    weights = iter(rule(own, np.array([entry.variant.is_the_papers for entry in running])))
    for entry in entries:
        entry.weight = 0.0 if entry.remark else float(next(weights))
    return [entry for entry in entries if entry.weight > 0]
