import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone

import cotarget as ct
from cotarget.evaluation.cross_validation import cross_validate
from cotarget.evaluation.external import score_model
from cotarget.evaluation.sensitivity import feature_subsets, prior_sensitivity

MODEL = ct.JointClassifier(method="quadrature", random_state=0)


def simulated(seed, subjects=200, rho=0.8):
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(rng.integers(2, 6, subjects), [0.7, 0.3])
    return ct.simulate([[0, 0, 0], [1.5, 0.7, 0]], np.eye(3), counts, ct.Compound(rho), seed=seed)


@pytest.fixture(scope="module")
def table():
    return simulated(0)


@pytest.fixture(scope="module")
def result(table):
    return cross_validate(MODEL, table, "label", positive="b")


def test_table_2_follows_each_rule(table, result):
    truth, p = table["label"] == "b", result.probabilities["b"]
    rules = {f"alpha {alpha}": p > 1 - alpha for alpha in (0.2, 0.5, 0.8)}
    best = result.joints[0].configurations(top=1)["labels"]
    rules["MAP"] = pd.Series(best.explode().to_numpy() == "b")
    for rule, called in rules.items():
        rates = [called[truth].mean(), called[~truth].mean(), (called != truth).mean()]
        assert result.decisions.loc["compound"].loc[rule].tolist() == pytest.approx(rates)
    assert result.scores.index.tolist() == [
        *("compound", "BDA", "LDA", "QDA", "logistic"),
        *("compound [each target alone]", "class rates"),
    ]
    assert result.scores.loc["compound", "auc"] == pytest.approx(metrics.roc_auc_score(truth, p))


def test_intervals_resample_subjects_and_pair_the_models(table, result):
    wrong = {
        name: result.probabilities_of(name).idxmax(axis=1) != table["label"]
        for name in ("compound", "QDA")
    }
    key = ("compound", "equal costs", "error_rate")
    cases = [
        (result.intervals.loc[key], wrong["compound"]),
        (result.differences.loc[("QDA", *key)], wrong["compound"].astype(int) - wrong["QDA"]),
    ]
    for found, values in cases:
        by_subject = (values - values.mean()).groupby(table["subject"]).sum()
        clustered_error = np.sqrt((by_subject**2).sum()) / len(values)
        assert found["estimate"] == pytest.approx(values.mean())
        # Percentiles of 1,000 resamples give the width to 3%.
        assert found["upper"] - found["lower"] == pytest.approx(3.92 * clustered_error, rel=0.12)


def test_the_verdict_tells_of_wins_and_of_losses(result):
    assert result.verdict.startswith("compound beats BDA, LDA, QDA, logistic, compound [each")
    wrong = clone(MODEL).set_params(kernel="compound(rho=0.9)")
    lost = cross_validate(wrong, simulated(1, rho=0), "label", baselines=["LDA"])
    assert "loses to LDA (error rate, AUC, Brier, log loss)" in lost.verdict
    assert set(lost.differences["outcome"]) == {"worse"}


def test_subjects_are_scored_by_their_probability_of_any_positive_target(table, result):
    truth = (table["label"] == "b").groupby(table["subject"]).any()
    all_of = result.joints[0].configurations(top=None)
    joint = all_of["probability"].where(all_of["labels"].map(lambda z: "b" in z), 0)
    some = {
        "compound": joint.groupby(all_of["subject"]).sum(),
        "LDA": 1 - result.probabilities_of("LDA")["a"].groupby(table["subject"]).prod(),
    }
    for name, p in some.items():
        found = result.subjects.scores.loc[name, ["sensitivity", "specificity", "brier"]]
        by_hand = [(p[truth] > 0.5).mean(), (p[~truth] < 0.5).mean(), ((p - truth) ** 2).mean()]
        assert found.tolist() == pytest.approx(by_hand)
    top, sure = result.subjects.calibration.loc["compound"].loc[0.9], some["compound"] >= 0.9
    by_hand = [sure.sum(), some["compound"][sure].mean(), truth[sure].mean()]
    assert top.tolist() == pytest.approx(by_hand)


def test_the_positive_class_is_never_guessed(train):
    result = cross_validate(MODEL, train, "label", baselines=())
    assert result.scores.columns.tolist() == ["error_rate", "auc", "brier", "log_loss"]
    assert result.differences.empty
    with pytest.raises(ct.InputError, match="needs the positive class"):
        _ = result.subjects


@pytest.mark.filterwarnings("ignore:This table differs")
def test_a_model_is_scored_on_an_external_table(table):
    model, external = clone(MODEL).fit(table, "label"), simulated(2, 40)
    found = score_model(model, external, "label", positive="b").scores.loc["compound"]
    p = model.predict_proba(external)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(external["label"], p))
    only_b = external[external["label"] == "b"]
    found = score_model(model, only_b, "label", positive="b").scores.loc["compound"]
    assert found["tpr"] == pytest.approx((model.predict(only_b) == "b").mean())
    assert np.isnan(found["fpr"])
    with pytest.raises(ct.InputError, match="not among the model's"):
        score_model(model, external.replace({"label": {"a": "c"}}), "label")


def test_subsets_are_each_cross_validated_and_the_best_is_marked(table):
    table = table.assign(f2=np.exp(table["f2"]))
    found = feature_subsets(clone(MODEL).set_params(log="f2"), table, "label")
    assert len(found) == 7
    assert found.index[0].startswith("f1, f2")
    assert found.index[-1] == "f3"
    assert found["note"].tolist() == ["best: optimistic"] + [""] * 6
    alone = cross_validate(clone(MODEL).set_params(features="f2", log="f2"), table, "label")
    assert found.loc["f2", "log_loss"] == pytest.approx(
        metrics.log_loss(table["label"], alone.probabilities)
    )


def test_priors_move_the_posterior_and_the_predictions(train, expected):
    found = prior_sensitivity(MODEL, train, "label", [ct.Beta(2, 8), (0.9, 1)])
    own, low, high = (row for _, row in found.iterrows())
    reference = expected["compound, full Bayes"]["rho_mean_sd"]
    assert own[["rho mean", "rho sd"]].tolist() == pytest.approx(reference, abs=1e-5)
    assert low["rho mean"] < own["rho mean"] < 0.9 < high["rho mean"]
    assert 0 == own["largest_change"] < low["largest_change"] < high["largest_change"]
    with pytest.raises(ct.InputError, match="no prior"):
        prior_sensitivity(ct.JointClassifier(kernel="independent"), train, "label")
