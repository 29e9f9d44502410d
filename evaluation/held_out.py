"""Held-out predictions of models and of baselines: by subtraction where it can, else by refits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import clone

from ..data.arrays import Array
from ..data.checks import check_classes
from ..data.cohort import Cohort, PartialCohort
from ..data.columns import Series
from ..data.errors import InputError
from ..estimators.classifiers import as_seed
from ..estimators.specification import Specification, fit
from ..extensions.far_targets import FarTest
from ..extensions.missing import WithMissingValues
from ..inference.configurations import Component, ConfigurationPosterior, Job, Query, plan
from ..inference.draws import Sampling
from ..inference.label_prior import LabelPrior
from ..inference.leave_one_out import FoldSums, plan_held_out
from ..inference.prediction import JointPrediction
from .assessment import Predicted, Truth
from .baselines import SubjectFolds
from .candidates import Candidate, Steps, predict_every_row
from .folds import Folds, in_each_fold

Result = TypeVar("Result")
Baseline = Callable[[Cohort, SubjectFolds], Array]

Labelled = tuple[pd.DataFrame, Series]

# A fold is refitted if the whole cohort's nodes resolve its posterior worse than this.
LARGEST_ERROR = 1e-3


@dataclass(frozen=True, eq=False)
class Trial:
    """One table and its folds."""

    X: pd.DataFrame
    y: Series
    cohort: PartialCohort  # for its subjects and labels
    folds: Folds
    n_jobs: int | None

    @property
    def truth(self) -> Truth:
        cohort, subjects = self.cohort, self.cohort.subjects
        rows: Array | slice = slice(None)
        if self.folds.training is not None:
            rows, splits = (part[self._order] for part in self._held_out)
            subjects = pd.factorize(splits * cohort.n_subjects + subjects[rows])[0]
        units = pd.factorize(self.folds.units.of_subject[cohort.subjects[rows]])[0]
        return Truth(cohort.index[rows], cohort.classes, cohort.labels[rows], subjects, units)

    def predict(self, candidate: Candidate) -> Predicted:
        steps, method = candidate.steps, candidate.method
        if candidate.is_plain and self.folds.training is None:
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
        return Predicted.of(self._in_each_fold(_joint, steps), self._order)

    def predict_baseline(self, baseline: Baseline, like: Candidate) -> Predicted:
        """On the features that `like` has in each fold."""
        if self.takes_all_folds_at_once(like):
            return Predicted(_of_labelled(baseline, like.cohort, self.folds.held_out))
        return Predicted(
            np.vstack(self._in_each_fold(_baseline, like.steps, baseline))[self._order]
        )

    def takes_all_folds_at_once(self, like: Candidate) -> bool:
        """Whether a baseline meets the same features, and all other subjects, in every fold."""
        return like.steps.front is None and self.folds.training is None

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

    def _in_each_fold(self, task: Callable[..., Result], *arguments: Any) -> list[Result]:
        held_out = [self.folds[number][1] for number in range(len(self.folds))]
        run = partial(self._run, task, arguments)
        return in_each_fold(run, held_out, self.cohort.subject_ids, self.n_jobs)

    def _run(self, task: Callable[..., Result], arguments: tuple[Any, ...], number: int) -> Result:
        (training, held_out), (steps, *others) = self.folds[number], arguments
        (train, y_train), (test, y_test) = (
            (self.X.iloc[rows], self.y.iloc[rows]) for rows in map(self._rows, (training, held_out))
        )
        seen = self.cohort.take_rows(self._rows(training)).labelled
        check_classes(seen, shrunk=True)  # a model may ask for more
        if steps.front is not None:
            front = clone(steps.front)
            train, test = front.fit_transform(train, y_train), front.transform(test)
        return task(steps, (train, y_train), (test, y_test), *others)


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


def _joint(steps: Steps, train: Labelled, test: Labelled) -> JointPrediction:
    return predict_every_row(clone(steps.model).fit(*train), test[0])


def _of_labelled(baseline: Baseline, cohort: PartialCohort, folds: SubjectFolds) -> Array:
    """The usual classifiers drop the targets that have no label, which get NaN."""
    seen, found = cohort.labels >= 0, np.full((len(cohort.labels), cohort.n_classes), np.nan)
    if folds is not None:
        kept = np.unique(cohort.subjects[seen])
        folds = [own for fold in folds if len(own := np.flatnonzero(np.isin(kept, fold)))]
    if folds is None or len(folds):
        found[seen] = baseline(cohort.labelled, folds)
    return found


def _baseline(steps: Steps, train: Labelled, test: Labelled, baseline: Baseline) -> Array:
    X, y = pd.concat([train[0], test[0]]), pd.concat([train[1], test[1]])
    cohort, first = steps.cohort(X, y), len(train[0])
    return _of_labelled(baseline, cohort, [np.unique(cohort.subjects[first:])])[first:]
