"""A joint prediction, and the questions that can be put to it."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from numbers import Integral, Real

import numpy as np
import pandas as pd

from ..data.arrays import Array, chunks
from ..data.columns import Index, PerRow, Series, class_number, per_row, positive_classes
from ..data.errors import InputError, listing, warn
from . import decisions
from .configurations import ConfigurationPosterior, Configurations, knowing
from .decisions import Loss, LossSpec
from .explanation import KNOWN_LABELS, log_odds, parts
from .intervals import Alternatives, intervals

LARGE_ERROR = 0.05


class JointPrediction:
    """The posterior over each new subject's configurations.

    Results by target have the index of the table that was predicted; results by subject have the
    subject ids, in order of first appearance. A row that is no target gets blanks, and a second
    copy of a row gets the first's answers; neither has a place in a configuration.
    """

    def __init__(
        self,
        posterior: ConfigurationPosterior,
        far: Array | Callable[[], Array],
        target_of_row: Series | None = None,
        alternatives: Callable[[int | None], Alternatives] | None = None,
        *,
        at_training_rates: bool = True,
        row_of_target: Array | None = None,
    ) -> None:
        self._alternatives, self._at_training_rates = alternatives, at_training_rates
        self._intervals: dict[tuple[object, ...], tuple[Array, str]] = {}
        self._parts_of: dict[tuple[bytes, bytes], pd.DataFrame] = {}
        self._posterior, self._targets, self._far = posterior, posterior.targets, far
        if target_of_row is None:
            target_of_row = pd.Series(np.arange(len(posterior.error)), self._targets.index)
        self._index, self._target_of_row = target_of_row.index, target_of_row.to_numpy()
        self.classes, self._row_of_target = posterior.classes, row_of_target
        if (rough := posterior.error > LARGE_ERROR).any():
            ids = self._targets.subject_ids[np.unique(self._targets.subjects[rough])]
            remedy = "draws" if posterior.exact.all() else "effort (effort=, --effort)"
            blanks = " Where that could turn a decision, none is given." * bool(self._rough.any())
            warn(
                f"{rough.sum()} targets of subject {listing(ids)} have a Monte Carlo error above "
                f"{LARGE_ERROR}, up to {posterior.error.max():.2f}.{blanks} Raise the {remedy}."
            )

    def __repr__(self) -> str:
        return (
            f"<JointPrediction of {len(self._targets.index)} targets in "
            f"{self._targets.n_subjects} subjects; classes {listing(self.classes)}>"
        )

    @cached_property
    def probabilities(self) -> pd.DataFrame:
        """Each target's probability of each class, given its whole subject."""
        marginals = self._posterior.marginals[self._target_of_row]
        marginals[self._target_of_row < 0] = np.nan
        return pd.DataFrame(marginals, self._index, self.classes, copy=False)

    @property
    def is_target(self) -> Series:
        """Whether each row is a target of its own: not empty, and no copy of an earlier one."""
        is_first = ~pd.Index(self._target_of_row).duplicated() & (self._target_of_row >= 0)
        return pd.Series(is_first, self._index, name="is_target")

    @property
    def subjects(self) -> Series:
        """Whose each target is, for grouping results by target."""
        ids = self._targets.subject_ids
        return self._by_row(ids[self._targets.subjects], ids.name)

    @property
    def error(self) -> Series:
        """The numerical or Monte Carlo error of each target's probabilities, given the fit."""
        return self._by_row(self._posterior.error, "error")

    def interval(
        self, level: float = 0.9, positive: object = None, *, draws: int | None = None
    ) -> pd.DataFrame:
        """`lower` and `upper`: how far the training data leave each probability in doubt.

        For a `JointClassifier` it is a credible interval, from draws of the parameters. For the
        stack, the copula and a fast estimate it comes from refits to resampled subjects. The name
        of the columns says which. It is about the data, where `error` is about the computing.

        Parameters
        ----------
        level
            Strictly between 0 and 1.
        positive
            The class whose probability it is about, or several.
        draws
            How many draws or refits; by default 400 draws, or 20 refits.
        """
        is_positive = positive_classes(self.classes, positive, "An interval")
        if not (isinstance(level, Real) and 0 < level < 1):
            raise InputError(f"level must lie strictly between 0 and 1, not {level!r}.")
        if draws is not None and not (isinstance(draws, Integral) and draws >= 4):
            raise InputError(f"draws must be a whole number from 4 up, not {draws!r}.")
        if self._alternatives is None:
            raise InputError("Held-out predictions have no intervals. Use predict_joint.")
        is_one = is_positive.sum() == 1  # then the same work serves every class
        events = np.eye(len(self.classes)) if is_one else 1.0 * is_positive[:, None]
        c = is_positive.argmax() if is_one else 0
        if (key := (level, draws, events.tobytes())) not in self._intervals:
            alternatives, found = self._alternatives(draws), self._posterior
            given = found.jobs, found.marginals, alternatives, level, events
            ends = intervals(*given, with_rates=self._at_training_rates)
            self._intervals[key] = ends, f"{100 * level:g}% {alternatives.title}"
        (lower, upper), title = self._intervals[key]
        table = pd.concat(
            [self._by_row(lower[:, c], "lower"), self._by_row(upper[:, c], "upper")], axis=1
        )
        return table.rename_axis(columns=title)

    def explain(self, subject: object = None, positive: object = None) -> pd.DataFrame:
        """Each target's log odds of being positive, in parts that add up to it exactly.

        The columns are the `prior`; each feature and covariate of the target on its own; what the
        subject's `other targets` add; and what `known labels` add, which is infinite for its own.

        Parameters
        ----------
        subject
            One subject's id. Without it, every row.
        positive
            The class whose odds they are, or several.
        """
        is_positive = positive_classes(self.classes, positive, "An explanation")
        if self._alternatives is None:
            raise InputError("Held-out predictions are not explained. Use predict_joint.")
        shown = self._target_of_row >= 0
        if subject is not None:
            shown &= self._targets.subjects[self._target_of_row] == self._number(subject)
        rows, which = np.unique(self._target_of_row[shown], return_inverse=True)
        if (key := (rows.tobytes(), is_positive.tobytes())) not in self._parts_of:
            self._parts_of[key] = parts(
                self._posterior, rows, lambda p, _: log_odds(p, is_positive)
            )
        table = self._parts_of[key].copy()
        prior = self._posterior.jobs[0].query.prior
        own, unaided = (np.isfinite(p.of_targets(rows)) for p in (prior, prior.without_known()))
        is_known = (own.sum(1) == 1) & (own != unaided).any(1)
        table.loc[is_known, KNOWN_LABELS] = np.where(own @ is_positive, np.inf, -np.inf)[is_known]
        table = table.iloc[which].set_axis(np.flatnonzero(shown))
        if subject is None:
            return table.reindex(range(len(shown))).set_axis(self._index)
        return table.set_axis(self._index[shown])

    @property
    def sizes(self) -> Series:
        """How many targets each subject has; under `earlier_only`, with those of earlier times."""
        counts = np.bincount(self._targets.subjects)
        return pd.Series(counts, self._targets.subject_ids, name="targets")

    @property
    def exact(self) -> Series:
        """Whether each subject's configurations were all enumerated, or sampled."""
        return pd.Series(self._posterior.exact, self._targets.subject_ids, name="exact")

    @cached_property
    def far(self) -> Series:
        """Whether each target is far from every class, on its own or beside its neighbours."""
        far = self._far() if callable(self._far) else self._far
        return pd.Series(np.append(far, False)[self._target_of_row], self._index, name="far")

    def configurations(self, subject: object = None, top: int | None = 10) -> pd.DataFrame:
        """The most probable configurations: `labels`, a tuple in row order, and `probability`.

        Parameters
        ----------
        subject
            One subject's id. Without it, all subjects, with a column that says whose each row is.
        top
            How many for each subject; None for all.
        """
        if top is not None and top < 1:
            raise InputError(f"top must be at least 1, or None for all, not {top}.")
        most = top or np.inf
        return self._ranked(subject, self._parts(subject), lambda p: np.arange(p.shape[1]) < most)

    def credible_set(self, subject: object = None, level: float = 0.95) -> pd.DataFrame:
        """The fewest configurations that together have probability `level`.

        A sampled subject can have too many to list. It is then refused or, among all, left out.

        Parameters
        ----------
        subject
            One subject's id. Without it, all subjects, with a column that says whose each row is.
        level
            The probability, strictly between 0 and 1.
        """
        if not 0 < level < 1:
            raise InputError(f"level must lie strictly between 0 and 1, not {level}.")
        spread: list[int] = []

        def listable() -> Iterator[Configurations]:
            for part in self._parts(subject):
                if part.coverage >= level:
                    yield replace(part, find_top=None)
                else:
                    spread.append(part.batch.groups[0])

        table = self._ranked(subject, listable(), lambda p: p.cumsum(1) - p < level)
        if spread:
            message = (
                f"Subject {listing(self._targets.subject_ids[spread])} has more configurations in "
                f"its {level:.0%} set than were sampled, so the set cannot be listed. Use its "
                "targets' probabilities, or the distribution of their number."
            )
            if subject is not None:
                raise InputError(message)
            warn(message)
        return table

    def count_distribution(self, positive: object) -> pd.DataFrame:
        """For each subject, the probability that 0, 1, 2, ... of its targets are positive.

        Parameters
        ----------
        positive
            The class that counts, or several.
        """
        is_positive = positive_classes(self.classes, positive, "Counting")
        table = np.zeros((self._targets.n_subjects, self._targets.by_size[-1].rows.shape[1] + 1))
        for part in self._posterior:
            counts, possible = is_positive[part.labels].sum(1), np.arange(part.labels.shape[1] + 1)
            for run in chunks(len(counts), cells_each=len(possible)):
                has_count = counts[run, None] == possible
                table[part.batch.groups, : len(possible)] += part.weights[:, run] @ has_count
        columns = pd.RangeIndex(table.shape[1], name="positives")
        return pd.DataFrame(table, self._targets.subject_ids, columns)

    def any_positive(self, positive: object) -> Series:
        """For each subject, the probability that at least one target is positive.

        Parameters
        ----------
        positive
            The class that counts, or several.
        """
        some = self.count_distribution(positive).iloc[:, 1:].sum(axis=1)
        return some.clip(upper=1).rename("any_positive")

    def decide(
        self,
        alpha: float | None = None,
        positive: object = None,
        *,
        loss: LossSpec = None,
        miss_all: float = 0.0,
    ) -> Series:
        """The decision of minimum risk for each target (eq. 21). By default every error costs 1.

        It is blank where sampling left an `error` above 0.05, and twice that could turn it.

        Parameters
        ----------
        alpha
            The cost of missing a `positive` target, where a false alarm costs 1 - alpha (eq. 22).
        positive
            The class to detect, or several.
        loss
            In place of `alpha`: a DataFrame of costs, truth by decision, or a function `loss(truth,
            decision)` of two configurations.
        miss_all
            An extra cost for finding none of the positive targets of a subject that has some.
        """
        cost = Loss.read(self.classes, alpha, positive, loss, miss_all)
        chosen, rough, posterior = self._minimum_risk(cost), self._rough, self._posterior
        in_doubt = rough.copy()
        in_doubt[rough] = cost.could_turn(
            posterior.marginals[rough], 2 * posterior.error[rough], chosen[rough]
        )
        return self._by_row(self.classes[chosen], "decision", in_doubt)

    def most_probable(self) -> Series:
        """Each target's class in its subject's most probable configuration (MAP)."""
        return self._named(self._by_target(decisions.most_probable), "most_probable")

    def expected_loss(
        self,
        decision: PerRow | None = None,
        *,
        alpha: float | None = None,
        positive: object = None,
        loss: LossSpec = None,
        miss_all: float = 0.0,
    ) -> Series:
        """Each subject's risk under a decision.

        Parameters
        ----------
        decision
            A class for every row; by default, that of `decide`.
        alpha, positive, loss, miss_all
            The costs, as for `decide`.
        """
        cost = Loss.read(self.classes, alpha, positive, loss, miss_all)
        chosen, is_open = np.zeros(len(self._rough), int), np.ones(len(self._rough), bool)
        if decision is not None:
            given = per_row(self.probabilities, decision, "decisions").iloc[self._rows]
            # As `decide` may leave them. Under `earlier_only` a row stands in later histories too.
            is_open = given.isna().to_numpy() & self._rough[self._target_of_row[self._rows]]
            codes, names = pd.factorize(given[~is_open], use_na_sentinel=False)
            chosen[~is_open] = np.array([class_number(self.classes, k) for k in names], int)[codes]
        if is_open.any():
            chosen[is_open] = self._minimum_risk(cost)[is_open]
        risks = np.empty(self._targets.n_subjects)
        for part in self._posterior:
            risks[part.batch.groups] = decisions.expected_loss(part, chosen[part.batch.rows], cost)
        return pd.Series(risks, self._targets.subject_ids, name="expected_loss")

    def value_of_verifying(
        self,
        alpha: float | None = None,
        positive: object = None,
        *,
        loss: LossSpec = None,
        miss_all: float = 0.0,
    ) -> Series:
        """For each target, the expected drop in its subject's risk from learning its label.

        Parameters
        ----------
        alpha, positive, loss, miss_all
            The costs, as for `decide`.
        """
        cost = Loss.read(self.classes, alpha, positive, loss, miss_all)
        drops = self._by_target(lambda part: decisions.value_of_verifying(part, cost))
        return self._by_row(drops, "value_of_verifying")

    def _knowing(self, labels: Array) -> JointPrediction:
        """The same prediction, given these class numbers of its rows; -1 where unknown."""
        posterior = knowing(self._posterior.jobs, labels[self._rows])
        targets = pd.Series(self._target_of_row, self._index)
        return JointPrediction(posterior, self._far, targets, row_of_target=self._row_of_target)

    @property
    def _alone(self) -> Array:
        """The `probabilities` if each target were a subject of its own."""
        return np.asarray(self._posterior.alone[self._target_of_row])

    def _gains(self, labels: Array, floor: float, rng: np.random.Generator) -> pd.DataFrame:
        """As `explain`, for the log probability of each row's class number; blanks for -1."""
        if not len(rows := np.flatnonzero(labels >= 0)):
            return pd.DataFrame(index=range(len(labels)))
        of_target = np.zeros(len(self._posterior.error), int)
        of_target[self._target_of_row[rows]] = labels[rows]

        def measure(p: Array, targets: Array) -> Array:
            return np.asarray(np.log(p[np.arange(len(p)), ..., of_target[targets]].clip(floor)))

        table = parts(self._posterior, self._target_of_row[rows], measure, rng)
        return table.set_axis(rows).reindex(range(len(labels)))

    @property
    def _rows(self) -> Array:
        """Each target's row. Given earlier targets only, a row stands in every later history."""
        return (
            np.flatnonzero(self.is_target) if self._row_of_target is None else self._row_of_target
        )

    @property
    def _rough(self) -> Array:
        """The targets on which the sampler gave up."""
        posterior = self._posterior
        return np.asarray(
            (posterior.error > LARGE_ERROR) & ~posterior.exact[self._targets.subjects]
        )

    def _minimum_risk(self, cost: Loss) -> Array:
        if cost.joint is None:  # the marginals are kept, even where the configurations are not
            return cost.best_by_target(self._posterior.marginals)
        return self._by_target(lambda part: decisions.minimum_risk(part, cost)).astype(int)

    def _by_target(self, answer: Callable[[Configurations], Array]) -> Array:
        answers = np.empty(len(self._targets.index))
        for part in self._posterior:
            answers[part.batch.rows] = answer(part)
        return answers

    def _named(self, numbers: Array, name: str) -> Series:
        return self._by_row(self.classes[numbers.astype(int)], name)

    def _by_row(self, values: Array | Index, name: Hashable, blank: Array | None = None) -> Series:
        found = pd.Series(values[self._target_of_row], self._index, name=name)
        filled = self._target_of_row >= 0
        if blank is not None:
            filled &= ~blank[self._target_of_row]
        if filled.all():
            return found
        # As objects, or a blank would make the class 1 into 1.0.
        return (found.astype(object) if found.dtype.kind in "iub" else found).where(filled)

    def _parts(self, subject: object) -> Iterable[Configurations]:
        if subject is None:
            return self._posterior
        return [self._posterior.of_subject(self._number(subject))]

    def _ranked(
        self, subject: object, parts: Iterable[Configurations], keep: Callable[[Array], Array]
    ) -> pd.DataFrame:
        names = np.array(self.classes.tolist(), dtype=object)
        subjects, probabilities = [np.empty(0, int)], [np.empty(0)]
        labels: list[tuple[object, ...]] = []
        for part in parts:
            candidates, weights = part.top
            order = np.argsort(-weights, axis=1, kind="stable")
            weights = np.take_along_axis(weights, order, axis=1)
            kept = keep(weights) & (weights > 0)
            subjects.append(part.batch.groups[np.nonzero(kept)[0]])
            labels += map(tuple, names[candidates[order[kept]]])
            probabilities.append(weights[kept])
        table = pd.DataFrame({"labels": labels, "probability": np.concatenate(probabilities)})
        if subject is not None:
            return table
        numbers = np.concatenate(subjects)
        table.insert(0, "subject", self._targets.subject_ids[numbers])
        return table.iloc[np.argsort(numbers, kind="stable")].reset_index(drop=True)

    def _number(self, subject: object) -> int:
        ids = self._targets.subject_ids
        matches = np.flatnonzero((ids == subject) | (ids.astype(str) == str(subject)))
        if not len(matches):
            raise InputError(f"There is no subject {str(subject)!r}. The ids are {listing(ids)}.")
        return int(matches[0])
