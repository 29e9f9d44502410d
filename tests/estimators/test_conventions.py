"""scikit-learn's own checks. They give no groups, so the rows are declared to be unrelated."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

import cotarget as ct

pytestmark = pytest.mark.filterwarnings("ignore::cotarget.CotargetWarning")

QUICK = [
    ct.Reduce(subject=None, pca=1),
    ct.Reduce(subject=None, screen=1),
    ct.JointClassifier(subject=None, method="quadrature"),
    ct.CopulaClassifier(subject=None),
]

BARE_Y = "Labels must have a length and a shape, and these have only __array__."
ONE_ROW = "One row is refused, in other words than the check looks for."
OF_REDUCE = {"check_transformer_data_not_an_array": BARE_Y, "check_fit2d_1sample": ONE_ROW}
OF_CLASSIFIERS = {
    "check_classifier_data_not_an_array": BARE_Y,
    "check_fit2d_1sample": ONE_ROW,
    "check_classifiers_regression_target": (
        "A continuous y is refused as too many classes, without the word 'continuous': "
        "a grade such as 3.5 is a valid label."
    ),
    "check_supervised_y_2d": "A y of shape (n, 1) is refused, and not flattened with a warning.",
}


def expected_failures(estimator):
    return OF_REDUCE if isinstance(estimator, ct.Reduce) else OF_CLASSIFIERS


@parametrize_with_checks(QUICK, expected_failed_checks=expected_failures, xfail_strict=True)
def test_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks(
    [ct.AutoClassifier(subject=None)], expected_failed_checks=expected_failures, xfail_strict=True
)
def test_checks_of_the_stack(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
    ],
)
def test_checks_of_names_that_scikit_learn_keeps_for_its_own(name):
    getattr(estimator_checks, name)("Reduce", ct.Reduce(subject=None, screen=1))


@pytest.mark.parametrize("estimator", QUICK, ids=repr)
def test_what_the_expected_failures_say_is_refused(estimator):
    X, y = np.random.default_rng(0).random((200, 3)), np.arange(200) % 2
    cases = [(X[:1], y[:1], "needs two classes|0 usable features"), (X, y[:, None], r"\(200, 1\)")]
    if not isinstance(estimator, ct.Reduce):
        cases.append((X[:, 1:], X[:, 0], "200 classes"))
    for rows, labels, message in cases:
        with pytest.raises(ct.InputError, match=message):
            clone(estimator).fit(rows, labels)
