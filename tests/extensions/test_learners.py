"""The learners as plain arrays, against the scikit-learn models that they come from."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from cotarget.data.cohort import Targets
from cotarget.data.encoding import Encoding
from cotarget.extensions.copula import learners, trees
from cotarget.extensions.copula.inputs import Transform, context, on_grid


def problem(n, classes, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=n)
    return on_grid(rng.standard_normal((n, 4)) + np.eye(4)[labels]), labels


@pytest.mark.parametrize("classes", [2, 3])
def test_they_predict_as_scikit_learn_does(classes):
    (x, labels), new, subjects = problem(400, classes), problem(300, classes, 1)[0], np.arange(400)
    boosted = HistGradientBoostingClassifier(max_iter=15, max_leaf_nodes=6).fit(x, labels)
    forest = ExtraTreesClassifier(10, min_samples_leaf=4, random_state=0).fit(x, labels)
    linear = LogisticRegression(alpha=learners.RIDGE).fit(x, labels)
    for ours, theirs in [
        (trees.of_boosting(boosted, x, subjects), boosted),
        (trees.of_forest(forest.estimators_, x, subjects), forest),
        (learners.logistic(x, labels, subjects, 0), linear),
    ]:
        # The saved numbers have three digits.
        assert_allclose(np.exp(ours.log_probabilities(new)), theirs.predict_proba(new), atol=0.003)


@pytest.mark.parametrize("learner", [learners.forest, learners.boosting])
def test_no_leaf_is_one_subjects(learner):
    (x, labels), subjects = problem(600, 2), np.arange(600) // 30
    x[subjects == 0] += 4  # far from all the others, and of one class
    labels[subjects == 0] = 1
    nodes = learner(x, labels, subjects, 0).nodes
    assert (nodes.column >= 0).sum() > 100
    for root in nodes.roots:
        at = np.full(len(x), root)
        while (inner := nodes.column[at] >= 0).any():
            is_left = x[np.arange(len(x)), nodes.column[at]] * 64 <= nodes.threshold[at]
            at += inner * np.where(is_left, 1, nodes.right[at])
        assert pd.Series(subjects).groupby(at).nunique().min() >= 3


def transform_of(values):
    table = pd.DataFrame(values).add_prefix("f").assign(subject=range(len(values)))
    targets = Targets.read(table, Encoding("subject", tuple(table.columns[:-1])))
    return Transform.fit(targets, np.arange(len(values)))


def test_the_transform_takes_out_skew_units_and_slips():
    values = np.exp(np.random.default_rng(0).standard_normal((500, 1)))
    found = transform_of(values)(values)
    assert abs(stats.skew(found)) < 0.5 < 3 < stats.skew(values)
    assert_allclose(transform_of(7 + values / 1e4)(7 + values / 1e4), found)
    slipped = np.vstack([values, [[1e9]]])
    assert np.abs(transform_of(slipped)(values) - found).mean() < 0.05


def test_a_missing_value_gets_its_regression_on_the_others():
    values = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 3000)
    filled = transform_of(values)(np.array([[1.0, np.nan], [np.nan, -1.5], [np.nan, np.nan]]))
    assert_allclose(filled, [[1, 0.8], [-1.2, -1.5], [0, 0]], atol=0.1)


def test_context_is_the_same_with_an_untrusted_target_as_without_it():
    x, places = np.split(np.random.default_rng(0).standard_normal((1, 6, 4)), 2, axis=2)
    found = context(x, x, places, np.arange(6)[None] < 5)[0, :5]
    x, distances = x[0, :5], np.linalg.norm(places[0, :5, None] - places[0, :5], axis=-1)
    weights = np.exp(-((distances / np.sort(distances)[:, [3]]) ** 2)) * (distances > 0)
    expected = np.hstack([x - x.mean(0), weights @ x / weights.sum(1, keepdims=True)])
    assert_allclose(found, expected, atol=0.01)
