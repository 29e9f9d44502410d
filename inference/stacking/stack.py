"""Several models as one: a mixture of their joint posteriors.

The weights hold for a subject of which only the features are known. Known labels, or a prior of the
user's, then count for the variants that found them probable, as Bayes's rule requires.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ...data.arrays import Array, Batch, log_sum_exp
from ...data.cohort import Targets
from ...models.label_models import Neighbours
from ..configurations import Configurations, Job, Source, abridged, merged
from ..label_prior import LabelPrior
from ..predictive import Predictive
from ..solver import Belief
from .alone import Alone
from .apart import jobs_apart

EFFECTIVE_DRAWS = 100  # that any sample of configurations is taken to be worth


@dataclass(frozen=True)
class Stack:
    variants: tuple[Alone | Belief, ...]
    weights: Array
    rates: Array  # of the classes in training

    far_means: ClassVar[str] = "They are classified apart from their subjects' other targets."

    @property
    def predictives(self) -> list[Predictive | None]:
        return [v.posterior.nodes if isinstance(v, Belief) else None for v in self.variants]

    @property
    def needs_coords(self) -> bool:
        learned = (each.learned for each in self.variants if isinstance(each, Belief))
        return any(each is not None and isinstance(each.model, Neighbours) for each in learned)

    def jobs(
        self, targets: Targets, prior: LabelPrior, far: Array, seed: int, effort: float
    ) -> list[Job]:
        whole = parts = self.source(targets, prior, seed, effort)
        if prior.function is not None:
            parts = self.source(targets, replace(prior, function=None), seed, effort)
        return jobs_apart(whole, parts, far, seed)

    def source(self, targets: Targets, prior: LabelPrior, seed: int, effort: float) -> Source:
        usual = LabelPrior(prior.classes, np.log(self.rates)[None])
        # Variants share the effort by weight; more evenly where the user's knowledge may change it.
        informed = prior.function is not None or (prior.log_factors != usual.log_factors).any()
        efforts = effort * (np.sqrt(self.weights) if informed else self.weights)
        shares = list(zip(self.variants, efforts, strict=True))
        given, plain = (
            [variant.source(targets, each, seed, share) for variant, share in shares]
            for each in (prior, usual)
        )
        return _Mixture(targets, prior, given, plain, np.log(self.weights))


@dataclass(frozen=True)
class _Mixture(Source):
    targets: Targets
    prior: LabelPrior
    given: Sequence[Source]  # under the user's prior and known labels
    plain: Sequence[Source]  # without them
    log_weights: Array

    def for_missing_values(self, n: int) -> Source:
        given = [source.for_missing_values(n) for source in self.given]
        return replace(self, given=given, plain=[s.for_missing_values(n) for s in self.plain])

    def can_enumerate(self, n: int) -> bool:
        return all(source.can_enumerate(n) for source in self.given)

    def solve(self, batch: Batch) -> Configurations:
        parts = [source.solve(batch) for source in self.given]
        gains, doubts = np.zeros((2, len(parts), len(batch.groups)))
        ratios = self.prior.of_targets(batch.rows) - self.plain[0].prior.of_targets(batch.rows)
        if ratios.any() or self.prior.function is not None:
            for number, (part, source) in enumerate(zip(parts, self.plain, strict=True)):
                gains[number], doubts[number] = self._gain(part, source.solve(batch), ratios)
        heights = self.log_weights[:, None] + gains
        weights = np.exp(heights - (evidence := log_sum_exp(heights, axis=0)))

        each = np.array([part.marginals for part in parts])
        marginals = np.einsum("vs,vsnc->snc", weights, each)
        marginals /= marginals.sum(-1, keepdims=True)  # so that a known label has exactly 1
        errors = np.array([part.error for part in parts])
        errors = np.hypot(errors, doubts[..., None] * np.abs(each - marginals).max(-1))
        error = np.linalg.norm(weights[..., None] * errors, axis=0)
        if all(part.exact for part in parts):
            joint = sum(w[:, None] * part.weights for w, part in zip(weights, parts, strict=True))
            arrays = np.asarray(joint), marginals, error, evidence
            return Configurations(batch, parts[0].labels, True, *arrays)

        parts, shares = [abridged(part) for part in parts], weights[:, 0]
        labels, joint = merged([(part.labels, part.weights) for part in parts], shares)
        coverage = float(shares @ [part.coverage for part in parts])

        def leaders() -> tuple[Array, Array]:
            return merged([part.leaders for part in parts], shares)

        arrays = joint, marginals, error, evidence
        return Configurations(batch, labels, False, *arrays, coverage, leaders)

    def _gain(
        self, given: Configurations, plain: Configurations, ratios: Array
    ) -> tuple[Array, float]:
        """The log of how probable a variant found the user's knowledge, and that one's error."""
        by_evidence = given.log_evidence - plain.log_evidence
        error = float(np.hypot(given.evidence_error, plain.evidence_error))
        if error == 0:
            return by_evidence, 0.0
        # Knowledge that much of the plain sample agrees with is weighed better by that sample.
        heights = ratios[0][np.arange(ratios.shape[1]), plain.labels].sum(1)
        heights += self.prior.of_function(plain.labels)
        first, second = (log_sum_exp(np.log(plain.weights[0]) + p * heights) for p in (1, 2))
        if first > -np.inf:
            by_sample = np.sqrt(abs(np.expm1(second - 2 * first)) / EFFECTIVE_DRAWS)
            if by_sample < min(error, 0.3):
                return first, float(by_sample)
        return by_evidence, error
