"""Priors on configurations that are learned from the training labels.

Each is the product of the class rates over targets, times a factor that makes the targets depend on
one another. The formulas serve NumPy and PyTensor.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from types import ModuleType
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import digamma, gammaln

from ..data.arrays import Array, Batch, Tensor
from ..data.cohort import Cohort, Targets
from ..inference._subsets import all_configurations, class_subsets
from ..inference.draws import Draws, Sampling
from ..inference.empirical import maximise
from ..inference.fit import Fit, summarise_draws, summarise_estimates
from ..inference.label_prior import LabelModel, PriorTerms
from ..models.kernels import Independent
from ..models.priors import LogNormal, Parameters, Prior, Uniform, Values

# Targets of a subject. `Even` takes their square, and an even count of more says little of each.
MOST_EVEN = 500

Statistics = dict[str, Tensor]


class Edges(NamedTuple):
    """Pairs of targets, as places in their subject, and the log ratio if both have a class."""

    ends: Array  # (subjects, edges, 2)
    log_ratios: Array  # (subjects, edges, classes)


@dataclass(frozen=True)
class LearnedLabels(LabelModel):
    """Its factor is by the count of each class, by the agreement of neighbours, or both."""

    rates: Tensor  # of the classes in training

    parameters: ClassVar[tuple[str, ...]] = ()  # the fields that are estimated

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

    def by_count(self, counts: Tensor, xp: ModuleType) -> Tensor:
        """The log factor (classes, counts) for a class that has 0, 1, 2, ... targets."""
        return np.zeros((len(self.rates), len(counts)))

    def edges(self, positions: Array) -> Edges:
        """For subjects of one size, at their `Targets.positions`."""
        return Edges(
            np.empty((len(positions), 0, 2), int), np.empty((len(positions), 0, len(self.rates)))
        )

    def log_factors(self, targets: Targets, batch: Batch) -> Array:
        n, n_classes = batch.rows.shape[1], len(self.rates)
        counts = np.bitwise_count(class_subsets(n, n_classes))
        total = np.take_along_axis(self.by_count(np.arange(n + 1.0), np), counts, 1).sum(0)[:, None]
        labels, edges = all_configurations(n, n_classes), self.edges(targets.positions[batch.rows])
        for (one, other), ratios in zip(*(part.transpose(1, 2, 0) for part in edges), strict=True):
            own = labels[:, one]
            total = total + (own == labels[:, other]) * np.take_along_axis(ratios, own, 0)
        return np.asarray(total)

    def terms(self, positions: Array, n_classes: int) -> PriorTerms:
        n, (ends, log_ratios) = len(positions), self.edges(positions[None])
        targets, neighbours = ends[0].ravel(), ends[0, :, ::-1].ravel()
        order = np.argsort(targets, kind="stable")
        return PriorTerms(
            np.ascontiguousarray(self.by_count(np.arange(n + 1.0), np)),
            np.searchsorted(targets[order], np.arange(n + 1)),
            neighbours[order],
            log_ratios[0, order // 2],
        )


class CountModel(LearnedLabels, ABC):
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
    def log_totals(self, counts: Tensor, xp: ModuleType) -> Tensor:
        """For subjects of each size, the log of the sum over their configurations."""

    def log_likelihood(self, statistics: Statistics, xp: ModuleType) -> Tensor:
        given = statistics["counts"], xp
        own = (statistics["subjects_by_count"] * self.by_count(*given)).sum()
        return own - (statistics["subjects_by_size"] * self.log_totals(*given)).sum()


@dataclass(frozen=True)
class Clustered(CountModel):
    """Dirichlet-multinomial: each subject has its own rates, of concentration 1 / clustering."""

    clustering: Tensor

    parameters = ("clustering",)

    @staticmethod
    def priors(statistics: Statistics) -> dict[str, Prior]:
        return {"clustering": LogNormal(-1.5, 2)}

    def by_count(self, counts: Tensor, xp: ModuleType) -> Tensor:
        return xp.cumsum(
            xp.log1p(self.clustering * xp.maximum(counts - 1, 0) / self.rates[:, None]), 1
        )

    def log_totals(self, counts: Tensor, xp: ModuleType) -> Tensor:
        return replace(self, rates=np.ones(1)).by_count(counts, xp)[0]


@dataclass(frozen=True)
class Even(CountModel):
    """A class with k targets has the factor (exp(slope k) / k!)^evenness (Conway and Maxwell).

    The slopes put each factor's mode at the class's mean count, which leaves the rates as they are.
    """

    evenness: Tensor
    slopes: Tensor

    parameters = ("evenness",)

    @staticmethod
    def priors(statistics: Statistics) -> dict[str, Prior]:
        return {"evenness": LogNormal(0, 1.5)}

    def by_count(self, counts: Tensor, xp: ModuleType) -> Tensor:
        return self.evenness * (counts * self.slopes[:, None] - _log_factorials(counts, xp))

    def log_totals(self, counts: Tensor, xp: ModuleType) -> Tensor:
        terms = counts * xp.log(self.rates)[:, None] - _log_factorials(counts, xp)
        terms = terms + self.by_count(counts, xp)
        rest = (counts[:, None] - counts).astype("int64")
        total = terms[0]
        n_classes = len(self.rates) if xp is np else self.rates.type.shape[0]
        for c in range(1, n_classes):  # convolutions
            ways = xp.where(rest >= 0, total[xp.maximum(rest, 0)] + terms[c], -1e30)
            top = ways.max(1)
            total = top + xp.log(xp.exp(ways - top[:, None]).sum(1))
        return total + _log_factorials(counts, xp)


@dataclass(frozen=True)
class Neighbours(LearnedLabels):
    """A Markov chain along each subject's minimum spanning tree.

    A target copies its neighbour's class with probability sharing x exp(-distance / reach), and
    otherwise draws its own from the rates. The chain is reversible, so the tree needs no root.
    """

    sharing: Tensor
    reach: Tensor

    parameters = ("sharing", "reach")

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
        return {
            "rates": cohort.class_rates,
            "lengths": np.concatenate(lengths),
            "odds": np.concatenate(odds),
        }

    def log_likelihood(self, statistics: Statistics, xp: ModuleType) -> Tensor:
        return xp.log1p(self._copying(statistics["lengths"], xp) * (statistics["odds"] - 1)).sum()

    def edges(self, positions: Array) -> Edges:
        ends, lengths = spanning_trees(positions)
        copying = self._copying(lengths, np)[..., None]
        return Edges(ends, np.log1p(copying / (1 - copying) / self.rates))

    def _copying(self, lengths: Tensor, xp: ModuleType) -> Tensor:
        return self.sharing * xp.exp(-lengths / self.reach)


def estimate_label_model(cohort: Cohort, name: str) -> LearnedLabels:
    """The model of "counts" or of "neighbours", at the mode of its posterior."""
    kind = _kind(name, cohort)
    statistics = kind.statistics(cohort)
    priors = kind.priors(statistics)
    parameters = Parameters(dict.fromkeys(priors, ()), tuple(priors.values()))

    def log_posterior(points: Array) -> Array:
        models = (kind.of(parameters.values(point), statistics) for point in points)
        log_likelihoods = [model.log_likelihood(statistics, np) for model in models]
        return np.asarray(log_likelihoods + parameters.log_prior(points))

    best = parameters.values(maximise(log_posterior, parameters.centre))
    return kind.of({name: float(value) for name, value in best.items()}, statistics)


def with_label_model(
    fit: Fit, name: str, sampling: Sampling, rng: np.random.Generator, *, by_nuts: bool
) -> Fit:
    """Prediction takes the posterior's mode or, after NUTS, its median."""
    cohort = fit.cohort
    if by_nuts:
        model, draws = _sample(_kind(name, cohort), cohort, sampling, rng)
        rows = summarise_draws(draws, cohort, Independent(), model.parameters)
    else:
        model = estimate_label_model(cohort, name)
        values = {name: getattr(model, name) for name in model.parameters}
        draws = Draws.constant(sampling, values)
        rows = summarise_estimates(values, cohort, Independent())
    variables = {name: v[:, :: fit.draws.spacing] for name, v in draws.variables.items()}
    return replace(
        fit.with_rows(rows),
        posterior=replace(fit.posterior, label_model=model),
        draws=replace(fit.draws, variables=fit.draws.variables | variables),
    )


def _kind(name: str, cohort: Cohort) -> type[LearnedLabels]:
    """Counts are clustered if they vary more than a multinomial's, by Pearson's statistic."""
    if name == "neighbours":
        return Neighbours
    if cohort.block_sizes.sum(1).max() > MOST_EVEN:
        return Clustered
    expected = np.outer(cohort.block_sizes.sum(1), cohort.class_rates)
    pearson = ((cohort.block_sizes - expected) ** 2 / expected).sum()
    return Clustered if pearson >= (cohort.n_subjects - 1) * (cohort.n_classes - 1) else Even


def _sample(
    kind: type[LearnedLabels], cohort: Cohort, sampling: Sampling, rng: np.random.Generator
) -> tuple[LearnedLabels, Draws]:
    import pymc as pm
    import pytensor.tensor as pt

    from ..inference.nuts import sample
    from ..models._ops import double_precision
    from ..models.pymc_priors import variable_of

    statistics = kind.statistics(cohort)
    with double_precision(), pm.Model() as graph:
        variables = {name: variable_of(name, p) for name, p in kind.priors(statistics).items()}
        data = {name: pm.Data(name, value) for name, value in statistics.items()}
        data["rates"] = pt.specify_shape(data["rates"], cohort.n_classes)
        pm.Potential("labels", kind.of(variables, data).log_likelihood(data, pt))
    draws = sample(graph, list(variables), sampling, rng)
    medians = {name: float(np.median(drawn)) for name, drawn in draws.variables.items()}
    return kind.of(medians, statistics), draws


def _log_factorials(counts: Tensor, xp: ModuleType) -> Tensor:
    return (gammaln if xp is np else xp.gammaln)(counts + 1)


def spanning_trees(positions: Array) -> tuple[Array, Array]:
    """Minimum spanning trees of subjects at `Targets.positions`, by Prim's method.

    Returns the edges' ends (subjects, targets - 1, 2) and lengths. Ties are broken by position,
    so that on a grid the tree does not depend on the order of the rows.
    """
    count, n, _ = positions.shape
    order = np.lexsort(positions.transpose(2, 0, 1)[::-1])
    coords, each = np.take_along_axis(positions[..., :-1], order[..., None], 1), np.arange(count)
    ends, lengths = np.empty((count, n - 1, 2), int), np.empty((count, n - 1))
    gap, nearest = np.full((count, n), np.inf), np.zeros((count, n), int)
    outside, newest = np.ones((count, n), bool), np.zeros(count, int)
    for edge in range(n - 1):
        outside[each, newest], gap[each, newest] = False, np.inf
        distances = np.linalg.norm(coords - coords[each, newest, None], axis=-1)
        closer = outside & (distances < gap)
        gap, nearest = np.where(closer, distances, gap), np.where(closer, newest[:, None], nearest)
        newest = gap.argmin(1)
        ends[:, edge, 0], ends[:, edge, 1] = order[each, newest], order[each, nearest[each, newest]]
        lengths[:, edge] = gap[each, newest]
    return ends, lengths
