"""What the sampler of configurations needs of a predictive: changes of single targets."""

from abc import ABC, abstractmethod

import numpy as np

from ...data.arrays import Array, log_sum_exp
from ...data.cohort import Targets
from ..correlations import Correlations
from ..learned_prior import Ties
from ..mixed.loops import sweep as mixed_sweep
from ..mixed.predictive import Mixed
from ..mixed.workspace import Subject, Work
from ..separable import Student
from . import gibbs
from .workspace import Model, State

# A target's density on its own is raised to this power to propose its class, and its probability
# of being a stray is kept this far from certain, so that the rest of its subject can overrule both.
HINT_POWER = 0.75
LEAST_DOUBT = 0.02


class Updates(ABC):
    """The density here includes a learned prior's ties, and leaves out `hint` and `doubts`."""

    psi: Correlations
    hint: Array  # (targets, classes): log factors that the sampler moves into its base
    doubts: Array  # (targets or 0,): likewise, each target's probability of being a stray
    places: Array  # (targets, any): features in comparable units
    nanoseconds: float  # of a sweep, roughly

    @abstractmethod
    def sweep(
        self, labels: Array, strays: Array, nodes: Array, order: Array, log_base: Array,
        power: float, rng: np.random.Generator,
    ) -> Array:  # fmt: skip
        """Update particles in place under base x density^power; return their log densities."""


class ConjugateUpdates(Updates):
    def __init__(self, nodes: Student, targets: Targets, rows: Array, ties: Ties) -> None:
        self.psi, self.ties = Correlations(nodes, targets, rows), ties
        self.model = Model.of(nodes, targets.features[rows], ties.by_count)
        self.state = State.empty(self.model, spatial=self.psi.spatial)
        (n, p), k = self.model.rows.shape, len(self.model.dof)
        self.hint, self.doubts, self.places = np.zeros((n, k)), np.empty(0), self.model.rows
        self.nanoseconds = n * ((k + 4) * (55 + p**2 / 2) + self.psi.spatial * n**2 / 8)

    def sweep(
        self, labels: Array, strays: Array, nodes: Array, order: Array, log_base: Array,
        power: float, rng: np.random.Generator,
    ) -> Array:  # fmt: skip
        densities = np.empty(len(nodes))
        for own, psi, slots in self.psi.in_runs(nodes):
            part, chances = labels[own], rng.random((len(own), len(order)))
            given = self.model, self.ties, log_base, psi, self.state, slots, nodes[own]
            densities[own] = gibbs.sweep(*given, part, order, power, chances)
            labels[own] = part
        return densities


class MixedUpdates(Updates):
    def __init__(self, nodes: Mixed, targets: Targets, rows: Array, ties: Ties) -> None:
        self.psi, self.ties, self.model = Correlations(nodes, targets, rows), ties, nodes.model
        self.features = features = np.ascontiguousarray(targets.features[rows])
        n, alone = len(rows), nodes.alone()
        self.work = Work.empty(self.model, n)
        rate = nodes.stray_rate[0, :, None]
        densities, self.doubts = alone.log_density(features), np.empty(0)
        own = np.zeros((n, len(alone.mean), 2))
        self.log_rates = np.zeros((nodes.n_nodes, 2))
        if nodes.strays is not None:
            self.log_rates = np.log(np.hstack([1 - rate, rate]))
            as_stray = nodes.strays.log_density(features)
            either = np.stack([densities, as_stray], -1) + self.log_rates.mean(0)
            densities, kinds = log_sum_exp(either), log_sum_exp(either, axis=1)
            doubts = np.exp(kinds[:, 1] - log_sum_exp(kinds))
            self.doubts = doubts.clip(LEAST_DOUBT, 1 - LEAST_DOUBT)
            own[..., 0] -= np.log1p(-self.doubts)[:, None]
            own[..., 1] += as_stray - np.log(self.doubts)[:, None]
        self.hint = HINT_POWER * densities
        self.own = own - self.hint[..., None]
        self.places = np.nan_to_num(features - alone.mean[0]) / np.sqrt(np.diag(alone.scale[0]))
        self.nanoseconds = n * (100 + nodes.nanoseconds_per_class(n) * 1.5)

    def sweep(
        self, labels: Array, strays: Array, nodes: Array, order: Array, log_base: Array,
        power: float, rng: np.random.Generator,
    ) -> Array:  # fmt: skip
        densities = np.empty(len(nodes))
        subject = Subject(self.features, self.own, self.doubts, self.log_rates)
        for own, psi, slots in self.psi.in_runs(nodes):
            part, astray = labels[own], strays[own]
            given = self.model, subject, self.ties, log_base, psi, self.work, slots, nodes[own]
            densities[own] = mixed_sweep(*given, part, astray, order, power, rng)
            labels[own], strays[own] = part, astray
        return densities
