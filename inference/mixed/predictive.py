"""The density of a new subject under effects, heavy tails or missing values, at weighted nodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ...data.arrays import Array, Batch, chunks
from ...data.cohort import Targets
from ...models.effects import root_of
from ...models.kernels import Kernel
from ...models.students import Students
from ..correlations import Correlations
from ..learned_prior import Ties
from ..predictive import Predictive
from ..separable import Separable
from .workspace import Model, Work

if TYPE_CHECKING:
    from ..sampler.updates import Updates

DOF_OF_A_DRAW = 30.0  # one value of Sigma may be on the small side, so a Student's tails make room
MOST_DRAWS = 2048
MOST_DRAWN_CELLS = 10_000_000

# A subject is enumerated if that is about as much work as sampling it, or for a tiny effort less.
MOST_NANOSECONDS = 1e9
USUAL_NODES = 128


@dataclass(frozen=True)
class Mixed(Predictive):
    """Given its strays, a subject is normal, with the covariance of `models.effects`."""

    sigma: Array  # (1, nodes, classes, features, features)
    subject: Array  # T: (1, nodes, features, features)
    block: Array  # B: likewise
    stray_rate: Array  # (1, nodes)
    strays: Students | None

    @staticmethod
    def at(kernel: Kernel, draws: Mapping[str, Array], strays: Students | None = None) -> "Mixed":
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
            stray_rate=draws.get("stray_rate", np.zeros(count))[None],
            strays=strays,
        )

    @staticmethod
    def drawn_from(nodes: Separable, rng: np.random.Generator) -> "Mixed":
        values, mu, sigma = nodes.draws(affordable_draws(*nodes.mean.shape[2:]), rng)
        return Mixed.at(nodes.kernel, {**values, "mu": mu, "Sigma": sigma})

    @cached_property
    def model(self) -> Model:
        sigma, block = self.sigma[0], np.broadcast_to(self.block[0, :, None], self.sigma.shape[1:])
        shared = np.broadcast_to(self.subject[0, :, None], sigma.shape)
        spatial = not self.kernel.exchangeable
        hidden, written = np.zeros_like(sigma), block
        if not spatial:  # the compound kernel is one more class-in-subject effect
            rho = self.rho.swapaxes(0, 1)[..., None]
            sigma, hidden, written = (1 - rho) * sigma, block + rho * sigma, hidden
        roots = [root_of(each)[..., : each.shape[-1] * each.any()] for each in (hidden, shared)]
        arrays = self.mean[0], sigma, written, np.concatenate(roots, axis=-1)
        mean, noise, block, loadings = (np.array(array, order="C") for array in arrays)
        return Model(mean, noise, block, loadings, roots[0].shape[-1], spatial)

    def log_densities(self, targets: Targets, batch: Batch) -> Array:
        from .loops import enumerate_states  # and with it numba, which is slow to import

        (count, n), k = batch.rows.shape, self.mean.shape[2]
        states, work = k + (self.strays is not None), Work.empty(self.model, n)
        densities = np.empty((k**n, self.n_nodes, count))
        each = (1 << 20) if self.model.spatial else states**n * self.n_nodes
        for run in chunks(count, cells_each=each, budget=1 << 20):
            features = np.ascontiguousarray(targets.features[batch.rows[run]])
            psi = Correlations(self, targets, batch.rows[run.start]).at(np.arange(self.n_nodes))
            found = enumerate_states(self.model, features, psi, work, states)
            densities[..., run] = self._with_strays(found, features).T
        return densities

    def _with_strays(self, densities: Array, features: Array) -> Array:
        """From (subjects, nodes, (K + 1)^n), where state K is left out of the normal part."""
        if self.strays is None:
            return densities
        (count, n, m), k = features.shape, len(self.strays.mean)
        rate = self.stray_rate[..., None, None, None]
        as_stray = self.strays.log_density(features.reshape(-1, m)).reshape(count, n, 1, 1, k, 1)
        for j in range(n):
            split = densities.reshape(count, self.n_nodes, k**j, k + 1, -1)
            astray = split[..., k:, :] + (as_stray[:, j] + np.log(rate))
            densities = np.logaddexp(split[..., :k, :] + np.log1p(-rate), astray)
        return densities.reshape(count, self.n_nodes, -1)

    def updates(self, targets: Targets, rows: Array, ties: Ties) -> "Updates":
        from ..sampler.updates import MixedUpdates

        return MixedUpdates(self, targets, rows, ties)

    def alone(self) -> Students:
        """Roughly, the density of a target whose subject has no others."""
        total = self.sigma[0].mean(0) + (self.subject[0] + self.block[0]).mean(0)
        return Students(self.mean[0].mean(0), total, np.full(len(total), DOF_OF_A_DRAW))

    def can_enumerate(self, n: int, effort: float) -> bool:
        if not super().can_enumerate(n, effort):
            return False
        k, q = self.mean.shape[2], self.model.loadings.shape[-1] - self.model.hidden + 1
        states = (k + (self.strays is not None)) ** n * (40 + min(n, k) * q**2 / 2 + q**3 / 4)
        work = (states + k * 2**n * self.nanoseconds_per_class(n)) * min(self.n_nodes, USUAL_NODES)
        return bool(n == 1 or work <= MOST_NANOSECONDS * min(50 * effort, 1))

    def nanoseconds_per_class(self, n: int) -> float:
        """Roughly, to integrate one class's effect."""
        width = self.model.loadings.shape[-1] + 1
        size = width + self.model.spatial * n * self.mean.shape[-1] / 2
        return float(size**2 + size**3 / 6)


def affordable_draws(n_classes: int, n_features: int) -> int:
    return int(np.clip(MOST_DRAWN_CELLS // (n_classes * n_features**2), 32, MOST_DRAWS))
