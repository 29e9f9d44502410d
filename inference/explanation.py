"""Why a target has its probability: parts that add up to any function of it, such as its log odds.

Knowledge is added in steps: none, the target's own columns, its subject's other targets, and known
labels. The columns share their step by Shapley's values, where one that is not yet known is blank.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import comb, softmax

from ..data.arrays import Array, chunks
from ..data.cohort import Targets
from ..data.encoding import Encoding
from ..data.errors import progress
from .configurations import ConfigurationPosterior, Job, Query, plan

# From probabilities (targets, ..., classes) and those targets' numbers, to values (targets, ...).
type Measure = Callable[[Array, Array], Array]

PRIOR, OTHER_TARGETS, KNOWN_LABELS = "prior", "other targets", "known labels"

MOST_SUBSETS = 256  # of the columns; with more, about so many are sampled
ROWS_AT_ONCE = 1 << 15
SMALLEST_PROBABILITY = 1e-300


class Subsets(NamedTuple):
    """Of the columns, the empty one first and the whole last."""

    is_known: Array  # (subsets, columns)
    weights: Array  # (subsets, columns): from the subsets' values to the columns' parts

    @staticmethod
    def all(m: int) -> Subsets:
        is_known = (np.arange(1 << m)[:, None] >> np.arange(m) & 1).astype(bool)
        others = is_known.sum(1, keepdims=True) - is_known
        return Subsets(is_known, np.where(is_known, 1, -1) / (m * comb(m - 1, others)))

    @staticmethod
    def sampled(m: int, pairs: int, rng: np.random.Generator) -> Subsets:
        """Along random orders and their reverses, in each of which the parts add up exactly."""
        ranks = np.array([rng.permutation(m) for _ in range(pairs)])
        ranks, steps = np.vstack([ranks, m - 1 - ranks])[:, None], np.arange(m + 1)[:, None]
        is_known, which = np.unique((ranks < steps).reshape(-1, m), axis=0, return_inverse=True)
        signs, weights = 1.0 * (ranks + 1 == steps) - (ranks == steps), np.zeros(is_known.shape)
        np.add.at(weights, which.ravel(), signs.reshape(-1, m) / len(ranks))
        return Subsets(is_known, weights)


def parts(
    posterior: ConfigurationPosterior,
    rows: Array,
    measure: Measure,
    rng: np.random.Generator | None = None,
) -> pd.DataFrame:
    """A row for each of these targets, which adds up to the `measure` of its probabilities.

    If only their mean matters, give an `rng`: every few targets then take one new pair of orders.
    """
    names = column_names(posterior.targets.encoding)
    m, wanted = len(names), np.isin(np.arange(len(posterior.error)), rows)
    jobs = [_of_rows(job, wanted) for job in posterior.jobs if wanted[job.batch.rows].any()]
    found, for_a_mean = np.empty((len(wanted), 1 + m)), rng is not None
    rng = rng or np.random.default_rng(jobs[0].query.seed)
    by_name = np.argsort(np.argsort(names))  # so that the order of the columns does not count
    shared = None
    if 1 << m <= (2 * m + 2 if for_a_mean else MOST_SUBSETS):
        shared = Subsets.all(m)
    elif not for_a_mean:
        shared = Subsets.sampled(m, -(-MOST_SUBSETS // (2 * m)), rng)
    each = ROWS_AT_ONCE // 32 if shared is None else len(shared.is_known) * (1 + m // 32)
    runs = [
        (job, own[run])
        for job, own in _by_model(jobs, wanted)
        for run in chunks(len(own), cells_each=each, budget=ROWS_AT_ONCE)
    ]
    for job, own in progress(runs, "Explaining"):
        is_known, weights = (part[:, by_name] for part in shared or Subsets.sampled(m, 1, rng))
        values = measure(_knowing_subsets(job, own, is_known), own)
        prior = measure(softmax(job.query.prior.for_lone_targets().of_targets(own), axis=1), own)
        found[own] = np.column_stack([prior, _sharing(values @ weights, values[:, 0] - prior)])

    without_labels = posterior.marginals
    if any(np.isinf(job.query.prior.of_targets(job.batch.rows)).any() for job in jobs):
        blind = (job._replace(query=_without_known(job.query)) for job in jobs)
        without_labels = ConfigurationPosterior(list(blind)).marginals
    together, informed = (measure(p[rows], rows) for p in (without_labels, posterior.marginals))
    steps = [found[rows], together - found[rows].sum(1), informed - together]
    return pd.DataFrame(
        np.column_stack(steps), columns=[PRIOR, *names, OTHER_TARGETS, KNOWN_LABELS]
    )


def log_odds(probabilities: Array, is_positive: Array) -> Array:
    """From both sides, as a probability near 1 has lost its digits."""
    sides = (probabilities @ np.column_stack([is_positive, ~is_positive])).clip(
        SMALLEST_PROBABILITY
    )
    return np.asarray(np.log(sides[..., 0]) - np.log(sides[..., 1]))


def column_names(encoding: Encoding) -> list[str]:
    """The features, the covariates and any given probabilities."""
    names = [*encoding.features, *(each.name for each in encoding.covariates)]
    names += [name for _, name in encoding.probabilities]
    return [f"{n} (column)" if n in (PRIOR, OTHER_TARGETS, KNOWN_LABELS) else n for n in names]


def _sharing(parts: Array, gaps: Array) -> Array:
    """With nothing known, a learner answers for an average target, and not by the prior.

    The columns share that gap by their sizes, so that one which does not count still gets nothing.
    """
    sizes = np.abs(parts) + SMALLEST_PROBABILITY
    return np.asarray(parts + gaps[:, None] * (sizes / sizes.sum(1, keepdims=True)))


def _of_rows(job: Job, wanted: Array) -> Job:
    return job._replace(batch=job.batch.take(np.asarray(wanted[job.batch.rows].any(1))))


def _without_known(query: Query) -> Query:
    return replace(query, prior=query.prior.without_known())


def _by_model(jobs: list[Job], wanted: Array) -> list[tuple[Job, Array]]:
    """A job of each component, with all its wanted targets: in cross-validation, a fold's."""
    alike: dict[int, list[Job]] = {}
    for job in jobs:
        alike.setdefault(id(job.component), []).append(job)
    rows = [np.sort(np.concatenate([j.batch.rows.ravel() for j in own])) for own in alike.values()]
    return [(own[0], each[wanted[each]]) for own, each in zip(alike.values(), rows, strict=True)]


def _knowing_subsets(job: Job, rows: Array, is_known: Array) -> Array:
    """(rows, subsets, classes): each target on its own, with the other columns blank."""
    targets, encoding = job.query.targets, job.query.targets.encoding
    widths = [1] * targets.n_features + [len(each.titles) for each in encoding.covariates]
    is_kept = is_known.repeat(widths + [1] * len(encoding.probabilities), axis=1)
    columns = np.hstack(
        [a[rows] for a in (targets.features, targets.covariates, targets.probabilities)]
    )
    columns = np.where(is_kept, columns[:, None], np.nan).reshape(-1, columns.shape[1])
    features, covariates, probabilities = np.hsplit(columns, [targets.n_features, sum(widths)])
    copies, index = rows.repeat(len(is_known)), pd.RangeIndex(len(columns))
    lone = Targets(
        encoding,
        index,
        subject_ids=targets.subject_ids[targets.subjects[copies]],
        subjects=index.to_numpy(),
        features=features,
        design=encoding.design(covariates),
        coords=targets.coords[copies],
        covariates=covariates,
        probabilities=probabilities,
    )
    prior = job.query.prior.for_lone_targets().take(copies)
    query = replace(job.query, targets=lone, prior=prior, far=None)
    marginals = ConfigurationPosterior(plan(job.component, query)).marginals
    return marginals.reshape(len(rows), len(is_known), -1)
