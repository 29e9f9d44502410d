"""Covariates in the class means, against dense generalised least squares."""

import dense
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax
from tables import fit, simulated, with_covariates

import cotarget as ct
from cotarget.inference import configurations
from cotarget.models.closed_form import WEAK_WEIGHT

pytestmark = pytest.mark.filterwarnings("ignore:This model is:cotarget.CotargetWarning")

NAMES = dense.COVARIATES
TRAIN = with_covariates(simulated(ct.Compound(0.5), 18, m=2, sizes=(1, 2)))
NEW = with_covariates(simulated(ct.Compound(0.5), 3, m=2, sizes=(2, 2), seed=1), seed=1)
ONE = NEW[NEW["subject"] == "s1"]
EXPONENTIAL = dense.by_distance(lambda r: np.exp(-r), 60, 0.1)


def adjusted(table=TRAIN, kernel="compound", **options):
    return fit(table, kernel, covariates=NAMES, **options)


def gap(model, known, subject=ONE):
    return dense.largest_gap(dense.as_dict(model.predict_joint(subject), "s1"), known)


def without_site(table, label, site, but=0):
    """The class then has the site in only so many subjects."""
    own = (table["label"] == label) & (table["site"] == site)
    return table[~own | table["subject"].isin(table.loc[own, "subject"].unique()[:but])]


def test_the_evidence():
    form, rhos = ct.ClosedForm(ct.Cohort.from_table(TRAIN, covariates=NAMES)), [0.0, 0.3, 0.9]
    known = [dense.log_evidence(TRAIN, dense.compound(rho)) for rho in rhos]
    assert_allclose(form.log_evidence({"rho": rhos}), known)


def test_quadrature():
    assert gap(adjusted(), dense.configurations(TRAIN, ONE, *dense.uniform_rho(60))) < 1e-6


@pytest.mark.parametrize(
    ("kernel", "naive"),
    [("independent", dense.compound(0)), (ct.Exponential(60, 0.1), EXPONENTIAL)],
    ids=["independent", "exponential"],
)
def test_a_fixed_kernel_under_the_papers_prior_and_under_shrinkage(kernel, naive):
    assert gap(adjusted(TRAIN, kernel), dense.configurations(TRAIN, ONE, [naive])) < 1e-9
    model = adjusted(TRAIN, kernel, covariance_prior="shrunk")
    form = model.record_.fit.form
    omega = dict(zip("ab", form.omega, strict=True))
    assert (
        gap(model, dense.configurations(TRAIN, ONE, [naive], omega=omega, delta=form.delta)) < 1e-9
    )
    # The pooled covariance is that of the residuals, about I, and not that of the features.
    assert (
        form.omega[0].trace() / model.summary_.loc["shrinkage", "mean"]
        < 3
        < TRAIN[["f1", "f2"]].var().sum()
    )


def gls(rows, kernel):
    x, y = dense.design(rows), rows[dense.features_of(rows)].to_numpy()
    inverse = np.linalg.inv(dense.psi(rows, kernel))
    covariance = np.linalg.inv(x.T @ inverse @ x)
    b = covariance @ x.T @ inverse @ y
    return b, covariance, (y - x @ b).T @ inverse @ (y - x @ b), len(y) - x.shape[1]


def test_empirical_bayes():
    def omega(rho):
        fits = {c: gls(rows, dense.compound(rho)) for c, rows in TRAIN.groupby("label")}
        return {c: scatter / dof for c, (_, _, scatter, dof) in fits.items()}

    model = adjusted(method="empirical")
    rho = model.summary_.loc["rho", "mean"]
    near = [
        dense.log_evidence(TRAIN, dense.compound(r), omega(r)) for r in rho + np.r_[-1e-3, 0, 1e-3]
    ]
    assert np.argmax(near) == 1
    assert (
        gap(model, dense.configurations(TRAIN, ONE, [dense.compound(rho)], omega=omega(rho))) < 1e-8
    )


def test_the_slopes_in_the_summary_and_in_the_draws():
    model, rows = adjusted(kernel=ct.Compound(0.5), draws=4000), TRAIN[TRAIN["label"] == "b"]
    b, covariance, scatter, dof = gls(rows, dense.compound(0.5))
    squares = np.outer(covariance.diagonal(), (scatter + dense.paper_omega(TRAIN)["b"]).diagonal())
    t, posterior = (
        stats.t(dof, b, np.sqrt(squares / dof)),
        model.idata_["posterior"].sel({"class": "b"}),
    )
    found = model.summary_.filter(like="slopes[b", axis=0)
    assert found.index[:3].tolist() == [
        "slopes[b, age, f1]",
        "slopes[b, age, f2]",
        "slopes[b, site_north, f1]",
    ]
    known = [t.mean(), t.std(), t.ppf(0.05), t.ppf(0.95)]
    assert_allclose(found[["mean", "sd", "5%", "95%"]].T, [each[1:].ravel() for each in known])
    drawn = t.cdf(np.insert(np.concatenate(posterior["slopes"].to_numpy()), 0, 0, axis=1))[:, 1:]
    assert stats.kstest(drawn, "uniform").pvalue.min() > 1e-4
    dense.assert_mean(model.idata_.sel({"class": "b"}), "mu", dense.design(TRAIN).mean(0) @ b)


@pytest.mark.parametrize("collapse", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("table", [TRAIN, without_site(TRAIN, "b", "west")], ids=["all", "unseen"])
def test_nuts_agrees_with_the_closed_form(table, collapse):
    exact, model = adjusted(table), adjusted(table, method="nuts", collapse=collapse)
    means = exact.summary_["mean"].to_numpy()
    dense.assert_mean(model.idata_, "rho", means[0])
    dense.assert_mean(model.idata_, "slopes", means[1:].reshape(2, 4, 2))
    spreads = model.idata_["posterior"]["slopes"].std(("chain", "draw")).to_numpy().ravel()
    assert_allclose(spreads, exact.summary_["sd"].iloc[1:], rtol=0.1)
    assert_allclose(model.predict_proba(NEW), exact.predict_proba(NEW), atol=0.01)
    cohort = model.cohort(table, "label")
    joint = ct.predict_from_draws(model.idata_, cohort, NEW[NEW["site"] != "west"])
    gaps = (joint.probabilities["a"] - exact.predict_joint(NEW).probabilities["a"]).dropna().abs()
    assert (gaps < np.minimum(5 * joint.error, 0.05)).all()


def weak_evidence(rows, omega, rho):
    """The site west has a normal prior, which is one more row that is not correlated with any."""
    x = np.vstack([dense.design(rows), np.sqrt(WEAK_WEIGHT) * np.eye(5)[3]])
    y, psi = np.vstack([rows[["f1", "f2"]], [0, 0]]), np.eye(len(x))
    psi[:-1, :-1] = dense.psi(rows, dense.compound(rho))
    return dense.class_evidence(y, psi, omega, x=x)


def test_a_level_that_a_class_has_not_seen_has_a_weak_prior():
    table, target = without_site(TRAIN, "b", "west"), ONE.head(1).assign(site="west")
    omega, scores = dense.paper_omega(table), []
    a, b = (rows for _, rows in table.groupby("label"))
    for label in "ab":
        own, other = (
            pd.concat([rows, target.assign(subject="new")][: 1 + (label == c)])
            for c, rows in (("a", a), ("b", b))
        )
        scores.append(
            dense.log_evidence(own.assign(label="a"), dense.compound(0.5), omega)
            + weak_evidence(other, omega["b"], 0.5)
        )
    found = adjusted(table, ct.Compound(0.5)).predict_proba(target)[0]
    assert_allclose(found, softmax(scores + np.log([len(a), len(b)])))


def test_exact_loo_and_dic():
    model, omega, (kernels, log_weights) = (
        adjusted(),
        dense.paper_omega(TRAIN),
        dense.uniform_rho(40),
    )
    terms = ct.compare_by_subject({"m": model}).loc["m"]

    def log_evidence(table):
        return logsumexp([dense.log_evidence(table, k, omega) for k in kernels] + log_weights)

    for subject in ("s01", "s07"):
        known = log_evidence(TRAIN) - log_evidence(TRAIN[TRAIN["subject"] != subject])
        assert terms.loc[subject, "elpd_exact"] == pytest.approx(known, abs=1e-6)

    def deviance(drawn):
        x, labels = dense.design(TRAIN)[:, 1:], (TRAIN["label"] == "b").astype(int)
        shifts = np.einsum("tq,tqf->tf", x - x.mean(0), drawn["slopes"].to_numpy()[labels])
        rest, kernel = (
            TRAIN.assign(**(TRAIN[["f1", "f2"]] - shifts)),
            dense.compound(float(drawn["rho"])),
        )
        return -2 * dense.log_likelihood(
            rest, kernel, drawn["mu"].to_numpy(), drawn["Sigma"].to_numpy()
        )

    posterior, drawn = (
        model.idata_["posterior"].to_dataset(),
        -2 * model.idata_["log_likelihood"]["features"].sum("subject"),
    )
    assert drawn[1, 5] == pytest.approx(deviance(posterior.isel(chain=1, draw=5)))
    assert terms["dic"].sum() == pytest.approx(
        2 * drawn.mean() - deviance(posterior.mean(("chain", "draw")))
    )
    assert ct.compare({"with": model, "without": fit(TRAIN, exclude=NAMES)}).index[0] == "with"


def test_a_subject_that_alone_sets_a_slope(tmp_path):
    table = without_site(TRAIN, "b", "west", but=1)
    subject = table.loc[(table["label"] == "b") & (table["site"] == "west"), "subject"].iloc[0]
    model, omega = adjusted(table, ct.Compound(0.5)), dense.paper_omega(table)

    def log_evidence(rows):
        a, b = (own for _, own in rows.groupby("label"))
        return dense.log_evidence(a, dense.compound(0.5), omega) + weak_evidence(b, omega["b"], 0.5)

    known = log_evidence(table) - log_evidence(table[table["subject"] != subject])
    assert ct.compare_by_subject({"m": model}).loc[("m", subject), "elpd_exact"] == pytest.approx(
        known
    )
    with pytest.raises(ct.InputError, match="'site_west in class b' rests on one subject"):
        model.save(tmp_path / "model.nc")


def test_a_far_covariate_would_give_its_subject_away(tmp_path):
    table = TRAIN.assign(depth=TRAIN["depth"].mask(TRAIN.index == 0, 500))
    with pytest.warns(ct.CotargetWarning, match="'depth' is outlying"):
        model = adjusted(table, "independent")
    with pytest.raises(ct.InputError, match=r"'depth in class .' rests on one subject"):
        model.save(tmp_path / "model.nc")


@pytest.mark.parametrize("but", [0, 1, 2, 99])
@pytest.mark.parametrize("kernel", ["compound", "exponential(scale=60)"])
def test_leaving_out_by_subtraction_equals_refitting(kernel, but):
    table = without_site(TRAIN, "b", "west", but)
    model = ct.JointClassifier(covariates=NAMES, kernel=kernel, method="quadrature")
    result = ct.cross_validate(model, table, "label", baselines=["BDA"])
    assert result.facts["Covariates"] == "age, site, depth"
    west = table[table["site"] == "west"].sort_values("label", kind="stable")
    for subject in ("s01", west["subject"].iloc[-1]):
        own = table["subject"] == subject
        for name, refit in [
            (kernel, adjusted(table[~own], kernel)),
            ("BDA", adjusted(table[~own], "independent")),
        ]:
            found = result.probabilities_of(name if name == "BDA" else next(iter(result.models)))
            assert_allclose(found[own], refit.predict_proba(table[own]), atol=2e-5)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("kernel", ["compound", ct.Exponential(60, 0.1)], ids=str)
def test_the_sampler_agrees_with_enumeration(kernel, gaps, monkeypatch):
    model = adjusted(kernel=kernel)
    new = with_covariates(simulated(ct.Compound(0.5), 3, m=2, sizes=(4, 4), seed=2), seed=2)
    new = new.head(8).assign(f1=lambda rows: rows["f1"].mask(gaps & (rows.index % 4 == 0)))
    with pytest.warns(ct.CotargetWarning) if gaps else np.errstate():
        exact = model.predict_joint(new)
        monkeypatch.setattr(configurations, "MOST_CONFIGURATIONS", 1)
        monkeypatch.setattr("cotarget.extensions.missing.MOST_SUBSETS", 0)
        sampled = model.predict_joint(new)
    assert not sampled.exact.any()
    differences = (exact.probabilities - sampled.probabilities).abs().max(axis=1)
    assert (differences < np.minimum(5 * np.hypot(sampled.error, exact.error) + 0.001, 0.05)).all()


@pytest.mark.filterwarnings("ignore:.*feature values are missing")
@pytest.mark.filterwarnings("ignore:This table differs")
def test_a_missing_value_of_a_new_subject_is_integrated_out(monkeypatch):
    model, grid = adjusted(kernel=ct.Compound(0.5)), np.linspace(-25, 25, 501)
    pair = ONE.head(2)
    filled = pd.concat(
        pair.assign(subject=k, f2=[pair["f2"].iloc[0], v]) for k, v in enumerate(grid)
    )
    with pytest.warns(ct.CotargetWarning, match="far from every class"):
        joint = model.predict_joint(filled.reset_index(drop=True))
    weights = softmax(joint._posterior.log_evidence)
    known = np.tensordot(weights, joint.probabilities.to_numpy().reshape(-1, 2, 2), 1)
    holed = pair.assign(f2=[pair["f2"].iloc[0], np.nan])
    at_draws = model.predict_joint(holed)
    assert abs(at_draws.probabilities - known).max(axis=None) < min(4 * at_draws.error.max(), 0.01)
    monkeypatch.setattr("cotarget.extensions.missing.SURE_AFTER", 1000)
    assert_allclose(model.predict_proba(holed), known, atol=1e-6)


def test_units_and_order_do_not_matter_and_a_saved_model_agrees(tmp_path):
    def changed(table):
        return table.assign(age=table["age"] * 3.15e7 + 1e9, depth=table["depth"] * 1e-6).iloc[
            ::-1, ::-1
        ]

    known, model = adjusted().predict_proba(NEW), adjusted(changed(TRAIN))
    assert_allclose(model.predict_proba(changed(NEW))[::-1], known, atol=1e-7)
    model.save(tmp_path / "model.nc")
    loaded = ct.load(tmp_path / "model.nc")
    assert_allclose(loaded.predict_proba(changed(NEW))[::-1], known, atol=1e-5)
    assert loaded.summary_.to_json() == model.summary_.to_json()
    assert loaded.idata_["posterior"]["slopes"].dims[2:] == ("class", "covariate", "feature")


def test_an_unknown_covariate_is_taken_at_its_mean():
    model = adjusted()
    with pytest.warns(ct.CotargetWarning, match="'age' is blank"):
        found = model.predict_proba(NEW.assign(age=np.nan))
    assert_allclose(found, model.predict_proba(NEW.assign(age=TRAIN["age"].mean())))


@pytest.mark.filterwarnings("ignore:.*targets have no label")
def test_blank_labels_and_a_learned_prior():
    table = with_covariates(simulated(ct.Compound(0.5), 90, m=2, gap=2))
    blanked = table.assign(label=table["label"].mask(table.index % 8 == 0))
    whole, partial = adjusted(table), adjusted(blanked, label_prior="counts")
    known = whole.summary_.filter(like="slopes", axis=0)
    assert (
        abs(partial.summary_.loc[known.index, "mean"] - known["mean"]) < 1.5 * known["sd"]
    ).all()
    plain = adjusted(blanked).predict_proba(NEW)
    assert abs(plain - whole.predict_proba(NEW)).max() < 0.15


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TRAIN, {"effects": "subject", "method": "empirical"}, "do not go with effects"),
        (TRAIN, {"tails": "heavy", "method": "nuts"}, "do not go with effects or heavy tails"),
        (TRAIN.assign(f1=TRAIN["f1"].mask(TRAIN.index == 4)), {}, "missing in row 4"),
        (TRAIN.assign(f1=TRAIN["depth"] * 2), {}, "covariates leave no variation in 'f1'"),
        (
            TRAIN.assign(f1=TRAIN["depth"] * 2),
            {"covariance_prior": "shrunk"},
            "no variation in 'f1'",
        ),
        (TRAIN.drop(TRAIN.index[TRAIN["label"] == "b"][5:]), {}, "slopes each need at least"),
        (TRAIN.drop(columns=["f1", "f2"]), {}, "No column is left to be a feature"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(ct.InputError, match=message):
        adjusted(table, **options)


def test_the_commands(run):
    TRAIN.to_csv("t.csv", index=False)
    named = ["t.csv", "--covariates", "age,site,depth", "--kernel", "compound"]
    said = run("fit", *named, "--method", "quadrature", "--out", "m.nc").stdout
    assert "site_north" in said.partition("Slopes")[2]
    run("predict", "m.nc", "t.csv", "--out", "out.csv")
    assert_allclose(
        pd.read_csv("out.csv")[["p_a", "p_b"]], adjusted().predict_proba(TRAIN), atol=1e-5
    )
    assert "not for BDA" not in run("cv", *named).stdout
    run("compare", *named, "--out", "ranks.csv")
    known = ct.compare({"m": adjusted()})["elpd_exact"].iloc[0]
    assert pd.read_csv("ranks.csv")["elpd_exact"][0] == pytest.approx(known)
    # Age and site move a subject's classes together, which the checks see unless they are named.
    with_covariates(simulated(ct.Compound(0.5), 90, m=2)).to_csv("u.csv", index=False)
    assert "Independent classes: ok" in run("check", "u.csv", *named[1:]).stdout
    assert "Independent classes: FLAGGED" in run("check", "u.csv", "--features", "f1,f2").stdout
    run("report", *named, "--out", "page.html")
