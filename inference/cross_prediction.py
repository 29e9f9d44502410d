"""Held-out joint predictions for every subject of a cohort."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..data.arrays import Array, chunks
from ..data.cohort import Cohort
from ..data.errors import InputError
from ..models.specification import Specification
from .configurations import ConfigurationPosterior, Job
from .draws import Sampling
from .fitting import fit
from .held_out import Folds, HeldOutPosterior
from .joint import JointPrediction
from .label_prior import LabelPrior
from .outliers import OutlierTest
from .posterior import Posterior
from .solver import Belief, Solver
from .workers import in_each_fold

# A fold is refitted if subtraction would leave less than this share of some variance, or if its
# posterior lies where the whole cohort's nodes resolve it worse than this.
LEAST_VARIANCE_LEFT = 1e-4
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
        beliefs, jobs = in_each_fold(task, held_out, cohort.subject_ids, n_jobs), []
        for fold, belief in zip(held_out, beliefs, strict=True):
            counts = cohort.class_counts - cohort.block_sizes[fold].sum(0)
            prior = LabelPrior(cohort.classes, np.log(counts / counts.sum())[None])
            jobs += belief.source(cohort, prior, seed, 1.0).jobs(fold)
        return jobs

    everyone, far = np.arange(cohort.n_subjects), partial(_far, cohort)
    if folds is not None or not specification.can_subtract(method, cohort):
        specification.check(method, cohort)
        jobs = refitted(list(everyone[:, None]) if folds is None else folds)
        return JointPrediction(ConfigurationPosterior(cohort, cohort.classes, jobs), far)

    whole = fit(cohort, specification, method, sampling, np.random.default_rng(seed))
    assert whole.form is not None
    subtraction = Folds(whole.form)
    easy = subtractable(subtraction)
    jobs = refitted(list(everyone[~easy, None]))
    solver = by_subtraction(whole.posterior, subtraction, easy, seed)
    found = ConfigurationPosterior(cohort, cohort.classes, jobs + solver.jobs(everyone[easy]))
    rough = easy & found.exact & (np.bincount(cohort.subjects, found.error > LARGEST_ERROR) > 0)
    if rough.any():
        jobs += refitted(list(everyone[rough, None])) + solver.jobs(everyone[easy & ~rough])
        found = ConfigurationPosterior(cohort, cohort.classes, jobs)
    return JointPrediction(found, far)


def by_subtraction(posterior: Posterior, folds: Folds, easy: Array, seed: int) -> Solver:
    """Each of the `easy` subjects from all the others, without a refit."""
    cohort = folds.cohort
    counts = cohort.class_counts - cohort.block_sizes[cohort.subjects]
    with np.errstate(divide="ignore"):  # for a subject that is not easy
        prior = LabelPrior(cohort.classes, np.log(counts / counts.sum(1, keepdims=True)))
    held_out = HeldOutPosterior.around(posterior, folds, all_sound=bool(easy.all()))
    return Solver(held_out, cohort, prior, seed)


def _far(cohort: Cohort) -> Array:
    return OutlierTest.of(cohort).far(cohort)


def subtractable(folds: Folds) -> Array:
    """Subjects whose fold is sound, and keeps enough of every direction's variance."""
    cohort, form = folds.cohort, folds.form
    present = cohort.block_sizes > 0
    easy = np.asarray((present.sum(0) - present >= 2).all(1))
    if form.prior.omega is None:
        easy &= (cohort.class_counts - cohort.block_sizes > cohort.n_features).all(1)
    # A subject's leverages sum to more than the share of variance that it takes away.
    scatter = cohort.class_covariances * (cohort.class_counts - 1)[:, None, None]
    whitener = np.linalg.inv(np.linalg.cholesky(scatter + 1e-9 * form.omega).mT).mT
    leverage = 1 / cohort.class_counts[cohort.labels]
    for c, of_class in enumerate(whitener):
        own = cohort.labels == c
        leverage[own] += ((cohort.centred[own] @ of_class.T) ** 2).sum(1)
    in_doubt = np.flatnonzero(easy & (np.bincount(cohort.subjects, leverage) > 0.9))
    for run in chunks(len(in_doubt), cells_each=scatter.size):
        left = (
            whitener
            @ (folds.covariances(in_doubt[run]) * folds.counts(in_doubt[run])[..., None, None])
            @ whitener.mT
        )
        easy[in_doubt[run]] = np.linalg.eigvalsh(left).min((1, 2, 3)) > LEAST_VARIANCE_LEFT
    return easy


def _refit(
    cohort: Cohort,
    specification: Specification,
    method: str,
    sampling: Sampling,
    seed: int,
    held_out: Sequence[Array],
    number: int,
) -> Belief:
    rest = np.setdiff1d(np.arange(cohort.n_subjects), held_out[number])
    if not len(rest):
        raise InputError("No subject is left to fit to.")
    rng = np.random.default_rng([seed, int(min(held_out[number]))])
    return fit(cohort.take_subjects(rest), specification, method, sampling, rng).belief
