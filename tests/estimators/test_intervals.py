"""Intervals of a target's probability: from draws of the parameters, and from refits."""

import pickle
from copy import deepcopy

import dense
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit, softmax
from tables import fit, simulated, tied, with_covariates, with_gaps

import cotarget as ct
from cotarget.inference import configurations

TRAIN = simulated(ct.Compound(0.5), 20, m=2)
NEW = simulated(ct.Compound(0.5), 4, m=2, sizes=(1, 2), seed=1)


@pytest.mark.parametrize("prior", [None, {"a": 0.8, "b": 0.2}], ids=["learned", "stated"])
def test_the_ends_are_quantiles_of_the_dense_probability(prior):
    """SciPy draws the parameters too, so the two meet within the Monte Carlo error of both."""
    rng, count, pair = np.random.default_rng(0), 4000, NEW.head(2)
    y, densities = pair[["f1", "f2"]].to_numpy(), []
    for c, rows in TRAIN.groupby("label"):
        x, inverse = (
            rows[["f1", "f2"]].to_numpy(),
            np.linalg.inv(dense.psi(rows, dense.compound(0.5))),
        )
        mean = inverse.sum(0) @ x / inverse.sum()
        scale = dense.paper_omega(TRAIN)[c] + (x - mean).T @ inverse @ (x - mean)
        root = np.linalg.cholesky(stats.invwishart.rvs(len(x), scale, count, rng))
        mu = mean + (root @ rng.standard_normal((count, 2, 1)))[..., 0] / np.sqrt(inverse.sum())
        first, second = np.linalg.solve(root, (y - mu[:, None]).mT).transpose(2, 0, 1)
        each = (
            stats.norm.logpdf(first),
            stats.norm.logpdf(second),
            stats.norm.logpdf(second, first / 2, 0.75**0.5),
        )
        densities.append([term.sum(1) - np.log(np.linalg.det(root)) for term in each])
    rates = rng.dirichlet(TRAIN["label"].value_counts().sort_index(), count).T
    (a, b), (of_a, of_b) = np.log(rates if prior is None else [*prior.values()]), densities
    scores = [
        2 * a + of_a[0] + of_a[2],
        a + b + of_a[0] + of_b[1],
        a + b + of_b[0] + of_a[1],
        2 * b + of_b[0] + of_b[2],
    ]
    p = softmax(scores, axis=0)
    found = fit(TRAIN, ct.Compound(0.5)).predict_joint(pair, prior).interval(0.8, "b", draws=count)
    assert found.columns.name == "80% credible interval"
    for drawn, ends in zip([p[2] + p[3], p[1] + p[3]], found.to_numpy(), strict=True):
        assert_allclose(
            (drawn[:, None] < ends).mean(0), [0.1, 0.9], atol=4 * np.sqrt(2 * 0.09 / count)
        )


def test_they_cover_the_true_probability():
    result = ct.study("intervals", replicates=60, estimator="quadrature", subjects=60)
    covered = result.sel(measure="covered", targets="all").squeeze()
    assert abs(covered["estimate"] - 0.9) < min(4 * covered["mc_error"], 0.05)


@pytest.mark.filterwarnings("ignore:.*feature values are missing")
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_a_sampled_subject_gets_the_enumerated_interval(gaps, monkeypatch):
    train = with_covariates(TRAIN)
    new = with_gaps(with_covariates(NEW, seed=1), gaps, seed=1).query("subject == 's1'")
    assert new["f1"].hasnans or new["f2"].hasnans or not gaps
    model = fit(train, covariates=dense.COVARIATES, label_prior="counts")
    known = model.predict_joint(new).interval(0.8, "b", draws=30)
    monkeypatch.setattr(configurations, "MOST_CONFIGURATIONS", 1)
    assert_allclose(model.predict_joint(new).interval(0.8, "b", draws=30), known, atol=0.05)


@pytest.mark.filterwarnings("ignore:Left blank")
def test_known_labels_empty_rows_and_a_saved_model(tmp_path):
    model, new = (
        fit(TRAIN),
        pd.concat([NEW, NEW.head(1).assign(f1=np.nan, f2=np.nan)], ignore_index=True),
    )
    known = ["b", *[None] * (len(new) - 1)]
    joint = model.predict_joint(new, known=known)
    found, p = joint.interval(0.9, "b"), joint.probabilities["b"]
    assert found.iloc[0].tolist() == [1, 1]
    assert found.iloc[-1].isna().all()
    assert ((found["lower"] < p) & (p < found["upper"])).iloc[1:-1].all()
    assert_allclose(1 - joint.interval(0.9, "a").iloc[:, ::-1], found, atol=1e-12)
    model.save(tmp_path / "model.nc")
    assert_allclose(
        ct.load(tmp_path / "model.nc").predict_joint(new, known=known).interval(0.9, "b"),
        found,
        atol=1e-4,
    )
    for arguments, options, message in [
        ((0.9,), {}, "needs the positive class"),
        ((90, "b"), {}, "between 0 and 1"),
        (("b", "b"), {}, "between 0 and 1"),
        ((0.9, "b"), {"draws": 2}, "from 4 up"),
        ((0.9, "b"), {"draws": 18}, "needs at least 19 draws"),
    ]:
        with pytest.raises(ct.InputError, match=message):
            joint.interval(*arguments, **options)


def test_refits_scatter_as_whole_studies_do():
    """A recalibration is a logistic regression, whose standard error is known."""
    table, new = tied(400, 1), tied(30, 1, seed=1)
    model = ct.CopulaClassifier(probabilities={"b": "p"}, coords=(), random_state=0)
    found = model.fit(table, "label").predict_joint(new).interval(0.9, "b", draws=60)
    assert found.columns.name == "90% interval from 60 refits to resampled subjects"
    x, at = (np.column_stack([np.ones(len(each)), logit(each["p"])]) for each in (table, new))
    weights = expit(x[:, 1]) * expit(-x[:, 1])
    errors = np.sqrt((at @ np.linalg.inv(x.T * weights @ x) * at).sum(1))
    ratios = np.diff(logit(found.to_numpy()))[:, 0] / (2 * stats.norm.ppf(0.95) * errors)
    assert abs(np.log(np.median(ratios))) < 3 / np.sqrt(2 * 30)  # halves come in 30 pairs


@pytest.mark.parametrize(
    "model",
    [
        ct.AutoClassifier(random_state=0),
        ct.JointClassifier(effects="subject", method="empirical", random_state=0),
    ],
    ids=["stack", "fast estimate"],
)
def test_refits_need_the_table_which_is_not_saved(model, tmp_path):
    found = model.fit(TRAIN, "label").predict_joint(NEW).interval(0.9, "b", draws=4)
    assert "4 refits" in found.columns.name
    assert (found["upper"] - found["lower"]).median() > 0.1
    model.save(tmp_path / "model.nc")
    for bare in (pickle.loads(pickle.dumps(model)), loaded := ct.load(tmp_path / "model.nc")):
        with pytest.raises(ct.InputError, match="set_training"):
            bare.predict_joint(NEW).interval(0.9, "b")
    for other in (
        TRAIN.iloc[1:],
        TRAIN.assign(f1=2 * TRAIN["f1"]),
        TRAIN.assign(label=TRAIN["label"].to_numpy()[::-1]),
    ):
        with pytest.raises(ct.InputError, match="not the table that the model was fitted to"):
            loaded.set_training(other, "label")
    assert deepcopy(model).predict_joint(NEW).interval(0.9, "b", draws=4).equals(found)
    loaded.set_training(TRAIN.iloc[::-1], "label")
    assert_allclose(loaded.predict_joint(NEW).interval(0.9, "b", draws=4), found, atol=1e-3)


def test_the_command(run):
    table = tied(60, 2)
    table.rename(columns={"label": "truth"}).to_csv("t.csv", index=False)
    named = ["t.csv", "--label", "truth", "--out", "m.nc"]
    run("fit", *named, "--method", "quadrature", "--features", "f1,f2")
    predict = ["predict", "m.nc", "t.csv", "--out", "out.csv", "--intervals"]
    run(*predict, "--interval-level", 0.5)
    found, known = pd.read_csv("out.csv"), ct.load("m.nc").predict_joint(table).interval(0.5, "a")
    assert_allclose(found[["p_a_lower", "p_a_upper"]], known, atol=1e-6)
    assert set(found["interval"]) == {"50% credible interval"}

    run("fit", *named, "--copula", "--probabilities", "b=p")
    assert "--training FILE" in run(*predict, status=2).stderr
    run(*predict, "--training", "t.csv", "--label", "truth", "--positive", "b")
    found = pd.read_csv("out.csv")
    assert "p_a_lower" not in found
    assert found["p_b"].between(found["p_b_lower"], found["p_b_upper"], "neither").all()
    assert set(found["interval"]) == {"90% interval from 20 refits to resampled subjects"}
