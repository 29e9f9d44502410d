"""Real sampling, against the closed form. Tolerances are four Monte Carlo standard errors."""

import dense
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from tables import fit, simulated

import cotarget as ct
from cotarget.inference import _compile_cache
from cotarget.inference.draws import Draws, check_draws


def assert_configurations(posterior, cohort, new, known, batches=16):
    """The Monte Carlo error comes from predicting with each stretch of the chains on its own."""

    def predict(draws):
        found = dense.as_dict(ct.predict_from_draws(draws, cohort, new.head(5)), "s2-000")
        return np.array([found[tuple(labels)] for labels in known])

    stretches = np.array_split(np.arange(posterior.sizes["draw"]), batches)
    with pytest.warns(ct.CotargetWarning):  # so short a stretch samples badly
        parts = [predict(posterior.isel(draw=stretch)) for stretch in stretches]
    error = np.std(parts, axis=0, ddof=1) / np.sqrt(batches)
    found = predict(posterior)
    assert (abs(found - list(known.values())) < 4.5 * error + 1e-5).all()
    assert error.max() < 0.01
    return found


@pytest.mark.parametrize("collapse", [True, False])
def test_both_samplers_agree_with_the_closed_form(train, new, expected, collapse):
    known, model = expected["compound, full Bayes"], fit(train, method="nuts", collapse=collapse)
    dense.assert_mean(model.idata_, "rho", known["rho_mean_sd"][0])
    sd, ess = model.summary_.loc["rho", ["sd", "ess"]]
    assert abs(sd / known["rho_mean_sd"][1] - 1) < 4 / np.sqrt(ess)
    dense.assert_mean(
        model.idata_,
        "Sigma",
        fit(train, draws=50_000).idata_.posterior["Sigma"].mean(("chain", "draw")),
    )

    cohort, posterior = ct.Cohort.from_table(train), model.idata_["posterior"].to_dataset()
    configurations = known["configurations_of_first_subject"]
    assert_configurations(posterior, cohort, new, configurations)
    by_closed_form = assert_configurations(posterior[["rho"]], cohort, new, configurations)
    own = dense.as_dict(model.predict_joint(new), "s2-000")
    assert [own[tuple(labels)] for labels in configurations] == pytest.approx(by_closed_form)


def test_a_model_that_the_user_changed(train, new):
    """One known Sigma for both classes, and a normal prior on mu: exact by dense algebra."""
    cohort, subject = ct.Cohort.from_table(train), new.tail(3)
    with pm.Model(coords=ct.coordinates(cohort)):
        mu = pm.Normal("mu", 0, 0.3, dims=("class", "feature"))
        sigma = pm.Deterministic("Sigma", pm.math.ones((2, 1, 1)) * np.eye(3))
        ct.separable_likelihood(cohort, ct.Compound(0.5), mu, sigma)
        idata = pm.sample(
            chains=2, cores=1, draws=1500, tune=300, random_seed=0, progressbar=False,
            nuts_sampler="pymc", compile_kwargs={"mode": "NUMBA"},
        )  # fmt: skip
    joint = ct.predict_from_draws(idata, cohort, subject, ct.Compound(0.5))
    found, rates = dense.as_dict(joint, "s2-002"), train["label"].value_counts()

    def weight(labels):
        both = pd.concat([train, subject.assign(label=labels)])
        return rates[list(labels)].prod() * np.prod(
            [
                stats.multivariate_normal(cov=dense.psi(rows, lambda _: 0.5) + 0.09).pdf(
                    rows[["f1", "f2", "f3"]].T
                )
                for _, rows in both.groupby("label")
            ]
        )

    weights = {labels: weight(labels) for labels in found}
    known = {labels: w / sum(weights.values()) for labels, w in weights.items()}
    assert dense.largest_gap(found, known) < 2 * joint.error.max() < 0.03


@pytest.mark.slow
def test_an_lkj_prior_recovers_the_truth_and_survives_saving(tmp_path):
    sigma = np.array([[4.0, -1.2], [-1.2, 1.0]])
    table = ct.simulate([[0, 0], [2, 1]], sigma, np.full((150, 2), 2), ct.Compound(0.6), seed=0)
    model = fit(table, method="nuts", covariance_prior=ct.LKJ(), draws=500)
    for name, truth in {"rho": 0.6, "mu": [[0, 0], [2, 1]], "Sigma": sigma}.items():
        draws = model.idata_["posterior"][name]
        assert (abs(draws.mean(("chain", "draw")) - truth) < 4 * draws.std(("chain", "draw"))).all()
    # With this much data the prior hardly matters.
    found = model.predict_proba(table.head(40))
    assert abs(found - fit(table).predict_proba(table.head(40))).max() < 0.02
    model.save(tmp_path / "lkj.nc")
    loaded = ct.load(tmp_path / "lkj.nc")
    assert loaded.covariance_prior == ct.LKJ()
    assert_allclose(loaded.predict_proba(table.head(40)), found, atol=1e-5)


def test_other_data_needs_no_compiling_and_a_seed_repeats(train):
    first = fit(train, method="nuts").idata_["posterior"]
    compiled = list(_compile_cache.CACHE)
    other = fit(simulated(ct.Compound(0.2), 200, classes=3, m=5, sizes=(0, 6)), method="nuts")
    assert all(a is b for a, b in zip(_compile_cache.CACHE, compiled, strict=True))
    assert abs(other.summary_.loc["rho", "mean"] - 0.2) < 4 * other.summary_.loc["rho", "sd"]
    assert fit(train, method="nuts").idata_["posterior"].equals(first)


def test_poor_sampling_is_reported_in_words(train):
    with pytest.warns(ct.CotargetWarning, match=r"rho are worth only \d+ independent ones"):
        fit(train, method="nuts", draws=30)
    noise = np.random.default_rng(0).standard_normal((4, 500))
    with pytest.warns(ct.CotargetWarning, match=f"{(noise > 2).sum()} of 2000 steps diverged"):
        check_draws(Draws((4, 500), {"rho": noise}, {"diverging": noise > 2}))
    apart = noise + np.arange(4)[:, None]
    with pytest.warns(ct.CotargetWarning, match="the chains disagree about rho: R-hat is 1.5"):
        check_draws(Draws((4, 500), {"rho": apart}))


def test_draws_that_do_not_fit_are_refused(train, new):
    cohort, posterior = ct.Cohort.from_table(train), fit(train).idata_["posterior"].to_dataset()
    roots = posterior["Sigma"].copy(data=np.eye(cohort.n_features) + 0 * posterior["Sigma"].values)
    roots[..., 1, 0] = 0.1
    for draws, kernel, message in [
        (posterior.assign(Sigma=roots), "compound", "not its Cholesky factor"),
        (posterior[["mu", "rho"]], "compound", "lack 'Sigma'"),
        (posterior, "independent", "'rho', which is no free parameter"),
        (posterior, "compound(per_class=True)", "must have the dimensions"),
        (posterior[["rho"]], "compound(rho=(0, 0.5))", "outside the priors"),
        (posterior[["rho"]], "compound(rho=Beta(2, 12))", "do not follow the posterior"),
        (posterior.assign_coords({"class": ["a", "c"]}), "compound", "class labels 'a', 'c'"),
    ]:
        with pytest.raises(ct.InputError, match=message):
            ct.predict_from_draws(draws, cohort, new, kernel)
    usual = ct.predict_from_draws(posterior, cohort, new).probabilities
    swapped = ct.predict_from_draws(posterior.isel({"class": [1, 0]}), cohort, new).probabilities
    assert usual.equals(swapped)
