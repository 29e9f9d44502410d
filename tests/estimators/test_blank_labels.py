"""Tables in which only some targets were verified, and scoring with some labels revealed."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupShuffleSplit
from tables import fit, simulated, tied, with_gaps

import cotarget as ct

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*far from every class", "ignore:.*targets have no label"
)

MODELS = {
    "stack": ct.AutoClassifier(random_state=0),
    "copula": ct.CopulaClassifier(random_state=0),
    "paper": ct.JointClassifier(method="quadrature", draws=100, random_state=0),
}


def cohort(subjects, seed=0):
    """A third of the targets are of class b."""
    counts = np.random.default_rng(seed).multinomial(4, [2 / 3, 1 / 3], subjects)
    mu = [[0, 0, 0], [1.2, 0.8, 0.5]]
    return ct.simulate(mu, np.eye(3), counts, ct.Compound(0.4), seed=seed).drop(columns=[*"xyz"])


def by_suspicion(table):
    seen = np.random.default_rng(1).random(len(table)) < expit(2 * table["f1"] - 0.5)
    return table.assign(label=table["label"].where(seen))


@pytest.mark.parametrize("name", MODELS)
def test_verifying_by_suspicion_biases_neither_the_risk_nor_the_rates(name, tmp_path):
    whole, new = cohort(700), cohort(700, seed=1)
    table, truth = by_suspicion(whole), (new["label"] == "b").mean()
    assert (table["label"].dropna() == "b").mean() > truth + 0.12
    blanks = table["label"].isna().sum()
    with pytest.warns(ct.CotargetWarning, match=f"{blanks} of 2800 targets have no label.*assumes"):
        model = clone(MODELS[name]).fit(table, "label")
    found = model.predict_proba(new)
    assert found[:, 1].mean() == pytest.approx(truth, abs=0.02)
    # So stating the true rates as a prior changes little.
    rates = whole["label"].value_counts(normalize=True)
    assert np.abs(model.predict_joint(new, rates).probabilities - found).mean(axis=None) < 0.02
    model.save(tmp_path / "model.nc")
    assert_allclose(ct.load(tmp_path / "model.nc").predict_proba(new), found, atol=1e-4)


def test_one_biopsy_a_subject_is_said_to_teach_no_ties():
    table, new = (tied(600, 3, seed, shared=0.5).drop(columns=["p", "x"]) for seed in (0, 1))
    is_worst = table["f1"] == table.groupby("subject")["f1"].transform("max")
    with pytest.warns(ct.CotargetWarning, match="No subject has two labelled targets"):
        model = clone(MODELS["copula"]).fit(table, table["label"].where(is_worst))
    assert "independent given" in model.describe()
    assert (
        model.sources_.filter(like="context", axis=0)["weight"].sum()
        == model.sources_["weight"].sum()
    )
    assert model.predict_proba(new)[:, 1].mean() == pytest.approx(
        (new["label"] == "b").mean(), abs=0.04
    )


@pytest.mark.parametrize("name", ["stack", "paper"])
def test_the_order_of_the_rows_does_not_change_the_labels_that_are_drawn(name):
    table = by_suspicion(cohort(40))
    first, second = (clone(MODELS[name]).fit(t, "label") for t in (table, table[::-1]))
    assert_allclose(first.predict_proba(table), second.predict_proba(table), atol=1e-6)


def test_a_total_is_no_unlabelled_subject_and_pandas_labels_match_whole_numbers(run):
    table = by_suspicion(cohort(30)).replace({"label": {"a": 0.0, "b": 1.0}})
    table.to_csv("table.csv", index=False)
    run("fit", "table.csv", "--copula", "--out", "m.nc")
    run("predict", "m.nc", "table.csv", "--positive", 1, "--alpha", 0.8)
    table.loc[len(table)] = table.iloc[0].to_dict() | {"subject": "Total", "label": np.nan}
    with pytest.raises(ct.InputError, match="looks like a total"):
        MODELS["copula"].partial_cohort(table, "label")


def test_the_papers_posterior_widens_with_the_blanks_and_has_no_log_likelihood():
    whole = cohort(120)
    full, partial = fit(whole), fit(by_suspicion(whole))
    spreads = [each.idata_["posterior"]["mu"].std(("chain", "draw")) for each in (partial, full)]
    # One imputation, taken for the truth, would give 1.
    assert (spreads[0] / spreads[1]).mean() > 1.03
    mean, sd = partial.summary_.loc["rho", ["mean", "sd"]]
    assert abs(mean - 0.4) < 3 * sd < 0.2
    assert "log_likelihood" not in partial.idata_.children
    with pytest.raises(ct.InputError, match="fitted with blank labels"):
        ct.compare({"partial": partial, "full": full})


@pytest.mark.filterwarnings("ignore:.*feature values are missing")
@pytest.mark.parametrize(
    ("options", "gaps"),
    [
        ({"method": "nuts", "draws": 500}, 0),
        ({"method": "empirical", "kernel": "exponential(nugget=0.2)"}, 0),
        ({"method": "empirical", "effects": "subject", "label_prior": "counts"}, 0),
        ({"method": "quadrature", "covariance_prior": "shrunk"}, 0.03),
    ],
    ids=["nuts", "distance", "effects", "missing values"],
)
def test_a_few_blanks_change_little_under_any_option(options, gaps, tmp_path):
    whole = with_gaps(simulated(ct.Compound(0.4), 40, gap=2), gaps)
    partial = fit(whole.assign(label=whole["label"].mask(whole.index % 25 == 3)), **options)
    partial.save(tmp_path / "model.nc")
    rows = whole.head(40)
    found = ct.load(tmp_path / "model.nc").predict_proba(rows)
    assert np.abs(found - fit(whole, **options).predict_proba(rows)).mean() < 0.03


def test_a_row_with_neither_label_nor_features_and_one_of_a_class_left_out_take_no_part():
    table = simulated(ct.Compound(0.4), 20, classes=3)
    table.loc[0, ["label", "f1", "f2", "f3"]] = table.loc[5, "label"] = np.nan
    with pytest.warns(ct.CotargetWarning, match="want of a label: row 0"):
        assert MODELS["copula"].partial_cohort(table, "label").index[0] == 1
    with pytest.warns(ct.CotargetWarning, match="not listed|want of a label: rows 0, 5"):
        assert isinstance(
            ct.AutoClassifier(classes=["a", "b"]).partial_cohort(table, "label"), ct.Cohort
        )


def test_cross_validation_scores_the_labelled_targets_in_their_whole_subjects():
    table, model = by_suspicion(cohort(80)), MODELS["copula"]
    result, seen = ct.cross_validate(model, table, "label", 2, positive="b"), table["label"].notna()
    assert result.probabilities.index.equals(table.index[seen])
    held = pd.factorize(table["subject"])[0] % 2 == 0
    expected = clone(model).fit(table[~held], "label").predict_joint(table[held]).probabilities
    assert_allclose(result.probabilities[held[seen]], expected[seen[held]])
    assert len(result.subjects.labels) == seen.groupby(table["subject"]).all().sum()
    assert np.isfinite(result.scores.drop("class rates").to_numpy()).all()


@pytest.mark.parametrize(
    ("model", "cv"),
    [
        (MODELS["copula"], 2),
        (MODELS["paper"], None),
        (MODELS["copula"], GroupShuffleSplit(1, random_state=0)),
    ],
    ids=["refitted", "by subtraction", "a splitter"],
)
@pytest.mark.parametrize("reveal", [0.5, 1])
def test_revealed_labels_are_known_labels(model, cv, reveal):
    table = tied(60, 4, shared=0.7).drop(columns=["p", "x"])
    result = ct.cross_validate(model, table, "label", cv, reveal=reveal, baselines=["LDA"])
    name, joint = next(iter(result.models)), result.joints[0]
    subject = joint.subjects.iloc[0]
    rows, scored = table[table["subject"] == subject], result.probabilities
    rest = rows.index.intersection(scored.index)
    assert len(rest) == (3 if reveal == 1 else 2)
    training = (
        table[table["subject"] != subject] if cv is None else table.drop(joint.subjects.index)
    )
    fitted = clone(model).fit(training, "label")
    expected = fitted.predict_joint(rows, known=rows["label"].mask(rows.index.isin(rest)))
    assert_allclose(scored.loc[rest], expected.probabilities.loc[rest], atol=1e-3)
    blind = result.probabilities_of(f"{name} [labels ignored]")
    assert_allclose(blind.loc[rest], fitted.predict_joint(rows).probabilities.loc[rest], atol=1e-3)


@pytest.mark.parametrize("reveal", [0, 1.5, -1, True, "half"])
def test_a_mistaken_reveal(reveal):
    with pytest.raises(ct.InputError, match="reveal is a share"):
        ct.cross_validate(MODELS["paper"], cohort(10), "label", reveal=reveal)


def test_the_commands(run):
    table = by_suspicion(tied(120, 4, shared=0.8).drop(columns="p"))
    table.to_csv("table.csv", index=False, na_rep="NA")
    blanks = table["label"].isna().sum()
    said = " ".join(run("fit", "table.csv", "--out", "m.nc").stdout.split())
    assert f"Unlabelled {blanks} targets" in said
    assert "This assumes that" in said
    run("score", "m.nc", "table.csv", "--out", "scored.csv", "--positive", "b")
    scored = pd.read_csv("scored.csv")
    assert len(scored) == len(table) - blanks
    expected = ct.load("m.nc").predict_proba(table)[table["label"].notna()]
    assert log_loss(scored["label"], scored["p_b"]) == pytest.approx(
        log_loss(scored["label"], expected)
    )
    run("report", "table.csv", "--folds", 2, "--positive", "b", "--out", "page.html")
    assert "could not" not in Path("page.html").read_text("utf-8")
    tied(120, 4, shared=0.8).to_csv("whole.csv", index=False)
    options = "--copula", "--probabilities", "b=p", "--reveal", 0.5, "--positive", "b"
    said = " ".join(run("cv", "whole.csv", *options).stdout.split())
    assert "Revealed the labels of 240 held-out targets" in said
    assert "beats copula [labels ignored]" in said
