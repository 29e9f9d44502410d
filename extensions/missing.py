"""New subjects with missing values, which are integrated out.

Given mu and Sigma a subject is normal, so at draws of them its missing values are just left out.
Where those draws differ much, the closed form is kept, by sequential imputation.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtri, gammaln, ndtr

from ..data.arrays import Array, Batch
from ..inference._subsets import subset_sizes
from ..inference.configurations import Configurations, Query
from ..inference.posterior import Posterior
from ..inference.predictive import Separable, Student
from .effects.predictive import Mixed, affordable_draws
from .students import missing_patterns

MOST_SUBSETS = 4096  # of all classes together; a larger subject is better served by `Mixed`
GOLDEN = (5**0.5 - 1) / 2

# With this many training targets a class for each entry of Sigma, draws of it differ so little that
# averaging them is far quicker than imputing.
SURE_AFTER = 4


@dataclass(frozen=True, eq=False)
class WithMissingValues:
    """A posterior as a `Component` that also takes subjects with missing values."""

    posterior: Posterior

    def can_enumerate(self, query: Query, batch: Batch) -> bool:
        return self._for(query, batch).can_enumerate(query, batch)

    def configurations(self, query: Query, batch: Batch) -> Configurations:
        return self._for(query, batch).configurations(query, batch)

    def _for(self, query: Query, batch: Batch) -> Posterior:
        nodes, targets = self.posterior.nodes, query.targets
        if not isinstance(nodes, Separable) or not targets.missing[batch.rows[0]].any():
            return self.posterior
        if isinstance(nodes, Student) and batch.rows.shape[1] == 1:  # no later row needs a draw
            noise = np.zeros((1, nodes.n_nodes, 1, nodes.n_features + 1))
            return replace(self.posterior, nodes=Imputing(**vars(nodes), noise=noise))
        imputes = (
            isinstance(nodes, Student)
            and len(query.prior.classes) << batch.rows.shape[1] <= MOST_SUBSETS
            and nodes.dof.min() < SURE_AFTER * targets.n_features**2
        )
        if (key := (self, imputes)) not in query.cache:
            query.cache[key] = self._drawn(query.seed, imputes=imputes)
        drawn: Posterior = query.cache[key]
        return drawn

    def _drawn(self, seed: int, *, imputes: bool) -> Posterior:
        nodes, rng = self.posterior.level(-1), np.random.default_rng([seed, 2])
        kind: Any = Imputing if imputes else Mixed
        drawn = Posterior.of_draws(kind.drawn_from(nodes, rng))
        return replace(drawn, label_model=self.posterior.label_model)


@dataclass(frozen=True)
class Imputing(Student):
    """Given the earlier rows of its class, a row is a Student t.

    The density of what it has observed is exact, and its missing values are then drawn for the sake
    of later rows. Whole rows go first, so that with one incomplete row no draw matters.
    """

    noise: Array  # (1, nodes, targets, features + 1): standard normal, the same for every subject

    @staticmethod
    def drawn_from(nodes: Student, rng: np.random.Generator) -> Imputing:
        """With the kernel's parameters spread evenly over any first few nodes."""
        n_classes, m = nodes.mean.shape[2], nodes.n_features
        count = affordable_draws(*nodes.mean.shape[2:])
        keys = [value.reshape(len(value), -1)[:, 0] for value in nodes.values.values()]
        order = np.lexsort([np.arange(nodes.n_nodes), *keys])
        chances = (rng.random() + GOLDEN * np.arange(count)) % 1
        edges = np.exp(nodes.log_weights[0, order]).cumsum()
        some = nodes.take(nodes=order[np.searchsorted(edges, chances * edges[-1])])
        noise = rng.standard_normal((1, count, (MOST_SUBSETS // n_classes).bit_length(), m + 1))
        equal = replace(some, log_weights=np.full((1, count), -np.log(count)))
        return Imputing(**vars(equal), noise=noise)

    def cells_each(self, n: int) -> int:
        _, _, n_classes, m = self.mean.shape
        return int(n_classes * (m + n) ** 2 << n) // 8

    def by_subset(self, values: Array, psi: Array | None) -> Array:
        (count, n, _), m, q = values.shape, self.n_features, self.n_slopes
        each, order = np.arange(count)[:, None], np.argsort(np.isnan(values).sum(2), 1, "stable")
        values, missing = values[each, order], np.isnan(values[each, order, q:])
        # From here on, arrays are (subsets, classes, nodes, subjects, ...).
        a = (self.compound(n) if psi is None else psi) + 1 / self.weight.T
        a = np.broadcast_to(a, (*a.shape[:-1], count)).transpose(2, 3, 4, 0, 1)
        a = a[None, :, :, each[..., None], order[:, :, None], order[:, None]]
        _, slopes, root = (array[0].swapaxes(0, 1) for array in self.regression())
        rest = values - self.mean[0].swapaxes(0, 1)[:, :, None, None]
        if q:
            x = rest[..., :q] @ self.whitener[0, :, :, None, :q, :q].swapaxes(0, 1).mT
            a, rest = a + x @ x.mT, rest[..., q:] - rest[..., :q] @ slopes[:, :, None]
        rest = np.nan_to_num(rest)[None]
        scatter = (root @ root.mT)[None, :, :, None]  # all subjects' until a row joins it
        densities = np.zeros(rest.shape[:-2])
        for k in range(n):
            dof = self.dof[0, 0][:, None, None] - m + 1 + np.arange(k + 1)[:, None, None, None]
            variance = a[..., :1, :1]
            noise = self.noise[0, :, k] if k + 1 < n else None
            density, row = _step(rest[..., 0, :], missing[:, k], variance, scatter, dof, noise)
            densities = np.concatenate([densities, densities + density])
            if k + 1 < n:  # each subset goes on without this row, and with it
                share = a[..., 1:, :1] / variance
                a = _both(a[..., 1:, 1:], -share * a[..., :1, 1:])
                rest = _both(rest[..., 1:, :], -share * row[..., None, :])
                scatter = _both(scatter, row[..., None] * row[..., None, :] / variance)
        bits = np.arange(1 << n)[:, None] >> np.arange(n) & 1
        renumbered = bits @ (1 << np.argsort(order, axis=1)).T
        return np.take_along_axis(densities, renumbered[:, None, None], axis=0)


def _step(
    row: Array, missing: Array, variance: Array, scatter: Array, dof: Array, noise: Array | None
) -> tuple[Array, Array]:
    """The log density of a row's observed values; and, given `noise`, the row with the rest drawn.

    The row is a t of the scale matrix variance x scatter / dof, with `dof` by the subset's size.
    """
    (count, m), sizes = missing.shape, subset_sizes(len(dof) - 1)
    # With its observed values first, one Cholesky factor gives both the margin and the conditional.
    each, order = np.arange(count)[:, None], np.argsort(missing, 1, kind="stable")
    seen = (~missing).sum(1)
    if scatter.shape[-3] == 1:  # then one factor serves all subjects with the same gaps
        patterns, pattern = missing_patterns(missing)
        orders = np.argsort(patterns, 1, kind="stable")
        root = np.linalg.cholesky(scatter[..., 0, orders[:, :, None], orders[:, None]])
        root = root[..., pattern, :, :]
    else:
        root = np.linalg.cholesky(scatter[..., each[..., None], order[:, :, None], order[:, None]])
    root *= np.sqrt(variance)
    row, observed, white = row[..., each, order], np.arange(m) < seen[:, None], np.zeros(row.shape)
    diagonal = np.diagonal(root, axis1=-2, axis2=-1)
    for f in range(m):
        known = np.einsum("...g,...g->...", root[..., f, :f], white[..., :f])
        white[..., f] = observed[:, f] * (row[..., f] - known) / diagonal[..., f]
    growth = 1 + np.einsum("...f,...f->...", white, white)
    constant = gammaln((dof + seen) / 2) - gammaln(dof / 2) - seen / 2 * np.log(np.pi)
    density = constant[sizes] - (dof + seen)[sizes] / 2 * np.log(growth)
    density -= (observed * np.log(diagonal)).sum(-1)
    if noise is None:
        return density, row

    counts, which = np.unique(seen, return_inverse=True)
    squares = chdtri(dof + counts, ndtr(noise[:, m:]))[..., which]
    white += ~observed * np.sqrt(growth / squares[sizes])[..., None] * noise[:, None, :m]
    whole = np.einsum("...fg,...g->...f", root, white)
    return density, whole[..., each, np.argsort(order, axis=1)]


def _both(without: Array, change: Array) -> Array:
    return np.concatenate(np.broadcast_arrays(without, without + change))
