import numpy as np
import pandas as pd
import pytest

import cotarget as ct
from cotarget.evaluation.cross_validation import cross_validate


@pytest.fixture(autouse=True)
def _table(run, train):
    train.to_csv("train.csv", index=False)


def test_cv_writes_held_out_predictions_and_scores(run, train):
    outputs = ["--out", "held.csv", "--scores", "scores.csv", "--calibration", "bins.csv"]
    shown = run(
        "cv", "train.csv", "--positive", "b", "--alpha", 0.8, "--kernel", "compound", *outputs
    ).stdout
    assert all(word in shown for word in ("16 folds", "quadrature", "TPR", "sensitivity", "QDA"))
    held, result = pd.read_csv("held.csv"), cross_validate(ct.JointClassifier(), train, "label")
    assert held.columns.tolist() == [*train.columns, "p_a", "p_b", "decision"]
    assert held["p_b"].to_numpy() == pytest.approx(result.probabilities["b"].to_numpy())
    assert ((held["decision"] == "b") == (held["p_b"] > 0.2)).all()
    scores = pd.read_csv("scores.csv").query("level == 'targets' and score == 'auc'")
    alone = scores[scores["baseline"].isna()]
    assert alone["estimate"].tolist() == pytest.approx(result.scores["auc"].tolist())
    assert pd.read_csv("bins.csv").query("model == 'LDA'")["count"].sum() == 66 + 16


def test_cv_makes_the_papers_table(run):
    run("cv", "train.csv", "--paper", "--positive", "b", "--folds", 3, "--scores", "scores.csv")
    scores = pd.read_csv("scores.csv")
    kernels = ["compound", "exponential(nugget=0.0)", "circular(nugget=0.0)"]
    joint = [f"{kernel}, {method}" for kernel in kernels for method in ("full", "empirical")]
    assert scores["model"].unique().tolist() == [*joint, "BDA", "LDA", "QDA", "glm"]
    assert {"MAP", "alpha 0.2", "alpha 0.5", "alpha 0.8"} < set(scores["rule"])


def test_cv_takes_kernels_either_way(run):
    kernels = ["compound(rho=(0.2, 0.9))", "exponential(scale=100, nugget=0.1)"]
    plain = ["cv", "train.csv", "--baselines", "none"]
    joined = run(*plain, "--kernel", ",".join(kernels), "--out", "held.csv").stdout
    assert joined == run(*plain, "--kernel", kernels[0], "--kernel", kernels[1]).stdout
    assert "TPR  " not in joined
    assert "p_b [exponential(scale=100.0, nugget=0.1)]" in pd.read_csv("held.csv")


def test_cv_screens_a_wide_export_by_patient(run, train):
    rng = np.random.default_rng(0)
    wide = train.join(pd.DataFrame(rng.standard_normal((66, 520))).add_prefix("noise"))
    scan = pd.factorize(train["subject"])[0]
    wide["subject"] = [f"patient{number // 4}_scan{number}" for number in scan]
    wide["signal"] = rng.standard_normal(66) + 5 * (train["label"] == "b")
    wide.loc[0, "label"] = "other"
    wide.to_csv("wide.csv", index=False)
    options = ["--classes", "a,b", "--group-pattern", "^[^_]+", "--screen", 2, "--out", "held.csv"]
    shown = run("cv", "wide.csv", *options, "--baselines", "LDA").stdout
    assert "one group at a time, in 4 folds" in shown
    held = pd.read_csv("held.csv")
    assert held["signal"].to_numpy() == pytest.approx(wide["signal"][1:].to_numpy())
    assert (held["decision"] == held["label"]).mean() > 0.9


def test_cv_varies_features_and_priors(run):
    assert "best: optimistic" in run("cv", "train.csv", "--subsets").stdout
    run("cv", "train.csv", "--sensitivity", "--scores", "priors.csv")
    assert pd.read_csv("priors.csv")["prior"].is_unique


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--alpha", "0.8"], "needs the positive class"),
        (["--folds", "some"], "number of folds"),
        (["--group", "patient"], "patient"),
        (["--group-pattern", "("], "no regular expression"),
        (["--group-pattern", "^p"], "does not match"),
        (["--kernel", "compound,wiggly"], "no kernel 'wiggly'"),
        (["--subsets", "--paper"], "one kernel"),
        (["--out", "train.csv"], "also an input"),
    ],
)
def test_cv_refuses(run, arguments, message):
    assert message in run("cv", "train.csv", *arguments, status=2).stderr


def test_score_takes_a_saved_model_to_a_labelled_table(run, train, new, expected):
    ct.JointClassifier(method="quadrature").fit(train, "label").save("model.nc")
    labels = np.resize(["a", "b"], len(new))
    new.assign(tissue=labels).to_csv("new.csv", index=False)
    options = ["--label", "tissue", "--positive", "b", "--scores", "scores.csv"]
    assert "external table" in run("score", "model.nc", "new.csv", *options).stdout
    brier = pd.read_csv("scores.csv").query("model == 'compound' and baseline.isna()")
    brier = brier.query("level == 'targets' and score == 'brier'")["estimate"]
    squares = (expected["compound, full Bayes"]["p_b"] - (labels == "b").astype(float)) ** 2
    assert brier.item() == pytest.approx(squares.mean(), abs=1e-4)
