"""From a posterior to the probabilities of a new subject's configurations (eq. 15, 16 and 20).

Densities are averaged over the posterior, multiplied by the prior and normalised. The result is
`paper.configuration_probabilities`, from as few nodes as each subject needs.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..data.arrays import Array, Batch, chunks, in_threads
from ..data.cohort import Targets
from ..models.closed_form import ClosedForm
from .configurations import Configurations, Query
from .label_prior import LabelModel
from .predictive import Predictive, Student
from .quadrature import Rule, compress
from .sampling.sampler import sample_configurations
from .sampling.updates import Updates

# Below this effective share of NUTS's draws, a subject is integrated by quadrature.
LEAST_SHARE = 0.5
FEWEST_DRAWS = 20

# Cells worked on at once: few enough to stay in the processor's cache.
WORKING_CELLS = 1 << 18


@dataclass(frozen=True)
class Posterior:
    """Weighted nodes, in levels of rising accuracy: the `Component` of the paper's model.

    The first levels compress the bulk of the posterior to a few nodes, which serve most subjects.
    The last three are wide: nested rules that reach far into the tails, for an unusual subject.
    """

    nodes: Predictive
    level_of_node: Array
    first_wide: int  # a wide level includes the wide levels before it
    sampled: bool = False  # whether the bulk comes from draws
    tolerance: float = 1e-3  # between two levels; the later one is far more accurate than that
    label_model: LabelModel = LabelModel()

    def can_enumerate(self, query: Query, batch: Batch) -> bool:
        self.nodes.check_sizes(query.targets, batch.groups)
        return self._enumerates(query, batch)

    def configurations(self, query: Query, batch: Batch) -> Configurations:
        if not self._enumerates(query, batch):
            updates = partial(self._updates, query, batch)
            return sample_configurations(updates, query, batch, at_draws=self.is_bare_draws)
        found, error = self.refine(query.targets, batch, query.log_prior(batch, self.label_model))
        n_classes = len(query.prior.classes)
        return Configurations.enumerated(
            batch, n_classes, found.probabilities, found.log_evidence, error
        )

    def refine(self, targets: Targets, batch: Batch, log_prior: Array) -> tuple[Average, Array]:
        """Take each subject through the levels until two in a row agree; also return its error."""
        count = len(batch.groups)
        if len(self.members) == 1:
            found = self._at_level(0, targets, batch, log_prior)
            # The standard error of a probability from n draws is at most 1 / (2 sqrt(n)).
            return found, self.sampled * 0.5 / np.sqrt(found.share * self.nodes.n_nodes)
        result = Average(np.empty(log_prior.shape), np.empty(count), np.empty(count))
        error, converged = np.zeros(count), np.zeros(count, dtype=bool)
        bulk, wide = range(self.first_wide), range(self.first_wide, len(self.members))
        for levels in (bulk, wide):
            pending = np.flatnonzero(~converged)
            for level in levels:
                if not len(pending):
                    break
                where = slice(None) if len(pending) == count else pending  # a slice copies nothing
                new = self._at_level(level, targets, batch.take(where), log_prior[:, where])
                agree = np.zeros(len(pending), dtype=bool)
                if level != levels[0]:
                    agree, error[where] = self._compare(new, result, where)
                if self.is_bare_draws:  # levels also agree if one draw carries them both
                    effective = new.share * len(self.members[level])
                    agree &= effective >= FEWEST_DRAWS
                    floor = np.where(effective < FEWEST_DRAWS, 0.5 / np.sqrt(effective), 0)
                    error[where] = np.maximum(error[where], floor)
                for kept, latest in zip(result, new, strict=True):
                    kept[..., where] = latest
                needs_wide = (self.sampled and level in bulk) & (new.share < LEAST_SHARE)
                converged[pending[agree & ~needs_wide]] = True
                pending = pending[~agree & ~needs_wide]
        return result, error

    def level(self, number: int, subjects: Array | None = None) -> Predictive:
        """The nodes of one level. Only in cross-validation do they depend on the `subjects`."""
        if number not in self._levels:
            self._levels[number] = self.nodes.take(nodes=self.members[number]).normalised()
        return self._levels[number]

    def cells_per_subject(self, number: int) -> int:
        """The memory that `level` takes for each subject."""
        return 0

    @cached_property
    def members(self) -> list[Array]:
        """Which nodes belong to each level."""
        level = self.level_of_node
        return [
            np.flatnonzero((level >= min(number, self.first_wide)) & (level <= number))
            for number in range(level.max() + 1)
        ]

    @property
    def is_bare_draws(self) -> bool:
        """Whether there are only draws, with no closed form to fall back on."""
        return self.sampled and (len(self.members) == 1 or self.first_wide == 0)

    @staticmethod
    def single(nodes: Predictive) -> Posterior:
        """With one level."""
        return Posterior(nodes, np.zeros(nodes.n_nodes, int), 1, sampled=nodes.n_nodes > 1)

    @staticmethod
    def at_point(form: ClosedForm, point: Array) -> Posterior:
        """The closed form at one value of the kernel's parameters."""
        return Posterior.single(_student(form, Rule.of(point[None])))

    @staticmethod
    def of_draws(nodes: Predictive) -> Posterior:
        """For draws in a random order: nested levels, each with four times as many as the last."""
        ends = nodes.n_nodes // 4 ** np.arange(4, -1, -1)
        levels = np.searchsorted(ends[ends >= min(8, ends[-1])], np.arange(ends[-1]), "right")
        return Posterior(nodes, levels, 0, sampled=True, tolerance=4.5e-3)

    @staticmethod
    def of_rules(
        form: ClosedForm, bulk: Rule, wide: Rule, levels: Array, *, sampled: bool
    ) -> Posterior:
        """The closed form at compressions of `bulk`, and then at the `levels` of `wide`."""
        small, size = compress(bulk, form.parameters), form.parameters.size
        if size == 1 and not form.kernel.exchangeable:
            small = [_positive_definite(form, rule) for rule in small]
        of_small = [np.full(len(rule.points), number) for number, rule in enumerate(small)]
        stacked = Rule(*map(np.concatenate, zip(*small, wide, strict=True)))
        return Posterior(
            _student(form, stacked),
            np.concatenate([*of_small, len(small) + levels]),
            len(small),
            sampled,
            tolerance=1e-3 if (size == 1 and form.kernel.exchangeable) or size > 2 else 2e-4,
        )

    def without_draws(self, form: ClosedForm) -> Posterior:
        """The same posterior with its bulk taken from the wide levels, free of NUTS's error."""
        if not self.sampled:
            return self
        nodes, levels = self.level(-1), self.level_of_node[self.members[-1]] - self.first_wide
        wide = Rule(form.parameters.points(nodes.values, nodes.n_nodes), nodes.log_weights[0])
        return Posterior.of_rules(form, wide, wide, levels, sampled=False)

    @cached_property
    def _levels(self) -> dict[int, Predictive]:
        return {}  # filled as subjects need them

    def _enumerates(self, query: Query, batch: Batch) -> bool:
        n = batch.rows.shape[1]
        return query.can_list(batch) and self.nodes.is_quick_to_enumerate(n, query.effort)

    def _at_level(self, number: int, targets: Targets, batch: Batch, log_prior: Array) -> Average:
        runs = chunks(len(batch.groups), cells_each=self.cells_per_subject(number))
        return Average.joined(
            average(
                self.level(number, batch.groups[run]), targets, batch.take(run), log_prior[:, run]
            )
            for run in runs
        )

    def _compare(self, new: Average, last: Average, where: Array | slice) -> tuple[Array, Array]:
        """Whether subjects agree with their `last` level, and the total variation between them."""
        gaps = new.probabilities - last.probabilities[:, where]
        # Draws differ from a quarter of them by root 3 times their own error.
        change = np.abs(gaps, out=gaps).sum(0) / 2 / np.sqrt(3 if self.is_bare_draws else 1)
        same_evidence = np.abs(new.log_evidence - last.log_evidence[where]) < 0.05
        return same_evidence & (change < self.tolerance), change

    def _updates(self, query: Query, batch: Batch) -> Updates:
        rows, n_classes = batch.rows[0], len(query.prior.classes)
        terms = self.label_model.terms(query.targets.positions[rows], n_classes)
        return self.level(-1, batch.groups).updates(query.targets, rows, terms)


class Average(NamedTuple):
    """What one level of nodes gives."""

    probabilities: Array  # (configurations, subjects)
    log_evidence: Array  # (subjects,): the density of the subject's features
    share: Array  # (subjects,): the effective share of the nodes, once the subject reweights them

    @staticmethod
    def joined(parts: Iterable[Average]) -> Average:
        first, *rest = parts
        fields = zip(first, *rest, strict=True)
        return Average(*(np.concatenate(field, axis=-1) for field in fields)) if rest else first


def average(predictive: Predictive, targets: Targets, batch: Batch, log_prior: Array) -> Average:
    """Eq. 16 and 20 for all configurations, given their `log_prior` (configurations, subjects)."""
    each = max(len(log_prior), predictive.cells_each(batch.rows.shape[1]))
    runs = chunks(len(batch.groups), cells_each=each * predictive.n_nodes, budget=WORKING_CELLS)
    return Average.joined(
        _average(predictive.take(run), targets, batch.take(run), log_prior[:, run], each)
        for run in runs
    )


def _average(
    predictive: Predictive, targets: Targets, batch: Batch, log_prior: Array, cells_each: int
) -> Average:
    """A few nodes at a time, with a running log unit that keeps the exponentials in range."""

    def at_nodes(run: slice) -> tuple[Array, Array, Array]:
        """Prior x density x weight, summed over nodes and over configurations, and its log unit."""
        nodes = predictive.take(nodes=run)
        joint = nodes.log_densities(targets, batch)
        joint += log_prior[:, None]
        unit = np.maximum((joint.max(0) + nodes.log_weights.T).max(0), -np.finfo(float).max)
        joint += nodes.log_weights.T - unit
        np.exp(joint, out=joint)
        return joint.sum(1), joint.sum(0), unit

    each = cells_each * len(batch.groups)
    runs = list(chunks(predictive.n_nodes, cells_each=each, budget=WORKING_CELLS))
    parts = in_threads(at_nodes, runs) if each > 2 * WORKING_CELLS else map(at_nodes, runs)
    total, first, shift = next(parts)
    by_node = [(first, shift)]
    for weights, masses, unit in parts:  # eq. 15, as the sum of eq. 16
        highest = np.maximum(shift, unit)
        total *= np.exp(shift - highest)
        total += np.multiply(weights, np.exp(unit - highest), out=weights)
        shift = highest
        by_node.append((masses, unit))
    mass = total.sum(0)
    # The nodes' weights once the subject is seen; the further they move, the fewer count.
    reweighted = np.concatenate([masses * np.exp(unit - shift) for masses, unit in by_node]) / mass
    second_moment = (reweighted**2 * np.exp(np.minimum(-predictive.log_weights.T, 600))).sum(0)
    total /= mass  # eq. 20
    return Average(total, np.log(mass) + shift, 1 / second_moment)


def _student(form: ClosedForm, rule: Rule) -> Student:
    values = form.parameters.values(rule.points)
    given = form.conditional(values)
    return Student.of(form.kernel, values, rule.log_weights, given, form.cohort.n_slopes)


def _positive_definite(form: ClosedForm, rule: Rule) -> Rule:
    """Gauss nodes are new points, and the outermost may lie where Psi is singular."""
    valid = np.isfinite(form.log_posterior(rule.points))
    return Rule.of(rule.points[valid], rule.log_weights[valid])
