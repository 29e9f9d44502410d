"""The prior of a subject's configuration in eq. 20: the class rates, or what the user knows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.arrays import Array, Batch
from ..data.cohort import Targets
from ..data.columns import (
    Index,
    PerRow,
    cell,
    class_number,
    is_blank,
    is_unlabelled,
    numbers,
    per_row,
    positive_classes,
)
from ..data.errors import InputError, listing
from ._subsets import sum_over_targets

type ConfigurationWeight = Callable[[tuple[Any, ...]], float]
type PriorSpec = Mapping[Any, Any] | pd.DataFrame | PerRow | ConfigurationWeight | None

# Probabilities typed to two or three digits, such as thirds, still count as summing to 1.
SUM_TOLERANCE = 0.011


class PriorTerms(NamedTuple):
    """A `LabelModel`'s log factors for one subject, as the compiled sampler reads them."""

    by_count: Array  # (classes, targets + 1): for a class that has so many targets
    first: Array  # (targets + 1,): where each target's entries start in the next two
    neighbours: Array
    log_ratios: Array  # (entries, classes): for a neighbour that has the target's class


@dataclass(frozen=True)
class LabelModel:
    """How the classes of a subject's targets depend on one another. In the paper they do not."""

    def log_factors(self, targets: Targets, batch: Batch) -> Array:
        """What multiplies the class rates, (configurations or 1, subjects or 1)."""
        return np.zeros((1, 1))

    def terms(self, positions: Array, n_classes: int) -> PriorTerms:
        """The same, for one subject at its `Targets.positions`."""
        n = len(positions)
        by_count, first = np.zeros((n_classes, n + 1)), np.zeros(n + 1, int)
        return PriorTerms(by_count, first, np.empty(0, int), np.empty((0, n_classes)))


@dataclass(frozen=True)
class LabelPrior:
    """A factor for each target, times any function of the configuration."""

    classes: Index
    log_factors: Array  # (targets or 1, classes); a known label rules out the other classes
    function: ConfigurationWeight | None = None
    unaided: Array | None = None  # the factors without known labels, and for a function the rates
    _tables: dict[int, Array] = field(default_factory=dict, repr=False)

    @staticmethod
    def at_rates(classes: Index, rates: Array) -> LabelPrior:
        """The paper's prior: each target has the same `rates`, whatever the others' classes."""
        return LabelPrior(classes, np.log(rates)[None])

    @staticmethod
    def read(
        table: pd.DataFrame,
        classes: Index,
        rates: Array,
        prior: PriorSpec = None,
        known: PerRow | None = None,
        positive: object = None,
    ) -> LabelPrior:
        """From the options of `predict_joint`; `rates` are the training rates."""
        function = prior if callable(prior) else None
        if callable(prior):
            factors = np.ones((1, len(classes)))
        elif prior is None:
            factors = rates[None]
        else:
            factors = _completed(table, _stated(table, classes, rates, prior, positive), rates)
        unaided = rates[None] if function else factors
        if known is not None:
            factors = _with_known(table, classes, factors, known)
        with np.errstate(divide="ignore"):
            return LabelPrior(classes, np.log(factors), function, np.log(unaided))

    def of_targets(self, rows: Array) -> Array:
        """The factors (..., classes) of some rows."""
        shared = len(self.log_factors) == 1
        return np.asarray(self.log_factors[np.zeros_like(rows) if shared else rows])

    def take(self, rows: Array) -> LabelPrior:
        """For a table of these rows."""
        own, unaided = (f if len(f) == 1 else f[rows] for f in (self.log_factors, self._unaided))
        return replace(self, log_factors=own, unaided=unaided)

    def for_lone_targets(self) -> LabelPrior:
        """Without known labels, or anything else that takes a whole subject."""
        return LabelPrior(self.classes, self._unaided)

    def without_known(self) -> LabelPrior:
        flat = np.zeros((1, len(self.classes)))
        return replace(self, log_factors=flat if self.function else self._unaided)

    @property
    def _unaided(self) -> Array:
        return self.log_factors if self.unaided is None else self.unaided

    def knowing(self, labels: Array) -> LabelPrior:
        """With these class numbers in place of their targets' factors; -1 where unknown."""
        own = np.where(labels[:, None] == np.arange(len(self.classes)), 0.0, -np.inf)
        factors = np.where(labels[:, None] < 0, self.log_factors, own)
        return replace(self, log_factors=factors, unaided=self._unaided)

    def with_rates(self, rates: Array) -> LabelPrior:
        """With these in place of the factors of every target whose label is not known."""
        is_known = np.isinf(self.log_factors).any(1, keepdims=True)
        return replace(self, log_factors=np.where(is_known, self.log_factors, np.log(rates)))

    def of_all(self, batch: Batch, dependence: Array) -> Array:
        """(configurations, subjects) in counting order, with a `LabelModel`'s log factors."""
        rows, n = batch.rows[:1] if len(self.log_factors) == 1 else batch.rows, batch.rows.shape[1]
        total = sum_over_targets(self.of_targets(rows).transpose(1, 2, 0)) + dependence
        if self.function is not None:
            if n not in self._tables:
                self._tables[n] = self._weigh(product(self.classes.tolist(), repeat=n))
            total = total + self._tables[n][:, None]
        return np.broadcast_to(total, (len(total), len(batch.groups)))

    def of_function(self, labels: Array) -> Array:
        """The function's log weights for configurations (count, targets) of class numbers."""
        if self.function is None:
            return np.zeros(len(labels))
        return self._weigh(map(tuple, np.array(self.classes.tolist(), dtype=object)[labels]))

    def _weigh(self, configurations: Iterable[tuple[Any, ...]]) -> Array:
        assert self.function is not None
        weights = np.fromiter(map(self.function, configurations), dtype=float)
        if not (valid := (weights >= 0) & np.isfinite(weights)).all():
            raise InputError(
                f"The prior gave a configuration the weight {weights[~valid][0]}. It must return "
                "a finite weight of at least 0, not a logarithm."
            )
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(weights))


def _stated(
    table: pd.DataFrame, classes: Index, rates: Array, prior: Any, positive: object
) -> Array:
    """The probabilities that the user gave, as (targets or 1, classes); NaN where none."""
    by_class = isinstance(prior, pd.Series) and bool(prior.index.isin(classes).all())
    if by_class and positive is not None:  # rows 0 and 1 of a table are not the classes 0 and 1
        by_class = not prior.index.equals(table.index)
    if not (by_class or isinstance(prior, Mapping | pd.DataFrame)):
        if positive is None:
            raise InputError(
                f"Say which class the prior is the probability of, among {listing(classes)}: "
                "prior={class: ...}, or positive= (--positive)."
            )
        is_positive = positive_classes(classes, positive)
        whole = _stated(table, classes, rates, {classes[is_positive][0]: prior}, None)
        shares = np.where(is_positive, rates / rates[is_positive].sum(), np.nan)
        return np.asarray(whole[:, [is_positive.argmax()]] * shares)
    given = {class_number(classes, name): value for name, value in prior.items()}
    constant = all(isinstance(value, Real) for value in given.values())
    stated = np.full((1 if constant else len(table), len(classes)), np.nan)
    for c, value in given.items():
        if isinstance(value, Real):
            if not 0 <= float(value) <= 1:
                raise InputError(f"The prior of {str(classes[c])!r} is {value}, not in 0 to 1.")
            stated[:, c] = value
            continue
        column = per_row(table, value, "priors")
        stated[:, c] = numbers(column.to_frame(), [str(column.name)], missing=is_blank)[:, 0]
        if (wrong := (stated[:, c] < 0) | (stated[:, c] > 1)).any():
            raise InputError(
                f"{cell(table, column.name, wrong)} is {stated[wrong, c][0]:g}; "
                "a prior is a probability between 0 and 1."
            )
    return stated


def _completed(table: pd.DataFrame, stated: Array, rates: Array) -> Array:
    """With a probability for every class, if those that are stated leave room for that."""
    total, is_open = (
        np.nansum(stated, axis=1, keepdims=True),
        np.isnan(stated).any(1, keepdims=True),
    )
    if (wrong := np.where(is_open, total - 1, abs(total - 1))[:, 0] > SUM_TOLERANCE).any():
        where = f" in row {table.index[int(wrong.argmax())]}" if len(stated) > 1 else ""
        raise InputError(f"The priors sum to {total[wrong][0, 0]:g}{where}, and must sum to 1.")
    return sharing_the_rest(stated, rates)


def sharing_the_rest(stated: Array, rates: Array) -> Array:
    """Classes whose probability is NaN share what is left, by their `rates`."""
    open_rates, total = np.isnan(stated) * rates, np.nansum(stated, axis=1, keepdims=True)
    room = open_rates.sum(1, keepdims=True)
    shared = np.maximum(1 - total, 0) * open_rates / np.where(room > 0, room, 1)
    return np.asarray(np.nan_to_num(stated) + shared)


def _with_known(table: pd.DataFrame, classes: Index, factors: Array, known: PerRow) -> Array:
    """A known label replaces its target's prior, even one that had ruled it out."""
    labels = per_row(table, known, "known labels")
    codes, names = pd.factorize(labels.where(~is_unlabelled(labels, classes)))
    factors = np.broadcast_to(factors, (len(table), len(classes))).copy()
    for code, name in enumerate(names):
        try:
            factors[codes == code] = np.eye(len(classes))[class_number(classes, name)]
        except InputError as error:
            where = cell(table, labels.name, codes == code)
            raise InputError(
                f"{where} is no known label. {error} Leave unknown ones blank."
            ) from None
    return factors
