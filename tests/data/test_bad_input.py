"""Tables that must be refused by name, and odd ones that must pass."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from tables import fit, simulated

import cotarget as ct

FEATURES = ["f1", "f2", "f3"]


def with_cell(table, column, value, row=3):
    changed = table.astype({column: object})
    changed.loc[row, column] = value
    return changed


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("f2", np.inf, "Column 'f2', row 3, holds 'inf'"),
        ("f2", 1e200, "Column 'f2', row 3, holds '1e"),
        ("f2", "<0.5", "Column 'f2', row 3, holds '<0.5'"),
        ("f2", "n/a?", r"Column 'f2', row 3, holds 'n/a\?'"),
        ("subject", None, "Column 'subject', row 3, has no subject"),
        ("subject", " ", "Column 'subject', row 3, has no subject"),
        ("label", "A", r"'A' \(1 rows\), 'a' \(\d+ rows\).*list the classes"),
        ("label", "c", "Class 'c' occurs in 1 subject, and needs at least 2"),
        ("label", 1, "mix text and numbers"),
    ],
)
def test_one_bad_cell(train, column, value, message):
    with pytest.raises(ct.InputError, match=message):
        fit(with_cell(train, column, value))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.head(0), {}, "no rows"),
        (lambda t: t.assign(label="a"), {}, "Every row has the label 'a'"),
        (
            lambda t: t.assign(label=np.where(t.index % 30 == 0, "c", t["label"])),
            {},
            "Class 'c' has 3 targets, and 3 features need at least 4",
        ),
        (
            lambda t: t,
            {"log": "f1"},
            r"Column 'f1', row 0 \(and \d+ more\), is -0.5695, which has no log",
        ),
        (lambda t: t.assign(f1=abs(t["f1"]) * (t.index != 9)), {"log": "f1"}, "row 9, is 0,"),
        (lambda t: t, {"features": "f1", "log": "f2"}, "'f2', given as a feature to take logs of"),
        (lambda t: t, {"features": ["f1", "g*"]}, r"'g\*', given as a feature, matches none"),
        (lambda t: t, {"subject": "patient"}, "no column 'patient'. The columns are 'subject'"),
        (lambda t: t, {"exclude": "f*"}, "No column is left"),
        (lambda t: t, {"coords": ["x", "y", "z", "f1"]}, "1 to 3 columns"),
        (lambda t: t, {"method": "mcmc"}, "no method 'mcmc'"),
        (lambda t: t, {"log": True}, r"or '\*' for all of them"),
        (lambda t: t, {"draws": 0}, "draws must be a whole number"),
        (lambda t: t, {"covariance_prior": ct.Conjugate(delta=1)}, "delta must be at least 2"),
        (lambda t: t, {"covariance_prior": ct.Conjugate(omega=-1)}, "positive definite"),
        (
            lambda t: t.assign(f3=t["f3"].map("{} mm".format)),
            {},
            "Column 'f3', row 0 .* holds '-0.0314 mm'",
        ),
        (
            lambda t: t.assign(f4=np.where(t["label"] == "a", 0.1, t["x"])),
            {"features": "f*"},
            "Constant within class 'a': 'f4'",
        ),
        (
            lambda t: t.assign(f4=1e-9 * (t["f1"] - 1e3 * t["f3"])),
            {},
            "Collinear within class 'a': 'f3', 'f4'|'f1', 'f3', 'f4'",
        ),
        (
            lambda t: t.assign(**{f"g{k}": k * t["f1"] for k in range(1, 20)}),
            {},
            "and 8 more. 19 of them follow",
        ),
        (
            lambda t: pd.concat([t, t.assign(reader="second")]),
            {},
            "66 of 132 rows repeat an earlier row",
        ),
        (
            lambda t: t.assign(f4=t.groupby("subject")["x"].transform("first")),
            {"features": "f*"},
            "'f4' never varies within a subject",
        ),
        (
            lambda t: t.assign(
                **t.groupby(["subject", "label"])[FEATURES].transform("first").round(0)
            ),
            {},
            "driven to 1",
        ),
        (lambda t: t.assign(subject=pd.factorize(t["subject"])[0] / 10), {}, "read as decimals"),
    ],
)
def test_a_table_that_cannot_be_fitted(train, change, options, message):
    with pytest.raises(ct.InputError, match=message):
        fit(change(train), **options)


@pytest.mark.parametrize(("cv", "left"), [(None, "1 subject"), (2, "0 subjects")])
def test_a_fold_that_loses_a_class(train, cv, left):
    rare = train.assign(label=train["label"].mask(train["subject"].isin(["s1-000", "s1-002"]), "c"))
    with pytest.raises(ct.InputError, match=f"holds out 's1-000'.*Class 'c' occurs in {left},"):
        ct.cross_validate(ct.JointClassifier(), rare, "label", cv)


def test_limits():
    table = simulated(ct.Independent(), 4, sizes=(1300, 1300))
    with pytest.raises(ct.InputError, match="10400 targets, and the limit is 5000"):
        fit(table.assign(subject="all"))
    with pytest.raises(ct.InputError, match="2600 targets, and the limit for a kernel of distance"):
        fit(table, "exponential")
    with pytest.raises(ct.InputError, match="101 classes, and the limit is 100"):
        fit(table.assign(label=table.index % 101))
    with pytest.raises(ct.InputError, match="501 features, and the limit is 500"):
        fit(simulated(ct.Independent(), 4, m=501))


def test_prediction(train, new):
    with pytest.raises(NotFittedError):
        ct.JointClassifier().predict(new)
    model = fit(train)
    for table, message in [
        (new.drop(columns="f2"), "no column 'f2'"),
        (new.drop(columns="subject"), "no column 'subject'"),
        (with_cell(new, "f3", "?"), "Column 'f3', row 3, holds '.'.*leave it blank"),
        (new.to_numpy(), "Expected a pandas DataFrame"),
    ]:
        with pytest.raises(ct.InputError, match=message):
            model.predict(table)
    shuffled = new[new.columns[::-1]].rename(columns=str.upper).assign(note="seen")
    assert (model.predict_proba(shuffled) == model.predict_proba(new)).all()


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("Unnamed: 0", lambda t: 3 * t.index, "numbering the rows"),
        ("level", lambda t: np.where(t.index < 5, "0.3", "ND"), "holding mostly text"),
        ("unmeasured", lambda t: np.nan, "being empty"),
        ("Unnamed: 0", lambda t: t.index % 26, "numbering the rows"),
        ("No", lambda t: t.index + t.index // 5, "numbering the rows"),
        ("roi", lambda t: 2 * t.groupby("subject").cumcount(), "numbering the rows"),
        ("n", lambda t: t.index + 1, "numbering the rows"),
        ("region", lambda t: t.groupby("subject").cumcount() + 1, "numbering the rows"),
        ("age", lambda t: 40 + pd.factorize(t["subject"])[0] % 7, "never varying within a subject"),
    ],
)
def test_columns_that_are_no_features_by_default(train, name, values, reason):
    with pytest.warns(ct.CotargetWarning, match=f"{reason}: '{name}'"):
        assert fit(train.assign(**{name: values(train)}, note="text")).features_ == FEATURES


def test_numeric_labels_left_in_the_table_are_no_feature(train):
    table = train.assign(label=(train["label"] == "b").astype(int))
    model = ct.JointClassifier(method="quadrature").fit(table, table["label"])
    assert model.features_ == FEATURES
    assert set(model.predict(table)) == {0, 1}


def test_the_labels_name_and_r_s_row_numbers_leave_the_coordinates_alone(train):
    model = ct.JointClassifier(kernel="exponential(50, 0.1)")
    table, labels = train.drop(columns="label"), train["label"].rename("y")
    assert model.cohort(table, labels).encoding.coords == ("x", "y", "z")
    from_r = table.rename(columns={"x": "lr"}).assign(X=table.index + 1)
    assert ct.Reduce(screen=2).columns(table, labels).coords == ("x", "y", "z")
    assert ct.Reduce(screen=2, exclude="z").columns(from_r, labels).coords == ("y",)
    assert model.set_params(exclude="z").cohort(from_r, labels).encoding.coords == ("y",)


def test_known_labels_that_blanks_made_into_floats(train, new):
    model = fit(train.assign(label=train["label"].map({"a": "0", "b": "1"})))
    joint = model.predict_joint(new.assign(biopsy=[1.0] + [np.nan] * 12), known="biopsy")
    assert joint.probabilities.loc[0, "1"] == 1


def test_listing_the_classes_settles_case_and_drops_the_rest(train, new):
    table = train.assign(label=train["label"].map({"a": "I", "b": "i"}))
    table = pd.concat([table, train.head(2).assign(label="unsure", f1=np.nan)])
    with pytest.warns(ct.CotargetWarning, match=r"not listed: 'unsure' \(2 rows\)"):
        model = fit(table, classes=["i", "I"])
    assert_allclose(model.predict_proba(new), fit(train).predict_proba(new))


def test_subject_ids_that_differ_by_case_are_pointed_out(train):
    with pytest.warns(ct.CotargetWarning, match="'s1-000', 'S1-000'"):
        assert fit(with_cell(train, "subject", "S1-000")).trained_.n_subjects == 17


def test_ordinary_oddities_pass(train):
    tie = pd.concat([train, train.head(1).assign(x=0.0)])
    assert fit(tie).summary_.loc["rho", "mean"] == pytest.approx(0.58, abs=0.05)
    ratings = fit(train.assign(f1=train["f1"].round()), features="f1")
    assert 0.3 < ratings.summary_.loc["rho", "mean"] < 0.8
    nearly_collinear = fit(ct.example_table("liver_simulated"), log="*")
    assert nearly_collinear.summary_.loc["rho", "mean"] == pytest.approx(0.735, abs=0.1)


@pytest.mark.parametrize("kernel", ["compound", "exponential(nugget=0.1)"])
@pytest.mark.parametrize("distance", [1e3, 1e6, 1e12, 1e90])
def test_far_targets_are_flagged_and_stay_finite(train, new, kernel, distance):
    model, usual = fit(train, kernel), new.copy()
    new.loc[:2, FEATURES] += distance
    with pytest.warns(ct.CotargetWarning, match="3 of 13 targets are far from every class"):
        joint = model.predict_joint(new)
    assert list(joint.far) == [True] * 3 + [False] * 10
    assert_allclose(joint.probabilities.sum(axis=1), 1)
    assert_allclose(joint.probabilities.tail(8), model.predict_proba(usual)[5:])
