"""The neighbours' part of a learned prior, for both kinds of compiled update."""

from ..data.arrays import Array
from ..models._linalg import inner
from .learned_prior import Ties


@inner
def agreement(ties: Ties, labels: Array, target: int, label: int) -> float:
    """The log gain from the neighbours of `target` that have this `label`."""
    total = 0.0
    for entry in range(ties.first[target], ties.first[target + 1]):
        if labels[ties.neighbours[entry]] == label:
            total += ties.gains[entry, label]
    return total


@inner
def total_agreement(ties: Ties, labels: Array) -> float:
    total = 0.0
    for target in range(len(labels)):
        total += agreement(ties, labels, target, labels[target])
    return total / 2
