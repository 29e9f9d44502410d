"""Configurations of a subject that is too large to enumerate: how, and for how long, to sample.

Work is counted and never timed, so that a seed always gives the same result.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...data.arrays import Array, Batch, log_sum_exp
from ..configurations import Configurations, Query
from .islands import RECORDS, Islands, Sample
from .modes import Modes
from .particles import Moves, NoSupportError, Product, temper
from .updates import Updates

# Tempering from the prior is trusted up to the first size, and tried up to the second.
MOST_WITHOUT_SEARCH = 50
MOST_FROM_PRIOR = 150
ISLANDS = 8
ROUGH_BELOW = 0.1  # of effort

WANTED_ERROR = 0.004
WANTED_MEAN_ERROR = 0.014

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
    """Add islands until the error is small, or the work that `effort` allows is done."""
    n, sweeps = moves.n, effort * _affordable_sweeps(moves)
    scale = float(np.clip(sweeps / 16_000, 0.25, 1.5 * max(effort, 1)))
    size = int(4 + 8 * scale)
    searches = [_search(moves, scale)] if n > MOST_WITHOUT_SEARCH else []

    if not searches or n <= MOST_FROM_PRIOR:
        particles = sweeps / (RECORDS + 3 * np.sqrt(n * np.log(moves.n_classes))) / ISLANDS
        islands, each = Islands(moves), int(np.clip(particles / 2, 4, 256))
        islands.add(*temper(moves, moves.prior, ISLANDS, each))
        if not searches or _found_all(islands, searches[0], size):
            return _from_prior(islands, each, round(0.7 * particles / each), effort)
    rounds = 1 if effort < ROUGH_BELOW else 2 + int(2.5 * scale)
    return _from_modes([*searches, _search(moves, scale)], size, rounds, effort)


def _search(moves: Moves, scale: float) -> Modes:
    modes = Modes(moves, population=int(20 * scale), most=max(4, int(10 * scale)))
    modes.search(patience=max(2, round(1.5 * moves.n_classes * min(scale, 1))))
    return modes


def _affordable_sweeps(moves: Moves) -> float:
    n = moves.n
    seconds = (0.6 + n / 100) * (1 + moves.updates.psi.spatial * n / 50)
    return float(1e9 * seconds / moves.updates.nanoseconds)


def _found_all(islands: Islands, modes: Modes, size: int) -> bool:
    """Whether the islands agree on the evidence, and the search found no more of it."""
    found = islands.log_evidence
    steady = np.isfinite(found).all() and found.std() < 0.7
    return bool(steady and modes.weigh(size)[1] < log_sum_exp(found) - np.log(len(found)) + 1)


def _from_prior(islands: Islands, size: int, rounds: int, effort: float) -> Sample:
    moves = islands.moves
    islands.explore(ISLANDS * size, spacing=1)
    for done in range(1, 3 * max(rounds, 1)):
        error = islands.error() * np.sqrt(effort)
        # Rounds beyond the usual go to subjects whose modes are hard to weigh.
        if error.max() < WANTED_ERROR or (done >= rounds and error.mean() < WANTED_MEAN_ERROR):
            break
        islands.add(*temper(moves, moves.prior, ISLANDS, size))
        islands.explore(ISLANDS * size, spacing=1)
    return islands.sample()


def _from_modes(searches: list[Modes], size: int, rounds: int, effort: float) -> Sample:
    """The searches are independent, so that the error also shows what one of them missed."""
    islands = Islands(searches[0].moves)
    for done in range(rounds):
        for modes in searches:
            if done:
                modes.search(patience=1)
            islands.add(*modes.weigh(size))
        islands.explore(3 * size, spacing=3)
        if done and islands.error().mean() * np.sqrt(effort) < WANTED_MEAN_ERROR:
            break
    sample = islands.sample()
    return sample._replace(error=np.maximum(sample.error, islands.error_between(len(searches))))


def _top_configurations(make_moves: Callable[[], Moves], sample: Sample) -> tuple[Array, Array]:
    """Where a sample hardly ever repeats one, they are annealed for, and weighed by density.

    Their probabilities share the relative error of the sample's evidence.
    """
    moves = make_moves()
    rng, prior = moves.rng, moves.prior
    labels = sample.labels[rng.choice(len(sample.weights), CHAINS, p=sample.weights)]
    chains = moves.at(labels, rng.choice(len(sample.of_nodes), CHAINS, p=sample.of_nodes))
    seen, log_posteriors = [], []
    for power in POWERS:
        moves.sweep(chains, Product(power * prior.of_labels, power * prior.of_nodes), power, 2)
        seen.append(chains.labels.copy())
        log_posteriors.append(
            chains.log_density + chains.log_function + prior.log_probability(chains)
        )
    ranked = np.concatenate(seen)[np.argsort(-np.concatenate(log_posteriors))]
    top = ranked[np.sort(np.unique(ranked, axis=0, return_index=True)[1])[:MOST_LISTED]]

    repeats = 1
    nodes = np.union1d(
        moves.neighbours[chains.nodes[0], :120], np.flatnonzero(sample.of_nodes > 0.003)
    )
    if len(moves.updates.outlier_proposal):  # which targets are outliers is averaged over as well
        nodes = nodes.repeat(repeats := -(-OUTLIER_PATTERNS // len(nodes)))
    pairs = moves.at(np.repeat(top, len(nodes), axis=0), np.tile(nodes, len(top)))
    joint = pairs.log_density + pairs.log_function + prior.log_probability(pairs)
    totals = log_sum_exp(joint.reshape(len(top), -1)) - np.log(repeats)
    return top, np.exp(totals - sample.log_evidence)[None]
