"""The stack: the copula, and the variants of the paper's model that held-out subjects call for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.cohort import Cohort, PartialCohort, revealed
from ..data.errors import InputError, held_warnings, progress, warn
from ..extensions.copula.model import CopulaFit
from ..extensions.copula.scores import SMALLEST_PROBABILITY
from ..extensions.stacking.apart import Apart
from ..extensions.stacking.stack import Stack
from ..extensions.stacking.weights import HeldOut, improves_on_first, pruned_weights
from ..inference.configurations import Component, ConfigurationPosterior, Job, Query, knowing, plan
from ..inference.label_prior import LabelPrior
from .variants import FIRST, LATER, PAPER, Fitter, Variant, variants_for

COPULA = "copula"
EFFORT = 0.002  # for a sampled subject: its Monte Carlo error averages out over the others

# So many held-out targets can tell the models apart. A variant is then dropped as soon as its log
# loss is this many times the copula's, and they all are if in the end they add nothing to it. From
# half as many targets on, it is dropped if it has lost as much in all.
ENOUGH_TO_DROP = 300
BEHIND = 1.15

# Pseudo-targets. The copula has none where a design leaves it without context.
FOR_THE_PAPER = 10.0
FOR_THE_COPULA = 6.0


@dataclass(eq=False)
class Entry:
    """The record of a variant, or with None of the copula, on the held-out targets so far."""

    variant: Variant | None
    favour: float = 0.0
    alone: list[Array] = field(default_factory=list)  # by fold: the probabilities of the labels
    informing: list[Callable[[], tuple[Array, Array]]] = field(default_factory=list)
    weight: float = 0.0
    remark: str = ""  # why it is not tried further
    failed: bool = False

    @cached_property
    def held_out(self) -> HeldOut:
        """With labels given it takes as long again, so that waits until there is a choice."""
        informed = zip(*(fold() for fold in self.informing), strict=True)
        return HeldOut(np.concatenate(self.alone), *map(np.concatenate, informed))

    @property
    def log_loss(self) -> float:
        return np.nan if self.remark else float(-np.log(np.concatenate(self.alone)).mean())

    def fitted(self, fitter: Fitter, copula: Component) -> Component | None:
        if self.variant is None:
            return copula
        try:
            return Apart(fitter.joint(self.variant.specification))
        except InputError as error:
            self.remark, self.failed = f"Could not be fitted. {error}", True
            return None


def fit_stack(
    cohort: PartialCohort, completed: Cohort, found: CopulaFit, seed: int, *, any_composition: bool
) -> tuple[Stack, pd.DataFrame]:
    """The stack, and a table of all that was tried.

    The variants learn from the `completed` cohort, and are judged on the true labels alone.
    """
    whole = Fitter(completed, any_composition=any_composition)
    trial = _Trial(cohort, whole, found, seed)
    entries = [Entry(None, 0.0 if any_composition else FOR_THE_COPULA)]
    with held_warnings():
        trial.run(entries[0], entries[0])
        for specifications in (FIRST, LATER):
            tried = [entry.variant for entry in entries]
            untried = [each for each in variants_for(whole, specifications) if each not in tried]
            for variant in progress(untried, "Weighing the variants"):
                entry = Entry(variant, FOR_THE_PAPER * (variant.specification == PAPER))
                trial.run(entry, entries[0])
                entries.append(entry)
            if len(_weigh(entries, trial.subjects)) == 1:
                break
        stack = _of_weighted(entries, trial)
    if failed := [entry for entry in entries if entry.failed]:
        warn(f"The stack does without {len(failed)} of its variants. {failed[0].remark}")
    table = pd.DataFrame(
        [(entry.weight, entry.log_loss, entry.remark) for entry in entries],
        index=pd.Index([e.variant.name if e.variant else COPULA for e in entries], name="variant"),
        columns=["weight", "log_loss", "remark"],
    )
    return stack, table.sort_values("weight", ascending=False, kind="stable")


class _Fold(NamedTuple):
    fitter: Fitter
    subjects: Array  # that it holds out
    rows: Array  # theirs that have a label
    rest: Array  # those that are scored while the others' labels are given


@dataclass(frozen=True, eq=False)
class _Trial:
    """The copula's inner folds, in which half of each held-out subject's labels can be given."""

    cohort: PartialCohort
    whole: Fitter
    found: CopulaFit
    seed: int

    def run(self, entry: Entry, copula: Entry) -> None:
        cohort, rates = self.cohort, self.found.copula.ties.rates
        if entry.variant and entry.variant.is_too_slow(self.found.is_sampled.sum(), cohort):
            entry.remark = "Not tried: too slow on a table like this."
            return
        query = Query(cohort, LabelPrior.at_rates(cohort.classes, rates), self.seed, EFFORT)
        can_tell = sum(len(fold.rows) for fold in self._folds) >= ENOUGH_TO_DROP
        for fitter, subjects, rows, rest in self._folds:
            if (model := entry.fitted(fitter, self.found.held_out)) is None:
                return
            plain = ConfigurationPosterior(plan(model, query, subjects))
            entry.alone.append(self._of_labels(plain, rows))
            so_far = np.concatenate(entry.alone)
            if entry is not copula and 2 * len(so_far) >= ENOUGH_TO_DROP and can_tell:
                theirs = np.concatenate(copula.alone)[: len(so_far)]
                behind = 1 + (BEHIND - 1) * max(ENOUGH_TO_DROP / len(so_far), 1)
                if np.log(so_far).sum() < behind * np.log(theirs).sum():
                    entry.remark = f"Dropped after {len(so_far)} targets, behind the copula."
                    return
            entry.informing.append(partial(self._informed, plain.jobs, plain.log_evidence, rest))

    def _informed(self, jobs: list[Job], log_evidence: Array, rest: Array) -> tuple[Array, Array]:
        informed, own = knowing(jobs, self._given), self.cohort.subjects[rest]
        return self._of_labels(informed, rest), informed.log_evidence[own] - log_evidence[own]

    @property
    def subjects(self) -> Array:
        """Of each term of `HeldOut.losses`."""
        rows = [fold.rows for fold in self._folds] + [fold.rest for fold in self._folds]
        return np.asarray(self.cohort.subjects[np.concatenate(rows)])

    @cached_property
    def _given(self) -> Array:
        labels, ranked = self.cohort.labels, np.lexsort(self.found.profiles.round(4).T)
        is_given = revealed(self.cohort.subjects, ranked[labels[ranked] >= 0], 0.5, self.seed)
        return np.where(is_given, labels, -1)

    @cached_property
    def _folds(self) -> list[_Fold]:
        cohort, numbers, folds = self.cohort, self.found.folds, []
        for number in np.unique(numbers[numbers >= 0]):
            others = np.flatnonzero((numbers != number) & self.found.is_sampled)
            training = self.whole.cohort.take_rows(others)
            fitter = Fitter(training, any_composition=self.whole.any_composition)
            rows = np.flatnonzero((numbers == number) & (cohort.labels >= 0))
            subjects = np.unique(cohort.subjects[rows])
            folds.append(_Fold(fitter, subjects, rows, rows[self._given[rows] < 0]))
        return folds

    def _of_labels(self, posterior: ConfigurationPosterior, rows: Array) -> Array:
        return np.asarray(
            posterior.marginals[rows, self.cohort.labels[rows]].clip(SMALLEST_PROBABILITY)
        )


def _of_weighted(entries: list[Entry], trial: _Trial) -> Stack:
    weighted, models, copula = _weigh(entries, trial.subjects), [], trial.found.copula
    for entry in weighted:
        if (model := entry.fitted(trial.whole, copula)) is None:  # its weight goes to the others
            return _of_weighted(entries, trial)
        models.append(model)
    return Stack(tuple(models), np.array([entry.weight for entry in weighted]), copula.ties.rates)


def _weigh(entries: list[Entry], subjects: Array) -> list[Entry]:
    """Set all weights; return the entries that have any."""
    running = [entry for entry in entries if not entry.remark]
    weights = _weights(running, subjects) if len(running) > 1 else np.ones(1)
    for entry in entries:
        entry.weight = float(weights[running.index(entry)]) if entry in running else 0.0
    return [entry for entry in entries if entry.weight > 0]


def _weights(running: list[Entry], subjects: Array) -> Array:
    held_out = HeldOut(*map(np.array, zip(*(entry.held_out for entry in running), strict=True)))
    weights = pruned_weights(held_out, np.array([entry.favour for entry in running]))
    can_tell = held_out.alone.shape[1] >= ENOUGH_TO_DROP
    is_ahead = BEHIND * min(entry.log_loss for entry in running) < running[0].log_loss
    if can_tell and not (is_ahead or improves_on_first(held_out, weights, subjects)):
        return np.asarray(np.eye(len(running))[0])
    return weights
