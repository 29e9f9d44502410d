"""The PyMC forms of the richer models: their densities, and what NUTS recovers with them."""

import dense_mixed
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tables import covariance, fit, simulated, with_effects, with_gaps

import cotarget as ct
from cotarget.extensions.students import Students
from cotarget.inference import _compile_cache

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*feature values are missing")]

T, B = covariance(2, 1, 0.8), covariance(2, 2, 0.4)
SIGMA = np.array([covariance(2, 3), covariance(2, 4, 1.5)])
MU = np.array([[0.0, 0.0], [1.5, -1.0]])


def drawn(kernel, subjects, seed=0):
    counts = np.random.default_rng(seed).integers(1, 5, (subjects, 2))
    return ct.simulate(MU, SIGMA, counts, kernel, seed=seed)


def assert_recovers(model, **truths):
    for name, truth in truths.items():
        draws = model.idata_["posterior"][name]
        mean, sd = draws.mean(("chain", "draw")), draws.std(("chain", "draw"))
        assert (abs(mean - truth) < 3.5 * sd).all(), name
        assert sd.max() < 0.3 * np.abs(truth).max(), name


def test_effects_are_recovered_under_shrinkage_from_a_table_with_gaps():
    table = with_gaps(with_effects(drawn(ct.Independent(), 300), T, B), 0.1)
    options = {"effects": "both", "covariance_prior": "shrunk"}
    model = fit(table, "independent", "nuts", draws=2500, **options)
    assert_recovers(model, mu=MU, Sigma=SIGMA, subject_covariance=T)
    draws = model.idata_["posterior"]["class_covariance"]
    mean, sd = draws.mean(("chain", "draw")), draws.std(("chain", "draw"))
    assert (abs(mean - B) < 3 * sd).all()
    assert sd.max() < 0.3 * B.max()

    new = with_effects(drawn(ct.Independent(), 5, seed=1), T, B, seed=1)
    estimate = fit(table, "independent", "empirical", **options)
    assert_allclose(model.predict_proba(new), estimate.predict_proba(new), atol=0.06)

    rows, at = table[table["subject"] == "s001"], dense_mixed.parameters(model)
    expected = dense_mixed.log_density(rows, (rows["label"] == "b").to_numpy(int), at)
    assert model.idata_["log_likelihood"]["features"][0, 0, 0] == pytest.approx(expected)


def test_heavy_tails_recover_the_bulk_and_the_share_of_outliers():
    table, rng = drawn(ct.Compound(0.5), 120), np.random.default_rng(1)
    outlying = rng.random(len(table)) < 0.1
    table.loc[outlying, ["f1", "f2"]] += 8 * rng.standard_normal((outlying.sum(), 2))
    # With the usual draws, rho has 500 effective ones, whose R-hat can pass 1.01 by chance.
    model = fit(with_gaps(table, 0.03), method="nuts", tails="heavy", draws=3000)
    assert_recovers(model, mu=MU, Sigma=SIGMA, rho=0.5)
    # Strays are narrower than these outliers, so a few more targets are taken for such.
    assert 0.07 < model.summary_.loc["stray_rate", "mean"] < 0.2


def test_a_kernel_of_distance_is_recovered_beside_a_subject_effect():
    kernel = ct.Exponential(50, 0.1)
    table = with_effects(drawn(kernel, 100), T)
    model = fit(table, "exponential(nugget=0.1)", "nuts", effects="subject")
    assert_recovers(model, scale=50, subject_covariance=T)
    estimate = fit(table, "exponential(nugget=0.1)", "empirical", effects="subject")
    scale = model.summary_.loc["scale"]
    assert abs(estimate.summary_.loc["scale", "mean"] - scale["mean"]) < 0.7 * scale["sd"]


def test_a_missing_value_is_integrated_out_of_the_papers_posterior(new):
    table, grid = simulated(ct.Compound(0.6), 10), np.linspace(0.005, 0.995, 100)
    holed = table.assign(f2=table["f2"].mask(table.index == 3))
    model = fit(holed, method="nuts")
    estimate = Students.of(fit(holed, method="empirical").record_.fit.posterior.nodes)
    prior = ct.Conjugate(omega=model.record_.fit.estimate.prior.omega)
    heights = np.array(
        [
            ct.ClosedForm(ct.Cohort.from_table(holed.fillna(x)), prior=prior).log_evidence(
                {"rho": grid}
            )
            for x in estimate.mean[:, 1].mean() + np.linspace(-8, 8, 81)
        ]
    )
    weights = np.exp(heights - heights.max()).sum(0)
    mean, sd, ess = model.summary_.loc["rho", ["mean", "sd", "ess"]]
    assert mean == pytest.approx(weights @ grid / weights.sum(), abs=4 * sd / np.sqrt(ess))

    before = len(_compile_cache.CACHE)
    others = {name: fit(with_gaps(table, 0.1), name, "nuts") for name in ["compound"]}
    everyone = table.assign(f1=table["f1"].where(table["subject"].duplicated()))
    assert 0.2 < fit(everyone, method="nuts").summary_.loc["rho", "mean"] < 0.9
    assert len(_compile_cache.CACHE) == before
    others["independent"] = fit(with_gaps(table, 0.1), "independent", "empirical")
    with pytest.warns(ct.CotargetWarning, match="The ranking rests on PSIS"):
        assert ct.compare(others).index[0] == "compound"
    assert model.predict_joint(new).error.max() < 0.02
