"""Collapsed Gibbs updates of one subject's labels, one target at a time, for any kernel.

With Z = [1, features], a class's density depends on its targets through log|Psi| and the matrix
M = H + Z' Psi^-1 Z, where H stands for the training data (see `closed_form.log_evidence`). A target
that joins or leaves changes M by e e' / d, where e is what its classmates do not predict of its row
and d is that residual's variance. So each update is of rank one.
"""

import numpy as np

from ...data.arrays import Array
from ...models._linalg import compiled, inner
from ..agreement import agreement, total_agreement
from ..learned_prior import Ties
from .workspace import Model, State

JOIN, LEAVE = 1, -1

# Columns of `State.tally`.
LOG_PSI, LOG_M, WEIGHT, DENSITY, VARIANCE, GROWTH = range(6)


@inner
def _place(state: State, c: int, i: int) -> int:
    place = 0
    while state.members[c, place] != i:
        place += 1
    return place


@inner
def _residual(rows: Array, psi: Array, state: State, c: int, i: int, sign: int) -> float:
    """Set e, for target i against the other members of class c, and return d."""
    size, p, kernel = state.size[c], rows.shape[1], min(c, len(psi) - 1)
    if len(state.beside) == 0:
        rho, inside = psi[kernel, 0, 0], sign == LEAVE
        share = rho / (1 + (size - inside - 1) * rho)
        for f in range(p):
            state.residual[c, f] = rows[i, f] - share * (state.total[c, f] - inside * rows[i, f])
        return float(1 - (size - inside) * rho * share)

    if sign == LEAVE:
        place = _place(state, c, i)
        variance = 1 / state.precision[c, place, place]
        for k in range(size):
            state.regression[c, k] = -variance * state.precision[c, place, k]
        state.regression[c, place] = 0
    else:
        variance = 1.0
        for k in range(size):
            state.beside[k] = psi[kernel, i, state.members[c, k]]
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += state.precision[c, j, k] * state.beside[k]
            state.regression[c, j] = total
            variance -= total * state.beside[j]
    for f in range(p):
        total = rows[i, f]
        for k in range(size):
            total -= state.regression[c, k] * rows[np.uint64(state.members[c, k]), f]
        state.residual[c, f] = total
    return float(variance)


@inner
def _density(model: Model, c: int, size: int, log_psi: float, log_m: float, weight: float) -> float:
    m, dof = model.rows.shape[1] - 1, model.dof[c] + size
    return float(
        model.size_terms[c, size] + ((dof - m) * np.log(weight) - dof * log_m - m * log_psi) / 2
    )


@inner
def _try(model: Model, psi: Array, state: State, c: int, i: int, sign: int) -> float:
    """How class c's log density would change if target i joined or left it."""
    variance, p = _residual(model.rows, psi, state, c, i, sign), model.rows.shape[1]
    square = 0.0
    for f in range(p):
        total = 0.0
        for g in range(p):
            total += state.inverse[c, f, g] * state.residual[c, g]
        state.solved[c, f] = total
        square += total * state.residual[c, f]
    growth, tally = 1 + sign * square / variance, state.tally
    tally[1, c, VARIANCE], tally[1, c, GROWTH] = variance, growth
    if not (variance > 0 and growth > 0):
        tally[1, c, DENSITY] = -np.inf
        return -np.inf
    tally[1, c, LOG_PSI] = log_psi = tally[0, c, LOG_PSI] + sign * np.log(variance)
    tally[1, c, LOG_M] = log_m = tally[0, c, LOG_M] + np.log(growth)
    tally[1, c, WEIGHT] = weight = tally[0, c, WEIGHT] + sign * state.residual[c, 0] ** 2 / variance
    tally[1, c, DENSITY] = _density(model, c, state.size[c] + sign, log_psi, log_m, weight)
    return float(tally[1, c, DENSITY] - tally[0, c, DENSITY])


@inner
def _commit(rows: Array, state: State, c: int, i: int, sign: int) -> None:
    """Carry out the last `_try` of class c."""
    p, size, variance = rows.shape[1], state.size[c], state.tally[1, c, VARIANCE]
    scale = sign / (variance * state.tally[1, c, GROWTH])
    for f in range(p):
        state.total[c, f] += sign * rows[i, f]
        factor = scale * state.solved[c, f]
        for g in range(p):
            state.inverse[c, f, g] -= factor * state.solved[c, g]
    for column in range(DENSITY + 1):
        state.tally[0, c, column] = state.tally[1, c, column]
    state.size[c] += sign
    if len(state.beside) == 0:
        return

    precision = state.precision
    for j in range(size):
        factor = sign * state.regression[c, j] / variance
        for k in range(size):
            precision[c, j, k] += factor * state.regression[c, k]
    if sign == JOIN:
        state.members[c, size], precision[c, size, size] = i, 1 / variance
        for k in range(size):
            precision[c, size, k] = precision[c, k, size] = -state.regression[c, k] / variance
    else:  # the last member moves into the empty place
        place, last = _place(state, c, i), size - 1
        state.members[c, place] = state.members[c, last]
        for k in range(last):
            precision[c, place, k] = precision[c, k, place] = precision[c, last, k]
        precision[c, place, place] = precision[c, last, last]


@inner
def _rebuild(model: Model, psi: Array, state: State, node: int, labels: Array, c: int) -> float:
    """Set class c from nothing; return its density when empty, which is the training data's."""
    p, log_m, weight = model.rows.shape[1], model.log_det[node, c], model.weight[node, c]
    for f in range(p):
        state.total[c, f] = 0
        for g in range(p):
            state.inverse[c, f, g] = model.inverse[node, c, f, g]
    state.size[c], empty = 0, _density(model, c, 0, 0.0, log_m, weight)
    state.tally[0, c, LOG_PSI], state.tally[0, c, LOG_M] = 0, log_m
    state.tally[0, c, WEIGHT], state.tally[0, c, DENSITY] = weight, empty
    for i in range(len(labels)):
        if labels[i] == c:
            _try(model, psi, state, c, i, JOIN)
            _commit(model.rows, state, c, i, JOIN)
    return empty


@inner
def _update(
    model: Model, psi: Array, state: State, node: int, labels: Array, i: int,
    power: float, chance: float, odds: Array,
) -> None:  # fmt: skip
    """Draw target i's class. `odds` arrives holding its log prior."""
    own, n_classes = labels[i] + 0, len(odds)  # a full-width integer, so that all compiles once
    loss = _try(model, psi, state, own, i, LEAVE)
    # Taking an extreme outlier away by subtraction would cancel every digit.
    removed = not state.tally[1, own, GROWTH] > 1e-5
    if removed:
        labels[i] = -1
        _rebuild(model, psi, state, node, labels, own)
    highest, total = -np.inf, 0.0
    for c in range(n_classes):
        if odds[c] > -np.inf:
            odds[c] += power * (
                -loss if c == own and not removed else _try(model, psi, state, c, i, JOIN)
            )
        highest = max(highest, odds[c])
    for c in range(n_classes):
        total += np.exp(odds[c] - highest) if odds[c] > highest - 30 else 0.0
        odds[c] = total
    new = own
    for c in range(n_classes - 1, -1, -1):
        if odds[c] > chance * total:
            new = c
    if new != own and not removed:
        _commit(model.rows, state, own, i, LEAVE)
    if new != own or removed:
        _commit(model.rows, state, new, i, JOIN)
    labels[i] = new


@compiled
def sweep(
    model: Model, ties: Ties, log_prior: Array, psi: Array, state: State, slots: Array,
    nodes: Array, labels: Array, order: Array, power: float, chances: Array,
) -> Array:  # fmt: skip
    """Update the targets in `order`, for each particle, under prior x density^power.

    `labels` (particles, targets) changes in place. A particle's correlations are psi[slot], as
    (classes or 1, targets, targets), or (classes or 1, 1, 1) for rho. Returns the log densities.
    """
    n_classes = len(model.dof)
    densities, odds = np.zeros(len(labels)), np.empty(n_classes)
    for particle in range(len(labels)):
        own, matrices, node = labels[particle], psi[slots[particle]], nodes[particle]
        for c in range(n_classes):
            densities[particle] -= _rebuild(model, matrices, state, node, own, c)
        for step, i in enumerate(order):
            for c in range(n_classes):
                odds[c] = log_prior[i, c] + power * agreement(ties, own, i, c)
            _update(model, matrices, state, node, own, i, power, chances[particle, step], odds)
        for c in range(n_classes):
            densities[particle] += state.tally[0, c, DENSITY]
        densities[particle] += total_agreement(ties, own)
    return densities
