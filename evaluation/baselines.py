"""The usual classifiers, which take targets one at a time, with subjects held out.

Each gives probabilities (targets, classes). `folds` are disjoint arrays of subject numbers; by
default each subject is a fold. A subject in no fold is only trained on, and gets NaN. The paper's
BDA is the `Independent` kernel.

Covariates, and the log odds of any given probabilities, are further columns beside the features.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from ..data.arrays import Array, batches_by_size, chunks, log_sum_exp
from ..data.checks import COLLINEAR_BELOW
from ..data.cohort import Cohort
from ..data.errors import InputError
from .folds import in_each_fold

type SubjectFolds = Sequence[Array] | None

# For a baseline that needs a fit in each fold, more folds than these are merged into fewer.
MOST_LOGISTIC_FOLDS = 100
MERGED_FOLDS = 20
SOLVER = r"sklearn\.linear_model\._glm"


def lda(cohort: Cohort, folds: SubjectFolds = None) -> Array:
    """As `lda` of R's MASS: one covariance, with divisor n - K, and the fold's class rates."""
    return _discriminant(cohort, folds, pooled=True)


def qda(cohort: Cohort, folds: SubjectFolds = None) -> Array:
    """As `qda` of R's MASS: each class's covariance, with divisor n - 1, and the fold's rates."""
    return _discriminant(cohort, folds, pooled=False)


def logistic(cohort: Cohort, folds: SubjectFolds = None, *, ridge: float = 1.0) -> Array:
    """Logistic regression on features that are standardised in each fold.

    The default is scikit-learn's mild penalty, as small tables are often separable and then have
    no estimate; `ridge=0` is R's `glm`.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = LogisticRegression(alpha=max(ridge, 1e-6), solver="newton-cholesky", tol=1e-6)
    return refitted(make_pipeline(StandardScaler(), model), cohort, folds)


def refitted(model: Any, cohort: Cohort, folds: SubjectFolds = None) -> Array:
    """Any of scikit-learn's classifiers that gives probabilities."""
    from sklearn.base import clone
    from sklearn.exceptions import ConvergenceWarning

    fold_of_row, x = fold_numbers(cohort, folds), _columns(cohort)
    if fold_of_row.max() >= MOST_LOGISTIC_FOLDS:
        fold_of_row[fold_of_row >= 0] %= MERGED_FOLDS
    rows = [np.flatnonzero(fold_of_row == fold) for fold in range(fold_of_row.max() + 1)]

    def predict(fold: int) -> Array:
        kept = fold_of_row != fold
        _require_every_class(np.bincount(cohort.labels[kept], minlength=cohort.n_classes))
        with warnings.catch_warnings():  # separable classes have no estimate to converge to
            warnings.filterwarnings("ignore", module=SOLVER, category=ConvergenceWarning)
            fitted = clone(model).fit(x[kept], cohort.labels[kept])
        return np.asarray(fitted.predict_proba(x[~kept]))

    held_out = [np.unique(cohort.subjects[own]) for own in rows]
    probabilities = np.full((len(fold_of_row), cohort.n_classes), np.nan)
    probabilities[np.concatenate(rows)] = np.vstack(
        in_each_fold(predict, held_out, cohort.subject_ids, 1)
    )
    return probabilities


def fold_numbers(cohort: Cohort, folds: SubjectFolds) -> Array:
    """The fold of each target, or -1."""
    if folds is None:
        return cohort.subjects.copy()
    of_subject = np.full(cohort.n_subjects, -1)
    of_subject[np.concatenate(folds)] = np.repeat(range(len(folds)), list(map(len, folds)))
    return np.asarray(of_subject[cohort.subjects])


def _columns(cohort: Cohort) -> Array:
    """The features, then the other columns standardised. A blank gets its column's mean."""
    others = np.hstack([cohort.covariates, logit(cohort.probabilities.clip(1e-4, 1 - 1e-4))])
    frame = pd.DataFrame(others)
    others = ((frame - frame.mean()) / frame.std().clip(lower=1e-100)).fillna(0).to_numpy()
    features = cohort.filled(np.nanmean(cohort.features, 0)).features
    return np.hstack([features, others]) if others.size else features


def _discriminant(cohort: Cohort, folds: SubjectFolds, *, pooled: bool) -> Array:
    # Medians, because an outlier would drag a mean away from the fold that leaves it out.
    x, classes = _columns(cohort), range(cohort.n_classes)
    centres = np.array([np.median(x[cohort.labels == c], axis=0) for c in classes])
    # Levels sum to 1, and a class may lack one, so a covariate has one target's scatter to spare.
    ridge = np.diag(np.arange(x.shape[1]) >= cohort.n_features)
    scores = np.full((len(cohort.labels), cohort.n_classes), np.nan)
    for rows, fold_of_row, gram in _training_sums(
        cohort, fold_numbers(cohort, folds), x - centres[cohort.labels]
    ):
        counts = gram[..., 0, 0]
        _require_every_class(counts)
        means = gram[..., 0, 1:] / counts[..., None]
        scatter, dof = gram[..., 1:, 1:] - gram[..., 1:, :1] * means[..., None, :], counts - 1
        if pooled:
            scatter, dof = scatter.sum(1, keepdims=True), dof.sum(1, keepdims=True)
        root = _root(scatter + ridge, dof, cohort.n_features)
        whitener = np.linalg.inv(root).mT
        constant = np.log(counts) - np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(-1)
        for of_size, members in batches_by_size(fold_of_row):
            gaps = x[rows[members]][:, None] - (centres + means[of_size])[:, :, None]
            squares = ((gaps @ whitener[of_size]) ** 2).sum(-1)
            scores[rows[members]] = constant[of_size, None] - squares.mT / 2
    return np.asarray(np.exp(scores - log_sum_exp(scores)[:, None]))


def _training_sums(
    cohort: Cohort, fold_of_row: Array, centred: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """For runs of folds: their rows, each row's fold in the run, and sums of all other rows.

    The sums are the cross products of [1, centred], as (folds, classes, m + 1, m + 1).
    """
    k, width = cohort.n_classes, centred.shape[1] + 1
    z = np.column_stack([np.ones(len(fold_of_row)), centred])

    def sums(rows: Array, groups: Array) -> Array:
        gram = np.zeros(((groups.max() + 1) * k, width, width))
        for blocks, members in batches_by_size(groups * k + cohort.labels[rows]):
            values = z[rows[members]]
            gram[blocks] = values.mT @ values
        return gram.reshape(-1, k, width, width)

    order = np.argsort(fold_of_row, kind="stable")
    runs = list(chunks(fold_of_row.max() + 1, cells_each=k * width**2, budget=1 << 20))
    # The rows in no fold come first, as a run that is never held out.
    outside = _all_but_each(sums(np.arange(len(z)), fold_of_row // runs[0].stop + 1))[1:]
    members = np.split(order, np.searchsorted(fold_of_row[order], [run.start for run in runs]))[1:]
    for run, rows, others in zip(runs, members, outside, strict=True):
        within = fold_of_row[rows] - run.start
        yield rows, within, others + _all_but_each(sums(rows, within))


def _all_but_each(parts: Array) -> Array:
    """Those before plus those after: subtracting from the total would lose digits to an outlier."""
    others = np.zeros_like(parts)
    others[1:] = parts[:-1].cumsum(0)
    others[:-1] += parts[:0:-1].cumsum(0)[::-1]
    return others


def _root(scatter: Array, dof: Array, n_features: int) -> Array:
    """The Cholesky factors of the covariances."""
    if (dof >= max(n_features, 1)).all():
        try:
            root = np.linalg.cholesky(scatter)
        except np.linalg.LinAlgError:
            root = np.zeros_like(scatter)
        unexplained, variance = (np.diagonal(a, axis1=-2, axis2=-1) for a in (root**2, scatter))
        if (unexplained > COLLINEAR_BELOW * np.abs(variance)).all():
            return np.asarray(root / np.sqrt(dof)[..., None, None])
    raise InputError(
        "A fold's covariance is singular: it has too few targets, or collinear features. "
        "Name fewer features (features=, --features)."
    )


def _require_every_class(counts: Array) -> None:
    if not counts.all():
        raise InputError("A fold holds out every target of a class. Use more folds (cv=, --folds).")
