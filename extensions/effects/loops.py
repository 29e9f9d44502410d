"""Compiled densities of `Mixed`: for every configuration, and for changes of single targets.

Effects are standard normals times their `loadings`. With D = [loadings, residual], all that some
targets say about them is the matrix D' C^-1 D, whose corner also holds log|2 pi C|. Such matrices
add up, and an effect is integrated out by eliminating its rows: first each class's own, and then
the subject's. What is left in the corner is -2 log density. Only upper triangles are used.
"""

from typing import NamedTuple

import numpy as np

from ...data.arrays import Array
from ...inference.label_prior import PriorTerms
from ...inference.sampling.gibbs import agreement, total_agreement
from ...models._linalg import compiled, inner

NOBODY = -1

TRADES = 3  # tried for each target, where a prior on counts resists changes of single ones


class Model(NamedTuple):
    """Arrays are (nodes, classes, features, ...)."""

    mean: Array
    slopes: Array  # (nodes, classes, covariates, features)
    noise: Array  # times Psi
    block: Array  # between any two targets of a class, where it is not among the loadings
    loadings: Array
    hidden: int  # how many of the loadings are the class's own
    spatial: bool  # whether a class's covariance is written out, or is a sum over its targets


class Subject(NamedTuple):
    values: Array  # any covariates, then the features
    own: Array  # (targets, classes, 2): further terms of a target, if not an outlier and if one
    outlier_proposal: Array
    log_rates: Array  # (nodes, 2): likewise


class Work(NamedTuple):
    home: Array  # each target's class, or NOBODY for an outlier
    outliers: Array
    counts: Array  # of each class, outliers included
    changes: Array  # (2, 3): up to two classes on trial, each with who leaves and who joins
    cells: Array  # (2, values): targets and features
    scratch: Array
    pieces: Array  # (targets, classes, p, p), made when first needed
    node_of_piece: Array
    sums: Array  # (classes, p, p)
    summaries: Array  # (classes + 3, q, q): each class's, two on trial, and the sum of the first

    @staticmethod
    def empty(model: Model, n: int) -> Work:
        _, k, m, width = model.loadings.shape
        p, cells = width + 1, m * (n if model.spatial else 1)
        return Work(
            np.zeros(n, np.int64),
            np.zeros(n, np.int64),
            np.zeros(k, np.int64),
            np.zeros((2, 3), np.int64),
            np.zeros((2, cells), np.int64),
            np.zeros((cells + p, cells + p)),
            np.zeros((0 if model.spatial else n, k, p, p)),
            np.full((n, k), NOBODY),
            np.zeros((k, p, p)),
            np.zeros((k + 3, p - model.hidden, p - model.hidden)),
        )


@inner
def _eliminate(a: Array, count: int, size: int) -> float:
    """Leave the Schur complement of the first `count` rows; return their log determinant."""
    log_det, product = 0.0, 1.0
    for k in range(np.uint64(count)):  # unsigned, so that no index is checked for being negative
        if not a[k, k] > 0:
            return np.inf
        product *= a[k, k]
        if not 1e-50 < product < 1e50:
            log_det, product = log_det + np.log(product), 1.0
        inverse = 1 / a[k, k]
        for i in range(k + np.uint64(1), np.uint64(size)):
            factor = a[k, i] * inverse
            for j in range(i, np.uint64(size)):
                a[i, j] -= factor * a[k, j]
    return float(log_det + np.log(product)) if count else 0.0


@inner
def _list_cells(model: Model, x: Array, target: int, cells: Array, count: int) -> int:
    _, _, q, m = model.slopes.shape
    for f in range(m):
        if not np.isnan(x[target, q + f]):
            cells[0, count], cells[1, count] = target, f
            count += 1
    return count


@inner
def _gram(
    model: Model, node: int, c: int, x: Array, psi: Array, work: Work, count: int, out: Array
) -> None:
    """D' C^-1 D of the first `count` cells, were they of class c."""
    a, p, q, kernel = work.scratch, len(out), model.slopes.shape[2], min(c, len(psi) - 1)
    for row in range(count):
        i, f = work.cells[0, row], work.cells[1, row]
        for column in range(row, count):
            j, g = work.cells[0, column], work.cells[1, column]
            share = 1.0 if i == j else psi[kernel, i, j]
            a[row, column] = share * model.noise[node, c, f, g] + model.block[node, c, f, g]
        for column in range(p - 1):
            a[row, count + column] = model.loadings[node, c, f, column]
        a[row, count + p - 1] = x[i, q + f] - model.mean[node, c, f]
        for k in range(q):
            a[row, count + p - 1] -= x[i, k] * model.slopes[node, c, k, f]
    for row in range(count, count + p):
        for column in range(row, count + p):
            a[row, column] = 0
    log_det = _eliminate(a, count, count + p)
    for row in range(p):
        for column in range(row, p):
            out[row, column] = -a[count + row, count + column]
    out[p - 1, p - 1] += log_det + count * np.log(2 * np.pi)


@inner
def _add(total: Array, term: Array, sign: float) -> None:
    for i in range(np.uint64(len(term))):
        for j in range(i, np.uint64(len(term))):
            total[i, j] += sign * term[i, j]


@inner
def _copy(total: Array, term: Array) -> None:
    for i in range(np.uint64(len(term))):
        for j in range(i, np.uint64(len(term))):
            total[i, j] = term[i, j]


@inner
def _make_piece(model: Model, node: int, c: int, x: Array, psi: Array, work: Work, i: int) -> None:
    if work.node_of_piece[i, c] != node:
        count = _list_cells(model, x, i, work.cells, 0 * i)  # no literal, as below
        _gram(model, node, c, x, psi, work, count, work.pieces[i, c])
        work.node_of_piece[i, c] = node


@inner
def _summarise(
    model: Model, node: int, c: int, x: Array, psi: Array, work: Work, leaving: int, joining: int,
    out: Array,
) -> None:  # fmt: skip
    """What class c says of the subject's effect, were one target to leave and one to join."""
    if model.spatial:
        count = 0 * c
        for i in range(len(x)):
            if i == joining or (work.home[i] == c and i != leaving):
                count = _list_cells(model, x, i, work.cells, count)
        _gram(model, node, c, x, psi, work, count, out)
        return
    if joining != NOBODY:
        _make_piece(model, node, c, x, psi, work, joining)
    a, q, hidden = work.scratch, len(out), model.hidden
    _copy(a, work.sums[c])
    if joining != NOBODY:
        _add(a, work.pieces[joining, c], 1.0)
    if leaving != NOBODY:
        _add(a, work.pieces[leaving, c], -1.0)
    for k in range(hidden):
        a[k, k] += 1
    log_det = _eliminate(a, hidden, hidden + q)
    for i in range(q):
        for j in range(i, q):
            out[i, j] = a[hidden + i, hidden + j]
    out[q - 1, q - 1] += log_det


@inner
def _log_density(a: Array, q: int) -> float:
    """From the sum of the classes' summaries, which is overwritten."""
    for k in range(q - 1):
        a[k, k] += 1
    log_det = _eliminate(a, q - 1, q)
    return float(-(log_det + a[q - 1, q - 1]) / 2)


@inner
def _gather(model: Model, node: int, c: int, x: Array, psi: Array, work: Work, out: Array) -> None:
    """The summary of class c as `work.home` has it."""
    work.sums[c].fill(0)
    if not model.spatial:
        for i in range(len(x)):
            if work.home[i] == c:
                _make_piece(model, node, c, x, psi, work, i)
                _add(work.sums[c], work.pieces[i, c], 1.0)
    nobody = NOBODY + 0 * c  # not a literal, for which all would be compiled again
    _summarise(model, node, c, x, psi, work, nobody, nobody, out)


@compiled
def enumerate_states(model: Model, values: Array, psi: Array, work: Work, states: int) -> Array:
    """(subjects, nodes, states^n) in counting order. A state beyond the classes is left out."""
    (count, n, _), k, q = values.shape, model.mean.shape[1], work.summaries.shape[1]
    densities = np.empty((count, len(model.mean), states**n))
    summaries, subsets = np.zeros((k, 1 << n, q, q)), np.zeros(states, np.int64)
    digits = np.zeros(n, np.int64)
    for subject, node in np.ndindex(count, len(model.mean)):
        work.node_of_piece[:] = NOBODY
        for c, subset in np.ndindex(k, 1 << n):
            for i in range(n):
                work.home[i] = c if subset >> i & 1 else NOBODY
            _gather(model, node, c, values[subject], psi[node], work, summaries[c, subset])
        subsets[:], subsets[0] = 0, (1 << n) - 1
        for number in range(states**n):
            _copy(work.scratch, summaries[0, subsets[0]])
            for c in range(1, k):
                if subsets[c]:
                    _add(work.scratch, summaries[c, subsets[c]], 1.0)
            densities[subject, node, number] = _log_density(work.scratch, q)
            for i in range(n - 1, -1, -1):
                subsets[digits[i]] ^= 1 << i
                digits[i] = digits[i] + 1 if digits[i] + 1 < states else 0
                subsets[digits[i]] ^= 1 << i
                if digits[i]:
                    break
    return densities


@inner
def _restart(model: Model, node: int, x: Array, psi: Array, work: Work) -> float:
    """The log density of all but the outliers, from nothing."""
    k, q = len(work.sums), work.summaries.shape[1]
    work.summaries[k + 2].fill(0)
    for c in range(k):
        _gather(model, node, c, x, psi, work, work.summaries[c])
        _add(work.summaries[k + 2], work.summaries[c], 1.0)
    _copy(work.scratch, work.summaries[k + 2])
    return _log_density(work.scratch, q)


@inner
def _attempt(model: Model, node: int, x: Array, psi: Array, work: Work, least: float) -> float:
    """Make `work.changes` if the log density then exceeds `least`.

    Returns the new log density, or NaN if nothing changed.
    """
    k, summaries, a, changes = len(work.sums), work.summaries, work.scratch, work.changes
    count = 1 + (changes[1, 0] != NOBODY)
    for slot in range(count):
        c, leaving, joining = changes[slot, 0], changes[slot, 1], changes[slot, 2]
        _summarise(model, node, c, x, psi, work, leaving, joining, summaries[k + slot])
    _copy(a, summaries[k + 2])
    for slot in range(count):
        _add(a, summaries[changes[slot, 0]], -1.0)
        _add(a, summaries[k + slot], 1.0)
    density = _log_density(a, summaries.shape[1])
    if not density > least:
        return np.nan
    for slot in range(count):
        c, leaving, joining = changes[slot, 0], changes[slot, 1], changes[slot, 2]
        _add(summaries[k + 2], summaries[c], -1.0)
        _add(summaries[k + 2], summaries[k + slot], 1.0)
        _copy(summaries[c], summaries[k + slot])
        if leaving != NOBODY and not model.spatial:
            _add(work.sums[c], work.pieces[leaving, c], -1.0)
        if joining != NOBODY and not model.spatial:
            _add(work.sums[c], work.pieces[joining, c], 1.0)
    return density


@inner
def _relabel(
    subject: Subject, terms: PriorTerms, labels: Array, work: Work, i: int, label: int
) -> float:
    """Give target i this label; return the change in the terms outside the normal density."""
    old, outlier, counts = labels[i], work.outliers[i], work.counts
    change = subject.own[i, label, outlier] - subject.own[i, old, outlier]
    change += agreement(terms, labels, i, label) - agreement(terms, labels, i, old)
    change += terms.by_count[old, counts[old] - 1] - terms.by_count[old, counts[old]]
    counts[old] -= 1
    change += terms.by_count[label, counts[label] + 1] - terms.by_count[label, counts[label]]
    counts[label] += 1
    labels[i] = label
    return float(change)


@inner
def _step(
    model: Model, subject: Subject, terms: PriorTerms, node: int, psi: Array, work: Work,
    labels: Array, i: int, new: int, outlier: int, partner: int, least: float,
) -> float:  # fmt: skip
    """Make target i of class `new`, perhaps an `outlier`, and give any `partner` its old class.

    As `_attempt`, where the terms outside the normal density count toward `least`.
    """
    old, was, changes = labels[i] + 0, work.outliers[i], work.changes
    log_ratio = _relabel(subject, terms, labels, work, i, new)
    log_ratio += subject.own[i, new, outlier] - subject.own[i, new, was]
    log_ratio += subject.log_rates[node, outlier] - subject.log_rates[node, was]
    if partner != NOBODY:
        log_ratio += _relabel(subject, terms, labels, work, partner, old)
    traded = NOBODY if partner == NOBODY or work.outliers[partner] else partner
    leaving, joining = NOBODY if was else i, NOBODY if outlier else i
    changes[0, 0], changes[0, 1], changes[0, 2] = old, leaving, joining if new == old else traded
    changes[1, 0], changes[1, 1], changes[1, 2] = NOBODY if new == old else new, traded, joining
    density = _attempt(model, node, subject.values, psi, work, least - log_ratio)
    if np.isnan(density):
        _relabel(subject, terms, labels, work, i, old)
        if partner != NOBODY:
            _relabel(subject, terms, labels, work, partner, new)
        return density
    work.outliers[i], work.home[i] = outlier, NOBODY if outlier else new
    if traded != NOBODY:
        work.home[traded] = old
    return density


@inner
def _enter(work: Work, labels: Array, outliers: Array) -> None:
    work.counts.fill(0)
    for i, label in enumerate(labels):
        work.outliers[i] = len(outliers) > 0 and outliers[i]
        work.home[i] = NOBODY if work.outliers[i] else label
        work.counts[label] += 1


@compiled
def sweep(
    model: Model, subject: Subject, terms: PriorTerms, log_base: Array, psi: Array, work: Work,
    slots: Array, nodes: Array, labels: Array, outliers: Array, order: Array, power: float,
    rng: np.random.Generator,
) -> None:  # fmt: skip
    """As `gibbs.sweep`, by Metropolis steps. They propose from the base, so most cost nothing."""
    x, (n, k), tails = subject.values, log_base.shape, len(subject.outlier_proposal) > 0
    chances = np.zeros((n, k + 1))
    for i, c in np.ndindex(n, k):
        chances[i, c + 1] = chances[i, c] + np.exp(log_base[i, c] - log_base[i].max())
    trades = TRADES if terms.by_count[0, min(n, 2)] < 2 * terms.by_count[0, 1] and n > 1 else 0
    for particle in range(len(labels)):
        own, node, matrices = labels[particle], nodes[particle], psi[slots[particle]]
        _enter(work, own, outliers[particle])
        density = _restart(model, node, x, matrices, work)
        for step, turn in np.ndindex(len(order), 1 + trades):
            i, partner = int(order[step]), NOBODY
            old, outlier = own[i] + 0, int(work.outliers[i])
            if turn:  # the base judges a trade first, which spares most of them the density
                partner = int(rng.random() * n)
                new = own[partner] + 0
                odds = log_base[i, new] - log_base[i, old] + log_base[partner, old]
                if new == old or odds - log_base[partner, new] < -rng.standard_exponential():
                    continue
            else:
                new, chance = 0, rng.random() * chances[i, k]
                while chances[i, new + 1] <= chance:
                    new += 1
                outlier = 1 if tails and rng.random() < subject.outlier_proposal[i] else 0
                if new == old and outlier == work.outliers[i]:
                    continue
            least = density - rng.standard_exponential() / power
            move = i, new, outlier, partner, least
            found = _step(model, subject, terms, node, matrices, work, own, *move)
            density = density if np.isnan(found) else found
        for i in range(n if tails else 0):
            outliers[particle, i] = work.outliers[i]


@compiled
def log_densities(
    model: Model, subject: Subject, terms: PriorTerms, psi: Array, work: Work, slots: Array,
    nodes: Array, labels: Array, outliers: Array,
) -> Array:  # fmt: skip
    """Of particles. After a sweep too, in which taking out an outlying target costs digits."""
    densities = np.empty(len(labels))
    for particle in range(len(labels)):
        own, node = labels[particle], nodes[particle]
        _enter(work, own, outliers[particle])
        density = _restart(model, node, subject.values, psi[slots[particle]], work)
        for i, outlier in enumerate(work.outliers):
            density += subject.own[i, own[i], outlier] + subject.log_rates[node, outlier]
        for c, count in enumerate(work.counts):
            density += terms.by_count[c, count]
        densities[particle] = density + total_agreement(terms, own)
    return densities
