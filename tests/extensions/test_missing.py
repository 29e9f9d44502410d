"""Missing values under the paper's model: at prediction, in training, and in every tool."""

from itertools import product
from pathlib import Path

import dense
import numpy as np
import pandas as pd
import pytest
from dense_mixed import label_probabilities
from numpy.testing import assert_allclose
from scipy.special import softmax
from tables import fit, simulated, with_gaps, with_labels

import cotarget as ct
from cotarget.estimators.idata import parameters_of
from cotarget.extensions import missing
from cotarget.extensions.effects.predictive import MOST_DRAWS
from cotarget.inference import configurations

pytestmark = pytest.mark.filterwarnings("ignore:.*feature values are missing")


def integrated(train, rows, kernel, points):
    """Eq. 12 afresh on a grid of the missing values, for each labelling."""
    x, omega = rows[["f1", "f2", "f3"]].to_numpy(), dense.paper_omega(train)
    angles = (np.arange(points) + 0.5) / points * np.pi - np.pi / 2
    grid = np.array(list(product(angles, repeat=np.isnan(x).sum())))
    heights = {}
    for labels in product("ab", repeat=len(rows)):
        both = pd.concat([train, rows.assign(subject="the new one", label=labels)])
        y, total = both[["f1", "f2", "f3"]].to_numpy(copy=True), -2 * np.log(np.cos(grid)).sum(1)
        gone = np.isnan(y)
        for c in "ab":
            own = (both["label"] == c).to_numpy()
            psi = dense.psi(both[own], kernel)
            for number, values in enumerate(np.tan(grid)):
                y[gone] = values
                total[number] += dense.class_evidence(y[own], psi, omega[c])
        rates = train["label"].value_counts(normalize=True)[list(labels)].prod()
        heights[labels] = np.logaddexp.reduce(total) + np.log(rates)
    return dict(zip(heights, softmax(list(heights.values())), strict=True))


@pytest.mark.parametrize(
    ("kernel", "truth", "gaps", "points"),
    [
        ("compound(rho=0.6)", dense.compound(0.6), [(0, "f2")], 150),
        ("compound(rho=0.6)", dense.compound(0.6), [(0, "f2"), (2, "f1")], 30),
        (
            ct.Exponential(60, 0.1),
            dense.by_distance(lambda r: np.exp(-r), 60, 0.1),
            [(1, "f3")],
            150,
        ),
    ],
)
def test_prediction_equals_integrating_the_closed_form(kernel, truth, gaps, points):
    train = simulated(ct.Compound(0.6), 8)
    rows = simulated(ct.Compound(0.6), 1, sizes=(2, 2), seed=4).head(3)
    for row, feature in gaps:
        rows.loc[row, feature] = np.nan
    joint = fit(train, kernel).predict_joint(rows)
    gap = dense.largest_gap(dense.as_dict(joint, "s1"), integrated(train, rows, truth, points))
    assert gap < (1e-6 if len(gaps) == 1 else 3 * joint.error.max())
    assert joint.error.max() < 0.005


def test_all_three_routes_agree(monkeypatch):
    model = fit(simulated(ct.Compound(0.6), 200))
    rows = with_gaps(simulated(ct.Compound(0.6), 3, sizes=(3, 3), seed=4), 0.3)
    monkeypatch.setattr(missing, "SURE_AFTER", np.inf)
    imputed = model.predict_joint(rows)
    monkeypatch.setattr(missing, "MOST_SUBSETS", 0)
    at_draws = model.predict_joint(rows)
    monkeypatch.setattr(configurations, "MOST_CONFIGURATIONS", 1)
    for other in (at_draws, model.predict_joint(rows, effort=0.1)):
        gaps = (other.probabilities - imputed.probabilities).abs().max(axis=1)
        assert (gaps < 4 * np.hypot(other.error, imputed.error)).all()
        assert other.error.max() < 0.03


def test_a_sampled_subjects_error_includes_that_of_the_draws(monkeypatch):
    """Even for a target that every particle agrees on."""
    model = fit(simulated(ct.Compound(0.6), 200, gap=8))
    rows = with_gaps(simulated(ct.Compound(0.6), 1, sizes=(3, 3), gap=8, seed=4), 0.1)
    monkeypatch.setattr(missing, "MOST_SUBSETS", 0)
    monkeypatch.setattr(configurations, "MOST_CONFIGURATIONS", 1)
    assert model.predict_joint(rows, effort=0.1).error.min() >= 0.5 / np.sqrt(MOST_DRAWS)


def test_a_learned_prior_holds_for_a_subject_with_missing_values():
    table, rows = (with_labels({"clustering": 0.6}, count, seed=count) for count in (30, 1))
    rows.loc[0, "f2"] = np.nan
    plain, learned = (fit(table, "compound(rho=0.4)", label_prior=p) for p in ("rates", "counts"))
    rates = table["label"].value_counts(normalize=True).sort_index()
    prior = label_probabilities(rows, rates.to_numpy(), learned.summary_["mean"].to_dict(), 4)
    weights = dict(zip(product("abc", repeat=4), prior, strict=True))
    expected = plain.predict_joint(rows, weights.get).probabilities
    assert_allclose(learned.predict_proba(rows), expected, atol=1e-9)


def test_a_labelled_row_without_features_is_scored_by_the_rates_and_changes_nothing(train, new):
    model, rows = fit(train), new[new["subject"] == new["subject"].iloc[-1]].assign(label="a")
    empty = rows.head(1).assign(f1=np.nan, f2=None, f3=" ")
    found = ct.score_model(model, pd.concat([empty, rows]), "label").probabilities.to_numpy()
    assert_allclose(found[0], train["label"].value_counts(normalize=True).sort_index())
    assert_allclose(found[1:], model.predict_proba(rows), atol=0.005)


def test_a_subject_does_not_depend_on_the_others_in_its_table(train, new):
    model, rows = fit(train), with_gaps(new, 0.3)
    last = (rows["subject"] == rows["subject"].iloc[-1]).to_numpy()
    assert_allclose(model.predict_proba(rows)[last], model.predict_proba(rows[last]), atol=1e-12)


def test_values_missing_by_another_feature_bias_nothing():
    table = simulated(ct.Compound(0.5), 1500)
    table["f2"] += table["f1"]
    holed = table.assign(f2=table["f2"].mask(table["f1"] > 0))
    whole, found = (parameters_of(fit(each, method="empirical").idata_) for each in (table, holed))
    # Class means have a standard error of 0.03 here; whole rows alone would be off by about 1.
    assert_allclose(
        found["mu"].mean(("chain", "draw")), whole["mu"].mean(("chain", "draw")), atol=0.1
    )
    assert found["rho"].mean().item() == pytest.approx(whole["rho"].mean().item(), abs=0.02)
    assert abs(holed["f2"].mean() - table["f2"].mean()) > 0.5


@pytest.mark.parametrize("kernel", ["compound", "independent", "exponential(nugget=0.1)"])
def test_an_empty_row_leaves_the_estimate_at_the_closed_forms(train, new, kernel):
    holed = pd.concat([train, train.head(1).assign(f1=np.nan, f2=np.nan, f3=np.nan, x=0.0)])
    prior = {"a": 0.5}
    found, known = (
        fit(each, kernel, "empirical").predict_joint(new, prior) for each in (holed, train)
    )
    assert_allclose(found.probabilities, known.probabilities, atol=0.02)


def test_the_user_is_told_how_many_there_were(train, new):
    holed = train.assign(f2=train["f2"].mask(np.arange(len(train)) < 3))
    told = rf"3 of {3 * len(train)} feature values are missing \(3 in 'f2'\), in 3 of"
    for work in (
        lambda: fit(holed, method="empirical"),
        lambda: fit(train).predict(holed),
        lambda: ct.check(ct.JointClassifier(), holed, resamples=99),
    ):
        with pytest.warns(ct.CotargetWarning, match=told):
            work()


def test_cross_validation_scores_every_row_and_every_baseline(train):
    holed = with_gaps(train, 0.1)
    result = ct.cross_validate(ct.JointClassifier(), holed, "label", cv=4)
    held_out = pd.factorize(holed["subject"])[0] % 4 == 0
    direct = fit(holed[~held_out], method="empirical").predict_proba(holed[held_out])
    assert_allclose(result.probabilities[held_out], direct, atol=0.01)
    assert list(result.baselines)[:-2] == ["BDA", "LDA", "QDA", "logistic"]
    reduced = ct.cross_validate(ct.JointClassifier(), holed, "label", cv=4, pca=2, baselines=[])
    assert np.isfinite(reduced.probabilities.to_numpy()).all()


def test_a_feature_that_a_class_lacks_is_refused(train):
    holed = train.assign(f3=train["f3"].mask(train["label"] == "b"))
    with pytest.raises(ct.InputError, match="Feature 'f3' has 0 values in class 'b'"):
        fit(holed, covariance_prior="shrunk")
    with pytest.raises(ct.InputError, match="needs whole rows"):
        ct.ClosedForm(ct.Cohort.from_table(with_gaps(train, 0.1)))


def test_a_blank_does_not_make_row_numbers_a_feature(train):
    numbered = train.assign(n=np.where(np.arange(len(train)) == 5, np.nan, np.arange(len(train))))
    with pytest.warns(ct.CotargetWarning, match="numbering the rows: 'n'"):
        assert fit(numbered).features_ == ["f1", "f2", "f3"]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("Total,1,2,3", "looks like a total"),
        ("s9,0.5", "has 2 cells where others have 4"),
    ],
)
def test_what_is_no_target_is_not_taken_for_missing_values(run, train, new, last, message):
    fit(train).save("model.nc")
    Path("new.csv").write_text(new[["subject", "f1", "f2", "f3"]].to_csv(index=False) + last)
    assert message in run("predict", "model.nc", "new.csv", status=2).stderr
