"""Which rows are targets and which columns are features, in tables as people export them."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from tables import composed, fit, simulated, stack

import cotarget as ct

FEATURES = ["f1", "f2", "f3"]
QUICK = ct.JointClassifier(method="quadrature")


@pytest.fixture
def model(run, train):
    (model := fit(train, draws=50)).save("model.nc")
    return model


def with_subject_rows(table):
    """As REDCap exports it: first a row for the subject itself."""
    own = table[["subject"]].drop_duplicates().assign(age=61.0)
    return pd.concat([own, table]).sort_values("subject", kind="stable").reset_index(drop=True)


@pytest.mark.parametrize(
    "work",
    [
        lambda t: fit(t),
        lambda t: stack(t),
        lambda t: ct.Reduce(pca=2).fit(t, "label"),
        lambda t: ct.cross_validate(QUICK, t, "label", pca=2),
        lambda t: ct.cross_validate(QUICK, t, t["label"].to_numpy(), screen=2),
    ],
)
@pytest.mark.parametrize(
    "code",
    [
        lambda t: 1 + (t["label"] == "b"),
        lambda t: 0.5 * (t["label"] == "c"),
        lambda t: t["label"].map({"a": 3, "b": 7, "c": 1}).mask(t.index % 9 == 0),
        lambda t: (t["label"] == "b") ^ (t.index == 4) * 1,
        lambda t: (t["label"] != "a") * (1 + t.index % 3),
    ],
    ids=["one class", "another", "with blanks", "with a slip", "a grade"],
)
def test_a_column_that_codes_the_label_is_refused(work, code):
    table = simulated(ct.Compound(0.3), 20, classes=3, gap=0)
    with pytest.raises(ct.InputError, match="'code' only codes the label"):
        work(table.assign(code=1.0 * code(table)))


def test_the_labels_own_column_does_not_leak_when_they_come_as_an_array():
    table = simulated(ct.Compound(0.3), 40, gap=0)
    table["label"] = 1 + (table["label"] == "b")
    steps, labels = make_pipeline(ct.Reduce(pca=3), QUICK), table["label"].to_numpy()
    options = {"groups": table["subject"], "cv": GroupKFold(4), "method": "predict_proba"}
    found, clean = (
        cross_val_predict(steps, X, labels, **options) for X in (table, table.drop(columns="label"))
    )
    assert_allclose(found, clean)
    with pytest.raises(ct.InputError, match="'tissue' only codes the label"):
        steps.fit(table.rename(columns={"label": "tissue"}), labels)


@pytest.mark.filterwarnings("ignore:Left out the rows", "ignore:Number of classes")
@pytest.mark.filterwarnings("ignore:.*far from every class")
@pytest.mark.parametrize("names", [[1, 2, 3], ["a", "b", "c"]])
@pytest.mark.filterwarnings("ignore:This table differs")
def test_listed_classes_survive_the_recoding_of_cross_val_predict(names):
    table = simulated(ct.Compound(0.3), 20, classes=3, gap=3)
    table["label"] = table["label"].map(dict(zip("abc", names, strict=True)))
    model = ct.JointClassifier(method="quadrature", classes=names[:2])
    options = {"groups": table["subject"], "cv": GroupKFold(2), "method": "predict_proba"}
    found = cross_val_predict(model, table, table["label"], **options)
    train, test = next(GroupKFold(2).split(table, groups=table["subject"]))
    expected = model.fit(table.iloc[train], "label").predict_proba(table.iloc[test])
    assert_allclose(found[test], np.column_stack([expected, np.zeros(len(test))]))
    with pytest.raises(ct.InputError, match="classes= could pick the wrong ones"):
        cross_val_predict(model, table.drop(columns="label"), table["label"], **options)


@pytest.mark.parametrize("marker", ["NA", "<NA>", "N/A", "NaN", "#N/A"])
@pytest.mark.parametrize("column", ["subject", "label", "site"])
def test_na_is_no_subject_no_class_and_no_group(run, train, marker, column):
    table = train.assign(site=train["subject"])
    table.loc[[3, 20], column] = marker
    table.to_csv("table.csv", index=False)
    command = ["cv", "--group", "site"] if column != "label" else ["check"]
    said = run(*command, "table.csv", "--kernel", "compound", status=2).stderr
    assert f"Column {column!r}" in said
    assert f"only {marker!r}. Fill in or remove rows 5, 22." in said


@pytest.mark.filterwarnings("ignore:.*the model was fitted to")
def test_na_is_a_class_if_it_is_listed(train, new):
    table = train.replace({"label": {"a": "NA"}})
    model, plain = fit(table, classes=["NA", "b"]), fit(train)
    assert_allclose(model.predict_proba(new), plain.predict_proba(new))
    known = ["NA"] + [None] * 12
    assert model.predict_joint(new, known=known).probabilities.loc[0, "NA"] == 1
    assert ct.score_model(model, table, "label").scores.to_numpy() == pytest.approx(
        ct.score_model(plain, train, "label").scores.to_numpy()
    )
    assert "BDA" in ct.cross_validate(model, table, "label").baselines


def test_na_is_unknown_among_known_labels_and_missing_among_features(model, new):
    blank = model.predict_joint(new, known=["b"] + [None] * 12)
    assert model.predict_joint(new, known=["b"] + ["NA"] * 12).probabilities.equals(
        blank.probabilities
    )
    with pytest.warns(ct.CotargetWarning, match="1 of 39 feature values are missing"):
        model.predict(new.assign(f1=new["f1"].astype(object).mask(new.index == 2, "NA")))


def test_a_value_of_the_subject_with_a_birthday_is_no_feature(train):
    age = 40 + pd.factorize(train["subject"])[0] + train.index.isin([1, 30])
    with pytest.warns(ct.CotargetWarning, match="hardly ever varying within a subject: 'age'"):
        assert fit(train.assign(age=age)).features_ == FEATURES


@pytest.mark.parametrize("name", ["score", "pirads", "reader 1", "mitotic_index"])
def test_a_readers_score_is_a_feature(name):
    table, rng = composed([(1, 1)], 40), np.random.default_rng(0)
    table[name] = np.where(
        table["label"] == "tumor", rng.integers(3, 6, 80), rng.integers(1, 3, 80)
    )
    assert ct.Cohort.from_table(table).encoding.features == (*FEATURES, name)


@pytest.mark.filterwarnings("ignore:Left blank", "ignore:.*feature values are missing")
def test_rows_without_features_get_blanks_and_change_nothing(model, new):
    table = with_subject_rows(new)
    real = table["f1"].notna()
    with pytest.warns(ct.CotargetWarning, match="for want of any feature: rows 0, 6, "):
        joint = model.predict_joint(table)
    clean = model.predict_joint(new)
    costs = {"alpha": 0.8, "positive": "b", "miss_all": 2}
    assert_allclose(joint.probabilities[real], clean.probabilities)
    assert joint.configurations().equals(clean.configurations())
    assert joint.any_positive("b").equals(clean.any_positive("b"))
    assert joint.expected_loss(**costs).equals(clean.expected_loss(**costs))
    answers = joint.probabilities["b"], joint.decide(**costs), joint.value_of_verifying()
    for answer in (*answers, pd.Series(model.predict(table))):
        assert answer.notna().equals(real)
    # A known label shows that the row is a target.
    known = pd.Series("b", table.index).where(table.index == 0)
    assert model.predict_joint(table, known=known).any_positive("b").iloc[0] == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:.*feature values are missing")
@pytest.mark.filterwarnings("ignore:.*the model was fitted to")
def test_scikit_learns_score_counts_a_labelled_row_without_features(model, train):
    table = train.assign(**train[FEATURES].mask(train.index.to_series() == 5, axis=0))
    error = ct.score_model(model, table, "label").scores.loc["compound", "error_rate"]
    assert model.score(table, table["label"]) == pytest.approx(1 - error)


def test_the_commands_pass_over_rows_without_features(run, model, train, new):
    for name, table in {"train": train, "new": new}.items():
        table.to_csv(f"{name}.csv", index=False)
        with_subject_rows(table).to_csv(f"{name} export.csv", index=False)
    for name in ("new", "new export"):
        options = ["--positive", "b", "--verify", "--subjects", f"{name} subjects.csv"]
        found = pd.read_csv(io.StringIO(run("predict", "model.nc", f"{name}.csv", *options).stdout))
        assert found["decision"].notna().equals(found["f1"].notna())
    clean, export = (
        pd.read_csv(f"{name} subjects.csv").drop(columns="verify_row")
        for name in ("new", "new export")
    )
    assert export.equals(clean)
    for command in (["cv", "--kernel", "compound", "--pca", 2], ["score", "model.nc"]):
        assert run(*command, "train export.csv").stdout == run(*command, "train.csv").stdout


def test_rows_pasted_twice_count_once(model, train, new):
    twice = pd.concat([new, new.iloc[[1, 2]]], ignore_index=True).reset_index()
    with pytest.warns(ct.CotargetWarning, match="Counted once: rows 13, 14, the same as rows 1, 2"):
        joint = model.predict_joint(twice)
    assert_allclose(joint.probabilities, model.predict_proba(new)[[*range(13), 1, 2]])
    assert joint.any_positive("b").equals(model.predict_joint(new).any_positive("b"))
    doubled = pd.concat([train, train.tail(20)], ignore_index=True)
    with pytest.warns(ct.CotargetWarning, match="Counted once: rows 66, "):
        assert_allclose(fit(doubled).predict_proba(new), model.predict_proba(new))
    with pytest.warns(ct.CotargetWarning, match="Counted once"):
        assert len(ct.cross_validate(QUICK, doubled, "label").probabilities) == 66


def test_equal_rows_count_twice_if_they_are_coarse_or_named(model, new):
    ratings = simulated(ct.Compound(0.5), 60).drop(columns=["x", "y", "z"]).round()
    assert ratings.duplicated().sum() > 3
    rated = fit(ratings)
    assert rated.trained_.class_counts.sum() == len(ratings)
    assert rated.predict_joint(ratings.iloc[[0, 0]]).is_target.all()
    assert model.predict_joint(new.iloc[[0, 0]].assign(lesion=[1, 2])).is_target.all()
    pasted = pd.concat([ratings.drop_duplicates().head(1).assign(f1=k) for k in [-2, -1, 0, 1] * 2])
    with pytest.warns(ct.CotargetWarning, match="Counted once"):
        assert (
            fit(simulated(ct.Compound(0.5), 60).round(1), features=["f1", "f2"])
            .predict_joint(pasted)
            .is_target.sum()
            == 4
        )


@pytest.mark.parametrize(("option", "column"), [("--prior", "E"), ("--known", "F")])
def test_a_spreadsheet_error_is_no_blank(run, model, new, option, column):
    table = new[["subject", *FEATURES]].assign(prior=0.3, known="a")
    table.to_excel("new.xlsx", index=False)
    book = openpyxl.load_workbook("new.xlsx")
    book.active[f"{column}4"], book.active["B2"] = "#REF!", "#DIV/0!"
    book.save("new.xlsx")
    arguments = ["predict", "model.nc", "new.xlsx", "--positive", "b"]
    said = run(*arguments, option, option[2:], status=2).stderr
    assert f"Column {option[2:]!r}, row 4," in said
    assert "#REF!" in said
    assert "1 of 39 feature values are missing" in run(*arguments).stderr


def test_a_formula_that_was_never_calculated_is_not_passed_over_in_silence(run, model, new):
    new.assign(prior=["=0.5/2"] + [0.3] * 12).to_excel("new.xlsx", index=False)
    said = run("predict", "model.nc", "new.xlsx", "--positive", "b", "--prior", "prior").stderr
    assert "Column 'prior' has no prior in row 2," in said


def test_a_measurement_that_is_zero_in_one_class_is_a_feature(train):
    table = train.assign(uptake=(train["label"] == "b") * train["x"])
    assert "uptake" in ct.Cohort.from_table(table).encoding.features
