"""Neighbouring targets given all the others, which is a small subject of the same form.

Under a kernel of distance, a target's move takes the square of its class's size. Conditioning on
what lies outside a window takes one factorisation, and leaves moves that take only the square of
the window's: each class's other members join its training data in H, and the window keeps what they
do not predict of its rows and of Psi.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ...data.arrays import Array
from ..label_prior import PriorTerms
from .gibbs import Model


class Window(NamedTuple):
    model: Model  # with one node
    psi: Array  # (1, classes, targets, targets)
    terms: PriorTerms  # between its own targets
    agreement: Array  # (targets, classes): log prior ratios from neighbours outside it


def window_of(
    inside: Array, labels: Array, model: Model, node: int, psi: Array, terms: PriorTerms
) -> Window | None:
    """Of the targets `inside`, in rising order. None if the others' Psi is singular."""
    w, k, (rows,), p = len(inside), len(model.dof), model.rows, model.rows.shape[2]
    outside = labels.copy()
    outside[inside] = -1
    predicted, counts = np.zeros((k, w + p, w + p)), np.bincount(outside + 1, minlength=k + 1)[1:]
    for c in np.flatnonzero(counts).tolist():
        members = np.flatnonzero(outside == c)
        across = psi[min(c, len(psi) - 1), members]
        root, is_singular = lapack.dpotrf(across[:, members], lower=True, overwrite_a=True)
        if is_singular:
            return None
        white = blas.dtrsm(1.0, root, np.hstack([across[:, inside], rows[members]]), lower=True)
        predicted[c] = white.T @ white

    def with_others(inverse: Array) -> tuple[Array, Array]:
        size = inverse.shape[-1]
        growth = np.eye(size) + inverse @ predicted[:, w : w + size, w : w + size]
        return np.linalg.solve(growth, inverse)[None], np.linalg.slogdet(growth).logabsdet

    inverse, of_m = with_others(model.inverse[node])
    inverse_r, of_r = with_others(model.inverse_r[node])
    given = Model(
        rows=rows[inside] - predicted[:, :w, w:],
        dof=model.dof + counts,
        size_terms=np.take_along_axis(model.size_terms, counts[:, None] + np.arange(w + 1), 1),
        inverse=inverse,
        inverse_r=inverse_r,
        log_det=(model.log_det[node] + of_m - of_r)[None],
    )
    left = np.ascontiguousarray(psi[:, inside[:, None], inside] - predicted[:, :w, :w])
    return Window(given, left[None], *_split(terms, inside, outside))


def _split(terms: PriorTerms, inside: Array, outside: Array) -> tuple[PriorTerms, Array]:
    """`outside` has the labels, and -1 for the window."""
    place = np.cumsum(outside < 0) - 1
    owners = np.repeat(np.arange(len(outside)), np.diff(terms.first))
    is_own, labels = outside[owners] < 0, outside[terms.neighbours]
    within, across = is_own & (labels < 0), is_own & (labels >= 0)
    agreement = np.zeros((len(inside), len(terms.by_count)))
    ratios = terms.log_ratios[across, labels[across]]
    np.add.at(agreement, (place[owners[across]], labels[across]), ratios)
    first = np.searchsorted(place[owners[within]], np.arange(len(inside) + 1))
    neighbours, log_ratios = place[terms.neighbours[within]], terms.log_ratios[within]
    return PriorTerms(terms.by_count, first, neighbours, log_ratios), agreement
