"""The stack: one coherent joint posterior, weighed inside the training data."""

from dataclasses import replace

import dense
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss
from tables import covariance, fit, simulated, tied, with_effects, with_gaps, with_labels

import cotarget as ct
from cotarget.inference import configurations

pytestmark = pytest.mark.filterwarnings("ignore:.*feature values are missing")


def auto(table):
    return ct.AutoClassifier(random_state=0).fit(table.drop(columns="label"), table["label"])


def shifted(subjects, n=4, seed=0):
    table = with_labels({"sharing": 0.7, "reach": 200.0}, subjects, n, seed)
    return with_effects(table, covariance(3, 1), seed=seed)


@pytest.fixture(scope="module")
def model():
    """With equal weights, so that every kind of variant takes part."""
    model = auto(shifted(60))
    stack = model.trained_.component
    assert {type(each).__name__ for each in stack.variants} == {"Copula", "Apart"}
    equal = replace(stack, weights=np.full(len(stack.weights), 1 / len(stack.weights)))
    model.trained_ = replace(model.trained_, component=equal)
    return model


def test_the_joint_posterior_is_the_mixture_of_the_variants(model):
    rows, stack = shifted(1, seed=1), model.trained_.component
    alone = (replace(stack, variants=(each,), weights=np.ones(1)) for each in stack.variants)
    each = [
        pd.Series(dense.as_dict(replace(model.trained_, component=one).predict(rows), "s1"))
        for one in alone
    ]
    expected = sum(weight * part for weight, part in zip(stack.weights, each, strict=True))
    joint = model.predict_joint(rows)
    assert dense.largest_gap(dense.as_dict(joint, "s1"), expected.to_dict()) < 1e-12
    assert_allclose(joint.probabilities.iloc[2], expected.groupby(level=2).sum())


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_known_labels_and_prior_functions_follow_bayes_rule(model, gaps):
    rows = with_gaps(shifted(1, seed=1), gaps)
    plain = pd.Series(dense.as_dict(model.predict_joint(rows), "s1"))
    rates = pd.Series(model.trained_.component.rates, model.classes_)
    for options, factor in [
        ({"known": [None, "c", None, None]}, lambda z: z[1] == "c"),
        ({"prior": lambda z: z.count("b")}, lambda z: z.count("b") / rates[list(z)].prod()),
    ]:
        expected = plain * [factor(labels) for labels in plain.index]
        joint = model.predict_joint(rows, **options)
        gap = dense.largest_gap(dense.as_dict(joint, "s1"), (expected / expected.sum()).to_dict())
        assert gap < 5e-4 + 4 * min(joint.error.max(), 0.005)


@pytest.mark.parametrize(
    "options",
    [{}, {"known": ["c", "a", *[None] * 4]}, {"prior": lambda z: 1 + 5 * (z[0] == z[1])}],
    ids=["plain", "known", "function"],
)
def test_a_sampled_subject_answers_as_an_enumerated_one(model, options, monkeypatch):
    rows = shifted(1, n=6, seed=2)
    exact = model.predict_joint(rows, **options)
    monkeypatch.setattr(configurations, "MOST_CONFIGURATIONS", 1)
    sampled = model.predict_joint(rows, **options)
    assert not sampled.exact.any()
    assert sampled.error.max() < 0.02
    assert_allclose(sampled.probabilities, exact.probabilities, atol=4 * sampled.error.max())
    assert_allclose(sampled.count_distribution("a"), exact.count_distribution("a"), atol=0.02)
    assert dense.largest_gap(dense.as_dict(sampled, "s1"), dense.as_dict(exact, "s1")) < 0.02


def test_a_large_subject_answers_every_question(model):
    rows = pd.concat(
        [shifted(10, seed=3).assign(subject="one"), shifted(1, seed=4)], ignore_index=True
    )
    joint = model.predict_joint(rows, known=rows["label"].where(rows.index < 3))
    assert joint.exact.tolist() == [False, True]
    assert (joint.most_probable()[:3] == rows["label"][:3]).all()
    best = joint.configurations("one", top=3)
    assert best.loc[0, "labels"] == tuple(joint.most_probable()[:40])
    assert 0 < best["probability"].sum() < 1
    counts = joint.count_distribution("a")
    assert_allclose(
        counts @ counts.columns, joint.probabilities["a"].groupby(rows["subject"]).sum(), atol=0.3
    )


def test_it_finds_a_subject_effect_and_says_so():
    table, new = (
        with_effects(
            simulated(ct.Independent(), 80, gap=2, sizes=(2, 4), seed=seed),
            covariance(3, 1, 3),
            seed=seed,
        )
        for seed in (0, 1)
    )
    model = auto(table)
    assert model.summary_["weight"].sum() == pytest.approx(1)
    assert model.summary_.filter(like="subject", axis=0)["weight"].sum() > 0.8
    assert (
        f'{model.summary_["weight"].iloc[0]:.0%} for "{model.summary_.index[0]}"'
        in model.describe()
    )
    losses = [log_loss(new["label"], each.predict_proba(new)) for each in (model, fit(table))]
    assert losses[0] < 0.8 * losses[1]


@pytest.mark.filterwarnings("ignore:.*far from every class")
def test_it_loses_little_where_the_papers_model_is_true():
    table, new = (simulated(ct.Compound(0.7), count, seed=count) for count in (80, 1000))
    losses = [log_loss(new["label"], each.predict_proba(new)) for each in (auto(table), fit(table))]
    assert losses[0] < 1.05 * losses[1]


def test_features_of_noise_get_about_the_rates():
    table, new = (
        simulated(ct.Compound(0.5), count, m=20, gap=0, seed=count) for count in (15, 300)
    )
    shuffled = table.assign(label=np.random.default_rng(0).permutation(table["label"]))
    assert log_loss(new["label"], auto(shuffled).predict_proba(new)) < 1.1 * np.log(2)


def test_a_class_of_three_rows_in_one_subject_with_missing_values():
    table = with_gaps(simulated(ct.Compound(0.4), 15), 0.1)
    rare = table.head(3).fillna(0).assign(subject="rare", label="c", f1=[9.0, 9.5, 10.0])
    with pytest.warns(ct.CotargetWarning, match="Class 'c' occurs in one subject only"):
        model = auto(pd.concat([table, rare], ignore_index=True))
    assert list(model.predict(rare.assign(f1=9.2))) == ["c"] * 3


def test_wrong_units_are_flagged_far(model):
    rows = shifted(5, seed=1)
    with pytest.warns(ct.CotargetWarning, match="far from every class"):
        assert model.predict_joint(rows.assign(f1=100 * rows["f1"] + 50)).far.mean() > 0.7


def test_ids_and_the_order_of_rows_change_nothing():
    table = simulated(ct.Compound(0.4), 12)
    renamed = table.assign(subject=table["subject"].str[::-1]).iloc[::-1]
    assert_allclose(auto(renamed).predict_proba(table), auto(table).predict_proba(table), atol=1e-3)


def test_the_user_is_told_what_the_stack_does_without():
    table = simulated(ct.Compound(0.4), 12)
    with pytest.warns(ct.CotargetWarning, match="does without .* repeat an earlier row"):
        model = auto(pd.concat([table, table.assign(reader="second")], ignore_index=True))
    assert model.summary_.filter(like="compound", axis=0)["weight"].sum() == 0
    with pytest.warns(ct.CotargetWarning, match="The coordinates are not used. Column 'z'"):
        assert ct.AutoClassifier().cohort(table.assign(z="left"), "label").encoding.coords == ()


def test_the_commands_fit_save_predict_and_cross_validate_it(run):
    table = simulated(ct.Compound(0.5), 12)
    table.to_csv("table.csv", index=False)
    assert "The weights were" in " ".join(
        run("fit", "table.csv", "--auto", "--out", "m.nc").stdout.split()
    )
    run("predict", "m.nc", "table.csv", "--out", "classified.csv")
    loaded, fresh = ct.load("m.nc"), auto(table)
    assert_allclose(
        pd.read_csv("classified.csv")[["p_a", "p_b"]], fresh.predict_proba(table), atol=1e-6
    )
    assert loaded.describe() == fresh.describe()
    assert "auto" in run("score", "m.nc", "table.csv").stdout

    run("cv", "table.csv", "--auto", "--folds", "2", "--baselines", "none", "--out", "held.csv")
    out = pd.factorize(table["subject"])[0] % 2 == 0
    expected = auto(table[~out]).predict_proba(table[out])
    assert_allclose(pd.read_csv("held.csv")[["p_a", "p_b"]][out], expected, atol=1e-6)

    refused = run("fit", "table.csv", "--auto", "--effects", "both", "--out", "m.nc", status=2)
    assert "Leave out --effects" in refused.stderr
    assert "cotarget cv" in run("compare", "m.nc", status=2).stderr


def test_the_commands_take_each_option(run):
    table = simulated(ct.Compound(0.5), 12)
    table.to_csv("table.csv", index=False)
    options = ["--shrink", "--effects", "subject", "--tails", "heavy", "--label-prior", "counts"]
    said = run("fit", "table.csv", "--method", "empirical", *options, "--out", "m.nc").stdout
    assert all(name in said for name in ("subject_share", "stray_rate", "shrinkage"))
    settings = {"effects": "subject", "tails": "heavy", "label_prior": "counts"}
    expected = fit(table, method="empirical", covariance_prior="shrunk", **settings)
    assert_allclose(ct.load("m.nc").predict_proba(table), expected.predict_proba(table), atol=1e-5)
    assert "heavy tails" in run("cv", "table.csv", *options, "--folds", "2").stdout


def test_where_the_papers_model_is_wrong_the_copula_answers_alone():
    table = tied(150, 4, shared=0.5).drop(columns="p")
    # In bands, which no normal density has.
    table["f2"] = 2 * np.floor(3 * table["f2"]) + (table["label"] == "b") + table["x"] / 2
    model = auto(table)
    assert model.summary_["weight"]["copula"] == 1
    assert model.summary_["remark"].iloc[1:].str.contains("behind the copula").all()
