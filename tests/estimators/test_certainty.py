"""Nothing is presented as surer than it is, and no warning is lost."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from tables import composed, fit, simulated, stack, with_gaps

import cotarget as ct


def test_the_papers_model_says_when_it_is_overconfident():
    table, log = ct.example_table("lidc_nodules"), ["diameter_mm", "volume_mm3"]
    with pytest.warns(ct.CotargetWarning, match="overconfident.*use ct.AutoClassifier") as said:
        model = fit(table, log=log)
    held_out = ct.cross_validate(model, table, "label").probabilities.clip(1e-9)
    odds = np.log(held_out["suspicious"] / held_out["benign"]).to_frame()
    weights = 1 / table.groupby("subject")["label"].transform("size")
    regression = LogisticRegression(fit_intercept=False)
    slope = regression.fit(odds, table["label"], weights).coef_.item()
    stated = float(str(said[0].message).partition("slope is ")[2][:4])
    assert stated == pytest.approx(slope, abs=0.03)


def test_a_class_too_small_to_leave_a_subject_out_is_said_to_be(train):
    few = pd.concat([train[train["label"] == "a"], train[train["label"] == "b"][::8].head(4)])
    with pytest.warns(ct.CotargetWarning, match="class 'b' has only 4 targets for 3 features"):
        fit(few)


def test_a_model_that_is_true_is_not_called_overconfident():
    with warnings.catch_warnings(record=True, action="always") as said:
        for seed in range(30):
            fit(simulated(ct.Compound(0.6), 30, seed=seed))
    assert [each for each in said if "overconfident" in str(each.message)] == []


def test_an_estimate_is_no_posterior(run, train):
    train.to_csv("train.csv", index=False)
    said = run("fit", "train.csv", "--out", "m.nc", "--method", "empirical", "--effects", "subject")
    assert "Class means (estimates)" in said.stdout
    assert "posterior" not in said.stdout
    assert ct.load("m.nc").idata_["posterior"]["subject_covariance"].shape == (1, 1, 3, 3)
    model = fit(train, method="empirical")
    assert model.idata_["constant_data"]["rho"] == model.summary_.loc["rho", "mean"]
    assert all(
        v.std(("chain", "draw")).min() > 1e-3 for v in model.idata_["posterior"].data_vars.values()
    )


def test_stacks_in_threads_lose_no_warning(train):
    tables = [composed([(1, 1)], 10 + 4 * seed, seed=seed) for seed in range(4)]
    with warnings.catch_warnings(record=True, action="always") as said:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(stack, tables))
        assert sum("by design" in str(each.message) for each in said) == 4
        fit(with_gaps(train, 0.05), method="empirical")
    assert "feature values are missing" in str(said[-1].message)


def test_each_model_meets_baselines_on_its_own_features(train):
    models = {"one": ct.JointClassifier(features="f1"), "all": ct.JointClassifier()}
    models["all, alone"] = ct.JointClassifier(kernel="independent", features=["f3", "f2", "f1"])
    result = ct.cross_validate(models, train, "label", baselines=["LDA"])
    assert list(result.baselines) == ["LDA", "LDA [all]"]
    for name, baseline in {"one": "LDA", "all": "LDA [all]"}.items():
        own = ct.cross_validate(models[name], train, "label", baselines=["LDA"])
        assert result.probabilities_of(baseline).equals(own.probabilities_of("LDA"))
    assert (result.facts["Features"], result.facts["Features [all]"]) == ("f1", "f1, f2, f3")
    assert "[all]" not in result.verdict.splitlines()[0]


@pytest.mark.parametrize("command", ["fit", "cv", "report"])
def test_the_stack_is_the_default_and_any_model_option_states_a_model(run, train, command):
    train.to_csv("train.csv", index=False)

    def models(*options):
        out = {"fit": "m.nc", "cv": "held.csv", "report": "page.html"}[command]
        folds = [] if command == "fit" else ["--folds", 2]
        said = " ".join(run(command, "train.csv", "--out", out, *folds, *options).stdout.split())
        if command == "fit":
            return [type(ct.load(out)).__name__]
        if command == "cv":
            return pd.read_csv(out).filter(like="p_b").columns.tolist()
        models = re.search("<dt>Models</dt><dd>(.*?)</dd>", Path(out).read_text("utf-8"))[1]
        return [models, "The stack decides" in said]

    default, stated = {
        "fit": (["AutoClassifier"], ["JointClassifier"]),
        "cv": (["p_b", "p_b [compound]"], ["p_b"]),
        "report": (["auto; compound", True], ["compound", False]),
    }[command]
    assert models() == default
    assert models("--kernel", "compound") == stated


def test_the_default_goes_on_where_the_papers_model_is_refused(run):
    simulated(ct.Compound(0.3), 8, m=20).to_csv("wide.csv", index=False)
    said = run("cv", "wide.csv", "--folds", 2, "--baselines", "none")
    assert "compound could not be cross-validated" in said.stderr
    assert "\nauto " in said.stdout
