"""From a posterior to the probabilities of every new subject's configurations."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ..data.arrays import Array, Batch
from ..data.cohort import Targets
from ..models.specification import check_sizes
from .configurations import Configurations, Job, Source
from .imputing import MOST_SUBSETS, Imputing
from .label_prior import LabelPrior
from .labelings import all_configurations, marginalise
from .learned_prior import Learned
from .mixed.predictive import Mixed, affordable_draws
from .posterior import Posterior
from .separable import Separable, Student

if TYPE_CHECKING:
    from .sampler.islands import Sample
    from .sampler.particles import Mover


# With this many training targets a class for each entry of Sigma, draws of it differ so little that
# averaging them is far quicker than imputing.
SURE_AFTER = 4


@dataclass(frozen=True)
class Belief:
    """What one model has learned: of the features, and perhaps of configurations."""

    posterior: Posterior
    learned: Learned | None = None

    far_means: ClassVar[str] = "Under this model their subjects' probabilities mean little."

    def jobs(
        self, targets: Targets, prior: LabelPrior, far: Array, seed: int, effort: float
    ) -> list[Job]:
        """A stated model is taken at its word, far targets and all."""
        return self.source(targets, prior, seed, effort).jobs()

    def source(self, targets: Targets, prior: LabelPrior, seed: int, effort: float) -> "Solver":
        return Solver(self.posterior, targets, replace(prior, learned=self.learned), seed, effort)


@dataclass(frozen=True)
class Solver(Source):
    """Bayes's rule under one posterior and label prior."""

    posterior: Posterior
    targets: Targets
    prior: LabelPrior
    seed: int
    effort: float = 1.0

    def for_missing_values(self, n: int) -> Source:
        nodes = self.posterior.nodes
        if not isinstance(nodes, Separable):
            return self
        if not isinstance(nodes, Student) or len(self.prior.classes) << n > MOST_SUBSETS:
            return self._at_draws
        vague = nodes.dof.min() < SURE_AFTER * self.targets.n_features**2
        return self._imputing if vague else self._at_draws

    @cached_property
    def _imputing(self) -> "Solver":
        nodes, rng = self.posterior.rung(-1, np.arange(0)), np.random.default_rng([self.seed, 2])
        assert isinstance(nodes, Student)
        drawn = Imputing.drawn_from(nodes, affordable_draws(*nodes.mean.shape[2:]), rng)
        return replace(self, posterior=Posterior.of_draws(drawn))

    @cached_property
    def _at_draws(self) -> "Solver":
        """Given mu and Sigma a subject is normal, so its missing values can just be left out."""
        nodes, rng = self.posterior.rung(-1, np.arange(0)), np.random.default_rng([self.seed, 2])
        assert isinstance(nodes, Separable)
        return replace(self, posterior=Posterior.of_draws(Mixed.drawn_from(nodes, rng)))

    def check(self, batch: Batch) -> None:
        nodes = self.posterior.nodes
        if not nodes.kernel.exchangeable:
            dense = isinstance(nodes, Mixed)
            check_sizes(self.targets, nodes.kernel, dense=dense, among=batch.groups)

    def can_enumerate(self, n: int) -> bool:
        return self.posterior.nodes.can_enumerate(n, self.effort)

    def cells_per_subject(self) -> int:
        return max(16, self.posterior.cells_per_subject(0) // 8)

    def solve(self, batch: Batch) -> Configurations:
        enumerable = self.can_enumerate(batch.rows.shape[1])
        return self._enumerate(batch) if enumerable else self._sample(batch)

    def _sample(self, batch: Batch) -> Configurations:
        from .sampler.sampling import (
            sample_configurations,  # and with it numba, which is slow to import
        )
        from .sampler.tempering import NoSupportError

        mover = self._mover(batch)
        try:
            sample = sample_configurations(mover, self.effort)
        except NoSupportError:
            raise self.no_support(batch) from None
        error = sample.error
        if self.posterior.is_bare_draws:
            error = np.hypot(error, 0.5 * np.linalg.norm(sample.of_nodes))
        evidence = np.array([sample.log_evidence + mover.log_total])
        arrays = sample.weights[None], sample.marginals[None], error[None], evidence
        leaders = partial(self._leaders, batch, sample)
        others = sample.coverage, leaders, sample.evidence_error
        return Configurations(batch, sample.labels, False, *arrays, *others)

    def _leaders(self, batch: Batch, sample: "Sample") -> tuple[Array, Array]:
        from .sampler.leaders import leading_configurations

        labels, probabilities = leading_configurations(self._mover(batch), sample)
        return labels, probabilities[None]

    def _mover(self, batch: Batch) -> "Mover":
        from .sampler.particles import Mover

        nodes = self.posterior.rung(-1, batch.groups)
        return Mover(nodes, self.targets, batch.rows[0], self.prior, self.seed)

    def _enumerate(self, batch: Batch) -> Configurations:
        n, n_classes = batch.rows.shape[1], len(self.prior.classes)
        weighed, error = self.posterior.settle(self.targets, batch, self.log_prior(batch))
        marginals = marginalise(weighed.probabilities, n, n_classes)
        marginals /= marginals.sum(1, keepdims=True)  # so that a known label has exactly 1
        return Configurations(
            batch,
            all_configurations(n, n_classes),
            exact=True,
            weights=weighed.probabilities.T,
            marginals=marginals.transpose(2, 0, 1),
            error=np.broadcast_to(error[:, None], batch.rows.shape),
            log_evidence=weighed.log_evidence,
        )
