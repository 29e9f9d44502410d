"""The two sources of a probability's interval: draws of the parameters, and refits."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit, stdtrit

from ..data.arrays import Array, chunks, in_threads, stop_if_abandoned
from ..data.cohort import PartialCohort
from ..data.errors import InputError, held_warnings, progress
from ..extensions.effects.predictive import Mixed, affordable_draws
from ..extensions.missing import WithMissingValues
from ..inference._subsets import marginalise, sum_over_targets
from ..inference.configurations import Component, Job
from ..inference.intervals import Alternatives
from ..inference.label_prior import LabelModel
from ..inference.posterior import WORKING_CELLS, Posterior
from ..inference.predictive import Normal, Predictive, Separable

USUAL_DRAWS = 400
USUAL_REFITS = 20
SMALLEST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class ParameterDraws(Alternatives):
    """From the posterior given the training data, with that of the class rates."""

    nodes: Predictive
    label_model: LabelModel

    @staticmethod
    def of(posterior: Posterior, counts: Array, seed: int, count: int | None) -> ParameterDraws:
        rng, nodes = np.random.default_rng([seed, 5]), posterior.level(-1)
        count = count or min(USUAL_DRAWS, affordable_draws(*nodes.mean.shape[2:]))
        if isinstance(nodes, Separable):
            nodes = Normal.of(nodes.kernel, nodes.draws(count, rng))
        nodes = nodes.take(nodes=rng.permutation(nodes.n_nodes)[:count]).normalised()
        return ParameterDraws(rng.dirichlet(counts, nodes.n_nodes), nodes, posterior.label_model)

    def component(self, number: int) -> Component:
        one = Posterior.single(self.nodes.take(nodes=slice(number, number + 1)).normalised())
        return WithMissingValues(replace(one, label_model=self.label_model))

    def marginals(self, job: Job, *, with_rates: bool) -> Array:
        """At many draws at once, where the configurations are few enough."""
        query, batch, nodes = job.query, job.batch, self.nodes
        (count, n), k = batch.rows.shape, len(query.prior.classes)
        if isinstance(nodes, Normal) and query.targets.missing[batch.rows[0]].any():
            nodes = Mixed.at(nodes.kernel, nodes.parameters())
        if not (query.can_list(batch) and nodes.is_quick_to_enumerate(n, query.effort)):
            return super().marginals(job, with_rates=with_rates)
        if with_rates:
            query = replace(query, prior=query.prior.with_rates(np.ones(k)))
        log_prior, log_rates = (
            query.log_prior(batch, self.label_model),
            np.log(self.rates.T) * with_rates,
        )
        found, each = np.empty((n, k, nodes.n_nodes, count)), max(k**n, nodes.cells_each(n))
        for own in chunks(count, cells_each=each * nodes.n_nodes, budget=WORKING_CELLS):
            for run in chunks(nodes.n_nodes, cells_each=each, budget=WORKING_CELLS):
                stop_if_abandoned()
                joint = nodes.take(nodes=run).log_densities(query.targets, batch.take(own))
                joint += log_prior[:, None, own]
                # A known label's rate is the same in every configuration that is possible.
                joint += sum_over_targets(np.tile(log_rates[:, run], (n, 1, 1)))[..., None]
                found[:, :, run, own] = marginalise(np.exp(joint - joint.max(0)), n, k)
        return np.asarray(found / found.sum(1, keepdims=True)).transpose(2, 3, 0, 1)

    def ends(self, marginals: Array, estimate: Array, level: float) -> Array:
        tails = [(1 - level) / 2, (1 + level) / 2]
        if (len(marginals) + 1) * tails[0] < 1 - 1e-9:
            raise InputError(
                f"A {100 * level:g}% interval needs at least {np.ceil(1 / tails[0] - 1.001):.0f} "
                f"draws, and there are {len(marginals)}. Ask for more (draws=), or a lower level."
            )
        return np.asarray(np.quantile(marginals, tails, axis=0, method="weibull"))

    @property
    def title(self) -> str:
        return "credible interval"


@dataclass(frozen=True)
class Refits(Alternatives):
    """To `HalfSamples`. Their interval is a t's in the log odds, for which a few refits do."""

    components: Sequence[Component]

    def component(self, number: int) -> Component:
        return self.components[number]

    def ends(self, marginals: Array, estimate: Array, level: float) -> Array:
        bounds = SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY
        logs, centre = logit(marginals.clip(*bounds)), logit(estimate.clip(*bounds))
        reach = stdtrit(len(logs), (1 + level) / 2) * np.sqrt(((logs - centre) ** 2).mean(0))
        return np.asarray(expit([centre - reach, centre + reach]))

    @property
    def title(self) -> str:
        return f"interval from {len(self.rates)} refits to resampled subjects"


@dataclass(frozen=True, eq=False)
class HalfSamples:
    """Fits to half of the subjects scatter about the whole's as that does from study to study.

    A bootstrap would put copies of a subject on both sides of the folds within a fit.
    """

    estimator: Any = None  # unfitted
    cohort: PartialCohort | None = None
    seed: int = 0
    saved_fingerprint: str = ""  # in place of the cohort
    _done: list[tuple[Array, Component] | InputError] = field(default_factory=list, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled model must not carry its training rows along."""
        return HalfSamples, (None, None, self.seed, self.fingerprint)

    def __deepcopy__(self, _: object) -> HalfSamples:
        return self

    @property
    def fingerprint(self) -> str:
        return self.saved_fingerprint if self.cohort is None else self.cohort.fingerprint

    def refits(self, count: int | None) -> Refits:
        if self.cohort is None:
            raise InputError(
                "This model's intervals come from refits, and a saved model holds no rows. Give "
                "it the table that it was fitted to: model.set_training(X, y), or --training FILE."
            )
        count = count or USUAL_REFITS
        numbers = range(len(self._done), count)
        self._done.extend(progress(in_threads(self._refit, numbers), "Refitting", len(numbers)))
        failures = [each for each in self._done[:count] if isinstance(each, InputError)]
        if 2 * len(failures) > count:
            raise InputError(
                f"There is no interval, as half of the subjects cannot be fitted. {failures[0]}"
            )
        done = (each for each in self._done[:count] if not isinstance(each, InputError))
        rates, components = zip(*done, strict=True)
        return Refits(np.array(rates), components)

    def _refit(self, number: int) -> tuple[Array, Component] | InputError:
        assert self.cohort is not None
        half = self.cohort.take_rows(half_sample(self.cohort, self.seed, number))
        model = copy(self.estimator)
        model.random_state = self.seed + 1 + number
        try:
            with held_warnings(in_fold=True):
                trained = model.fit_cohort(half).trained_
        except InputError as error:
            return error
        return trained.rates, trained.component


def half_sample(cohort: PartialCohort, seed: int, number: int) -> Array:
    """Its rows. Two numbers in a row are complements, but a rare class keeps two subjects."""
    subjects = cohort.subjects[cohort.canonical_order()]
    ordered = subjects[np.sort(np.unique(subjects, return_index=True)[1])]
    shuffled = np.random.default_rng([seed, 6, number // 2]).permutation(ordered)
    chosen = np.isin(np.arange(cohort.n_subjects), shuffled[number % 2 :: 2])
    for c in range(cohort.n_classes):
        members = shuffled[np.isin(shuffled, cohort.subjects[cohort.labels == c])]
        chosen[members[~chosen[members]][: max(2 - chosen[members].sum(), 0)]] = True
    return np.flatnonzero(chosen[cohort.subjects])
