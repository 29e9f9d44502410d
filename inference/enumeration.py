"""Exact configuration probabilities, as `paper.configuration_probabilities` gives them.

Densities are averaged over the posterior's nodes (eq. 15 and 16), and then normalised (eq. 20).
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..data.arrays import Array, Batch, chunks, in_threads
from ..data.cohort import Targets
from .predictive import Predictive

# Cells worked on at once: few enough to stay in the processor's cache.
WORKING_CELLS = 1 << 18


class Weighed(NamedTuple):
    probabilities: Array  # (configurations, subjects)
    log_evidence: Array  # (subjects,): the density of the subject's features
    share: Array  # (subjects,): the effective share of the nodes, once the subject reweights them

    @staticmethod
    def joined(parts: "Iterable[Weighed]") -> "Weighed":
        first, *rest = parts
        fields = zip(first, *rest, strict=True)
        return Weighed(*(np.concatenate(field, axis=-1) for field in fields)) if rest else first


def weigh(predictive: Predictive, targets: Targets, batch: Batch, log_prior: Array) -> Weighed:
    """Bayes's rule over all configurations, given their `log_prior` (configurations, subjects)."""
    each = max(len(log_prior), predictive.cells_each(batch.rows.shape[1]))
    runs = chunks(len(batch.groups), cells_each=each * predictive.n_nodes, budget=WORKING_CELLS)
    return Weighed.joined(
        _weigh(predictive.take(run), targets, batch.take(run), log_prior[:, run], each)
        for run in runs
    )


def _weigh(
    predictive: Predictive, targets: Targets, batch: Batch, log_prior: Array, cells_each: int
) -> Weighed:
    def at_nodes(run: slice) -> tuple[Array, Array, Array]:
        """Configurations and nodes weighed, in units that keep the exponentials in range."""
        nodes = predictive.take(nodes=run)
        joint = nodes.log_densities(targets, batch)
        joint += log_prior[:, None]
        unit = np.maximum((joint.max(0) + nodes.log_weights.T).max(0), -np.finfo(float).max)
        joint += nodes.log_weights.T - unit
        np.exp(joint, out=joint)
        return joint.sum(1), unit, joint.sum(0)

    each = cells_each * len(batch.groups)
    runs = list(chunks(predictive.n_nodes, cells_each=each, budget=WORKING_CELLS))
    parts = in_threads(at_nodes, runs) if each > 2 * WORKING_CELLS else map(at_nodes, runs)
    total, shift, first = next(parts)
    by_node = [(first, shift)]
    for weights, unit, masses in parts:
        highest = np.maximum(shift, unit)
        total *= np.exp(shift - highest)
        total += np.multiply(weights, np.exp(unit - highest), out=weights)
        shift = highest
        by_node.append((masses, unit))
    mass = total.sum(0)
    reweighted = np.concatenate([masses * np.exp(unit - shift) for masses, unit in by_node]) / mass
    second_moment = (reweighted**2 * np.exp(np.minimum(-predictive.log_weights.T, 600))).sum(0)
    total /= mass
    return Weighed(total, np.log(mass) + shift, 1 / second_moment)
