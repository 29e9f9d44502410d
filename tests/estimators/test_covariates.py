"""Covariates, from a table's cells to the stack, the baselines and the commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables import stack

import cotarget as ct

pytestmark = pytest.mark.filterwarnings("ignore:.*far from every class")

NAMES = ["age", "sex", "lobe"]


def clinic(subjects, seed=0):
    """Three targets each. The size is skewed, and `truth` is the probability of a tumour."""
    rng, owner = np.random.default_rng(seed), np.arange(subjects).repeat(3)
    age, sex = rng.integers(30, 90, subjects)[owner], rng.choice(["F", "M"], subjects)[owner]
    lobe, size = rng.choice(["upper", "middle", "lower"], len(owner)), rng.normal(0, 1, len(owner))
    truth = expit(size + (age - 60) / 15 + (sex == "M") + 1.5 * (lobe == "upper") - 1)
    label = np.where(rng.random(len(owner)) < truth, "tumor", "normal")
    columns = {"subject": owner, "label": label, "size": np.exp(size), "age": age, "sex": sex}
    return pd.DataFrame(columns | {"lobe": lobe}), truth


(TRAIN, _), (NEW, TRUTH) = clinic(250), clinic(700, seed=1)


@pytest.fixture(scope="module")
def model():
    return stack(TRAIN, covariates=NAMES)


def test_the_stack_comes_near_the_truth_without_logarithms(model):
    assert model.features_ == ["size"]
    assert log_loss(NEW["label"], model.predict_proba(NEW)) < 1.04 * log_loss(NEW["label"], TRUTH)


@pytest.mark.filterwarnings("ignore:This table differs")
def test_case_spaces_and_types_do_not_count(model):
    typed = NEW.assign(lobe=" " + NEW["lobe"].str.upper(), age=NEW["age"].astype(str))
    assert (model.predict_proba(typed) == model.predict_proba(NEW)).all()
    stages = {"upper": "01", "middle": "2", "lower": "3a"}
    coded = ct.CopulaClassifier(covariates=NAMES).fit(TRAIN.replace({"lobe": stages}), "label")
    rows = NEW[NEW["lobe"] == "upper"]
    each = [coded.predict_proba(rows.assign(lobe=one)) for one in ("01", 1, 1.0)]
    assert np.ptp(each, axis=0).max() == 0


@pytest.mark.filterwarnings("ignore:This table differs")
def test_a_new_level_or_a_blank_is_unknown_and_a_misspelling_is_named(model):
    rows = NEW[::3]
    upper, lower = (model.predict_proba(rows.assign(lobe=v))[:, 1] for v in ("upper", "lower"))
    with pytest.warns(ct.CotargetWarning, match=r"'uper' \(rows 0, .*misspelling of 'upper'"):
        new = model.predict_proba(rows.assign(lobe="uper"))[:, 1]
    with pytest.warns(ct.CotargetWarning, match="'lobe' is blank in rows 0, 3"):
        assert (model.predict_proba(rows.assign(lobe=None))[:, 1] == new).all()
    assert lower.mean() + 0.02 < new.mean() < upper.mean() - 0.02


def test_a_rare_level_is_named_in_training_and_never_saved(tmp_path):
    table = TRAIN.head(300).copy()
    table.loc[[4, 5], "lobe"], table.loc[9, "lobe"] = "as in Mrs Example", "lowr"
    with pytest.warns(ct.CotargetWarning, match=r"'lowr' \(row 9; a misspelling of 'lower'"):
        model = ct.CopulaClassifier(covariates=NAMES).fit(table, "label")
    model.save(tmp_path / "model.nc")
    assert b"Example" not in (tmp_path / "model.nc").read_bytes()
    assert (ct.load(tmp_path / "model.nc").predict_proba(NEW) == model.predict_proba(NEW)).all()


def test_a_value_of_one_or_two_subjects_is_not_saved():
    dose = 37.25 * (TRAIN["subject"] == 7)
    psa = TRAIN["subject"].map({1: 4.37, 2: 112.6})
    model = ct.CopulaClassifier(covariates=["age", "dose", "psa"])
    transform = model.fit(TRAIN.assign(dose=dose, psa=psa), "label").trained_.component.transform
    assert not transform.centre[2:].any()
    assert np.isinf(transform.unit[2:]).all()


def test_a_code_for_missing_and_a_wrong_unit_are_named(model):
    for age in (-1, 365 * 60):
        with pytest.warns(ct.CotargetWarning, match=rf"'age' is outlying in row 4 \({age}\)"):
            model.predict(NEW.assign(age=NEW["age"].mask(NEW.index == 4, age)))


def test_a_row_is_a_target_if_it_has_a_covariate_of_its_own(model):
    rows = NEW.head(3).assign(size=[1.0, np.nan, np.nan], lobe=["upper", "lower", None])
    with pytest.warns(ct.CotargetWarning, match="Left blank.*row 2|values are missing"):
        assert model.predict_joint(rows).is_target.tolist() == [True, True, False]


def test_the_order_of_the_columns_changes_nothing(model):
    assert (
        stack(TRAIN, covariates=NAMES[::-1]).predict_proba(NEW) == model.predict_proba(NEW)
    ).all()


def test_a_category_stays_one_in_a_fold_that_has_only_its_numbers():
    table = TRAIN.head(150).assign(stage=["3a", *["1", "2"] * 74, "1"])
    with pytest.warns(ct.CotargetWarning, match="'3a'"):
        result = ct.cross_validate(
            ct.CopulaClassifier(covariates=["age", "stage"]), table, "label", 2
        )
    assert np.isfinite(result.probabilities).all(axis=None)


def test_common_blanks_are_learned_from():
    train, new = (t.assign(sex=t["sex"].mask(t["sex"] == "M")) for t in (TRAIN, NEW))
    found = ct.CopulaClassifier(covariates=NAMES, random_state=0).fit(train, "label")
    gaps = pd.Series(found.predict_proba(new)[:, 1] - TRUTH).groupby(NEW["sex"]).mean()
    assert gaps.abs().max() < 0.05


def test_covariates_alone_will_do():
    model = stack(TRAIN.drop(columns="size"), covariates=NAMES)
    assert np.corrcoef(model.predict_proba(NEW)[:, 1], TRUTH)[0, 1] > 0.7


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (TRAIN["label"].map({"tumor": 1, "normal": 0}), "give the answer away"),
        (TRAIN["label"] + " " + TRAIN["lobe"], "give the answer away"),
        ((TRAIN["age"] / 7).where(TRAIN["label"] == "tumor"), "give the answer away"),
        ((TRAIN["age"] // 10) * (TRAIN["label"] == "tumor"), "give the answer away"),
        (TRAIN["label"].mask(TRAIN.index < 3, "normal"), "give the answer away"),
        (TRAIN["age"].where(TRAIN.index % 3 == 0), "only each subject's first row"),
        ("P" + TRAIN["subject"].astype(str), "0 levels that 3 subjects share"),
        (TRAIN["age"].astype(object).mask(TRAIN.index == 7, "old"), "row 7, holds 'old'"),
        (pd.Timestamp("2020-01-01") + pd.to_timedelta(TRAIN["age"], "D"), "holds dates"),
        (np.nan, "is empty"),
    ],
)
def test_what_is_refused(values, message):
    with pytest.raises(ct.InputError, match=message):
        stack(TRAIN.assign(other=values), covariates=["age", "other"])


def test_the_baselines_get_them_too():
    estimator = ct.CopulaClassifier(covariates=NAMES, random_state=0)
    result = ct.cross_validate(estimator, TRAIN, "label", 2)
    x = pd.get_dummies(TRAIN[["size", *NAMES]]).astype(float)
    peers = {"logistic": LogisticRegression(), "LDA": LinearDiscriminantAnalysis()}
    for name, peer in peers.items():
        steps, folds = make_pipeline(StandardScaler(), peer), PredefinedSplit(TRAIN["subject"] % 2)
        expected = cross_val_predict(steps, x, TRAIN["label"], cv=folds, method="predict_proba")
        assert_allclose(result.probabilities_of(name), expected, atol=0.005)
    assert list(result.baselines)[:-2] == ["BDA", "LDA", "QDA", "logistic"]


def test_they_pass_through_a_reduction():
    table = TRAIN.assign(noise=np.random.default_rng(0).standard_normal(len(TRAIN)))
    estimator = ct.CopulaClassifier(covariates=NAMES, random_state=0)
    plain = ct.cross_validate(estimator, TRAIN, "label", 2, baselines=["LDA"])
    screened = ct.cross_validate(estimator, table, "label", 2, screen=1, baselines=["LDA"])
    assert_allclose(screened.scores["log_loss"], plain.scores["log_loss"], rtol=0.01)


def test_the_commands(run):
    table = TRAIN.head(240)
    table.assign(report=table["label"] + " tissue", row=range(240)).to_csv("t.csv", index=False)
    said = " ".join(run("fit", "t.csv", "--out", "m.nc").stdout.split())
    assert "Could be covariates age, sex, lobe. " in said
    named = ["t.csv", "--covariates", "age,sex,lobe"]
    assert "lobe (lower, middle, upper)" in run("fit", *named, "--out", "m.nc").stdout
    run("predict", "m.nc", "t.csv", "--out", "out.csv")
    expected = stack(table, covariates=NAMES).predict_proba(table)
    assert_allclose(pd.read_csv("out.csv")[["p_normal", "p_tumor"]], expected, atol=1e-6)
    assert "\nauto " in run("score", "m.nc", "t.csv").stdout
    assert "age, sex, lobe (not for BDA)" in run("cv", *named, "--folds", 2).stdout
    run("report", *named, "--folds", 2, "--out", "page.html")
    assert "sex (F, M)" in Path("page.html").read_text("utf-8")
    table.drop(columns="sex").to_csv("short.csv", index=False)
    assert "'sex'" in run("predict", "m.nc", "short.csv", status=2).stderr
