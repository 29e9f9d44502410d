"""Held-out joint predictions for every subject of a cohort."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..data.arrays import Array
from ..data.cohort import Cohort
from ..data.errors import InputError
from ..estimators.specification import Specification, fit
from ..extensions.far_targets import FarTest
from ..extensions.missing import WithMissingValues
from ..inference.configurations import Component, ConfigurationPosterior, Job, Query, plan
from ..inference.draws import Sampling
from ..inference.label_prior import LabelPrior
from ..inference.leave_one_out import FoldSums, plan_held_out
from ..inference.prediction import JointPrediction
from .folds import in_each_fold

# A fold is refitted if the whole cohort's nodes resolve its posterior worse than this.
LARGEST_ERROR = 1e-3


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
