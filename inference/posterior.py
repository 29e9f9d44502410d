"""What prediction needs of a fit: a ladder of ever more thorough mixtures over the parameters."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.arrays import Array, Batch, chunks, log_sum_exp
from ..data.cohort import Targets
from ..models.closed_form import ClosedForm
from .enumeration import Weighed, weigh
from .predictive import Predictive
from .rules import Rule, compress
from .separable import Student

# Below this effective share of NUTS's draws, a subject is integrated by quadrature.
LEAST_SHARE = 0.5
FEWEST_DRAWS = 20


@dataclass(frozen=True)
class Posterior:
    """Nodes, arranged in rungs.

    The first rungs compress the bulk of the posterior to a few nodes, which serve most subjects.
    The last three are nested rules that reach far into its tails, for subjects that pull it there.
    A subject climbs until two rungs in a row agree.
    """

    nodes: Predictive
    rung_of_node: Array
    first_wide: int  # a wide rung includes the wide rungs before it
    sampled: bool = False  # whether the bulk comes from draws
    tolerance: float = 1e-3  # between two rungs; the later one is far more accurate than that

    @staticmethod
    def at_point(form: ClosedForm, point: Array) -> "Posterior":
        return Posterior.single(_student(form, Rule.of(point[None])))

    @staticmethod
    def single(nodes: Predictive) -> "Posterior":
        return Posterior(nodes, np.zeros(nodes.n_nodes, int), 1, sampled=nodes.n_nodes > 1)

    @staticmethod
    def of_draws(nodes: Predictive) -> "Posterior":
        """For draws in a random order: nested rungs, each with four times as many as the last."""
        ends = nodes.n_nodes // 4 ** np.arange(4, -1, -1)
        rungs = np.searchsorted(ends[ends >= min(8, ends[-1])], np.arange(ends[-1]), "right")
        return Posterior(nodes, rungs, 0, sampled=True, tolerance=4.5e-3)

    @staticmethod
    def of(
        form: ClosedForm, bulk: Rule, wide: Rule, levels: Array, *, sampled: bool
    ) -> "Posterior":
        small = compress(bulk, form.parameters)
        if not form.kernel.exchangeable and form.parameters.size == 1:
            small = [_positive_definite(form, rule) for rule in small]
        rungs = [np.full(len(rule.points), number) for number, rule in enumerate(small)]
        stacked = Rule(*map(np.concatenate, zip(*small, wide, strict=True)))
        smooth = form.parameters.size == 1 and form.kernel.exchangeable
        return Posterior(
            _student(form, stacked),
            np.concatenate([*rungs, len(small) + levels]),
            len(small),
            sampled,
            tolerance=1e-3 if smooth or form.parameters.size > 2 else 2e-4,
        )

    @cached_property
    def members(self) -> list[Array]:
        """The nodes of each rung."""
        rung = self.rung_of_node
        return [
            np.flatnonzero((rung >= min(number, self.first_wide)) & (rung <= number))
            for number in range(rung.max() + 1)
        ]

    @cached_property
    def _rungs(self) -> dict[int, Predictive]:
        return {}  # filled as subjects climb

    @property
    def is_bare_draws(self) -> bool:
        """Whether there are only draws, with no closed form to fall back on."""
        return self.sampled and (len(self.members) == 1 or self.first_wide == 0)

    def without_draws(self, form: ClosedForm) -> "Posterior":
        """The same posterior with its bulk taken from the wide rungs, free of NUTS's error."""
        if not self.sampled:
            return self
        nodes = self.rung(-1, np.arange(0))
        levels = self.rung_of_node[self.members[-1]] - self.first_wide
        wide = Rule(form.parameters.points(nodes.values, nodes.n_nodes), nodes.log_weights[0])
        return Posterior.of(form, wide, wide, levels, sampled=False)

    def cells_per_subject(self, number: int) -> int:
        """The memory that `rung` takes for each subject."""
        return 0

    def rung(self, number: int, subjects: Array) -> Predictive:
        """The mixture of one rung, for these subjects of the table being predicted."""
        if number not in self._rungs:
            self._rungs[number] = normalised(self.nodes.take(nodes=self.members[number]))
        return self._rungs[number]

    def settle(self, targets: Targets, batch: Batch, log_prior: Array) -> tuple[Weighed, Array]:
        """Each subject's configuration probabilities, with their numerical error."""
        count = len(batch.groups)
        if len(self.members) == 1:
            weighed = self._weigh(0, targets, batch, log_prior)
            # The standard error of a probability from n draws is at most 1 / (2 sqrt(n)).
            return weighed, self.sampled * 0.5 / np.sqrt(weighed.share * self.nodes.n_nodes)
        result = Weighed(np.empty(log_prior.shape), np.empty(count), np.empty(count))
        error, unsettled = np.zeros(count), np.ones(count, dtype=bool)
        bulk, wide = range(self.first_wide), range(self.first_wide, len(self.members))
        for numbers in (bulk, wide):
            which = np.flatnonzero(unsettled)
            for number in numbers:
                if not len(which):
                    break
                where = slice(None) if len(which) == count else which  # a slice copies nothing
                new = self._weigh(number, targets, batch.take(where), log_prior[:, where])
                agree = np.zeros(len(which), dtype=bool)
                if number != numbers[0]:
                    gaps = new.probabilities - result.probabilities[:, where]
                    change = np.abs(gaps, out=gaps).sum(0) / 2
                    # Draws differ from a quarter of them by root 3 times their own error.
                    error[where] = change = change / np.sqrt(3 if self.is_bare_draws else 1)
                    agree = np.abs(new.log_evidence - result.log_evidence[where]) < 0.05
                    agree &= change < self.tolerance
                ill_served = (self.sampled and number in bulk) & (new.share < LEAST_SHARE)
                if self.is_bare_draws:  # rungs also agree if one draw carries them both
                    effective = new.share * len(self.members[number])
                    agree &= effective >= FEWEST_DRAWS
                    floor = np.where(effective < FEWEST_DRAWS, 0.5 / np.sqrt(effective), 0)
                    error[where] = np.maximum(error[where], floor)
                for kept, found in zip(result, new, strict=True):
                    kept[..., where] = found
                unsettled[which[agree & ~ill_served]] = False
                which = which[~agree & ~ill_served]
        return result, error

    def _weigh(self, number: int, targets: Targets, batch: Batch, log_prior: Array) -> Weighed:
        runs = chunks(len(batch.groups), cells_each=self.cells_per_subject(number))
        return Weighed.joined(
            weigh(self.rung(number, batch.groups[run]), targets, batch.take(run), log_prior[:, run])
            for run in runs
        )


def normalised(nodes: Predictive) -> Predictive:
    return replace(nodes, log_weights=nodes.log_weights - log_sum_exp(nodes.log_weights)[:, None])


def _student(form: ClosedForm, rule: Rule) -> Student:
    values = form.parameters.values(rule.points)
    return Student.of(form.kernel, values, rule.log_weights, form.conditional(values))


def _positive_definite(form: ClosedForm, rule: Rule) -> Rule:
    """Gauss nodes are new points, and the outermost may lie where Psi is singular."""
    valid = np.isfinite(form.log_posterior(rule.points))
    return Rule.of(rule.points[valid], rule.log_weights[valid])
