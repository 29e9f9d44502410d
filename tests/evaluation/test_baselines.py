from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal

import cotarget as ct
from cotarget.evaluation import baselines


def refitted(cohort, pooled):
    """Each subject from all the others, one fit at a time."""
    result = np.empty((len(cohort.labels), cohort.n_classes))
    for subject in range(cohort.n_subjects):
        out = cohort.subjects == subject
        rows = [cohort.features[~out & (cohort.labels == c)] for c in range(cohort.n_classes)]
        covariances = [np.cov(x.T) for x in rows]
        if pooled:
            covariances = [np.average(covariances, 0, [len(x) - 1 for x in rows])] * len(rows)
        scores = [
            np.log(len(x)) + multivariate_normal(x.mean(0), sigma).logpdf(cohort.features[out])
            for x, sigma in zip(rows, covariances, strict=True)
        ]
        result[out] = softmax(np.column_stack(scores), axis=1)
    return result


@pytest.mark.parametrize("name", ["lda", "qda"])
def test_discriminant_analysis_is_that_of_mass(train, new, expected, name):
    cohort = ct.Cohort.from_table(pd.concat([train, new.assign(label="a", subject="new")]))
    found = getattr(baselines, name)(cohort, [np.array([16])])[len(train) :, 1]
    assert found == pytest.approx(expected["R MASS, default settings"][f"{name}_p_b"], abs=1e-8)


@pytest.mark.parametrize("name", ["lda", "qda"])
@pytest.mark.parametrize("m", [2, 100])  # with 100 features, the folds take several runs
def test_all_folds_at_once_equal_refitting(name, m):
    counts = np.random.default_rng(0).integers(1, 8, (40, 3))
    table = ct.simulate(np.eye(3, m), np.eye(m), counts, ct.Compound(0.3), seed=0)
    cohort = ct.Cohort.from_table(table.sample(frac=1, random_state=0))
    found = getattr(baselines, name)(cohort)
    assert found == pytest.approx(refitted(cohort, pooled=name == "lda"), abs=1e-7)


def test_an_outlier_does_not_reach_its_own_fold(train):
    clean = ct.Cohort.from_table(train)
    features = clean.features.copy()
    features[0, 0] = 1e12
    neighbours = np.flatnonzero(clean.subjects == 0)[1:]
    found = baselines.qda(replace(clean, features=features))
    assert found[neighbours] == pytest.approx(baselines.qda(clean)[neighbours], abs=1e-10)


def test_logistic_regression_without_ridge_maximises_the_likelihood(train):
    cohort = ct.Cohort.from_table(train)
    design, out = np.column_stack([np.ones(len(train)), cohort.features]), cohort.subjects == 0
    signed = design[~out] * (2 * cohort.labels[~out, None] - 1)
    best = minimize(lambda beta: np.logaddexp(0, -signed @ beta).sum(), np.zeros(4)).x
    found = baselines.logistic(cohort, ridge=0)[out, 1]
    assert found == pytest.approx(expit(design[out] @ best), abs=1e-4)


def test_a_fold_that_cannot_be_fitted_is_refused(train):
    with pytest.raises(ct.InputError, match="singular"):
        baselines.qda(ct.Cohort.from_table(train.assign(f4=train["f1"] - train["f2"])))
    lone = train.assign(label=np.where(train["subject"] == "s1-000", "c", train["label"]))
    for baseline in (baselines.lda, baselines.logistic):
        with pytest.raises(ct.InputError, match="every target of a class"):
            baseline(ct.Cohort.from_table(lone))
