"""From a posterior to the probabilities of every new subject's configurations."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from ..data.arrays import Array, Batch
from ..data.cohort import Targets
from ..data.errors import InputError, listing
from ..models.specification import check_sizes
from .configurations import Configurations, Job, Source
from .label_prior import LabelPrior
from .labelings import all_configurations, marginalise
from .learned_prior import Learned
from .mixed import Mixed
from .posterior import Posterior
from .predictive import Separable

if TYPE_CHECKING:
    from .islands import Sample
    from .particles import Mover


@dataclass(frozen=True)
class Belief:
    """What one model has learned: of the features, and perhaps of configurations."""

    posterior: Posterior
    learned: Learned | None = None

    def source(self, targets: Targets, prior: LabelPrior, seed: int, effort: float) -> "Solver":
        if prior.function is None:  # a function states the whole prior
            prior = replace(prior, learned=self.learned)
        return Solver(self.posterior, targets, prior, seed, effort)


@dataclass(frozen=True)
class Solver(Source):
    """Bayes's rule under one posterior and label prior."""

    posterior: Posterior
    targets: Targets
    prior: LabelPrior
    seed: int
    effort: float = 1.0

    def jobs(self, subjects: Array | None = None) -> list[Job]:
        subjects = np.arange(self.targets.n_subjects) if subjects is None else subjects
        nodes, jobs = self.posterior.nodes, []
        if isinstance(nodes, Separable) and not self.targets.is_complete:
            gaps = np.isin(subjects, self.targets.subjects[self.targets.missing.any(1)])
            jobs, subjects = self.for_missing_values.jobs(subjects[gaps]), subjects[~gaps]
        if len(subjects):
            check_sizes(self.targets, nodes.kernel, dense=isinstance(nodes, Mixed), among=subjects)
        return jobs + super().jobs(subjects if len(subjects) < self.targets.n_subjects else None)

    @cached_property
    def for_missing_values(self) -> "Solver":
        """The closed form needs whole rows, so missing values are integrated at draws from it."""
        nodes = self.posterior.rung(-1, np.arange(0))
        if not isinstance(nodes, Separable):
            return self
        drawn = Mixed.drawn_from(nodes, np.random.default_rng([self.seed, 2]))
        return replace(self, posterior=Posterior.of_draws(drawn))

    def can_enumerate(self, n: int) -> bool:
        return self.posterior.nodes.can_enumerate(n, self.effort)

    def cells_per_subject(self) -> int:
        return max(16, self.posterior.cells_per_subject(0) // 8)

    def far(self, batch: Batch) -> Array:
        nodes = self.posterior.rung(0, batch.groups)
        likeliest = nodes.take(nodes=nodes.log_weights.sum(0).argmax(keepdims=True))
        return likeliest.far(self.targets.features[batch.rows])

    def solve(self, batch: Batch) -> Configurations:
        enumerable = self.can_enumerate(batch.rows.shape[1])
        return self._enumerate(batch) if enumerable else self._sample(batch)

    def _sample(self, batch: Batch) -> Configurations:
        from .sampling import sample_configurations  # and with it numba, which is slow to import
        from .tempering import NoSupportError

        mover = self._mover(batch)
        try:
            sample = sample_configurations(mover, self.effort)
        except NoSupportError:
            subject = listing(self.targets.subject_ids[batch.groups])
            raise InputError(
                f"No possible configuration of subject {subject} was found. It is too large to "
                "enumerate, so a prior function must not rule out nearly everything, and no "
                "target may lie absurdly far from every class."
            ) from None
        error = sample.error
        if self.posterior.is_bare_draws:
            error = np.hypot(error, 0.5 * np.linalg.norm(sample.of_nodes))
        evidence = np.array([sample.log_evidence + mover.log_total])
        arrays = sample.weights[None], sample.marginals[None], error[None], evidence
        leaders = partial(self._leaders, batch, sample) if sample.coverage < 0.8 else None
        return Configurations(batch, sample.labels, False, *arrays, sample.coverage, leaders)

    def _leaders(self, batch: Batch, sample: "Sample") -> tuple[Array, Array]:
        from .leaders import leading_configurations

        labels, probabilities = leading_configurations(self._mover(batch), sample)
        return labels, probabilities[None]

    def _mover(self, batch: Batch) -> "Mover":
        from .particles import Mover

        nodes = self.posterior.rung(-1, batch.groups)
        return Mover(nodes, self.targets, batch.rows[0], self.prior, self.seed)

    def _enumerate(self, batch: Batch) -> Configurations:
        n, n_classes = batch.rows.shape[1], len(self.prior.classes)
        log_prior = self.prior.of_all(batch, self.targets.coords)
        if self.prior.function is not None and (ruled_out := log_prior.max(0) == -np.inf).any():
            raise InputError(
                "The prior, with any known labels, rules out every configuration of subject "
                f"{listing(self.targets.subject_ids[batch.groups[ruled_out]])}."
            )
        weighed, error = self.posterior.settle(self.targets, batch, log_prior)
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
