"""One subject's Psi at any of a posterior's nodes, as the compiled loops read it."""

from collections.abc import Iterator

import numpy as np

from ..data.arrays import Array, chunks
from ..data.cohort import Targets
from ..models.closed_form import not_positive_definite
from .predictive import Predictive


class Correlations:
    """Arrays are (nodes, classes or 1, n, n), whose diagonal is not read; for rho, n is 1."""

    def __init__(self, nodes: Predictive, targets: Targets, rows: Array) -> None:
        self.nodes, self.n = nodes, len(rows)
        self.spatial = not nodes.kernel.exchangeable and self.n > 1
        self._likeliest = nodes.log_weights[0].argmax(keepdims=True)
        if not nodes.kernel.exchangeable:
            self._gaps = nodes.kernel.gaps(targets.coords[rows, None] - targets.coords[rows])
        self._at_likeliest = self.at(self._likeliest)
        if self.spatial:
            whole = np.where(np.eye(self.n), 1, self._at_likeliest)
            if np.linalg.eigvalsh(whole).min() < 1e-12:
                subject = targets.subject_ids[targets.subjects[rows[0]]]
                raise not_positive_definite(subject, nodes.kernel)

    def at(self, which: Array) -> Array:
        kernel = self.nodes.kernel
        if kernel.exchangeable:
            return np.ascontiguousarray(self.nodes.rho.swapaxes(0, 1)[which, ..., None])
        values = {
            name: (value[which] if kernel.per_class else value[which, None])[:, :, None, None]
            for name, value in self.nodes.values.items()
        }
        psi = kernel.between(self._gaps[None, None], values, np)
        return np.array(np.broadcast_to(psi, (len(which), *psi.shape[1:])), order="C")

    def in_runs(self, nodes: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For particles at `nodes`: some of the particles, matrices, and which one is whose."""
        if self.nodes.n_nodes == 1:
            yield np.arange(len(nodes)), self._at_likeliest, nodes
            return
        distinct, slots = np.unique(nodes, return_inverse=True)
        for run in chunks(len(distinct), cells_each=self.n**2 * self.spatial, budget=1 << 19):
            own = np.flatnonzero((slots >= run.start) & (slots < run.stop))
            known = np.array_equal(distinct[run], self._likeliest)
            yield (
                own,
                self._at_likeliest if known else self.at(distinct[run]),
                slots[own] - run.start,
            )
