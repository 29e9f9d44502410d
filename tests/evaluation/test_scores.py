import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from cotarget.evaluation.predicted import Costs
from cotarget.evaluation.resampling import Resamples
from cotarget.evaluation.scoreboard import Scoreboard
from cotarget.evaluation.scores import threshold_for


def board(labels, p, positive=None, units=None, **options):
    costs = Costs.read(pd.RangeIndex(p.shape[1]), positive, ())
    truth = None if positive is None else costs.is_positive[labels]
    units = np.arange(len(labels)) if units is None else units
    return Scoreboard(
        labels, truth, {"m": costs.answers(p, None, {})}, [], units, 0 * units, **options
    )


def score(labels, p, positive=None, **options):
    return board(labels, p, positive, **options).scores.loc["m"].to_dict()


def risks(n, slope, shift, seed=0, size=1):
    """Subjects of `size` targets, whose true log odds are `slope` times the stated plus `shift`."""
    rng, units = np.random.default_rng(seed), np.arange(n) // size
    x = 1.5 * rng.standard_normal(n)
    effects = rng.standard_normal(n)[units] * (size > 1)
    labels = (rng.random(n) < expit(slope * x + shift + effects)).astype(int)
    return labels, expit(np.column_stack([-x, x])), units


def unpenalised(x, labels):
    return LogisticRegression(alpha=0, tol=1e-10, max_iter=1000).fit(x, labels)


def predictions(n_classes, n=120):
    """With few distinct rows, so that there are ties."""
    rng = np.random.default_rng(n_classes)
    probabilities = rng.dirichlet(np.ones(n_classes), 15)[rng.integers(15, size=n)]
    return rng.multinomial(1, probabilities).argmax(1), probabilities


def test_two_classes_are_scored_as_by_scikit_learn():
    labels, p = predictions(2)
    found, decided = score(labels, p, positive=0), p.argmax(1)
    del found["calibration_slope"], found["calibration_intercept"]
    assert found == pytest.approx(
        {
            "tpr": metrics.recall_score(labels, decided, pos_label=0),
            "fpr": 1 - metrics.recall_score(labels, decided, pos_label=1),
            "sensitivity": metrics.recall_score(labels, decided, pos_label=0),
            "specificity": metrics.recall_score(labels, decided, pos_label=1),
            "ppv": metrics.precision_score(labels, decided, pos_label=0),
            "npv": metrics.precision_score(labels, decided, pos_label=1),
            "error_rate": metrics.zero_one_loss(labels, decided),
            "auc": metrics.roc_auc_score(labels == 0, p[:, 0]),
            "brier": metrics.brier_score_loss(labels, p[:, 1]),
            "log_loss": metrics.log_loss(labels, p),
        }
    )
    counts = board(labels, p, 0).two_by_two.loc["m"].loc["equal costs"]
    assert counts.tolist() == metrics.confusion_matrix(labels, decided).ravel().tolist()


def test_several_positive_classes_and_the_weighted_kappa():
    labels, p = predictions(4)
    found, decided = score(labels, p, [2, 3], is_ordered=True), p.argmax(1)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(labels > 1, p[:, 2:].sum(1)))
    assert found["sensitivity"] == pytest.approx(metrics.recall_score(labels > 1, decided > 1))
    assert found["kappa"] == pytest.approx(
        metrics.cohen_kappa_score(labels, decided, weights="quadratic")
    )


def test_the_calibration_slope_and_intercept_are_logistic_regressions():
    labels, p, _ = risks(500, 0.6, 0.5)
    found, x = score(labels, p, 1), logit(p[:, 1:])
    assert found["calibration_slope"] == pytest.approx(
        unpenalised(x, labels).coef_.item(), abs=1e-5
    )
    in_the_large = brentq(lambda a: expit(x + a).mean() - labels.mean(), -5, 5)
    assert found["calibration_intercept"] == pytest.approx(in_the_large, abs=1e-6)
    assert np.isnan(score((p[:, 1] > 0.5).astype(int), p, 1)["calibration_slope"])


def test_the_slopes_interval_is_as_wide_as_refitting_to_resampled_subjects():
    labels, p, units = risks(1200, 0.6, 0.5, size=6)
    rng, x = np.random.default_rng(1), logit(p[:, 1:])
    rows = (6 * rng.integers(200, size=(300, 200, 1)) + np.arange(6)).reshape(300, -1)
    refits = [unpenalised(x[own], labels[own]).coef_.item() for own in rows]
    _, lower, upper = board(labels, p, 1, units).results.loc["m"].loc["calibration_slope"]
    # 300 refits give their standard deviation to 4%, and 1,000 resamples the width to 3%.
    assert upper - lower == pytest.approx(3.92 * np.std(refits), rel=0.15)


def test_the_calibration_curve_is_a_spline_in_a_band_that_holds_the_truth():
    labels, p, _ = risks(4000, 0.6, 0.5)
    curve, x = board(labels, p, 1).calibration_curve.loc["m"], logit(p[:, 1:])
    knots = np.quantile(x, [0.05, 0.35, 0.65, 0.95])

    def harrell(at):
        cubes = (at - knots).clip(0) ** 3
        ends = (cubes[:, :3] - cubes[:, 3:]) / (knots[3] - knots[:3])
        return np.hstack([at, ends[:, :2] - ends[:, 2:]])

    at = logit(curve.index.to_numpy())[:, None]
    by_hand = unpenalised(harrell(x), labels).predict_proba(harrell(at))[:, 1]
    assert curve["observed"].to_numpy() == pytest.approx(by_hand, abs=1e-3)
    truth = expit(0.6 * at[:, 0] + 0.5)
    assert ((curve["lower"] < truth) & (truth < curve["upper"])).mean() > 0.8
    assert 0.02 < (curve["upper"] - curve["lower"]).mean() < 0.1


def test_the_decision_curve_is_the_net_benefit():
    labels, p, _ = risks(300, 1, 0)
    curve = board(labels, p, 1).decision_curve
    for name, risk in {"m": p[:, 1], "call all positive": np.ones(300)}.items():
        for t in (0.05, 0.3, 0.8):
            gains = (risk >= t) * np.where(labels, 1, -t / (1 - t))
            estimate, lower, upper = curve.loc[name].loc[t]
            assert estimate == pytest.approx(gains.mean())
            assert upper - lower == pytest.approx(3.92 * gains.std() / 300**0.5, rel=0.12)


def test_a_rate_of_one_has_a_real_interval():
    labels = np.repeat([0, 1], [6, 194])
    p = np.eye(2)[labels] * 0.8 + 0.1
    found = board(labels, p, 1).results.loc["m"]
    wilson = binomtest(6, 6).proportion_ci(method="wilson")
    assert found.loc["specificity"].tolist() == pytest.approx([1, wilson.low, 1], abs=0.005)
    assert found.loc["auc", "lower"] == pytest.approx(wilson.low, abs=0.005)
    in_two_subjects = board(labels, p, 1, np.r_[0, 0, 0, 1, 1, 1, 2:196]).results.loc["m"]
    wilson = binomtest(2, 2).proportion_ci(method="wilson")
    assert in_two_subjects.loc["specificity", "lower"] == pytest.approx(wilson.low, abs=0.005)


def test_the_threshold_is_reached_as_often_as_wanted():
    draws = np.random.default_rng(0).random((4000, 29))
    reached = 1 - np.array([threshold_for(0.9, own) for own in draws])
    assert reached.mean() == pytest.approx(0.9, abs=4 * reached.std() / 4000**0.5)


def test_without_a_positive_class_every_class_counts():
    labels, p = predictions(4)
    found = score(labels, p)
    assert list(found) == ["error_rate", "auc", "brier", "log_loss"]
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(labels, p, multi_class="ovr"))
    by_class = [metrics.brier_score_loss(labels == c, p[:, c]) for c in range(4)]
    assert found["brier"] == pytest.approx(sum(by_class))


def test_a_resample_scores_as_the_table_with_its_subjects_repeated():
    labels, p = predictions(3)
    units = np.arange(len(labels)) % 20
    resamples = Resamples.draw(units, 5, seed=0)
    assert (resamples.counts.sum(0) == 20).all()
    found = board(labels, p, 1, is_ordered=True)._measured(resamples).droplevel([0, 1])
    found = found.drop(["calibration_slope", "calibration_intercept"])  # these are linearised
    for number, counts in enumerate(resamples.counts.T.astype(int)):
        rows = np.repeat(np.arange(len(labels)), counts[resamples.units])
        again = pd.Series(score(labels[rows], p[rows], 1, is_ordered=True))
        assert found[number].to_dict() == pytest.approx(again[found.index].to_dict())


def test_sure_predictions_and_absent_classes():
    found = score(np.array([0, 0]), np.array([[1.0, 0.0], [0.0, 1.0]]), positive=1)
    assert np.isnan([found["tpr"], found["auc"]]).all()
    assert found["log_loss"] == pytest.approx(-np.log(1e-6) / 2)
    rounded_to_one = np.array([[1e-20, 1.0], [1e-30, 1.0]])
    assert score(np.array([0, 1]), rounded_to_one, positive=1)["auc"] == 1


@pytest.mark.parametrize("n", [300, 30_000])
def test_resamples_have_the_variance_of_a_mean_over_subjects(n):
    of_subject = np.random.default_rng(0).standard_normal(n)
    units = np.repeat(np.arange(n), 4)
    means = Resamples.draw(units, 1000, seed=0).mean(of_subject[units])
    # 1,000 resamples and 2,000 bundles leave a relative error of 0.03.
    assert means.std() == pytest.approx(of_subject.std() / np.sqrt(n), rel=0.1)
