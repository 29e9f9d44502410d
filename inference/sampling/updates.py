"""What the sampler needs of a model: one subject's density, as targets change class."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from ...data.arrays import Array, chunks
from ...data.cohort import Targets
from ...models.closed_form import not_positive_definite
from ...models.kernels import Kernel
from ...models.priors import Values


class Updates(ABC):
    """The density here includes the `PriorTerms`, and leaves out the two proposals."""

    psi: SubjectPsi
    label_proposal: Array  # (targets, classes): log factors that the sampler moves into its base
    outlier_proposal: Array  # (targets or 0,): each one's proposed chance of being an outlier
    nanoseconds: float  # of one particle's sweep and regrouping, roughly

    @abstractmethod
    def sweep(
        self, labels: Array, outliers: Array, nodes: Array, order: Array, log_base: Array,
        power: float, rng: np.random.Generator,
    ) -> Array:  # fmt: skip
        """Update particles in place under base x density^power; return their log densities."""

    @abstractmethod
    def regroup(
        self, labels: Array, outliers: Array, nodes: Array, densities: Array, log_base: Array,
        power: float, rng: np.random.Generator,
    ) -> Array:  # fmt: skip
        """The same by moves of whole clusters, from particles with these log `densities`."""


class SubjectPsi:
    """One subject's Psi at any of a posterior's nodes, as the compiled loops read it.

    Arrays are (nodes, classes or 1, n, n); for rho, n is 1.
    """

    def __init__(
        self, kernel: Kernel, values: Values, log_weights: Array, targets: Targets, rows: Array
    ) -> None:
        self.kernel, self.values, self.log_weights, self.n = kernel, values, log_weights, len(rows)
        self.spatial = not kernel.exchangeable and self.n > 1
        coords = targets.coords[rows if self.spatial else rows[:1]]
        self._gaps = kernel.gaps(coords[:, None] - coords)
        self._likeliest = log_weights.argmax(0, keepdims=True)
        self._at_likeliest = self.at(self._likeliest)
        if self.spatial and np.linalg.eigvalsh(self._at_likeliest).min() < 1e-12:
            raise not_positive_definite(targets.subject_ids[targets.subjects[rows[0]]], kernel)

    def at(self, nodes: Array) -> Array:
        values = {
            name: (value[nodes] if self.kernel.per_class else value[nodes, None])[:, :, None, None]
            for name, value in self.values.items()
        }
        psi = self.kernel.between(self._gaps[None, None], values, np)
        psi = np.array(np.broadcast_to(psi, (len(nodes), *(psi.shape[1:] or (1, 1, 1)))), order="C")
        if self.spatial:
            psi[..., *np.diag_indices(self.n)] = 1
        return psi

    def in_runs(self, nodes: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For particles at `nodes`: some of the particles, matrices, and which one is whose."""
        if len(self.log_weights) == 1:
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
