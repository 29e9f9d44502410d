"""Held-out predictions of models and of baselines: by subtraction where it can, else by refits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from ..data.arrays import Array
from ..data.checks import check_classes
from ..data.cohort import Cohort, PartialCohort
from ..data.columns import Series
from ..data.errors import InputError
from ..estimators.base import as_seed
from ..estimators.specification import Specification, fit
from ..extensions.far_targets import FarTest
from ..extensions.missing import WithMissingValues
from ..inference.configurations import Component, ConfigurationPosterior, Job, Query, plan
from ..inference.draws import Sampling
from ..inference.label_prior import LabelPrior
from ..inference.leave_one_out import FoldSums, plan_held_out
from ..inference.prediction import JointPrediction
from .baselines import SubjectFolds
from .candidates import Candidate, Steps, predict_every_row, transformed
from .folds import Folds, in_each_fold
from .predicted import Predicted, Truth
from .reduction import screened_by

Baseline = Callable[[Cohort, SubjectFolds], Array]


class Fold(NamedTuple):
    """Its tables, after any transformers."""

    train: pd.DataFrame
    y_train: Series
    test: pd.DataFrame
    y_test: Series
    times: Series | None


# A fold is refitted if the whole cohort's nodes resolve its posterior worse than this.
LARGEST_ERROR = 1e-3

# For nested work, more folds than these are merged into fewer.
MOST_SPLITS = 10
MERGED_SPLITS = 5


@dataclass(frozen=True, eq=False)
class Trial:
    """One table and its folds."""

    X: pd.DataFrame
    y: Series
    cohort: PartialCohort  # for its subjects and labels
    folds: Folds
    n_jobs: int | None
    times: Series | None = None  # if each target is predicted without later ones

    def truth(self, groupings: pd.DataFrame) -> tuple[Truth, Array]:
        """The held-out rows, and which of the table's they are."""
        truth = Truth.of(self.cohort, self.folds.units, groupings)
        truth = replace(truth, is_whole=truth.is_whole & (self.times is None))
        rows, splits = (part[self._few._order] for part in self._few._held_out)
        truth = replace(truth.take(rows), splits=splits)
        if self.folds.training is None:
            return truth, rows
        return replace(
            truth, subjects=pd.factorize(splits * self.cohort.n_subjects + truth.subjects)[0]
        ), rows

    def in_each_split[Result](self, task: Callable[[Array], Result]) -> list[Result]:
        """On the training rows of each of the truth's splits."""
        few = self._few
        return few._each_number(partial(few._on_training, task))

    def refit(
        self, candidate: Candidate, predicted: Predicted, share: float, seed: int
    ) -> tuple[int, Predicted]:
        """From a `share` of each split's training subjects, with their mean number."""
        folds = self._few.folds if share == 1 else self._few.folds.thinned(share, seed)
        size = round(np.mean([len(folds[number][0]) for number in range(len(folds))]))
        return size, predicted if folds is self.folds else replace(self, folds=folds).predict(
            candidate
        )

    def predict(self, candidate: Candidate) -> Predicted:
        steps, method = candidate.steps, candidate.method
        if candidate.is_plain and self.folds.training is None and self.times is None:
            model = steps.model
            assert method is not None
            joint = predict_held_out(
                candidate.cohort.labelled,
                model.specification(),
                method,
                self.folds.held_out,
                sampling=Sampling(model.draws, model.tune, model.chains, model.target_accept),
                seed=as_seed(model.random_state),
                n_jobs=self.n_jobs,
            )
            return Predicted.of([joint])
        steps = steps if method is None else steps.setting(method=method)
        joints, chosen = zip(*self._in_each_fold(_joint, steps), strict=True)
        return replace(Predicted.of(joints, self._order), chosen=[own for own in chosen if own])

    def predict_baseline(self, baseline: Baseline, like: Candidate) -> Predicted:
        """On the features that `like` has in each fold."""
        if self.takes_all_folds_at_once(like):
            return Predicted(_of_labelled(baseline, like.cohort, self.folds.held_out))
        found = self._in_each_fold(_baseline, like.steps, baseline)
        return Predicted(np.vstack([own for own, _ in found])[self._order])

    def takes_all_folds_at_once(self, like: Candidate) -> bool:
        """Whether a baseline meets the same features, and all other subjects, in every fold."""
        return like.steps.front is None and self.folds.training is None

    @cached_property
    def _few(self) -> Trial:
        """In so few folds that each can afford more work."""
        return replace(
            self,
            folds=self.folds.merged(
                MOST_SPLITS if len(self.folds) <= MOST_SPLITS else MERGED_SPLITS
            ),
        )

    def _on_training[Result](self, task: Callable[[Array], Result], number: int) -> Result:
        return task(self._rows(self.folds[number][0]))

    def _rows(self, subjects: Array) -> Array:
        return np.flatnonzero(np.isin(self.cohort.subjects, subjects))

    @cached_property
    def _held_out(self) -> tuple[Array, Array]:
        """The held-out rows of all folds, end to end, and the fold of each."""
        parts = [self._rows(self.folds[number][1]) for number in range(len(self.folds))]
        return np.concatenate(parts), np.repeat(range(len(parts)), list(map(len, parts)))

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self._held_out[0], kind="stable")

    def _each_number[Result](self, task: Callable[[int], Result]) -> list[Result]:
        held_out = [self.folds[number][1] for number in range(len(self.folds))]
        return in_each_fold(task, held_out, self.cohort.subject_ids, self.n_jobs)

    def _in_each_fold[Result](
        self, task: Callable[..., Result], *arguments: Any
    ) -> list[tuple[Result, tuple[str, ...]]]:
        """Each fold's result, and the features that its screening kept."""
        return self._each_number(partial(self._run, task, arguments))

    def _run[Result](
        self, task: Callable[..., Result], arguments: tuple[Any, ...], number: int
    ) -> tuple[Result, tuple[str, ...]]:
        (training, held_out), (steps, *others) = map(self._rows, self.folds[number]), arguments
        (train, y_train), (test, y_test) = (
            (self.X.iloc[rows], self.y.iloc[rows]) for rows in (training, held_out)
        )
        check_classes(
            self.cohort.take_rows(training).labelled, shrunk=True
        )  # a model may ask for more
        chosen: tuple[str, ...] = ()
        if steps.front is not None:
            front = clone(steps.front)
            train = transformed(front.fit_transform(train, y_train), train)
            test = transformed(front.transform(test), test)
            chosen = screened_by(front)
        times = None if self.times is None else self.times.iloc[held_out]
        return task(steps, Fold(train, y_train, test, y_test, times), *others), chosen


def predict_held_out(
    cohort: Cohort,
    specification: Specification,
    method: str,
    folds: Sequence[Array] | None = None,
    *,
    sampling: Sampling = Sampling(),
    seed: int = 0,
    n_jobs: int | None = None,
) -> JointPrediction:
    """Predict the subjects of each fold from all the others; by default, each subject on its own.

    `folds` are arrays of subject numbers that cover the cohort once. Leaving out single subjects
    needs no refit under quadrature, or with nothing to estimate. Refits run through joblib.
    """
    if method != "nuts":  # prediction then reads no draws
        sampling = Sampling(draws=10, chains=1)

    def refitted(held_out: Sequence[Array]) -> list[Job]:
        task = partial(_refit, cohort, specification, method, sampling, seed, held_out)
        components, jobs = in_each_fold(task, held_out, cohort.subject_ids, n_jobs), []
        for fold, component in zip(held_out, components, strict=True):
            counts = cohort.class_counts - cohort.block_sizes[fold].sum(0)
            prior = LabelPrior.at_rates(cohort.classes, counts / counts.sum())
            jobs += plan(component, Query(cohort, prior, seed), fold)
        return jobs

    everyone, far = np.arange(cohort.n_subjects), partial(_far, cohort)
    if folds is not None or not specification.can_subtract(method, cohort):
        specification.check(method, cohort)
        jobs = refitted(list(everyone[:, None]) if folds is None else folds)
        return JointPrediction(ConfigurationPosterior(jobs), far)

    whole = fit(cohort, specification, method, sampling, np.random.default_rng(seed))
    assert whole.form is not None
    sums = FoldSums(whole.form)
    easy, subtracted = sums.sound, partial(plan_held_out, whole.posterior, sums, seed=seed)
    jobs = refitted(list(everyone[~easy, None]))
    found = ConfigurationPosterior(jobs + subtracted(everyone[easy]))
    rough = easy & found.exact & (np.bincount(cohort.subjects, found.error > LARGEST_ERROR) > 0)
    if rough.any():
        jobs += refitted(list(everyone[rough, None])) + subtracted(everyone[easy & ~rough])
        found = ConfigurationPosterior(jobs)
    return JointPrediction(found, far)


def _far(cohort: Cohort) -> Array:
    return FarTest.of(cohort).far(cohort)


def _refit(
    cohort: Cohort,
    specification: Specification,
    method: str,
    sampling: Sampling,
    seed: int,
    held_out: Sequence[Array],
    number: int,
) -> Component:
    if len(held_out[number]) == cohort.n_subjects:
        raise InputError("No subject is left to fit to.")
    rng = np.random.default_rng([seed, int(min(held_out[number]))])
    training = cohort.without_subjects(held_out[number])
    return WithMissingValues(fit(training, specification, method, sampling, rng).posterior)


def _joint(steps: Steps, fold: Fold) -> JointPrediction:
    model = clone(steps.model).fit(fold.train, fold.y_train)
    return predict_every_row(model, fold.test, fold.times)


def _of_labelled(baseline: Baseline, cohort: PartialCohort, folds: SubjectFolds) -> Array:
    """The usual classifiers drop the targets that have no label, which get NaN."""
    seen, found = cohort.labels >= 0, np.full((len(cohort.labels), cohort.n_classes), np.nan)
    if folds is not None:
        kept = np.unique(cohort.subjects[seen])
        folds = [own for fold in folds if len(own := np.flatnonzero(np.isin(kept, fold)))]
    if folds is None or len(folds):
        found[seen] = baseline(cohort.labelled, folds)
    return found


def _baseline(steps: Steps, fold: Fold, baseline: Baseline) -> Array:
    X, y = pd.concat([fold.train, fold.test]), pd.concat([fold.y_train, fold.y_test])
    cohort, first = steps.cohort(X, y), len(fold.train)
    return _of_labelled(baseline, cohort, [np.unique(cohort.subjects[first:])])[first:]
