"""The PyMC models' densities and gradients, in PyTensor's slow mode, which needs no compiling."""

import dense
import numpy as np
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose
from pytensor.graph.traversal import ancestors
from scipy import stats
from scipy.optimize import approx_fprime
from tables import simulated

import cotarget as ct

CASES = {
    "compound": (ct.Compound(), lambda v: dense.compound(v["rho"])),
    "per class": (
        ct.Compound(per_class=True),
        lambda v: dense.compound(dict(zip("ab", v["rho"], strict=True))),
    ),
    "anisotropic power": (
        ct.Power(anisotropic=True),
        lambda v: dense.by_distance(
            lambda r: np.exp(-(r ** v["exponent"])), v["scale"], v["nugget"]
        ),
    ),
}


@pytest.fixture(autouse=True)
def slow_mode():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def evaluate(model, names, seed):
    """Named variables and potentials, at a random point."""
    rng = np.random.default_rng(seed)
    point = {k: v + rng.uniform(-1, 1, v.shape) for k, v in model.initial_point().items()}
    outputs = model.replace_rvs_by_values([model[name] for name in names])
    function = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")
    return point, dict(zip(names, function(point), strict=True))


@pytest.mark.parametrize("case", CASES)
def test_the_collapsed_density_is_eq_12(train, case):
    kernel, naive = CASES[case]
    model = ct.collapsed_model(ct.Cohort.from_table(train), kernel)
    values = [evaluate(model, [*kernel.free, "evidence"], seed)[1] for seed in range(3)]
    gaps = [v["evidence"] - dense.log_evidence(train, naive(v)) for v in values]
    assert np.ptp(gaps) < 1e-8  # up to a constant


@pytest.mark.parametrize(
    "kernel",
    [
        ct.Compound(ct.Beta(2, 3), per_class=True),
        ct.Exponential(ct.Gamma(2, 0.01), (0.1, 0.4)),
        ct.Matern(anisotropic=True, per_class=True),
    ],
    ids=str,
)
def test_a_point_means_the_same_to_pymc_and_to_numpy(train, kernel):
    cohort = ct.Cohort.from_table(train)
    model, form, gaps = ct.collapsed_model(cohort, kernel), ct.ClosedForm(cohort, kernel), []
    for seed in range(2):
        point, values = evaluate(model, list(kernel.free), seed)
        flat = np.concatenate([value.ravel() for value in point.values()])
        for name, value in form.parameters.values(flat).items():
            assert_allclose(value, values[name])
        gaps.append(model.compile_logp()(point) - form.log_posterior(flat[None])[0])
    assert np.ptp(gaps) < 1e-6


@pytest.mark.parametrize("case", CASES)
def test_the_full_likelihood_is_eq_1(train, case):
    kernel, naive = CASES[case]
    model = ct.full_model(ct.Cohort.from_table(train), kernel)
    point, v = evaluate(model, [*kernel.free, "mu", "Sigma"], 0)
    assert model.compile_logp(model["features"])(point) == pytest.approx(
        dense.log_likelihood(train, naive(v), v["mu"], v["Sigma"])
    )


@pytest.mark.parametrize("features", [["f1"], ["f1", "f2"]])
@pytest.mark.parametrize("proper", [False, True])
def test_the_full_model_has_the_prior_of_eq_10(train, features, proper):
    """Its density, carried from the sampled coordinates to mu and Sigma by a numerical Jacobian."""
    m, table = len(features), train[["subject", "label", *features]]
    prior = ct.Conjugate(m + 2.5, 2.0, 0.3, 0.5) if proper else ct.Conjugate()
    model = ct.full_model(ct.Cohort.from_table(table), ct.Compound(0.5), prior)
    shapes = {name: value.shape for name, value in model.initial_point().items()}
    cuts = np.cumsum([np.prod(shape) for shape in shapes.values()])
    outputs = model.replace_rvs_by_values([model["mu"], model["Sigma"]])
    function = model.compile_fn([*outputs, model.logp()], inputs=model.value_vars)

    def at(x):
        parts = zip(shapes.items(), np.split(x, cuts[:-1]), strict=True)
        return function({name: part.reshape(shape) for (name, shape), part in parts})

    def natural(x):
        mu, sigma, _ = at(x)
        return np.r_[mu.ravel(), sigma[:, *np.tril_indices(m)].ravel()]

    gaps = []
    for x in np.random.default_rng(0).uniform(-1, 1, (3, cuts[-1])):
        mu, sigma, found = at(x)
        known = dense.log_likelihood(table, dense.compound(0.5), mu, sigma)
        for c, omega in enumerate(dense.paper_omega(table).values()):
            if proper:
                known += stats.invwishart(m + 2.5, 2 * np.eye(m)).logpdf(sigma[c])
                known += stats.multivariate_normal([0.3] * m, sigma[c] / 0.5).logpdf(mu[c])
            else:
                known -= m * np.linalg.slogdet(sigma[c])[1]
                known -= np.trace(omega @ np.linalg.inv(sigma[c])) / 2
        gaps.append(found - known - np.linalg.slogdet(approx_fprime(x, natural))[1])
    assert np.ptp(gaps) < 1e-4


@pytest.mark.parametrize(
    ("build", "kernel"),
    [
        *((ct.collapsed_model, name) for name in ["power", "circular", "spherical", "matern"]),
        (ct.collapsed_model, "gaussian(anisotropic=True, per_class=True)"),
        (ct.full_model, "exponential"),
    ],
)
def test_gradients_with_coincident_targets_and_pairs_out_of_range(train, build, kernel):
    train.loc[1, dense.XYZ] = train.loc[0, dense.XYZ]
    model = build(ct.Cohort.from_table(train), kernel)
    point, logp = evaluate(model, ["scale"], 0)[0], model.compile_logp()
    step = {k: 1e-6 * np.random.default_rng(1).standard_normal(v.shape) for k, v in point.items()}
    ends = [logp({k: v + sign * step[k] for k, v in point.items()}) for sign in (1, -1)]
    slope = model.compile_dlogp()(point) @ np.concatenate([v.ravel() for v in step.values()])
    assert slope == pytest.approx((ends[0] - ends[1]) / 2, rel=1e-5)


@pytest.mark.parametrize("kernel", ["compound", "exponential"])
def test_the_graph_does_not_grow_with_the_cohort(kernel):
    tables = (
        simulated(ct.Compound(0.5), 5, sizes=(2, 2)),
        simulated(ct.Compound(0.5), 500, sizes=(0, 16)),
    )
    models = [ct.collapsed_model(ct.Cohort.from_table(table), kernel) for table in tables]
    small, large = (len(list(ancestors([model.logp()]))) for model in models)
    assert small == large


def test_a_proper_prior_can_be_drawn_from(train):
    prior = ct.Conjugate(delta=12, omega=8.0, mean=2.0, weight=4)
    model = ct.full_model(ct.Cohort.from_table(train), "compound", prior)
    mu, sigma = pm.draw([model["mu"], model["Sigma"]], 500, random_seed=0, mode="FAST_COMPILE")
    assert stats.kstest(sigma[:, 1, 2, 2], stats.invgamma(5, scale=4).cdf).pvalue > 1e-3
    assert stats.kstest((mu[:, 0, 1] - 2) / np.sqrt(sigma[:, 0, 1, 1] / 4), "norm").pvalue > 1e-3


def test_a_prior_of_another_kind_is_refused(train):
    with pytest.raises(ct.InputError, match=r"must be Conjugate.*not 'shrunk'"):
        ct.full_model(ct.Cohort.from_table(train), "compound", "shrunk")
