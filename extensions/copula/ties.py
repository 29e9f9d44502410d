"""From each target's class probabilities to its subject's configurations, by the copula."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...data.arrays import Array, Batch, chunks, log_sum_exp
from ...data.errors import InputError, listing
from ...inference._subsets import all_configurations
from ...inference.configurations import Configurations, Query, reweighted
from ...models.kernels import Independent
from . import latent
from .dependence import Dependence
from .latent import Given, Link

MOST_TABULATED = 4096  # configurations of a subject
DRAWS = 4096
MOST_DRAWN_CELLS = 1 << 25
MOST_RAKES = 300
MOST_MOVES = 12  # toward the most probable configuration
RUNNERS_UP = 39
MOST_REWEIGHED = 100  # targets of a subject whose runners-up are each weighed anew


@dataclass(frozen=True)
class Ties:
    link: Link
    dependence: Dependence
    rates: Array  # of the classes in training

    @staticmethod
    def none(rates: Array) -> Ties:
        return Ties(Link.ordered(np.arange(len(rates))), Dependence(Independent(), {}), rates)

    def can_enumerate(self, query: Query, batch: Batch) -> bool:
        return query.can_list(batch) and query.count(batch) <= MOST_TABULATED

    def configurations(self, query: Query, batch: Batch, scores: Array, x: Array) -> Configurations:
        """For targets with these `scores` and columns, as (subjects, targets, ...).

        A prior by target acts on its scores, and a known label on the other targets' z.
        """
        factors, function = query.prior.of_targets(batch.rows), query.prior.function
        known = np.where(np.isfinite(factors).sum(-1) == 1, factors.argmax(-1), -1)
        ratios = factors - np.log(self.rates)
        is_plain = (known >= 0)[..., None] | (function is not None)
        logs = np.log(scores) + np.where(is_plain, 0, ratios)
        totals = log_sum_exp(logs)
        subjects = _Subjects(self, query, batch, np.exp(logs - totals[..., None]), x, known)
        of_known = np.where(known >= 0, ratios.max(-1), 0)
        found = Configurations.unlisted(
            batch,
            subjects.marginals,
            subjects.error,
            log_evidence=(totals + of_known).sum(1) + subjects.log_probability,
            exact=self.can_enumerate(query, batch),
        )
        if not query.needs_list and function is None:
            return found
        found = subjects.tabulated(found) if found.exact else subjects.drawn(found)
        if function is None:
            return found
        # The function takes the place of the rates, which the scores have in them.
        replaced = (known < 0) @ np.log(self.rates)[found.labels].T
        log_factors = query.prior.of_function(found.labels) - replaced
        return reweighted(query, found, log_factors, None if found.exact else subjects.draws)


@dataclass(frozen=True)
class _Subjects:
    """A batch, with its probabilities `p` before any `known` label is seen."""

    ties: Ties
    query: Query
    batch: Batch
    p: Array
    x: Array
    known: Array  # (subjects, targets): class numbers, or -1

    @cached_property
    def marginals(self) -> Array:
        if (self.known < 0).all():
            return self.p
        found = self._probabilities(self._given_known)
        found = np.where(self.known[..., None] < 0, found, np.eye(found.shape[-1])[self.known])
        return np.where(self.known.max(1)[:, None, None] < 0, self.p, found)

    @property
    def error(self) -> Array:
        if (self.known < 0).all():
            return np.zeros(self.known.shape)
        return np.asarray(np.max([z.error for z in self._given_known], axis=0) * (self.known < 0))

    @property
    def log_probability(self) -> Array:
        """Of the known labels."""
        if (self.known < 0).all():
            return np.zeros(len(self.p))
        return np.asarray(sum(z.log_probability for z in self._given_known))

    @property
    def draws(self) -> int:
        return int(np.clip(DRAWS * self.query.effort, 256, MOST_DRAWN_CELLS // self.known.size))

    def tabulated(self, found: Configurations) -> Configurations:
        (count, n, k), link = self.p.shape, self.ties.link
        labels, weights = all_configurations(n, k), np.ones((count, k**n))
        # In an order that is not the table's, since the last digits depend on it.
        order = np.lexsort(np.concatenate([self.x, self.p.round(9)], -1).transpose(2, 0, 1))
        for run in chunks(count, cells_each=k**n * latent.SOBOL_POINTS, budget=1 << 18):
            own, each = order[run], np.arange(count)[run, None]
            psi = self._psi[each[..., None], own[:, :, None], own[:, None]]
            for edges, intervals in zip(self._edges, link.intervals, strict=True):
                table = latent.table(edges[each, own], psi).reshape(-1, *[link.count] * n)
                for axis in range(1, n + 1) if (intervals < 0).any() else ():
                    table = np.concatenate([table, table.sum(axis, keepdims=True)], axis)
                cells = intervals[labels[:, own]].transpose(2, 1, 0)
                weights[run] *= table[np.arange(len(own))[:, None], *cells]
        return replace(found, labels=labels, weights=_raked(weights + 1e-30, self.marginals))

    def drawn(self, found: Configurations) -> Configurations:
        """Independent draws of one subject."""
        link, free = self.ties.link, np.flatnonzero(self.known[0] < 0)
        count, rng = self.draws, np.random.default_rng(self.query.seed)
        edges, intervals = latent.edges_of(link.shares(self.marginals[0, free])), []
        for number, own in enumerate(edges):
            z = rng.standard_normal((count, len(free)))
            if self.ties.dependence.kernel.correlates:
                covariance = self._given_known[number].covariance[0][np.ix_(free, free)]
                z = z @ np.linalg.cholesky(covariance).T / np.sqrt(np.diag(covariance))
            intervals.append(sum(z > edge for edge in own.T[1:-1]))
        labels = np.tile(self.known[0].astype(np.int8), (count, 1))
        labels[:, free] = link.classes(np.array(intervals))
        distinct, counts = np.unique(labels.view(f"V{labels.shape[1]}"), return_counts=True)
        # A copy, which will not keep Psi in memory for a question that may never come.
        return replace(
            found,
            labels=distinct.view(np.int8).reshape(len(counts), -1),
            weights=counts[None] / count,
            coverage=1 - (counts == 1).sum() / count,  # Good and Turing's estimate
            find_top=replace(self)._top,
        )

    def _top(self) -> tuple[Array, Array]:
        """Uphill from each target's likeliest class; and what differs from there in one target."""
        best, is_free = self.marginals[0].argmax(1), self.known[0] < 0
        highest, odds = self._around(best)
        moves = len(best)
        for _ in range(MOST_MOVES):
            gains = odds.max(1) * is_free
            if not (moves := min(moves, int((gains > 1).sum()))):
                break
            moved, tried = np.argsort(-gains)[:moves], best.copy()
            tried[moved] = odds[moved].argmax(1)
            if (found := self._around(tried))[0] > highest:
                best, (highest, odds) = tried, found
            else:
                moves //= 2
        odds = odds * is_free[:, None] * (1 - np.eye(odds.shape[1])[best])
        targets, classes = np.unravel_index(np.argsort(-odds, None)[:RUNNERS_UP], odds.shape)
        near = np.where(np.arange(len(best)) == targets[:, None], classes[:, None], best)
        ratios = odds[targets, classes]
        labels = np.vstack([best, near[ratios > 0]]).astype(np.int8)
        logs = highest + np.log(np.r_[1, ratios[ratios > 0]])
        if len(best) <= MOST_REWEIGHED:  # the odds are rough where ties are strong
            logs = sum(z.log_probability for z in self._given(labels))
        return labels, np.exp(logs - self.log_probability[0])[None].clip(1e-300)

    def _around(self, labels: Array) -> tuple[float, Array]:
        """A configuration's log probability, and the factor on it if one target changes class."""
        found = self._given(labels[None])
        chances = self._probabilities(found)[0]
        odds = chances / chances[np.arange(len(labels)), labels, None].clip(1e-300)
        return float(sum(z.log_probability[0] for z in found)), odds

    @cached_property
    def _edges(self) -> Array:
        return latent.edges_of(self.ties.link.shares(self.p))

    @cached_property
    def _psi(self) -> Array:
        dependence = self.ties.dependence
        psi = dependence.matrices(self.x, self.query.targets.coords[self.batch.rows])
        try:
            np.linalg.cholesky(psi)
        except np.linalg.LinAlgError:
            raise InputError(
                f"The kernel {dependence.kernel} gives no valid correlation among the targets of "
                f"subject {listing(self.query.targets.subject_ids[self.batch.groups])}. Use "
                "another, such as the exponential."
            ) from None
        return psi

    @cached_property
    def _given_known(self) -> list[Given]:
        return self._given(self.known)

    def _given(self, labels: Array) -> list[Given]:
        """For labels of each subject, or for several sets of labels of one."""
        each = np.arange(len(labels)) % len(self.p)
        psi = self._psi if len(labels) == len(self.p) else self._psi[each]
        return [
            latent.given(edges[each], psi, np.where(labels < 0, -1, intervals[labels]))
            for edges, intervals in zip(self._edges, self.ties.link.intervals, strict=True)
        ]

    def _probabilities(self, given: list[Given]) -> Array:
        found = self.ties.link.probabilities(np.array([z.shares for z in given])) * (self.p > 0)
        return np.asarray(found / found.sum(-1, keepdims=True))


def _raked(weights: Array, marginals: Array) -> Array:
    """(subjects, configurations), scaled target by target until they have these marginals."""
    count, n, k = marginals.shape
    weights, pending = weights.copy(), np.arange(count)
    for _ in range(MOST_RAKES):
        own, gaps = weights[pending], np.zeros(len(pending))
        for j, wanted in enumerate(marginals[pending].swapaxes(0, 1)):
            split = own.reshape(len(own), k**j, k, k ** (n - j - 1))
            found = np.einsum("sakb->sk", split)
            gaps = np.maximum(gaps, np.abs(found - wanted).max(1))
            split *= (wanted / found.clip(1e-300))[:, None, :, None]
        weights[pending] = own
        if not len(pending := pending[gaps > 1e-10]):
            break
    return weights
