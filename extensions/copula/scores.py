"""Each target's class probabilities: several sources, pooled and calibrated on held-out subjects.

A source is a learner on the target's own columns or in its context, a user's classifier, or the
user's columns of probabilities. The pool is softmax(sum of weight x log probability + intercept).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from ...data.arrays import Array, Batch
from ...data.cohort import PartialCohort, Targets
from ...data.columns import class_number
from ...data.errors import InputError, listing
from ...inference.label_prior import sharing_the_rest
from .inputs import Transform, context
from .learners import LEARNERS, Learner

SMALLEST_PROBABILITY = 1e-6
FLOOR = 2e-3  # a source counts as this share of the class rates at least, so none has a veto
FLOORS = (1e-6, 1e-4, 1e-2, 0.1)  # to try for a user's columns, where 0 may mean only "unlikely"

# Precisions of the normal priors: weights around an equal share, and intercepts around 0.
WEIGHT_PRECISION = 6.0
INTERCEPT_PRECISION = 4.0


@dataclass(frozen=True)
class Inputs:
    """Some rows of a table, as each kind of source takes them."""

    targets: Targets
    rows: Array
    own: Array  # (rows, columns), transformed
    context: Array
    is_alone: Array  # whether no other target of its subject gives it context

    @staticmethod
    def of(
        transform: Transform, targets: Targets, batches: list[Batch], far: Array | None
    ) -> Inputs:
        """For the rows of the batches, end to end. `far` targets give the others no context."""
        rows = np.concatenate([batch.rows.ravel() for batch in batches])
        own, parts, alone, start = transform(targets.columns_by_name(rows)), [], [], 0
        for _, places in batches:
            trusted = np.asarray(~targets.missing[places].all(-1) | (targets.n_features == 0))
            trusted &= True if far is None else ~far[places]
            shaped = own[start : (start := start + places.size)].reshape(
                *places.shape, own.shape[1]
            )
            features = shaped[..., : targets.n_features]
            found = context(
                shaped[..., transform.varying], features, targets.coords[places], trusted
            )
            parts.append(found.reshape(places.size, found.shape[-1]))
            alone.append((trusted.sum(1, keepdims=True) == trusted).ravel())
        return Inputs(targets, rows, own, np.vstack(parts), np.concatenate(alone))

    def take(self, which: Array) -> Inputs:
        arrays = self.rows, self.own, self.context, self.is_alone
        return Inputs(self.targets, *(array[which] for array in arrays))


class Source(Protocol):
    @property
    def title(self) -> str: ...

    @property
    def in_context(self) -> bool: ...

    def fitted(self, inputs: Inputs, labels: Array, seed: int) -> Source: ...

    def log_ratios(self, inputs: Inputs, rates: Array) -> Array:
        """(rows, classes): its log probabilities less those of the class `rates`."""


@dataclass(frozen=True)
class Learned:
    name: str  # in `LEARNERS`
    in_context: bool
    learner: Learner | None = None

    @property
    def title(self) -> str:
        return self.name + ", in context" * self.in_context

    def fitted(self, inputs: Inputs, labels: Array, seed: int) -> Learned:
        subjects = inputs.targets.subjects[inputs.rows]
        return replace(self, learner=LEARNERS[self.name](self._x(inputs), labels, subjects, seed))

    def log_ratios(self, inputs: Inputs, rates: Array) -> Array:
        assert self.learner is not None
        return np.log(np.exp(self.learner.log_probabilities(self._x(inputs))) / rates + FLOOR)

    def _x(self, inputs: Inputs) -> Array:
        return np.hstack([inputs.own, inputs.context]) if self.in_context else inputs.own


@dataclass(frozen=True)
class Stated:
    """The user's columns. Classes with none, and blanks, share the rest by their rates."""

    classes: Array  # of the columns
    floor: float = FLOOR
    offsets: Array | float = 0.0  # for the rates at which the columns were made

    title = "the given probabilities"
    in_context = False

    @staticmethod
    def of(cohort: PartialCohort) -> Stated:
        try:
            classes = [class_number(cohort.classes, c) for c, _ in cohort.encoding.probabilities]
        except InputError as error:
            raise InputError(
                f"The probabilities are given for a class that is not among the labels. {error} "
                "Under cross_val_predict, which recodes them, keep them in X as the column 'label'."
            ) from None
        if len(set(classes)) < len(classes):
            raise InputError(f"Give one column for each of {listing(cohort.classes)} at most.")
        return Stated(np.array(classes))

    def fitted(self, inputs: Inputs, labels: Array, seed: int) -> Stated:
        rates, tried = np.bincount(labels) / len(labels), []
        for floor in FLOORS:
            ratios = Stated(self.classes, floor).log_ratios(inputs, rates)[None]
            given = ~np.isnan(inputs.targets.probabilities[inputs.rows]).all(1)
            pool = Pool.fit(ratios[:, given], labels[given], rates, intercept_precision=0.1)
            loss = -np.log(pool(ratios)[np.arange(len(labels)), labels])[given].sum()
            tried.append(
                (loss, floor, (pool.intercepts - np.log(rates)) / max(pool.weights[0], 0.1))
            )
        return Stated(self.classes, *min(tried, key=lambda each: each[0])[1:])

    def log_ratios(self, inputs: Inputs, rates: Array) -> Array:
        stated = np.full((len(inputs.rows), len(rates)), np.nan)
        stated[:, self.classes] = inputs.targets.probabilities[inputs.rows]
        shares = sharing_the_rest(stated, rates)
        is_given = ~np.isnan(stated).all(1, keepdims=True)
        return np.asarray(is_given * (np.log(shares / rates + self.floor) + self.offsets))


class Pool(NamedTuple):
    weights: Array  # (sources,), none negative
    intercepts: Array  # (classes,)

    @staticmethod
    def fit(
        ratios: Array,
        labels: Array,
        rates: Array,
        intercept_precision: float = INTERCEPT_PRECISION,
        weight_precision: float = WEIGHT_PRECISION,
    ) -> Pool:
        """To the log `ratios` (sources, targets, classes) of targets that they did not see."""
        count, truth = len(ratios), np.eye(len(rates))[labels]
        flat = ratios.reshape(count, -1)
        centre = np.r_[np.full(count, 1 / count), np.log(rates)]
        precision = np.r_[[weight_precision * count] * count, [intercept_precision] * len(rates)]

        def objective(point: Array) -> tuple[float, Array]:
            logs = (point[:count] @ flat).reshape(truth.shape) + point[count:]
            logs = log_softmax(np.asfortranarray(logs), axis=1)
            errors, pull = np.exp(logs) - truth, precision * (point - centre)
            gradient = np.r_[flat @ errors.ravel(), errors.sum(0)] + pull
            return pull @ (point - centre) / 2 - (logs * truth).sum(), gradient

        bounds = [(0, None)] * count + [(None, None)] * len(rates)
        best = minimize(objective, centre, jac=True, method="L-BFGS-B", bounds=bounds).x
        return Pool(best[:count], best[count:])

    def __call__(self, ratios: Array) -> Array:
        found = softmax(np.tensordot(self.weights, ratios, 1) + self.intercepts, axis=1)
        found = found.clip(SMALLEST_PROBABILITY)
        return np.asarray(found / found.sum(1, keepdims=True))


@dataclass(frozen=True)
class Scores:
    """A target that is alone has a pool of its own, which leaves out the sources in context."""

    sources: tuple[Source, ...]
    rates: Array  # of the labels in training
    together: Pool
    alone: Pool

    @staticmethod
    def pooled(
        sources: tuple[Source, ...],
        rates: Array,
        ratios: Array,
        labels: Array,
        *,
        is_selected: bool,
    ) -> Scores:
        """With the weights that serve these held-out `ratios` best.

        If targets were selected for a label, it may be for looking worse than their neighbours. A
        learner that cannot see those is then biased in a way that no labelled target shows.
        """

        def among(chosen: list[bool]) -> Pool:
            found, weights = Pool.fit(ratios[chosen], labels, rates), np.zeros(len(sources))
            weights[chosen] = found.weights
            return Pool(weights, found.intercepts)

        alone = among([not source.in_context for source in sources])
        if not any(source.in_context for source in sources):
            return Scores(sources, rates, alone, alone)
        is_biased = [is_selected and isinstance(s, Learned) and not s.in_context for s in sources]
        return Scores(sources, rates, among([not each for each in is_biased]), alone)

    def __call__(self, inputs: Inputs) -> Array:
        ratios = np.array([source.log_ratios(inputs, self.rates) for source in self.sources])
        return self.of_ratios(ratios, inputs.is_alone)

    def of_ratios(self, ratios: Array, is_alone: Array) -> Array:
        return np.where(is_alone[:, None], self.alone(ratios), self.together(ratios))
