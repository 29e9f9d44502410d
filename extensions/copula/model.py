"""The conditional model, in two steps: scores on held-out subjects, then the ties between them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from ...data.arrays import Array, Batch, in_threads
from ...data.cohort import PartialCohort, inner_fold_numbers, sampled_subjects
from ...data.errors import InputError, progress, warn
from ...inference.configurations import Configurations, Query
from ...models.kernels import Independent, Kernel
from ..composition import Design
from .dependence import Family, Pairs, links_to_try, profile, score_unit, usable_kernel
from .inputs import Transform
from .learners import LEARNERS
from .own_estimator import OwnEstimator
from .scores import Inputs, Learned, Scores, Source, Stated
from .ties import Ties

FOLDS = 4
# A larger table is calibrated on a sample of its subjects, and learned from a larger sample.
MOST_HELD_OUT = 12_000
MOST_LEARNED = 60_000
FEWEST_IN_CONTEXT = 3  # subjects with several targets
SELECTED_FROM = 0.1  # this share of blank labels in subjects that have some


@dataclass(frozen=True, eq=False)
class Copula:
    """The `Component` of the conditional model."""

    transform: Transform
    scores: Callable[[Inputs], Array]
    score_unit: float
    ties: Ties

    def can_enumerate(self, query: Query, batch: Batch) -> bool:
        return self.ties.can_enumerate(query, batch)

    def configurations(self, query: Query, batch: Batch) -> Configurations:
        inputs, shape = (
            Inputs.of(self.transform, query.targets, [batch], query.far),
            batch.rows.shape,
        )
        scores = self.scores(inputs)
        x = profile(inputs.own, scores, self.score_unit)
        return self.ties.configurations(
            query, batch, scores.reshape(*shape, -1), x.reshape(*shape, -1)
        )


class CopulaFit(NamedTuple):
    """A copula, and what its training table showed of it."""

    copula: Copula
    folds: Array  # (targets,): the inner fold that held each out, or -1
    is_sampled: Array  # (targets,): whether each took part in those folds
    scores: Array  # (targets, classes): held out, wherever there is such a fold
    sources: pd.DataFrame  # the weight and the held-out log loss of each
    family: Family
    profiles: Array

    @property
    def held_out(self) -> Copula:
        """For the training cohort alone."""
        return replace(self.copula, scores=lambda inputs: self.scores[inputs.rows])


def fit_copula(
    cohort: PartialCohort,
    seed: int,
    *,
    design: Design | None = None,
    kernel: Kernel | None = None,
    estimator: Any = None,
    with_learners: bool = True,
) -> CopulaFit:
    """Nothing is learned of the `design`, if that set which classes a subject has."""
    kernel = usable_kernel(kernel, cohort)
    transform, inputs = _inputs(cohort)
    in_context = design is None and len(transform.varying) > 0
    sources = _sources(cohort, estimator, with_learners=with_learners, in_context=in_context)
    folds = inner_fold_numbers(cohort, FOLDS)
    is_sampled = sampled_subjects(cohort, MOST_HELD_OUT, seed)[cohort.subjects]
    folds[~is_sampled] = -1
    with threadpool_limits(1):  # on tables of this size, threads only wait for one another
        scores, p, table = _fit_scores(cohort, inputs, sources, folds, is_sampled, seed)

    columns, rows = inputs.own[np.argsort(inputs.rows)], inputs.rows
    x = profile(columns, p, unit := score_unit(columns, p))
    rows = rows[(folds[rows] >= 0) & (cohort.labels[rows] >= 0)]
    ties, family = fit_ties(cohort, rows, p, x, kernel, design, seed)
    return CopulaFit(Copula(transform, scores, unit, ties), folds, is_sampled, p, table, family, x)


def fit_ties(
    cohort: PartialCohort,
    rows: Array,
    p: Array,
    x: Array,
    kernel: Kernel,
    design: Design | None,
    seed: int,
) -> tuple[Ties, Family]:
    """To some labelled `rows`, given probabilities that did not see them, and their profiles."""
    kernel = Independent() if design and design.is_unmixed else kernel
    pairs = Pairs.of(cohort, rows, x, kernel, seed)
    if kernel.correlates and not len(pairs.weights) and cohort.n_subjects < len(cohort.labels):
        warn(
            "No subject has two labelled targets, so the data say nothing about how labels go "
            "together, and the copula ties none: a known label will not move the others.",
            in_folds=False,
        )
    family = Family.of(cohort, pairs, kernel, negative=design is None)
    links = links_to_try(p[rows], cohort.labels[rows])
    found = [family.estimate(pairs, link, p, cohort.labels) for link in links]
    best = int(np.argmax([log_posterior for _, log_posterior in found]))
    # Those who were not verified are most often at lower risk, so the labels alone would not do.
    counts = np.where(cohort.labels[:, None] < 0, p, np.eye(cohort.n_classes)[cohort.labels]).sum(0)
    return Ties(links[best], found[best][0], counts / len(p)), family


def _inputs(cohort: PartialCohort) -> tuple[Transform, Inputs]:
    """In the canonical order, on which the learners' random choices depend."""
    order = cohort.canonical_order()
    transform = Transform.fit(cohort, order)
    inputs = Inputs.of(transform, cohort, cohort.by_size, None)
    return transform, inputs.take(np.argsort(inputs.rows)[order])


def _sources(
    cohort: PartialCohort, estimator: Any, *, with_learners: bool, in_context: bool
) -> list[Source]:
    sources: list[Source] = [Stated.of(cohort)] if cohort.encoding.probabilities else []
    if estimator is not None:
        sources.append(OwnEstimator.of(estimator, cohort))
    if with_learners and (cohort.n_features or cohort.covariates.shape[1]):
        sizes = np.bincount(cohort.subjects)[np.unique(cohort.subjects[cohort.labels >= 0])]
        in_context &= bool((sizes > 1).sum() >= FEWEST_IN_CONTEXT)
        sources += [
            Learned(name, view) for view in sorted({False, in_context}) for name in LEARNERS
        ]
    if not sources:
        raise InputError("No column is left to learn from. Name some (features=, --features).")
    return sources


def _fit_scores(
    cohort: PartialCohort,
    inputs: Inputs,
    sources: list[Source],
    folds: Array,
    is_sampled: Array,
    seed: int,
) -> tuple[Scores, Array, pd.DataFrame]:
    """The scores, the cohort's probabilities in its own order, and a table of the sources."""
    labels, folds, is_sampled = (each[inputs.rows] for each in (cohort.labels, folds, is_sampled))
    seen, rates, numbers = labels >= 0, cohort.labelled.class_rates, np.unique(folds[folds >= 0])
    is_learned = sampled_subjects(cohort, MOST_LEARNED, seed)[cohort.subjects[inputs.rows]]
    ratios = np.empty((len(sources), len(labels), cohort.n_classes))

    def learned(fold: int) -> tuple[Source, ...]:
        rows = seen & (is_learned if fold < 0 else is_sampled & (folds != fold))
        training, others = inputs.take(rows), inputs.take(folds == fold)
        with threadpool_limits(1, "openmp"):  # that limit is each thread's own
            fitted = tuple(source.fitted(training, labels[rows], seed) for source in sources)
        if len(others.rows):
            ratios[:, folds == fold] = [source.log_ratios(others, rates) for source in fitted]
        return fitted

    # A user's estimator may not be safe in threads.
    run = map if any(isinstance(source, OwnEstimator) for source in sources) else in_threads
    fitted, *_ = progress(run(learned, [-1, *numbers]), "Learning the scores", len(numbers) + 1)

    has_labels = np.isin(cohort.subjects, cohort.subjects[cohort.labels >= 0])
    is_selected = bool((cohort.labels[has_labels] < 0).mean() >= SELECTED_FROM)

    def pooled(rows: Array) -> Scores:
        return Scores.pooled(fitted, rates, ratios[:, rows], labels[rows], is_selected=is_selected)

    scores = pooled(scored := seen & (folds >= 0))
    p = scores.of_ratios(ratios, inputs.is_alone)
    for fold in numbers:  # by a pool that did not see them either
        own = folds == fold
        p[own] = pooled(scored & ~own).of_ratios(ratios[:, own], inputs.is_alone[own])
    each = log_softmax(ratios[:, scored] + np.log(rates), axis=-1)
    losses = -each[:, np.arange(scored.sum()), labels[scored]].mean(1)
    table = pd.DataFrame(
        {"weight": scores.together.weights, "log_loss": losses},
        pd.Index([source.title for source in sources], name="source"),
    )
    return scores, p[np.argsort(inputs.rows)], table
