"""Weights for the variants, from how well each classifies subjects that it was not fitted to."""

import warnings
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar

from ...data.arrays import Array, log_sum_exp
from ...data.cohort import Cohort
from ...data.dealing import subject_folds
from ...data.errors import CotargetWarning, InputError, warn
from ...data.progress import progress
from ..configurations import ConfigurationPosterior
from ..label_prior import LabelPrior
from ..solver import Belief
from .alone import Alone
from .stack import Stack
from .variants import PLAIN, Fitter, Variant, variants_for

FOLDS = 5
MOST_TARGETS = 12_000  # a larger table is weighed on a sample of its subjects
EFFORT = 0.002  # for a sampled subject: its Monte Carlo error averages out over the others

LEAST_WEIGHT = 0.02

# The weights of a small table are noisy, so each variant starts with some pseudo-targets in its
# favour. The paper's model has more, and loses them as its total log loss falls behind the best.
PSEUDO_TARGETS = 0.1
FOR_THE_PAPER = 10.0
FADING_OVER = 4.0

SMALLEST_PROBABILITY = 1e-6

# Once this many targets are held out, a variant that has earned no weight is not tried further.
ENOUGH_TO_DROP = 300

FAILED = "Could not be fitted."


@dataclass
class Entry:
    """A variant's record on the held-out targets so far."""

    variant: Variant
    densities: list[Array] = field(default_factory=list)  # of one that takes them one at a time
    own: Array = field(default_factory=lambda: np.empty(0))  # the probability of each one's label
    power: float = 1.0
    weight: float = 0.0
    remark: str = ""  # why it left the contest

    @property
    def log_loss(self) -> float:
        return float(-np.log(self.own).mean()) if not self.remark else np.nan


def fit_stack(cohort: Cohort, seed: int) -> tuple[Stack, pd.DataFrame]:
    """The stack, and a table of all the variants that were tried."""
    PLAIN.check("empirical", cohort)
    whole = Fitter(cohort)
    with warnings.catch_warnings(action="ignore", category=CotargetWarning):
        warnings.filterwarnings("ignore", module="sklearn")  # of clusters that are not perfect
        whole.posterior(PLAIN)  # what this cannot fit, nothing can
        entries = [Entry(variant) for variant in variants_for(whole)]
        sample = _sample_of(cohort, seed)
        for entry in entries:
            if len(sample.index) * cohort.n_features**3 > entry.variant.most_work:
                entry.remark = "Not tried: too slow with this many features."
        _hold_out(sample, entries, seed)
        models = {}
        while pending := [e for e in _weigh(entries, prune=True) if e.variant.name not in models]:
            for entry in pending:
                if (model := _fitted(entry, whole)) is not None:
                    calibrated = (
                        replace(model, power=entry.power) if isinstance(model, Alone) else model
                    )
                    models[entry.variant.name] = calibrated
    if failed := [entry for entry in entries if entry.remark.startswith(FAILED)]:
        warn(f"The stack does without {len(failed)} of its variants. {failed[0].remark}")
    kept = [entry for entry in entries if entry.weight > 0]
    weights = np.array([entry.weight for entry in kept])
    stack = Stack(tuple(models[entry.variant.name] for entry in kept), weights, cohort.class_rates)
    rows = {
        entry.variant.name: {
            "weight": entry.weight,
            "log_loss": entry.log_loss,
            "temperature": 1 / entry.power,
            "remark": entry.remark,
        }
        for entry in entries
    }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("variant")
    return stack, table.sort_values("weight", ascending=False, kind="stable")


def _sample_of(cohort: Cohort, seed: int) -> Cohort:
    if len(cohort.index) <= MOST_TARGETS:
        return cohort
    chances = np.random.default_rng(seed).random(cohort.n_subjects)
    # Every class keeps some subjects, however rare it is.
    present = cohort.block_sizes > 0
    shares = np.maximum(MOST_TARGETS / len(cohort.index), 10 * FOLDS / present.sum(0))
    return cohort.take_subjects(np.flatnonzero(chances < (present * shares).max(1)))


def _hold_out(cohort: Cohort, entries: list[Entry], seed: int) -> None:
    labels, log_rates = np.empty(0, int), np.empty((0, cohort.n_classes))
    for fold in progress(subject_folds(cohort, FOLDS), "Weighing the variants"):
        training = cohort.take_subjects(np.setdiff1d(np.arange(cohort.n_subjects), fold))
        fitter, held_out = Fitter(training), cohort.take_subjects(fold)
        if _fitted(Entry(entries[0].variant), fitter) is None:
            continue
        prior, rows = (
            LabelPrior(cohort.classes, np.log(training.class_rates)[None]),
            np.arange(len(held_out.labels)),
        )
        labels = np.r_[labels, held_out.labels]
        log_rates = np.vstack([log_rates, prior.of_targets(rows)])
        for entry in entries:
            model = None if entry.remark else _fitted(entry, fitter)
            if isinstance(model, Alone):
                entry.densities.append(model.log_density(held_out.features))
                entry.power, entry.own = _calibrated(np.vstack(entry.densities), log_rates, labels)
            elif model is not None:
                jobs = model.source(held_out, prior, seed, EFFORT).jobs()
                found = ConfigurationPosterior(held_out, cohort.classes, jobs).marginals
                own = found[rows, held_out.labels].clip(SMALLEST_PROBABILITY)
                entry.own = np.r_[entry.own, own]
        if len(fold) > 2:
            _drop_hopeless(entries, len(labels))
    if not len(labels):
        raise InputError(
            "No subject can be held out without losing a class, so the variants cannot be weighed. "
            "Each class should occur in several subjects."
        )


def _fitted(entry: Entry, fitter: Fitter) -> Alone | Belief | None:
    try:
        return entry.variant.fit(fitter)
    except InputError as error:
        entry.remark = f"{FAILED} {error}"
        return None


def _drop_hopeless(entries: list[Entry], count: int) -> None:
    if count < ENOUGH_TO_DROP:
        return
    running = _weigh(entries, prune=False)
    best = min(entry.log_loss for entry in running)
    for entry in running:
        if not entry.densities and entry.weight < LEAST_WEIGHT and entry.log_loss > 1.5 * best:
            entry.remark = f"Dropped after {count} targets, far behind the others."


def _calibrated(densities: Array, log_rates: Array, labels: Array) -> tuple[float, Array]:
    """The power of the densities with the least log loss, and the labels' probabilities at it."""

    def own(log_power: float) -> Array:
        heights = np.exp(log_power) * densities + log_rates
        found = np.exp(heights[np.arange(len(labels)), labels] - log_sum_exp(heights))
        return np.asarray(found.clip(SMALLEST_PROBABILITY))

    def loss(log_power: float) -> float:
        return float(-np.log(own(log_power)).sum() + log_power**2 * (2 if log_power > 0 else 0.5))

    # Hardly sharper than the model: a few held-out targets without an error prove no certainty.
    best = minimize_scalar(loss, bounds=(-7, 1), method="bounded", options={"xatol": 1e-3}).x
    return float(np.exp(best)), own(best)


def _weigh(entries: list[Entry], *, prune: bool) -> list[Entry]:
    """Set the weights that minimise the mixture's log loss; return the entries that have any."""
    running = [entry for entry in entries if not entry.remark]
    for entry in entries:
        entry.weight = 0.0
    while True:
        own, weights = np.array([entry.own for entry in running]), np.ones(len(running))
        totals, favoured = np.log(own).sum(1), [entry.variant.is_the_papers for entry in running]
        pseudo = (
            PSEUDO_TARGETS
            + FOR_THE_PAPER * np.exp((totals - totals.max()) / FADING_OVER) * favoured
        )
        for _ in range(300):  # expectation-maximisation
            weights = weights * (own @ (1 / (weights @ own))) + pseudo
            weights /= weights.sum()
        # The first always stays: it is never sampled, so it never gives a probability of 0.
        least = 1 + int(weights[1:].argmin()) if len(running) > 1 else 0
        if not (prune and least and weights[least] < LEAST_WEIGHT):
            break
        del running[least]
    for entry, weight in zip(running, weights, strict=True):
        entry.weight = float(weight)
    return running
