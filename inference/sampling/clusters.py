"""Moves of many targets at once, under the closed form.

Where a subject's targets form tight clusters, its modes differ by whole clusters, and no single
target would leave its own. Two moves cross between them, and each is reversible:

- Matching keeps the clusters, and draws anew which class each has, from all the ways at once.
- Reallocating takes a block of targets out of a few classes, and puts them back one by one, each
  given those before it (Dahl 2003). That splits, merges and shifts clusters.
"""

from typing import NamedTuple

import numpy as np

from ...data.arrays import Array
from ...models._linalg import called, compiled, inner
from ..label_prior import PriorTerms
from .gibbs import (
    DENSITY,
    GROWTH,
    JOIN,
    LEAST_GROWTH,
    LEAVE,
    Model,
    State,
    agreement,
    commit,
    rebuild,
    total_agreement,
    trial,
)

MOST_MATCHED = 10  # classes in one move, which takes 2 to that power
NEGLIGIBLE = 30.0  # in logs


class Plan(NamedTuple):
    """Moves that were chosen without a look at the labels. Each row is used from its start."""

    classes: Array  # (moves, classes)
    n_classes: Array
    targets: Array  # (moves, targets): a block, in the order in which it is put back
    n_targets: Array  # 0 for a matching


class Scratch(NamedTuple):
    odds: Array  # (classes,)
    before: Array  # (targets,): labels
    weights: Array  # (clusters, classes): log weights of a matching's pairs
    totals: Array  # for each set of classes, the log weight of giving them to the first clusters

    @staticmethod
    def empty(n: int, n_classes: int) -> Scratch:
        k = min(n_classes, MOST_MATCHED)
        return Scratch(np.empty(n_classes), np.empty(n, int), np.empty((k, k)), np.empty(1 << k))


@inner
def _log_total(logs: Array, count: int) -> float:
    highest, total = -np.inf, 0.0
    for k in range(count):
        highest = max(highest, logs[k])
    for k in range(count):
        total += np.exp(logs[k] - highest) if logs[k] > highest - NEGLIGIBLE else 0.0
    return float(highest + np.log(total))


@inner
def _pick(logs: Array, count: int, log_total: float, chance: float) -> int:
    last = 0
    for k in range(count):
        if logs[k] > log_total - NEGLIGIBLE:
            chance, last = chance - np.exp(logs[k] - log_total), k
            if chance < 0:
                break
    return last


@called
def _leave(model: Model, psi: Array, state: State, node: int, labels: Array, i: int) -> None:
    own = labels[i] + 0
    labels[i] = -1
    is_possible = trial(model, psi, state, own, i, LEAVE) > -np.inf
    if is_possible and state.tally[1, own, GROWTH] > LEAST_GROWTH:
        commit(model.rows, state, own, i, LEAVE)
    else:
        rebuild(model, psi, state, node, labels, own, own)


@called
def _offer(
    model: Model, terms: PriorTerms, log_prior: Array, psi: Array, state: State, labels: Array,
    i: int, classes: Array, power: float, odds: Array,
) -> float:  # fmt: skip
    """Set the log `odds` of target i's joining each of the classes; return their total."""
    for k, c in enumerate(classes):
        odds[k] = log_prior[i, c]
        if odds[k] > -np.inf:
            gain = trial(model, psi, state, c, i, JOIN) + agreement(terms, labels, i, c)
            odds[k] += power * gain
    return _log_total(odds, len(classes))


@called
def _reallocate(
    model: Model, terms: PriorTerms, log_prior: Array, psi: Array, state: State, node: int,
    labels: Array, block: Array, classes: Array, power: float, chances: Array, scratch: Scratch,
) -> None:  # fmt: skip
    """The Metropolis ratio is the product of the offers' totals, over that for the old labels."""
    odds, before, log_ratio = scratch.odds, scratch.before, 0.0
    for k in range(len(block) - 1, -1, -1):
        i, before[k] = block[k], -1
        for c in classes:
            before[k] = c if labels[i] == c else before[k]
        if before[k] >= 0:
            _leave(model, psi, state, node, labels, i)
            log_ratio -= _offer(
                model, terms, log_prior, psi, state, labels, i, classes, power, odds
            )
    for k, i in enumerate(block):
        if before[k] >= 0:
            total = _offer(model, terms, log_prior, psi, state, labels, i, classes, power, odds)
            log_ratio += total
            labels[i] = c = classes[_pick(odds, len(classes), total, chances[k])]
            commit(model.rows, state, c, i, JOIN)
    is_sound = np.isfinite(log_ratio)
    if is_sound and np.log(chances[-1]) <= log_ratio:
        return
    for k, i in enumerate(block):
        if before[k] >= 0 and labels[i] != before[k]:
            _leave(model, psi, state, node, labels, i)
            trial(model, psi, state, before[k], i, JOIN)
            commit(model.rows, state, before[k], i, JOIN)
            labels[i] = before[k]
    for c in classes[: 0 if is_sound else len(classes)]:
        rebuild(model, psi, state, node, labels, c, c)


@inner
def _last_pair(scratch: Scratch, taken: int, count: int) -> float:
    """If the first clusters have the `taken` classes: the odds of each for the last of them."""
    last = -1
    for k in range(count):
        last += taken >> k & 1
    for k in range(count):
        scratch.odds[k] = -np.inf
        if taken >> k & 1:
            scratch.odds[k] = scratch.weights[last, k] + scratch.totals[taken ^ 1 << k]
    return _log_total(scratch.odds, count)


@called
def _match(
    model: Model, terms: PriorTerms, log_prior: Array, psi: Array, state: State, node: int,
    labels: Array, classes: Array, power: float, chances: Array, scratch: Scratch,
) -> None:  # fmt: skip
    count, before = len(classes), scratch.before
    for j, label in enumerate(classes):
        for k, c in enumerate(classes):
            total = 0.0
            for i in range(len(labels)):
                if labels[i] == label:
                    total += log_prior[i, c]
                    for entry in range(terms.first[i], terms.first[i + 1]):
                        if labels[terms.neighbours[entry]] == label:
                            total += power * terms.log_ratios[entry, c] / 2
            if total > -np.inf:
                empty = rebuild(model, psi, state, node, labels, c, label)
                total += power * (state.tally[0, c, DENSITY] - empty)
            scratch.weights[j, k] = total if total > -np.inf else -np.inf  # NaN too
    scratch.totals[0] = 0
    for taken in range(1, 1 << count):
        scratch.totals[taken] = _last_pair(scratch, taken, count)
    for i in range(len(labels)):
        before[i] = labels[i]
    taken = (1 << count) - 1
    for j in range(count - 1 if np.isfinite(scratch.totals[taken]) else -1, -1, -1):
        k = _pick(scratch.odds, count, _last_pair(scratch, taken, count), chances[j])
        taken ^= 1 << k
        for i in range(len(labels)):
            labels[i] = classes[k] if before[i] == classes[j] else labels[i]
    for c in classes:
        rebuild(model, psi, state, node, labels, c, c)


@compiled
def regroup(
    model: Model, terms: PriorTerms, log_prior: Array, psi: Array, state: State, slots: Array,
    nodes: Array, labels: Array, plan: Plan, power: float, chances: Array, scratch: Scratch,
) -> Array:  # fmt: skip
    """As `gibbs.sweep`, by the moves of the `plan`."""
    densities = np.zeros(len(labels))
    for particle in range(len(labels)):
        own, matrices, node = labels[particle], psi[slots[particle]], nodes[particle]
        for c in range(len(model.dof)):
            densities[particle] -= rebuild(model, matrices, state, node, own, c, c)
        given = model, terms, log_prior, matrices, state, node, own
        for move, size in enumerate(plan.n_targets):
            classes, chance = plan.classes[move, : plan.n_classes[move]], chances[particle, move]
            if size:
                _reallocate(*given, plan.targets[move, :size], classes, power, chance, scratch)
            else:
                _match(*given, classes, power, chance, scratch)
        for c in range(len(model.dof)):
            densities[particle] += state.tally[0, c, DENSITY]
        densities[particle] += total_agreement(terms, own)
    return densities
