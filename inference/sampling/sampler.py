"""Configurations of a subject that is too large to enumerate: how, and for how long, to sample.

Work is counted and never timed, so that a seed always gives the same result.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...data.arrays import Array, Batch, log_sum_exp
from ..configurations import Configurations, Query
from .islands import LEAST_WORK, Sample, run_islands
from .particles import Moves, NoSupportError, Product
from .updates import Updates

# At an effort of 1, and roughly, on one core.
FIRST_SECONDS = 0.6
MOST_SECONDS = 60.0
WANTED_MEAN_ERROR = 0.01
WANTED_LARGEST_ERROR = 0.035

# For the search of the most probable configurations.
CHAINS = 24
POWERS = (2, 4, 8, 30, 4, 2, 30)  # of the posterior: into a mode, around it, and in again
MOST_LISTED = 40
OUTLIER_PATTERNS = 256


def sample_configurations(
    make_updates: Callable[[], Updates], query: Query, batch: Batch, *, at_draws: bool
) -> Configurations:
    """For a batch of one subject. With `at_draws`, the nodes have a Monte Carlo error too."""
    make_moves = partial(_moves, make_updates, query, batch)  # again if needed, as they are large
    moves = make_moves()
    try:
        sample = _sample(moves, query.effort)
    except NoSupportError:
        raise query.no_support(batch) from None
    error = np.hypot(sample.error, at_draws * 0.5 * np.linalg.norm(sample.of_nodes))
    return Configurations(
        batch,
        sample.labels,
        exact=False,
        weights=sample.weights[None],
        marginals=sample.marginals[None],
        error=error[None],
        log_evidence=np.array([sample.log_evidence + moves.log_total]),
        coverage=sample.coverage,
        find_top=partial(_top_configurations, make_moves, sample),
        evidence_error=sample.evidence_error,
    )


def _moves(make_updates: Callable[[], Updates], query: Query, batch: Batch) -> Moves:
    return Moves(make_updates(), query, batch.rows[0])


def _sample(moves: Moves, effort: float) -> Sample:
    """Start again with as much work as the error calls for, while any is left."""
    a_second = effort * 1e9 / moves.nanoseconds
    work, left = max(FIRST_SECONDS * a_second, LEAST_WORK), MOST_SECONDS * a_second
    while True:
        sample, left = run_islands(moves, work), left - work
        error = sample.error * np.sqrt(effort)
        excess = max(error.mean() / WANTED_MEAN_ERROR, error.max() / WANTED_LARGEST_ERROR)
        if (excess <= 1 and sample.is_searched) or left < 2 * work:
            return sample
        work *= np.clip(1.5 * excess**2, 2, 8)
        work = work if left > 3 * work else left


def _top_configurations(make_moves: Callable[[], Moves], sample: Sample) -> tuple[Array, Array]:
    """Where a sample hardly ever repeats one, they are annealed for, and weighed by density.

    Their probabilities share the relative error of the sample's evidence.
    """
    moves = make_moves()
    rng = moves.rng
    labels = sample.labels[rng.choice(len(sample.weights), CHAINS, p=sample.weights)]
    chains = moves.at(labels, rng.choice(len(sample.of_nodes), CHAINS, p=sample.of_nodes))
    seen, log_posteriors = [], []
    for power in POWERS:
        moves.step(chains, Product(*(power * part for part in moves.prior)), power)
        seen.append(chains.labels.copy())
        log_posteriors.append(moves.log_posterior(chains))
    ranked = np.concatenate(seen)[np.argsort(-np.concatenate(log_posteriors))]
    top = ranked[np.sort(np.unique(ranked, axis=0, return_index=True)[1])[:MOST_LISTED]]

    repeats = 1
    nodes = np.union1d(
        moves.neighbours[chains.nodes[0], :120], np.flatnonzero(sample.of_nodes > 0.003)
    )
    if len(moves.updates.outlier_proposal):  # which targets are outliers is averaged over as well
        nodes = nodes.repeat(repeats := -(-OUTLIER_PATTERNS // len(nodes)))
    pairs = moves.at(np.repeat(top, len(nodes), axis=0), np.tile(nodes, len(top)))
    joint = moves.log_posterior(pairs)
    totals = log_sum_exp(joint.reshape(len(top), -1)) - np.log(repeats)
    return top, np.exp(totals - sample.log_evidence)[None]
