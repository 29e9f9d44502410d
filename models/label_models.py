"""Priors on configurations that are learned from the training labels.

Each is the product of the class rates over targets, times a factor that ties the targets together.
The formulas serve NumPy and PyTensor.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np
from scipy.special import digamma, gammaln

from ..data.arrays import Array, Tensor
from ..data.cohort import Cohort
from .priors import LogNormal, Prior, Uniform, Values
from .trees import spanning_trees

Statistics = dict[str, Tensor]


class Edges(NamedTuple):
    """Pairs of targets, as places in their subject, and the log gain if both have a class."""

    ends: Array  # (subjects, edges, 2)
    gains: Array  # (subjects, edges, classes)


@dataclass(frozen=True)
class LabelModel:
    """The paper's prior, which ties nothing."""

    @staticmethod
    def priors(statistics: Statistics) -> dict[str, Prior]:
        return {}

    @staticmethod
    def statistics(cohort: Cohort) -> Statistics:
        """What `log_likelihood` needs of the labels."""
        return {}

    @classmethod
    def of(cls, values: Values, statistics: Statistics) -> Self:
        """At values of the parameters. Any other field is the statistic of its name."""
        given = {**statistics, **values}
        return cls(**{field.name: given[field.name] for field in fields(cls)})

    def log_likelihood(self, statistics: Statistics, xp: ModuleType) -> Tensor:
        """Of the training labels, beyond that of the rates."""
        return 0.0

    def by_count(self, rates: Array, counts: Tensor, xp: ModuleType) -> Tensor:
        """The log factor (classes, counts) for a class that has 0, 1, 2, ... targets."""
        return np.zeros((len(rates), len(counts)))

    def edges(self, rates: Array, positions: Array) -> Edges:
        """For subjects of one size, at their `Targets.positions`."""
        return Edges(
            np.empty((len(positions), 0, 2), int), np.empty((len(positions), 0, len(rates)))
        )


class CountModel(LabelModel, ABC):
    @staticmethod
    def statistics(cohort: Cohort) -> Statistics:
        sizes = np.bincount(np.bincount(cohort.subjects)).astype(float)
        seen = [np.bincount(own, minlength=len(sizes)) for own in cohort.block_sizes.T]
        return {
            "rates": cohort.class_rates,
            "slopes": digamma(cohort.class_counts / cohort.n_subjects + 1),
            "counts": np.arange(len(sizes), dtype=float),
            "subjects_by_size": sizes,
            "subjects_by_count": np.array(seen, dtype=float),
        }

    @abstractmethod
    def log_totals(self, rates: Tensor, counts: Tensor, xp: ModuleType) -> Tensor:
        """For subjects of each size, the log of the sum over their configurations."""

    def log_likelihood(self, statistics: Statistics, xp: ModuleType) -> Tensor:
        given = statistics["rates"], statistics["counts"], xp
        own = (statistics["subjects_by_count"] * self.by_count(*given)).sum()
        return own - (statistics["subjects_by_size"] * self.log_totals(*given)).sum()


@dataclass(frozen=True)
class Clustered(CountModel):
    """Dirichlet-multinomial: each subject has its own rates, of concentration 1 / clustering."""

    clustering: Tensor

    @staticmethod
    def priors(statistics: Statistics) -> dict[str, Prior]:
        return {"clustering": LogNormal(-1.5, 2)}

    def by_count(self, rates: Tensor, counts: Tensor, xp: ModuleType) -> Tensor:
        return xp.cumsum(xp.log1p(self.clustering * xp.maximum(counts - 1, 0) / rates[:, None]), 1)

    def log_totals(self, rates: Tensor, counts: Tensor, xp: ModuleType) -> Tensor:
        return self.by_count(np.ones(1), counts, xp)[0]


@dataclass(frozen=True)
class Even(CountModel):
    """A class with k targets has the factor (exp(slope k) / k!)^evenness (Conway and Maxwell).

    The slopes put each factor's peak at the class's mean count, which leaves the rates as they are.
    """

    evenness: Tensor
    slopes: Tensor

    @staticmethod
    def priors(statistics: Statistics) -> dict[str, Prior]:
        return {"evenness": LogNormal(0, 1.5)}

    def by_count(self, rates: Tensor, counts: Tensor, xp: ModuleType) -> Tensor:
        return self.evenness * (counts * self.slopes[:, None] - _log_factorials(counts, xp))

    def log_totals(self, rates: Tensor, counts: Tensor, xp: ModuleType) -> Tensor:
        terms = counts * xp.log(rates)[:, None] - _log_factorials(counts, xp)
        terms = terms + self.by_count(rates, counts, xp)
        rest = (counts[:, None] - counts).astype("int64")
        total = terms[0]
        for c in range(1, len(rates) if xp is np else rates.type.shape[0]):  # convolutions
            ways = xp.where(rest >= 0, total[xp.maximum(rest, 0)] + terms[c], -1e30)
            top = ways.max(1)
            total = top + xp.log(xp.exp(ways - top[:, None]).sum(1))
        return total + _log_factorials(counts, xp)


@dataclass(frozen=True)
class Neighbours(LabelModel):
    """A Markov chain along each subject's minimum spanning tree.

    A target copies its neighbour's class with probability sharing x exp(-distance / reach), and
    otherwise draws its own from the rates. The chain is reversible, so the tree needs no root.
    """

    sharing: Tensor
    reach: Tensor

    @staticmethod
    def priors(statistics: Statistics) -> dict[str, Prior]:
        apart = statistics["lengths"][statistics["lengths"] > 0]
        typical = float(np.median(apart)) if len(apart) else 1.0
        return {"sharing": Uniform(0, 1), "reach": LogNormal(float(np.log(3 * typical)), 1.5)}

    @staticmethod
    def statistics(cohort: Cohort) -> Statistics:
        lengths, odds = [], []
        for _, rows in cohort.by_size:
            ends, length = spanning_trees(cohort.positions[rows])
            first, second = (np.take_along_axis(cohort.labels[rows], e, 1) for e in ends.T.mT)
            lengths.append(length.ravel())
            odds.append(((first == second) / cohort.class_rates[first]).ravel())
        return {"lengths": np.concatenate(lengths), "odds": np.concatenate(odds)}

    def log_likelihood(self, statistics: Statistics, xp: ModuleType) -> Tensor:
        return xp.log1p(self._copying(statistics["lengths"], xp) * (statistics["odds"] - 1)).sum()

    def edges(self, rates: Array, positions: Array) -> Edges:
        ends, lengths = spanning_trees(positions)
        copying = self._copying(lengths, np)[..., None]
        return Edges(ends, np.log1p(copying / (1 - copying) / rates))

    def _copying(self, lengths: Tensor, xp: ModuleType) -> Tensor:
        return self.sharing * xp.exp(-lengths / self.reach)


@dataclass(frozen=True)
class AnyComposition(LabelModel):
    """For rates that a study's design set, and that new subjects need not follow.

    k correlated targets are worth fewer independent ones, so the rate to the k-th power would
    overrule their features, and a subject of one class would lose its odd target to another.
    """

    correlation: float

    def by_count(self, rates: Array, counts: Tensor, xp: ModuleType) -> Tensor:
        shared = self.correlation * xp.maximum(counts - 1, 0)
        surplus = counts - counts / (1 + shared)
        return xp.cumsum(xp.log1p(shared / 2)) - surplus * np.log(len(rates) * rates)[:, None]


LABEL_MODELS: dict[str, type[LabelModel]] = {
    kind.__name__: kind for kind in (LabelModel, Clustered, Even, Neighbours, AnyComposition)
}


def label_model_for(name: str, cohort: Cohort) -> type[LabelModel]:
    """Counts are clustered if they vary more than a multinomial's, by Pearson's statistic."""
    if name != "counts":
        return Neighbours if name == "neighbours" else LabelModel
    expected = np.outer(cohort.block_sizes.sum(1), cohort.class_rates)
    pearson = ((cohort.block_sizes - expected) ** 2 / expected).sum()
    return Clustered if pearson >= (cohort.n_subjects - 1) * (cohort.n_classes - 1) else Even


def _log_factorials(counts: Tensor, xp: ModuleType) -> Tensor:
    return (gammaln if xp is np else xp.gammaln)(counts + 1)
