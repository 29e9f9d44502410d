"""Several models as one: a mixture of their joint posteriors.

The weights hold for a subject of which only the features are known. Known labels, or a prior of the
user's, then count for the variants that found them probable, as Bayes's rule requires.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...data.arrays import Array, Batch, log_sum_exp
from ...inference.configurations import Component, Configurations, Query
from ...inference.label_prior import LabelPrior

EFFECTIVE_DRAWS = 100  # that any sample of configurations is taken to be worth

MOST_KEPT = 1 << 13  # of enumerated configurations that are combined with sampled ones


@dataclass(frozen=True)
class Stack:
    """A `Component` that is made of others."""

    variants: tuple[Component, ...]
    weights: Array
    rates: Array  # of the classes in training

    def can_enumerate(self, query: Query, batch: Batch) -> bool:
        return all(variant.can_enumerate(own, batch) for variant, own in self._shared_out(query))

    def configurations(self, query: Query, batch: Batch) -> Configurations:
        if len(self.variants) == 1:
            return self.variants[0].configurations(query, batch)
        asked, usual = self._shared_out(query), LabelPrior.at_rates(query.prior.classes, self.rates)
        parts = [variant.configurations(own, batch) for variant, own in asked]
        log_ratios, ratio_errors = np.zeros((2, len(parts), len(batch.groups)))
        ratios = query.prior.of_targets(batch.rows) - usual.of_targets(batch.rows)
        if ratios.any() or query.prior.function is not None:
            for k, (variant, own) in enumerate(asked):
                plain = variant.configurations(replace(own, prior=usual, needs_list=False), batch)
                log_ratios[k], ratio_errors[k] = _log_ratio(parts[k], plain, ratios, query.prior)
        log_weights = np.log(self.weights)[:, None] + log_ratios
        weights = np.exp(log_weights - (evidence := log_sum_exp(log_weights, axis=0)))

        each = np.array([part.marginals for part in parts])
        marginals = np.einsum("vs,vsnc->snc", weights, each)
        marginals /= marginals.sum(-1, keepdims=True)  # so that a known label has exactly 1
        errors = np.array([part.error for part in parts])
        errors = np.hypot(errors, ratio_errors[..., None] * np.abs(each - marginals).max(-1))
        error = np.linalg.norm(weights[..., None] * errors, axis=0)
        # A sample took long to draw, so it is kept with the others' lists. Else they can wait.
        if not any(part.is_listed and not part.exact for part in parts) and not query.needs_list:
            exact = all(part.exact for part in parts)
            return Configurations.unlisted(batch, marginals, error, evidence, exact=exact)
        parts = [
            part if part.is_listed else variant.configurations(replace(own, needs_list=True), batch)
            for part, (variant, own) in zip(parts, asked, strict=True)
        ]
        if all(part.exact for part in parts):
            joint = sum(w[:, None] * part.weights for w, part in zip(weights, parts, strict=True))
            return replace(
                parts[0],
                weights=np.asarray(joint),
                marginals=marginals,
                error=error,
                log_evidence=evidence,
            )

        parts, shares = [abridged(part) for part in parts], weights[:, 0]
        labels, joint = mixture_of([(part.labels, part.weights) for part in parts], shares)
        return Configurations(
            batch,
            labels,
            exact=False,
            weights=joint,
            marginals=marginals,
            error=error,
            log_evidence=evidence,
            coverage=float(shares @ [part.coverage for part in parts]),
            find_top=lambda: mixture_of([part.top for part in parts], shares),
        )

    def _shared_out(self, query: Query) -> list[tuple[Component, Query]]:
        """Variants share the effort by weight; more evenly where knowledge may change that."""
        prior = query.prior
        informed = prior.function is not None or (prior.log_factors != np.log(self.rates)).any()
        efforts = query.effort * (np.sqrt(self.weights) if informed else self.weights)
        return [
            (variant, replace(query, effort=effort))
            for variant, effort in zip(self.variants, efforts, strict=True)
        ]


def _log_ratio(
    given: Configurations, plain: Configurations, ratios: Array, prior: LabelPrior
) -> tuple[Array, float]:
    """The log of how probable a variant found the user's knowledge, and that one's error."""
    by_evidence = given.log_evidence - plain.log_evidence
    error = float(np.hypot(given.evidence_error, plain.evidence_error))
    if error == 0:
        return by_evidence, 0.0
    # Knowledge that much of the plain sample agrees with is weighed better by that sample.
    log_factors = ratios[0][np.arange(ratios.shape[1]), plain.labels].sum(1)
    log_factors += prior.of_function(plain.labels)
    first, second = (log_sum_exp(np.log(plain.weights[0]) + p * log_factors) for p in (1, 2))
    if first > -np.inf:
        by_sample = np.sqrt(abs(np.expm1(second - 2 * first)) / EFFECTIVE_DRAWS)
        if by_sample < min(error, 0.3):
            return first, float(by_sample)
    return by_evidence, error


def abridged(part: Configurations) -> Configurations:
    """An enumerated subject as its likeliest configurations and an even sample of the others."""
    if not part.exact or len(part.labels) <= MOST_KEPT:
        return part
    weights = part.weights[0]
    heavy = weights >= 1 / MOST_KEPT
    steps = np.floor(np.where(heavy, 0, weights).cumsum() * MOST_KEPT + 0.5)
    kept = np.flatnonzero(heavy | (np.diff(steps, prepend=0) > 0))
    shares = np.maximum(weights[kept], 1 / MOST_KEPT)
    best = np.argpartition(-weights, MOST_KEPT)[:MOST_KEPT]
    return replace(
        part,
        labels=part.labels[kept],
        weights=(shares / shares.sum())[None],
        coverage=float(weights[kept].sum()),
        find_top=lambda: (part.labels[best], weights[None, best]),
    )


def mixture_of(samples: Sequence[tuple[Array, Array]], shares: Array) -> tuple[Array, Array]:
    """The mixture of samples of one subject's configurations, with each listed once."""
    labels = np.ascontiguousarray(np.concatenate([each for each, _ in samples]))
    weights = np.concatenate([w * each[0] for w, (_, each) in zip(shares, samples, strict=True)])
    labels, weights = labels[weights > 0], weights[weights > 0]
    distinct, which = np.unique(labels.view(f"V{labels.shape[1]}"), return_inverse=True)
    total = np.bincount(which.ravel(), weights)[None]
    return distinct.view(np.int8).reshape(-1, labels.shape[1]), total
