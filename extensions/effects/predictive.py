"""The density of a new subject under effects, heavy tails or missing values, at weighted nodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ...data.arrays import Array, Batch, chunks, log_sum_exp
from ...data.cohort import Targets
from ...inference.label_prior import PriorTerms
from ...inference.predictive import Predictive, Separable
from ...inference.sampling.updates import Updates
from ...models.closed_form import slopes_in
from ...models.kernels import Kernel
from ..students import Students
from .model import check_dense_sizes, root_of

if TYPE_CHECKING:
    from .loops import Model

DOF_OF_A_DRAW = 30.0  # one value of Sigma may be on the small side, so a Student's tails make room
MOST_DRAWS = 2048
MOST_DRAWN_CELLS = 10_000_000

# A subject is enumerated if that is about as much work as sampling it, or for a tiny effort less.
MOST_NANOSECONDS = 1e9
USUAL_NODES = 128

# A target's density on its own is raised to this power to propose its class, and its probability
# of being an outlier is kept this far from certain, so that its subject can overrule both.
PROPOSAL_POWER = 0.75
LEAST_CHANCE = 0.02


@dataclass(frozen=True)
class Mixed(Predictive):
    """Given its outliers, a subject is normal, with the covariance of `model`."""

    sigma: Array  # (1, nodes, classes, features, features)
    subject: Array  # T: (1, nodes, features, features)
    block: Array  # B: likewise
    outlier_rate: Array  # (1, nodes)
    outliers: Students | None
    slopes: Array  # (1, nodes, classes, covariates, features)

    @staticmethod
    def at(kernel: Kernel, draws: Mapping[str, Array], outliers: Students | None = None) -> Mixed:
        """With equal weights on draws of the variables, by their names in `idata_`."""
        count, none = len(draws["mu"]), np.zeros_like(draws["Sigma"][:, 0])
        return Mixed(
            log_weights=np.full((1, count), -np.log(count)),
            kernel=kernel,
            values={name: draws[name] for name in kernel.free},
            mean=draws["mu"][None],
            sigma=draws["Sigma"][None],
            subject=draws.get("subject_covariance", none)[None],
            block=draws.get("class_covariance", none)[None],
            outlier_rate=draws.get("stray_rate", np.zeros(count))[None],
            outliers=outliers,
            slopes=slopes_in(draws)[None],
            n_slopes=slopes_in(draws).shape[-2],
        )

    @staticmethod
    def drawn_from(nodes: Separable, rng: np.random.Generator) -> Mixed:
        return Mixed.at(nodes.kernel, nodes.draws(affordable_draws(*nodes.mean.shape[2:]), rng))

    @cached_property
    def model(self) -> Model:
        from .loops import Model  # here and below, since numba is slow to import

        sigma, block = self.sigma[0], np.broadcast_to(self.block[0, :, None], self.sigma.shape[1:])
        shared = np.broadcast_to(self.subject[0, :, None], sigma.shape)
        spatial = not self.kernel.exchangeable
        hidden, written = np.zeros_like(sigma), block
        if not spatial:  # the compound kernel is one more class-in-subject effect
            rho = self.rho.swapaxes(0, 1)[..., None]
            sigma, hidden, written = (1 - rho) * sigma, block + rho * sigma, hidden
        roots = [root_of(each)[..., : each.shape[-1] * each.any()] for each in (hidden, shared)]
        arrays = self.mean[0], self.slopes[0], sigma, written, np.concatenate(roots, axis=-1)
        mean, slopes, noise, block, loadings = (np.array(array, order="C") for array in arrays)
        return Model(mean, slopes, noise, block, loadings, roots[0].shape[-1], spatial)

    def log_densities(self, targets: Targets, batch: Batch) -> Array:
        from .loops import Work, enumerate_states

        (count, n), k = batch.rows.shape, self.mean.shape[2]
        states, work = k + (self.outliers is not None), Work.empty(self.model, n)
        densities = np.empty((k**n, self.n_nodes, count))
        each = (1 << 20) if self.model.spatial else states**n * self.n_nodes
        for run in chunks(count, cells_each=each, budget=1 << 20):
            values = np.ascontiguousarray(targets.values[batch.rows[run]])
            psi = self.psi_of(targets, batch.rows[run.start]).at(np.arange(self.n_nodes))
            found = enumerate_states(self.model, values, psi, work, states)
            densities[..., run] = self._with_outliers(found, values[..., self.n_slopes :]).T
        return densities

    def _with_outliers(self, densities: Array, features: Array) -> Array:
        """From (subjects, nodes, (K + 1)^n), where state K is left out of the normal part."""
        if self.outliers is None:
            return densities
        (count, n, m), k = features.shape, len(self.outliers.mean)
        rate = self.outlier_rate[..., None, None, None]
        as_outlier = self.outliers.log_density(features.reshape(-1, m)).reshape(
            count, n, 1, 1, k, 1
        )
        for j in range(n):
            split = densities.reshape(count, self.n_nodes, k**j, k + 1, -1)
            outlying = split[..., k:, :] + (as_outlier[:, j] + np.log(rate))
            densities = np.logaddexp(split[..., :k, :] + np.log1p(-rate), outlying)
        return densities.reshape(count, self.n_nodes, -1)

    def updates(self, targets: Targets, rows: Array, terms: PriorTerms) -> Updates:
        return MixedUpdates(self, targets, rows, terms)

    def per_target(self) -> Students:
        """Roughly, the density of a target whose subject has no others."""
        total = self.sigma[0].mean(0) + (self.subject[0] + self.block[0]).mean(0)
        return Students(self.mean[0].mean(0), total, np.full(len(total), DOF_OF_A_DRAW))

    def check_sizes(self, targets: Targets, among: Array) -> None:
        super().check_sizes(targets, among)
        check_dense_sizes(targets, self.kernel, among)

    def is_quick_to_enumerate(self, n: int, effort: float) -> bool:
        k, q = self.mean.shape[2], self.model.loadings.shape[-1] - self.model.hidden + 1
        states = (k + (self.outliers is not None)) ** n * (40 + min(n, k) * q**2 / 2 + q**3 / 4)
        work = (states + k * 2**n * self.nanoseconds_per_class(n)) * min(self.n_nodes, USUAL_NODES)
        return bool(n == 1 or work <= MOST_NANOSECONDS * min(10 * effort, 1))

    def nanoseconds_per_class(self, n: int) -> float:
        """Roughly, to integrate one class's effect."""
        width = self.model.loadings.shape[-1] + 1
        size = width + self.model.spatial * n * self.mean.shape[-1] / 2
        return float(size**2 + size**3 / 6)


class MixedUpdates(Updates):
    def __init__(self, nodes: Mixed, targets: Targets, rows: Array, terms: PriorTerms) -> None:
        from .loops import Work

        self.psi, self.terms, self.model = nodes.psi_of(targets, rows), terms, nodes.model
        self.values, features = np.ascontiguousarray(targets.values[rows]), targets.features[rows]
        n, alone, slopes = len(rows), nodes.per_target(), nodes.slopes[0].mean(0)
        adjusted = features - targets.design[rows, 1:] @ slopes  # for each class
        self.work = Work.empty(self.model, n)
        rate = nodes.outlier_rate[0, :, None]
        densities, self.outlier_proposal = alone.log_density(features), np.empty(0)
        for c in range(len(slopes) if nodes.n_slopes else 0):
            densities[:, c] = alone.log_density(adjusted[c])[:, c]
        own = np.zeros((n, len(alone.mean), 2))
        self.log_rates = np.zeros((nodes.n_nodes, 2))
        if nodes.outliers is not None:
            self.log_rates = np.log(np.hstack([1 - rate, rate]))
            as_outlier = nodes.outliers.log_density(features)
            either = np.stack([densities, as_outlier], -1) + self.log_rates.mean(0)
            densities, kinds = log_sum_exp(either), log_sum_exp(either, axis=1)
            outlier_proposal = np.exp(kinds[:, 1] - log_sum_exp(kinds))
            self.outlier_proposal = outlier_proposal.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
            own[..., 0] -= np.log1p(-self.outlier_proposal)[:, None]
            own[..., 1] += as_outlier - np.log(self.outlier_proposal)[:, None]
        self.label_proposal = PROPOSAL_POWER * densities
        self.own = own - self.label_proposal[..., None]
        self.nanoseconds = 2 * n * (100 + nodes.nanoseconds_per_class(n) * 1.5)

    def sweep(
        self, labels: Array, outliers: Array, nodes: Array, order: Array, log_base: Array,
        power: float, rng: np.random.Generator,
    ) -> Array:  # fmt: skip
        from .loops import Subject, log_densities, sweep

        densities = np.empty(len(nodes))
        subject = Subject(self.values, self.own, self.outlier_proposal, self.log_rates)
        for own, psi, slots in self.psi.in_runs(nodes):
            part, outlying = labels[own], outliers[own]
            given = psi, self.work, slots, nodes[own], part, outlying
            if len(order):  # which is slow to compile
                sweep(self.model, subject, self.terms, log_base, *given, order, power, rng)
            densities[own] = log_densities(self.model, subject, self.terms, *given)
            labels[own], outliers[own] = part, outlying
        return densities

    def regroup(
        self, labels: Array, outliers: Array, nodes: Array, densities: Array, log_base: Array,
        power: float, rng: np.random.Generator,
    ) -> Array:  # fmt: skip
        """Two classes trade their targets. Known labels stay, so that they forbid no trade."""
        (n, k), shape = log_base.shape, (len(nodes), 1)
        first = rng.integers(k, size=shape)
        second = (first + rng.integers(1, k, size=shape)) % k
        traded = np.where(labels == first, second, np.where(labels == second, first, labels))
        traded = np.where((log_base > -np.inf).sum(1) > 1, traded, labels).astype(np.int8)
        found = self.sweep(traded, outliers, nodes, np.arange(0), log_base, power, rng)
        of_base = log_base[np.arange(n), traded] - log_base[np.arange(n), labels]
        with np.errstate(invalid="ignore"):  # between two impossible states, NaN rejects
            taken = power * (found - densities) + of_base.sum(1) >= -rng.exponential(
                size=len(nodes)
            )
        labels[taken] = traded[taken]
        return np.where(taken, found, densities)


def affordable_draws(n_classes: int, n_features: int) -> int:
    return int(np.clip(MOST_DRAWN_CELLS // (n_classes * n_features**2), 32, MOST_DRAWS))
