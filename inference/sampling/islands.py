"""One subject's posterior from independent islands of particles, whose spread is its error.

Each island is tempered from the prior, and its particles run on as Markov chains. Islands that have
mixed count alike. If some keep to modes of their own, each mode counts by its evidence.
"""

from typing import NamedTuple

import numpy as np

from ...data.arrays import Array, log_sum_exp
from ...data.errors import progress
from .particles import Moves, Product, temper

MOST_RECORDED = 1 << 22  # labels
LEAST_WORK = 200  # steps of one particle
FEWEST_STEPS = 12
ENOUGH_TO_SEARCH = 16  # islands
ISLANDS_A_MODE = 3  # on average, for modes to count by their evidence
APART_FROM = 0.6  # two islands are in different modes if they differ so much on any target


class Sample(NamedTuple):
    labels: Array  # (distinct configurations, targets)
    weights: Array
    marginals: Array  # (targets, classes)
    error: Array  # (targets,)
    of_nodes: Array  # their posterior probabilities
    log_evidence: float
    evidence_error: float  # of that logarithm
    coverage: float  # the posterior probability of all the configurations in the sample
    is_searched: bool  # whether it shows one mode, or had islands enough to find the heaviest


class Weighing(NamedTuple):
    of_islands: Array
    error: Array  # (targets,)
    log_evidence: float
    evidence_error: float


def run_islands(moves: Moves, work: float) -> Sample:
    """In about `work` steps of one particle."""
    islands, size, steps = _shared_out(work, moves.n)
    particles = temper(moves, moves.prior, islands, size, steps // 4)[0]
    for _ in range(steps // 10):
        moves.step(particles, moves.prior, 1.0)
    n, k, steps = moves.n, moves.n_classes, steps // 2
    cells = (np.arange(islands).repeat(size)[:, None] * n + np.arange(n)) * k
    tallies, records = np.zeros(islands * n * k), []
    for step in progress(range(steps), "Sampling"):
        moves.step(particles, moves.prior, 1.0)
        tallies += np.bincount((cells + particles.labels).ravel(), minlength=len(tallies))
        if step % (1 + steps * cells.size // MOST_RECORDED) == 0:
            records.append((particles.labels.copy(), particles.nodes.copy()))
    labels, nodes = map(np.concatenate, zip(*records, strict=True))
    island = np.arange(len(nodes)) // size % islands
    marginals = tallies.reshape(islands, n, k) / (steps * size)
    visits = np.bincount(island * moves.n_nodes + nodes, minlength=islands * moves.n_nodes)
    of_nodes = visits.reshape(islands, -1) / (len(records) * size)

    modes = _modes(marginals)
    # Where islands seldom agree, they differ in many separate places, and weighing them would
    # only pick one by chance. With the least work, it would take the most of it.
    can_weigh = work > LEAST_WORK and (modes.max() + 1) * ISLANDS_A_MODE <= islands
    found = _weighed(moves, marginals, of_nodes, modes * can_weigh, work)
    # Where the islands differ in many small ways, their plain mean can be the better estimate.
    apart = np.abs(np.tensordot(found.of_islands - 1 / islands, marginals, 1)).max(-1)
    if (error := np.maximum(_error(marginals), apart / 2)).mean() <= found.error.mean():
        found = found._replace(of_islands=np.full(islands, 1 / islands), error=error)
    each = found.of_islands[island] / (len(records) * size)
    labels, island, each = labels[each > 0], island[each > 0], each[each > 0]
    distinct, which = np.unique(labels.view(f"V{n}").ravel(), return_inverse=True)
    # Of what one island saw, the share that others saw too is what they cover (Good, Turing).
    witnesses = np.bincount(np.unique(which * islands + island) // islands)
    return Sample(
        distinct.view(np.int8).reshape(-1, n),
        np.bincount(which, each),
        np.tensordot(found.of_islands, marginals, 1),
        found.error,
        found.of_islands @ of_nodes,
        found.log_evidence,
        found.evidence_error,
        float(each @ (witnesses[which] > 1)),
        islands >= ENOUGH_TO_SEARCH or not modes.any(),
    )


def _shared_out(work: float, n: int) -> tuple[int, int, int]:
    """Into islands, particles in each, and steps, of which more targets need more."""
    count = max(np.sqrt(work * 60 / min(n, 240)), 16)
    islands = int(min(count // 2, 24))
    size = round(count / islands)
    return islands, size, max(int(work / (islands * size)), FEWEST_STEPS)


def _modes(marginals: Array) -> Array:
    """A number for each island, shared with the first that is like it."""
    gaps = np.array([np.abs(marginals - own).sum(-1).max(-1) / 2 for own in marginals])
    modes = np.full(len(gaps), -1)
    while (left := modes < 0).any():
        modes[left & (gaps[left.argmax()] < APART_FROM)] = modes.max() + 1
    return modes


def _weighed(
    moves: Moves, marginals: Array, of_nodes: Array, modes: Array, work: float
) -> Weighing:
    members = [modes == mode for mode in range(modes.max() + 1)]
    means = np.array([marginals[own].mean(0) for own in members])
    starts = [_near(moves, p, of_nodes[own].mean(0)) for p, own in zip(means, members, strict=True)]
    log_masses, errors = np.transpose(
        [_log_mass(moves, starts, m, work) for m in range(len(starts))]
    )
    if not np.isfinite(log_total := float(log_sum_exp(log_masses))):
        return Weighing(np.full(len(modes), 1 / len(modes)), np.ones(moves.n), log_total, 1.0)
    shares = np.exp(log_masses - log_total)
    away = np.abs(means - np.tensordot(shares, means, 1)).max(-1)
    variance = ((shares * errors)[:, None] ** 2 * away**2).sum(0)
    for mode, own in enumerate(members):
        if own.sum() > 1:
            variance += (shares[mode] * _error(marginals[own])) ** 2
        else:  # it could as well have been missed, so all that it changes is in doubt
            without = np.delete(log_masses, mode).clip(-1e300)
            others = np.tensordot(
                np.exp(without - log_sum_exp(without)), np.delete(means, mode, 0), 1
            )
            variance += (shares[mode] * np.abs(means[mode] - others).max(-1)) ** 2
    of_islands = (shares / np.bincount(modes))[modes]
    error = np.sqrt(variance).clip(max=0.5)
    return Weighing(of_islands, error, log_total, float(np.linalg.norm(shares * errors)))


def _near(moves: Moves, marginals: Array, of_nodes: Array) -> Product:
    """A start that looks like a mode, and allows whatever the prior allows."""
    parts = zip((marginals, of_nodes), moves.prior, strict=True)
    with np.errstate(divide="ignore"):
        return Product(*(np.log(0.99 * own + 0.01 * np.exp(prior)) for own, prior in parts))


def _log_mass(moves: Moves, starts: list[Product], mode: int, work: float) -> tuple[float, float]:
    """The evidence of the configurations that are most like one of the starts, and its error.

    From there the way to the posterior is far shorter than from the prior.
    """
    islands, size, steps = _shared_out(work / np.sqrt(len(starts)), moves.n)
    particles, each = temper(moves, starts[mode], islands, size, steps // 3)
    is_own = np.argmax([start.log_probability(particles) for start in starts], axis=0) == mode
    masses = np.exp(each - each.max()) * is_own.reshape(islands, size).mean(1)
    if not masses.any():
        return -np.inf, 0.0
    return each.max() + np.log(masses.mean()), masses.std(ddof=1) / masses.mean() / np.sqrt(islands)


def _error(marginals: Array) -> Array:
    """The standard error of the islands' mean, and its bias while they remember their starts.

    The share of a label's variance that lies between islands is near 0 once they have mixed. It is
    1 if each keeps to one mode, and then their mean is no better than any one of them.
    """
    mean, between = marginals.mean(0), marginals.var(0, ddof=1)
    unmixed = np.minimum(between / (mean * (1 - mean)).clip(1e-12), 1)
    return np.asarray(np.sqrt(between * (1 / len(marginals) + unmixed)).max(-1).clip(max=0.5))
