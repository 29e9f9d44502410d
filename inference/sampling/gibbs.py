"""Collapsed Gibbs updates of one subject's labels, one target at a time, for any kernel.

With Z = [design, features], a class's density depends on its targets through log|Psi| and the
matrix M = H + Z' Psi^-1 Z, where H stands for the training data (see `closed_form.log_evidence`).
R is the design's block of M. A target that joins or leaves changes M by e e' / d, where e is what
its classmates do not predict of its row and d is that residual's variance. So each update is of
rank one.
"""

from typing import NamedTuple

import numpy as np

from ...data.arrays import Array
from ...models._linalg import called, compiled, inner
from ...models.closed_form import log_evidence_constant
from ..label_prior import PriorTerms

JOIN, LEAVE = 1, -1

# Below this, taking an extreme outlier away by subtraction would cancel too many digits.
LEAST_GROWTH = 0.02

# Columns of `State.tally`.
LOG_PSI, LOG_M, LOG_R, DENSITY, VARIANCE, GROWTH, GROWTH_OF_R = range(7)


class Model(NamedTuple):
    """A subject's rows Z, and each node's posterior as a matrix H of sums."""

    rows: Array  # (classes or 1, targets, p)
    dof: Array  # (classes,)
    size_terms: Array  # (classes, targets + 1), with those of a learned prior
    inverse: Array  # of H: (nodes, classes, p, p)
    inverse_r: Array  # of its block R: (nodes, classes, terms, terms)
    log_det: Array  # log|H| less log|R|, of which only changes matter: (nodes, classes)

    @staticmethod
    def of(
        mean: Array,
        whitener: Array,
        weight: Array,
        dof: Array,
        best: int,
        values: Array,
        n_slopes: int,
        by_count: Array,
    ) -> Model:
        """From a `Student`'s arrays, whitened by its `best` node so that no unit costs digits."""
        n, q, origin, unit = len(values), n_slopes, mean[best, 0], whitener[best, 0]
        rows = np.column_stack([np.ones(n), (values - origin) @ unit.T])
        # H = [[R, R y'], [R y, L + R y y']] has the inverse F'F + diag(1/R, 0): F = L^-1/2 [-y, I].
        own = whitener @ np.linalg.inv(unit.T).T
        shift = whitener @ (origin - mean)[..., None]
        factor = np.concatenate([shift, own], axis=-1)
        inverses = [each.mT @ each for each in (factor, factor[..., :q, : q + 1])]
        for inverse in inverses:
            inverse[..., 0, 0] += 1 / weight
        log_det = -2 * np.log(np.diagonal(own, axis1=-2, axis2=-1)[..., q:]).sum(-1)
        sizes, m = np.arange(n + 1), len(origin) - q
        size_terms = log_evidence_constant(dof[:, None] + sizes, 0.0, m) + by_count
        arrays = rows[None], dof, size_terms, *inverses, log_det
        return Model(*(np.array(array, dtype=float, order="C") for array in arrays))


class State(NamedTuple):
    """Working memory, by class."""

    size: Array
    total: Array  # the sum of the members' rows, for a compound kernel
    members: Array  # for a kernel of distance, with their Psi^-1 in `precision`
    precision: Array
    inverse: Array  # of M
    inverse_r: Array
    tally: Array  # (2, classes, 7): as the class stands, and as it would after the last trial
    residual: Array  # of the last trial: e, M^-1 e, R^-1 e, and its regression on the members
    solved: Array
    solved_r: Array
    regression: Array
    beside: Array  # the last trial's correlations with the members

    @staticmethod
    def empty(model: Model, *, spatial: bool) -> State:
        (_, n, p), k, terms = model.rows.shape, len(model.dof), model.inverse_r.shape[-1]
        room = n if spatial else 0
        return State(
            size=np.zeros(k, np.int64),
            total=np.zeros((k, p)),
            members=np.zeros((k, room), np.int64),
            precision=np.zeros((k, room, room)),
            inverse=np.zeros((k, p, p)),
            inverse_r=np.zeros((k, terms, terms)),
            tally=np.zeros((2, k, 7)),
            residual=np.zeros((k, p)),
            solved=np.zeros((k, p)),
            solved_r=np.zeros((k, terms)),
            regression=np.zeros((k, room)),
            beside=np.zeros(room),
        )


@inner
def agreement(terms: PriorTerms, labels: Array, target: int, label: int) -> float:
    """The log prior ratio from the neighbours of `target` that have this `label`."""
    total = 0.0
    for entry in range(terms.first[target], terms.first[target + 1]):
        if labels[terms.neighbours[entry]] == label:
            total += terms.log_ratios[entry, label]
    return total


@inner
def total_agreement(terms: PriorTerms, labels: Array) -> float:
    total = 0.0
    for target in range(len(labels)):
        total += agreement(terms, labels, target, labels[target])
    return total / 2


@inner
def _place(state: State, c: int, i: int) -> int:
    place = 0
    while state.members[c, place] != i:
        place += 1
    return place


@inner
def _residual(rows: Array, psi: Array, state: State, c: int, i: int, sign: int) -> float:
    """Set e, for target i against the other members of class c, and return d."""
    size, p, kernel = state.size[c], rows.shape[2], min(c, len(psi) - 1)
    if len(state.beside) == 0:
        rho, inside = psi[kernel, 0, 0], sign == LEAVE
        share = rho / (1 + (size - inside - 1) * rho)
        for f in range(p):
            state.residual[c, f] = rows[0, i, f] - share * (
                state.total[c, f] - inside * rows[0, i, f]
            )
        return float(1 - (size - inside) * rho * share)

    if sign == LEAVE:
        place = _place(state, c, i)
        variance = 1 / state.precision[c, place, place]
        for k in range(size):
            state.regression[c, k] = -variance * state.precision[c, place, k]
        state.regression[c, place] = 0
    else:
        variance = psi[kernel, i, i]
        for k in range(size):
            state.beside[k] = psi[kernel, i, state.members[c, k]]
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += state.precision[c, j, k] * state.beside[k]
            state.regression[c, j] = total
            variance -= total * state.beside[j]
    own = min(c, len(rows) - 1)
    for f in range(p):
        total = rows[own, i, f]
        for k in range(size):
            total -= state.regression[c, k] * rows[own, np.uint64(state.members[c, k]), f]
        state.residual[c, f] = total
    return float(variance)


@inner
def _density(model: Model, c: int, size: int, log_psi: float, log_m: float, log_r: float) -> float:
    m, dof = model.rows.shape[2] - model.inverse_r.shape[-1], model.dof[c] + size
    return float(model.size_terms[c, size] + ((dof - m) * log_r - dof * log_m - m * log_psi) / 2)


@inner
def _solve(inverse: Array, residual: Array, solved: Array, c: int) -> float:
    """Set the inverse times as much of e as it takes; return their product with e."""
    square = 0.0
    for f in range(solved.shape[1]):
        total = 0.0
        for g in range(solved.shape[1]):
            total += inverse[c, f, g] * residual[c, g]
        solved[c, f] = total
        square += total * residual[c, f]
    return square


@inner
def _downdate(inverse: Array, solved: Array, c: int, scale: float) -> None:
    for f in range(solved.shape[1]):
        factor = scale * solved[c, f]
        for g in range(solved.shape[1]):
            inverse[c, f, g] -= factor * solved[c, g]


@inner
def trial(model: Model, psi: Array, state: State, c: int, i: int, sign: int) -> float:
    """How class c's log density would change if target i joined or left it."""
    variance, tally = _residual(model.rows, psi, state, c, i, sign), state.tally
    growth = 1 + sign * _solve(state.inverse, state.residual, state.solved, c) / variance
    of_r = 1 + sign * _solve(state.inverse_r, state.residual, state.solved_r, c) / variance
    tally[1, c, VARIANCE], tally[1, c, GROWTH], tally[1, c, GROWTH_OF_R] = variance, growth, of_r
    if not (variance > 0 and growth > 0 and of_r > 0):
        tally[1, c, DENSITY] = -np.inf
        return -np.inf
    tally[1, c, LOG_PSI] = log_psi = tally[0, c, LOG_PSI] + sign * np.log(variance)
    tally[1, c, LOG_M] = log_m = tally[0, c, LOG_M] + np.log(growth)
    tally[1, c, LOG_R] = log_r = tally[0, c, LOG_R] + np.log(of_r)
    tally[1, c, DENSITY] = _density(model, c, state.size[c] + sign, log_psi, log_m, log_r)
    return float(tally[1, c, DENSITY] - tally[0, c, DENSITY])


@inner
def commit(rows: Array, state: State, c: int, i: int, sign: int) -> None:
    """Carry out the last `trial` of class c."""
    p, size, variance = rows.shape[2], state.size[c], state.tally[1, c, VARIANCE]
    _downdate(state.inverse, state.solved, c, sign / (variance * state.tally[1, c, GROWTH]))
    _downdate(
        state.inverse_r, state.solved_r, c, sign / (variance * state.tally[1, c, GROWTH_OF_R])
    )
    for f in range(p):
        state.total[c, f] += sign * rows[0, i, f]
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


@called
def rebuild(
    model: Model, psi: Array, state: State, node: int, labels: Array, c: int, label: int
) -> float:
    """Make class c of the targets with this `label`; return its density when empty."""
    p, terms, log_m = model.rows.shape[2], model.inverse_r.shape[-1], model.log_det[node, c]
    for f in range(p):
        state.total[c, f] = 0
        for g in range(p):
            state.inverse[c, f, g] = model.inverse[node, c, f, g]
    for f in range(terms):
        for g in range(terms):
            state.inverse_r[c, f, g] = model.inverse_r[node, c, f, g]
    state.size[c], empty = 0, _density(model, c, 0, 0.0, log_m, 0.0)
    state.tally[0, c, LOG_PSI], state.tally[0, c, LOG_M] = 0, log_m
    state.tally[0, c, LOG_R], state.tally[0, c, DENSITY] = 0, empty
    for i in range(len(labels)):
        if labels[i] == label:
            trial(model, psi, state, c, i, JOIN)
            commit(model.rows, state, c, i, JOIN)
    return empty


@inner
def _update(
    model: Model, psi: Array, state: State, node: int, labels: Array, i: int,
    power: float, chance: float, odds: Array,
) -> None:  # fmt: skip
    """Draw target i's class. `odds` arrives holding its log prior."""
    own, n_classes = labels[i] + 0, len(odds)  # a full-width integer, so that all compiles once
    loss = trial(model, psi, state, own, i, LEAVE)
    removed = not state.tally[1, own, GROWTH] > LEAST_GROWTH
    if removed:
        labels[i] = -1
        rebuild(model, psi, state, node, labels, own, own)
    highest, total = -np.inf, 0.0
    for c in range(n_classes):
        if odds[c] > -np.inf:
            odds[c] += power * (
                -loss if c == own and not removed else trial(model, psi, state, c, i, JOIN)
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
        commit(model.rows, state, own, i, LEAVE)
    if new != own or removed:
        commit(model.rows, state, new, i, JOIN)
    labels[i] = new


@compiled
def sweep(
    model: Model, terms: PriorTerms, log_prior: Array, psi: Array, state: State, slots: Array,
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
            densities[particle] -= rebuild(model, matrices, state, node, own, c, c)
        for step, i in enumerate(order):
            for c in range(n_classes):
                odds[c] = log_prior[i, c] + power * agreement(terms, own, i, c)
            _update(model, matrices, state, node, own, i, power, chances[particle, step], odds)
        for c in range(n_classes):
            densities[particle] += state.tally[0, c, DENSITY]
        densities[particle] += total_agreement(terms, own)
    return densities
