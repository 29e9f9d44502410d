"""Variants that take a subject's targets one at a time, and can therefore be calibrated exactly."""

from dataclasses import dataclass

import numpy as np

from ...data.arrays import Array, Batch, log_sum_exp
from ...data.cohort import Targets
from ...models.students import Students
from ..configurations import Configurations, Source
from ..label_prior import LabelPrior
from ..labelings import all_configurations, marginalise, sum_over_targets
from ..predictive import MOST_CONFIGURATIONS

DRAWS = 2048
RUNNERS_UP = 39


@dataclass(frozen=True)
class Alone:
    """Each class is a mixture of Student t's, whose density is raised to a `power`."""

    students: Students
    log_shares: Array  # (classes, students)
    power: float = 1.0

    def log_density(self, features: Array) -> Array:
        """(targets, classes)"""
        each = self.students.log_density(features)
        by_class = [log_sum_exp((each + shares)[:, shares > -np.inf]) for shares in self.log_shares]
        return np.asarray(self.power * np.column_stack(by_class))

    def source(self, targets: Targets, prior: LabelPrior, seed: int, effort: float) -> Source:
        return _Product(self, targets, prior, seed)


@dataclass(frozen=True)
class _Product(Source):
    model: Alone
    targets: Targets
    prior: LabelPrior
    seed: int

    def can_enumerate(self, n: int) -> bool:
        return bool(len(self.prior.classes) ** n <= MOST_CONFIGURATIONS)

    def solve(self, batch: Batch) -> Configurations:
        n, k = batch.rows.shape[1], len(self.prior.classes)
        densities = self.model.log_density(self.targets.features[batch.rows.ravel()])
        densities = densities.reshape(-1, n, k)
        if not self.can_enumerate(n):
            return self._sample(batch, densities[0] + self.prior.of_targets(batch.rows[0]))
        joint = sum_over_targets(densities.transpose(1, 2, 0)) + self.log_prior(batch)
        weights = np.exp(joint - (evidence := log_sum_exp(joint, axis=0)))
        marginals = marginalise(weights, n, k).transpose(2, 0, 1)
        arrays = weights.T, marginals, np.zeros(batch.rows.shape), evidence
        return Configurations(batch, all_configurations(n, k), True, *arrays)

    def _sample(self, batch: Batch, factors: Array) -> Configurations:
        """Independent draws. Only a prior function keeps the marginals from being exact."""
        totals, each = log_sum_exp(factors), np.arange(len(factors))
        logs = factors - totals[:, None]
        marginals, error, evidence = np.exp(logs), np.zeros(len(logs)), totals.sum()
        chances = np.random.default_rng(self.seed).random((DRAWS, len(logs), 1))
        labels = (chances >= marginals.cumsum(1)[:, :-1]).sum(-1, dtype=np.int8)
        weights = np.full(DRAWS, 1 / DRAWS)
        if self.prior.function is not None:
            log_weights = self.prior.of_function(labels) - np.log(DRAWS)
            if (gain := log_sum_exp(log_weights)) == -np.inf:
                raise self.no_support(batch)
            weights, evidence = np.exp(log_weights - gain), evidence + gain
            marginals = np.column_stack([weights @ (labels == c) for c in range(logs.shape[1])])
            error += 0.5 * np.linalg.norm(weights)

        def probabilities(labels: Array) -> Array:
            heights = factors[each, labels].sum(1) + self.prior.of_function(labels)
            return np.asarray(np.exp(heights - evidence))

        def leaders() -> tuple[Array, Array]:
            """The best configuration, and the best that differ from it in one target."""
            best = logs.argmax(1)
            costs = np.where(np.eye(logs.shape[1])[best], np.inf, logs.max(1)[:, None] - logs)
            targets, classes = np.unravel_index(np.argsort(costs, None)[:RUNNERS_UP], costs.shape)
            near = np.where(each == targets[:, None], classes[:, None], best)
            found = np.unique(np.vstack([best, near, labels[:RUNNERS_UP]]).astype(np.int8), axis=0)
            return found, probabilities(found)[None]

        coverage = min(float(probabilities(np.unique(labels, axis=0)).sum()), 1.0)
        arrays = weights[None], marginals[None], error[None], np.array([evidence])
        return Configurations(batch, labels, False, *arrays, coverage, leaders)
