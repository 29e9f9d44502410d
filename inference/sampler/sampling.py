"""Configurations of a subject that is too large to enumerate: how, and for how long, to sample.

Work is counted and never timed, so that a seed always gives the same result.
"""

import numpy as np

from ...data.arrays import log_sum_exp
from .islands import RECORDS, Islands, Sample
from .modes import Modes
from .particles import Mover
from .tempering import temper

# Tempering from the prior is trusted up to the first size, and tried up to the second.
MOST_WITHOUT_SEARCH = 50
MOST_FROM_PRIOR = 150
ISLANDS = 8
ROUGH_BELOW = 0.1  # of effort

WANTED_ERROR = 0.004
WANTED_MEAN_ERROR = 0.014


def sample_configurations(mover: Mover, effort: float = 1.0) -> Sample:
    """Add islands until the error is small, or the work that `effort` allows is done."""
    n, sweeps = mover.n, effort * _affordable_sweeps(mover)
    scale = float(np.clip(sweeps / 16_000, 0.25, 1.5 * max(effort, 1)))
    size = int(4 + 8 * scale)
    searches = [_search(mover, scale)] if n > MOST_WITHOUT_SEARCH else []

    if not searches or n <= MOST_FROM_PRIOR:
        particles = sweeps / (RECORDS + 3 * np.sqrt(n * np.log(mover.n_classes))) / ISLANDS
        islands, each = Islands(mover), int(np.clip(particles / 2, 4, 256))
        islands.add(*temper(mover, mover.prior, ISLANDS, each))
        if not searches or _found_all(islands, searches[0], size):
            return _from_prior(islands, each, round(0.7 * particles / each), effort)
    rounds = 1 if effort < ROUGH_BELOW else 2 + int(2.5 * scale)
    return _from_modes([*searches, _search(mover, scale)], size, rounds, effort)


def _search(mover: Mover, scale: float) -> Modes:
    modes = Modes(mover, brood=int(20 * scale), most=max(4, int(10 * scale)))
    modes.search(patience=max(2, round(1.5 * mover.n_classes * min(scale, 1))))
    return modes


def _affordable_sweeps(mover: Mover) -> float:
    n = mover.n
    seconds = (0.6 + n / 100) * (1 + mover.updates.psi.spatial * n / 50)
    return float(1e9 * seconds / mover.updates.nanoseconds)


def _found_all(islands: Islands, modes: Modes, size: int) -> bool:
    """Whether the islands agree on the evidence, and the search found no more of it."""
    found = islands.log_evidence
    steady = np.isfinite(found).all() and found.std() < 0.7
    return bool(steady and modes.weigh(size)[1] < log_sum_exp(found) - np.log(len(found)) + 1)


def _from_prior(islands: Islands, size: int, rounds: int, effort: float) -> Sample:
    mover = islands.mover
    islands.explore(ISLANDS * size, spacing=1)
    for done in range(1, 3 * max(rounds, 1)):
        error = islands.error() * np.sqrt(effort)
        # Rounds beyond the usual go to subjects whose modes are hard to weigh.
        if error.max() < WANTED_ERROR or (done >= rounds and error.mean() < WANTED_MEAN_ERROR):
            break
        islands.add(*temper(mover, mover.prior, ISLANDS, size))
        islands.explore(ISLANDS * size, spacing=1)
    return islands.sample()


def _from_modes(searches: list[Modes], size: int, rounds: int, effort: float) -> Sample:
    """The searches are independent, so that the error also shows what one of them missed."""
    islands = Islands(searches[0].mover)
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
