"""The values in reference/expected.json: a dense computation of eq. 12, and R's nlme."""

import dense
import pytest
from numpy.testing import assert_allclose
from tables import fit

import cotarget as ct

FIXED = {
    "compound, rho fixed at 0.6": ct.Compound(rho=0.6),
    "exponential, scale fixed at 120, nugget fixed at 0.1": ct.Exponential(120, 0.1),
    "gaussian, scale fixed at 80, nugget fixed at 0.1": ct.Gaussian(80, 0.1),
    "spherical, scale fixed at 250, nugget fixed at 0.1": ct.Spherical(250, 0.1),
    "circular, scale fixed at 250, nugget fixed at 0.1": ct.Circular(250, 0.1),
}


@pytest.mark.parametrize("name", FIXED)
@pytest.mark.parametrize("method", ["nuts", "quadrature"])
def test_fixed_kernels(train, new, expected, name, method):
    found = fit(train, FIXED[name], method).predict_proba(new)
    assert_allclose(found[:, 1], expected[name]["p_b"], atol=1e-8)


@pytest.mark.parametrize(
    ("name", "kernel", "parameter"),
    [
        ("compound, full Bayes", "compound", "rho"),
        (
            "exponential, scale uniform on (0, 500), nugget fixed at 0",
            ct.Exponential(scale=(0, 500), nugget=0),
            "scale",
        ),
    ],
)
def test_full_bayes_by_quadrature(train, new, expected, name, kernel, parameter):
    model, mean_sd = fit(train, kernel), expected[name][f"{parameter}_mean_sd"]
    assert_allclose(model.predict_proba(new)[:, 1], expected[name]["p_b"], atol=1e-6)
    assert_allclose(model.summary_.loc[parameter, ["mean", "sd"]], mean_sd, rtol=1e-6)
    draws = model.idata_["posterior"][parameter]
    assert_allclose([draws.mean(), draws.std()], mean_sd, atol=1e-3 * mean_sd[1])


def test_configurations(train, new, expected):
    found = dense.as_dict(fit(train).predict_joint(new), "s2-000")
    known = expected["compound, full Bayes"]["configurations_of_first_subject"]
    assert dense.largest_gap(found, {tuple(labels): p for labels, p in known.items()}) < 1e-6


def test_empirical_bayes(train, new, expected):
    model, known = fit(train, method="empirical"), expected["compound, empirical Bayes"]
    assert model.summary_.loc["rho", "mean"] == pytest.approx(known["rho"], abs=1e-6)
    assert_allclose(model.predict_proba(new)[:, 1], known["p_b"], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "kernel"),
    [("compound_rho", "compound"), ("exponential_scale_nugget_0", "exponential(nugget=0)")],
)
def test_empirical_bayes_with_one_feature_is_reml(train, expected, name, kernel):
    known = expected["R nlme gls, REML: delta 0, feature f1 alone, empirical Bayes"][name]
    found = fit(train, kernel, "empirical", features="f1").summary_["mean"].item()
    assert found == pytest.approx(known, rel=1e-5)
