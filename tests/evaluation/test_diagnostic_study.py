"""What a study asks of an assessment, against the same by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import cotarget as ct

MODEL = ct.JointClassifier(method="quadrature", random_state=0)
FEATURES = ["f1", "f2", "f3"]


def simulated(seed=0, subjects=150):
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(rng.integers(2, 5, subjects), [0.7, 0.3])
    table = ct.simulate([[0, 0, 0], [1.5, 0.7, 0]], np.eye(3), counts, ct.Compound(0.6), seed=seed)
    return table.assign(site=np.array(["east", "west"])[numbers(table) % 2]).drop(columns=[*"xyz"])


def numbers(table):
    return pd.factorize(table["subject"])[0]


TABLE = simulated()
IS_B = TABLE["label"] == "b"


def assess(table=TABLE, model=MODEL, cv=5, **options):
    return ct.cross_validate(
        model, table, "label", cv, **{"positive": "b", "baselines": (), **options}
    )


def test_few_groups_are_resampled_within_and_shown_each():
    result = assess(cv=None, groups="site")
    wrong = result.probabilities.idxmax(axis=1) != TABLE["label"]
    by_subject = (
        (wrong - wrong.groupby(TABLE["site"]).transform("mean")).groupby(TABLE["subject"]).sum()
    )
    _, lower, upper = result.results.loc["compound"].loc["error_rate"]
    error = max(np.sqrt((by_subject**2).sum()), np.sqrt(len(wrong) * wrong.var())) / len(wrong)
    assert upper - lower == pytest.approx(3.92 * error, rel=0.12)
    assert "within each of the 2 groups" in result.facts["Intervals"]
    for site, rows in TABLE.groupby("site"):
        found = result.subgroups.loc["site"].loc[site].loc["compound"].loc["auc"]
        auc = metrics.roc_auc_score(IS_B[rows.index], result.probabilities["b"][rows.index])
        assert found[["estimate", "rows", "positives"]].tolist() == pytest.approx(
            [auc, len(rows), IS_B[rows.index].sum()]
        )


def test_a_few_patients_with_two_scans_are_still_resampled_whole():
    table = TABLE[numbers(TABLE) < 30]
    result = assess(table, groups=numbers(table) // 2)
    assert result.facts["Intervals"] == "resample groups"
    assert len(result.targets.resamples.counts) == 15


def test_a_measurement_makes_thirds_and_subjects_take_only_their_own_columns():
    table = TABLE.assign(sex=np.array(["F", "m", "M ", None])[numbers(TABLE) % 4])
    result = assess(table, subgroups=["sex", "f1"])
    rows = result.subgroups.xs(("compound", "auc"), level=("model", "score"))["rows"]
    assert (
        rows["sex"].to_dict()
        == table["sex"].replace({"M ": "m"}).fillna("(blank)").value_counts().to_dict()
    )
    assert rows["f1"].tolist() == pytest.approx([len(table) / 3] * 3, abs=1)
    assert result.subjects.subgroups.index.unique("column").tolist() == ["sex"]


def test_the_threshold_is_chosen_by_the_training_subjects_alone():
    result, fold = assess(wanted_sensitivity=0.9), numbers(TABLE) % 5
    called = pd.Series(False, TABLE.index)
    for number in range(5):
        training = TABLE[fold != number]
        inner = assess(training, cv=4).probabilities["b"][IS_B[fold != number]].sort_values()
        threshold = inner.iloc[(len(inner) + 1) // 10 - 1]
        called[fold == number] = result.probabilities["b"][fold == number] >= threshold
    assert result.two_by_two.loc["compound"].loc["sensitivity 0.9"].tolist() == (
        metrics.confusion_matrix(~IS_B, ~called).ravel().tolist()
    )
    assert result.results.loc["compound"].loc["sensitivity", "estimate"] == called[IS_B].mean()
    threshold = result.thresholds.loc["compound", "targets"]
    assert 0.9 <= (result.probabilities["b"][IS_B] >= threshold).mean() < 0.92
    assert result.subjects.results.loc["compound"].loc["sensitivity", "upper"] > 0.9


@pytest.mark.filterwarnings("ignore:This table differs")
def test_each_target_alone_is_the_same_fit_without_its_ties():
    for cv, table in ((3, TABLE), (None, TABLE[numbers(TABLE) < 12])):
        result, fold = (
            assess(table, cv=cv, baselines=["alone", "rates"]),
            numbers(table) % (cv or 12),
        )
        for number in range(3):
            own = table[fold == number].assign(subject=lambda rows: rows.index)
            p = clone(MODEL).fit(table[fold != number], "label").predict_proba(own)
            found = result.probabilities_of("compound [each target alone]").loc[own.index]
            assert found.to_numpy() == pytest.approx(p, abs=1e-4)
        rates = result.scores.loc["class rates"]
        assert rates[["error_rate", "auc"]].tolist() == pytest.approx(
            [IS_B[table.index].mean(), 0.5]
        )


def test_any_two_models_are_compared_in_pairs():
    result = assess(model={"all": MODEL, "one": clone(MODEL).set_params(features="f2")})
    losses = {k: -np.log(abs(1 - IS_B - result.probabilities_of(k)["b"])) for k in ("all", "one")}
    gaps = losses["all"] - losses["one"]
    error = np.sqrt(((gaps - gaps.mean()).groupby(TABLE["subject"]).sum() ** 2).sum()) / len(gaps)
    found = result.difference("all", "one").loc["equal costs"].loc["log_loss"]
    assert found["estimate"] == pytest.approx(gaps.mean())
    assert found["upper"] - found["lower"] == pytest.approx(3.92 * error, rel=0.12)
    assert found["outcome"] == "better"
    with pytest.raises(ct.InputError, match="no model 'two'"):
        result.difference("all", "two")


def test_readers_and_classifiers_are_compared_with_and_are_no_features():
    noisy = TABLE["f1"] + np.random.default_rng(0).standard_normal(len(TABLE))
    table = TABLE.assign(
        rating=noisy.round().clip(-1, 3) + 2,
        net=expit(noisy - 1),
        call=np.where(noisy > 1, "b", "a"),
    )
    result = assess(table, against=["rating>=4", "net", "call", GaussianNB()])
    assert result.facts["Features"] == "f1, f2, f3"
    scores = result.scores
    assert scores.loc["rating>=4", "auc"] == pytest.approx(
        metrics.roc_auc_score(IS_B, table["rating"])
    )
    assert scores.loc["rating>=4", "sensitivity"] == (table["rating"][IS_B] >= 4).mean()
    assert np.isnan(scores.loc["rating>=4", "log_loss"])
    assert scores.loc["net", "log_loss"] == pytest.approx(metrics.log_loss(IS_B, table["net"]))
    assert scores.loc["call", "error_rate"] == (table["call"] != table["label"]).mean()
    folds = PredefinedSplit(numbers(table) % 5)
    p = cross_val_predict(GaussianNB(), table[FEATURES], IS_B, cv=folds, method="predict_proba")
    assert result.probabilities_of("GaussianNB").to_numpy() == pytest.approx(p)
    by_subject = table.assign(is_b=IS_B).groupby("subject")[["is_b", "rating"]].max()
    assert result.subjects.scores.loc["rating>=4", "auc"] == pytest.approx(
        metrics.roc_auc_score(*by_subject.T.to_numpy(float))
    )
    assert "rating>=4" in result.verdict


@pytest.mark.parametrize(("healthy", "ill"), [(2, 1), (1, 0), (0, 1), (1, 2)])
def test_a_reader_may_use_the_numbers_that_code_the_classes(healthy, ill):
    called = TABLE["f1"] > 1
    table = TABLE.assign(label=np.where(IS_B, ill, healthy), call=np.where(called, ill, healthy))
    scores = assess(table, positive=ill, against="call").scores.loc["call"]
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(IS_B, called))
    assert scores["sensitivity"] == pytest.approx(called[IS_B].mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": "gaps"}, "'gaps' is blank in row 3"),
        ({"against": "site"}, "neither a number nor a class"),
        ({"against": "f1", "positive": None}, "needs the positive class"),
        ({"against": MODEL}, "as a dict by name"),
        ({"subgroups": "subject"}, "150 subgroups"),
        ({"wanted_sensitivity": 90}, "a share such as 0.9"),
        ({"positive": ["a", "b"]}, "Not all"),
        ({"earlier_only": "site"}, "Write every time as a number"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(ct.InputError, match=message):
        assess(
            TABLE.assign(gaps=TABLE["f1"].drop(3)),
            clone(MODEL).set_params(features="f?"),
            **options,
        )


def test_importance_shares_out_the_gain_over_the_class_rates():
    result, fold = assess(), numbers(TABLE) % 5
    rates = pd.Series([IS_B[fold != k].mean() for k in fold])
    gain = metrics.log_loss(IS_B, rates) - result.scores.loc["compound", "log_loss"]
    found = result.importance()
    assert found["estimate"].sum() == pytest.approx(gain)
    assert found.index[0] == "f1"
    assert found.loc["f3", "lower"] < 0 < found.loc["f1", "lower"]
    losses = assess(baselines=["alone"]).scores["log_loss"]
    assert found.loc["other targets", "estimate"] == pytest.approx(losses.diff().iloc[1])
    assert assess(cv=None).importance().equals(found)  # leaving out each is merged into five folds


def test_the_learning_curve_is_of_fits_to_fewer_subjects():
    result = assess()
    curve = result.learning_curve()
    assert curve.index.tolist() == [30, 60, 90, 120]
    assert curve.loc[120, "log_loss"] == result.scores.loc["compound", "log_loss"]
    p, subjects = pd.Series(0.0, TABLE.index), numbers(TABLE)
    for k in range(5):
        kept = np.random.default_rng([0, k]).permutation(np.unique(subjects[subjects % 5 != k]))[
            :30
        ]
        model = clone(MODEL).fit(TABLE[np.isin(subjects, kept)], "label")
        joint = model.for_every_row().predict_joint(TABLE[subjects % 5 == k])
        p[subjects % 5 == k] = joint.probabilities["b"]
    assert curve.loc[30, "log_loss"] == pytest.approx(metrics.log_loss(IS_B, p))
    assert curve.loc[30, "excess"] == pytest.approx(
        curve["log_loss"].iloc[0] - curve["log_loss"].iloc[-1]
    )


@pytest.mark.filterwarnings("ignore:.*Monte Carlo error above")
def test_blank_and_revealed_labels_go_through_all_of_it():
    table = TABLE.assign(label=TABLE["label"].mask(TABLE.index % 7 == 0), net=expit(TABLE["f2"]))
    with pytest.warns(ct.CotargetWarning, match="no label"):
        result = assess(table, cv=2, reveal=1, against="net", subgroups="site", baselines=["alone"])
    rows = result.labels.index
    assert result.scores.loc["net", "auc"] == pytest.approx(
        metrics.roc_auc_score(IS_B[rows], table["net"][rows])
    )
    assert result.subgroups["rows"].xs(("compound", "auc"), level=(2, 3)).sum() == len(rows)
    assert "known labels" in result.importance().index
    assert result.learning_curve()["log_loss"].iloc[-1] == result.scores.loc["compound", "log_loss"]


def test_a_readers_column_reaches_only_the_model_that_names_it():
    table = TABLE.assign(net=expit(TABLE["f1"] + TABLE["f2"] ** 2))
    models = {
        "plain": MODEL,
        "named": clone(MODEL).set_params(features=["f1", "net"]),
        "piped": make_pipeline(FunctionTransformer(), MODEL),
        "reduced": make_pipeline(ct.Reduce(pca=3), MODEL),
    }
    result = assess(table, models, against="net")
    assert result.facts["Features [named]"] == "f1, net"
    for name in ("plain", "piped", "reduced"):
        assert result.probabilities_of(name).to_numpy() == pytest.approx(
            assess().probabilities.to_numpy(), abs=1e-4
        )


def test_a_readers_grades_are_calls_unless_they_could_be_flags():
    grades = IS_B * (1 + numbers(TABLE) % 2)
    table = TABLE.assign(label=grades, reader=grades.mask(TABLE["f1"] < 1, 0))
    found = assess(table, positive=2, against="reader").scores.loc["reader", "sensitivity"]
    assert found == pytest.approx((TABLE["f1"] >= 1)[grades == 2].mean())
    with pytest.raises(ct.InputError, match="calls or classes"):
        assess(table.assign(reader=grades.clip(upper=1)), positive=2, against="reader")


def test_the_first_screen_admits_a_better_reader_and_held_out_sites(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    table = TABLE.assign(reader=TABLE["label"], site=numbers(TABLE) % 25)
    options = {"features": FEATURES, "method": "quadrature"}
    model, rates = ct.JointClassifier(**options), ["rates"]
    plain = ct.Report.of(assess(table, model, baselines=rates)).answer
    assert "alternative? Yes" in plain
    assert "no test at another site" in plain
    said = ct.Report.of(assess(table, model, baselines=rates, against="reader", groups="site"))
    assert "Partly" in said.answer.splitlines()[0]
    assert "worse than the column 'reader'" in said.answer
    assert "no test at another site" not in said.answer
