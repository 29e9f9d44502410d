"""The most probable configurations of a subject whose sample hardly ever repeats one.

Frequencies then say nothing, so these are found by climbing, and weighed by their own densities.
"""

import numpy as np

from ...data.arrays import Array, log_sum_exp
from .islands import Sample
from .particles import Mover, Product

CLIMBERS = 24
POWERS = (2, 4, 8, 30, 4, 2, 30)  # of the posterior: up to a peak, around it, and up again
MOST_LISTED = 40
STRAY_PATTERNS = 256


def leading_configurations(mover: Mover, sample: Sample) -> tuple[Array, Array]:
    """Labels and probabilities, which share the relative error of the sample's evidence."""
    rng, prior = mover.rng, mover.prior
    labels = sample.labels[rng.choice(len(sample.weights), CLIMBERS, p=sample.weights)]
    climbers = mover.at(labels, rng.choice(len(sample.of_nodes), CLIMBERS, p=sample.of_nodes))
    seen, heights = [], []
    for power in POWERS:
        mover.sweep(climbers, Product(power * prior.of_labels, power * prior.of_nodes), power, 2)
        seen.append(climbers.labels.copy())
        heights.append(
            climbers.log_density + climbers.log_function + prior.log_probability(climbers)
        )
    ranked = np.concatenate(seen)[np.argsort(-np.concatenate(heights))]
    leaders = ranked[np.sort(np.unique(ranked, axis=0, return_index=True)[1])[:MOST_LISTED]]

    repeats = 1
    nodes = np.union1d(
        mover.neighbours[climbers.nodes[0], :120], np.flatnonzero(sample.of_nodes > 0.003)
    )
    if len(mover.updates.doubts):  # which targets are strays is averaged over as well
        nodes = nodes.repeat(repeats := -(-STRAY_PATTERNS // len(nodes)))
    pairs = mover.at(np.repeat(leaders, len(nodes), axis=0), np.tile(nodes, len(leaders)))
    joint = pairs.log_density + pairs.log_function + prior.log_probability(pairs)
    totals = log_sum_exp(joint.reshape(len(leaders), -1)) - np.log(repeats)
    return leaders, np.exp(totals - sample.log_evidence)
