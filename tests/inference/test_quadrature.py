import warnings
from dataclasses import replace

import dense
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logit, logsumexp, softmax
from tables import fit, simulated

import cotarget as ct
from cotarget.inference.empirical import laplace_approximation
from cotarget.inference.posterior import Posterior
from cotarget.inference.predictive import Student
from cotarget.inference.quadrature import Rule, importance_sample, integrate, with_tails


def moments(weights, x):
    mean = weights @ x
    return [mean, np.sqrt(weights @ (x - mean) ** 2)]


@pytest.mark.parametrize("rho", [0.0, 0.5, 0.999])
def test_a_narrow_posterior_is_found(rho):
    table = simulated(ct.Compound(rho), subjects=10_000)
    mean, sd = fit(table).summary_.loc["rho", ["mean", "sd"]]
    assert sd < 0.005
    assert abs(mean - rho) < 4 * sd
    edges = np.linspace(max(0, mean - 15 * sd), mean + 15 * sd, 4001)
    x = (edges[1:] + edges[:-1]) / 2
    weights = softmax(ct.ClosedForm(ct.Cohort.from_table(table)).log_evidence({"rho": x}))
    assert_allclose([mean, sd], moments(weights, x), atol=1e-3 * sd)


def test_a_beta_prior(train):
    x = np.linspace(0.01, 0.99, 99)
    heights = [dense.log_evidence(train, dense.compound(rho)) for rho in x]
    weights = softmax(heights + stats.beta(2, 12).logpdf(x))
    found = fit(train, ct.Compound(ct.Beta(2, 12))).summary_.loc["rho", ["mean", "sd"]]
    assert_allclose(found, moments(weights, x), atol=1e-6)


@pytest.mark.parametrize("method", ["quadrature", "nuts"])
def test_the_summarys_interval_holds_ninety_percent(train, method):
    x = np.linspace(0.0025, 0.9975, 200)
    below = softmax([dense.log_evidence(train, dense.compound(rho)) for rho in x]).cumsum()
    ends = fit(train, method=method).summary_.loc["rho", ["5%", "95%"]]
    # Four standard errors of a 5% tail, from at least 1,000 effective draws.
    tolerance = 0.003 if method == "quadrature" else 4 * np.sqrt(0.05 * 0.95 / 1000)
    assert_allclose(np.interp(ends, x + 0.0025, below), [0.05, 0.95], atol=tolerance)


def test_every_subject_is_refined_until_its_levels_agree():
    model, new = fit(simulated(ct.Compound(0.6), 5)), simulated(ct.Compound(0.6), 300, seed=1)
    with warnings.catch_warnings(action="ignore", category=ct.CotargetWarning):
        assert 0 < model.predict_joint(new).error.max() < 1e-3


def test_two_parameters(train, new):
    nodes, weights = np.polynomial.legendre.leggauss(16)
    scales, nuggets = np.meshgrid(50 + 125 * (nodes + 1), 0.25 * (nodes + 1))
    pairs = list(zip(scales.ravel(), nuggets.ravel(), strict=True))
    kernels = [dense.by_distance(lambda r: np.exp(-r), *pair) for pair in pairs]
    subject = new.tail(2)
    known = dense.configurations(
        train, subject, kernels, np.log(np.outer(weights, weights).ravel())
    )
    model = fit(train, ct.Exponential(scale=(50, 300), nugget=(0, 0.5)))
    assert dense.largest_gap(dense.as_dict(model.predict_joint(subject), "s2-002"), known) < 1e-4


def test_importance_sampling_meets_the_grid(train):
    """It stands in for the grid beyond two parameters, where nothing else could check it."""
    form = ct.ClosedForm(ct.Cohort.from_table(train), "compound(per_class=True)")
    grid = integrate(form, laplace_approximation(form))
    found = importance_sample(form, Rule.of(grid.draw(500, np.random.default_rng(0))))[0]
    mean, sd = moments(grid.rule.weights, grid.rule.points)
    # Four standard errors of 4,096 independent points, which Sobol's beat.
    assert_allclose(moments(found.weights, found.points), [mean, sd], atol=sd.min() / 16)


@pytest.mark.parametrize(("rho", "spread"), [(0.3, 0.02), (0.8, 1.5)])
def test_a_subject_that_pulls_rho_into_a_tail(rho, spread):
    """Its targets are far more, or far less, alike than any seen in training."""
    train = simulated(ct.Compound(rho), 9, m=8, gap=0.3)
    names = dense.features_of(train)
    noise = spread * np.random.default_rng(2).standard_normal((5, 8))
    subject = pd.DataFrame(train[names].mean().to_numpy() + noise, columns=names)
    subject = subject.assign(subject="odd")
    known = dense.configurations(train, subject, *dense.uniform_rho(50))
    for method in ("quadrature", "nuts"):
        model = fit(train, method=method)
        assert dense.largest_gap(dense.as_dict(model.predict_joint(subject), "odd"), known) < 1e-5


@pytest.mark.filterwarnings("ignore:This model is overconfident")
def test_a_large_subject_in_a_tail_where_nuts_left_no_draws():
    train = simulated(ct.Compound(0.3), 12, m=4, gap=0.2)
    names = dense.features_of(train)
    noise = 0.05 * np.random.default_rng(0).standard_normal((16, 4))
    subject = pd.DataFrame(np.add([1.5, -1, 0, 1], noise), columns=names).assign(subject="odd")
    model, omega = fit(train, method="nuts"), dense.paper_omega(train)
    found = model.predict_joint(subject).configurations("odd", top=2)
    rates = np.log(train["label"].value_counts())

    def log_odds(kernels, log_weights):
        first, second = (
            logsumexp([dense.log_evidence(both, k, omega) for k in kernels] + log_weights)
            + rates[list(labels)].sum()
            for labels in found["labels"]
            for both in [pd.concat([train, subject.assign(label=labels)])]
        )
        return first - second

    known = log_odds(*dense.uniform_rho(80))
    assert np.log(found["probability"][0] / found["probability"][1]) == pytest.approx(
        known, abs=1e-4
    )
    # The draws alone would have missed by hundreds of times that.
    drawn = [dense.compound(rho) for rho in np.sort(model.idata_["posterior"]["rho"], None)[::-80]]
    training = np.array([dense.log_evidence(train, kernel) for kernel in drawn])
    assert abs(log_odds(drawn, -training) - known) > 0.02


@pytest.mark.parametrize("subjects", [10, 1000])
def test_few_nodes_do_as_well_as_all(subjects):
    table, new = simulated(ct.Compound(0.6), subjects), simulated(ct.Compound(0.6), 100, seed=1)
    exact, sampled = fit(table), fit(table, method="nuts")
    form = exact.record_.fit.form

    def uncompressed(rule):
        values = form.parameters.values(rule.points)
        nodes = Student.of(form.kernel, values, rule.log_weights, form.conditional(values))
        posterior = replace(Posterior.single(nodes), sampled=False)
        return replace(exact.trained_, component=posterior).predict(new).probabilities.to_numpy()

    points = np.linspace(-12, 6, 2000)[:, None]
    even_grid = Rule.of(points, form.log_posterior(points))
    known = uncompressed(even_grid)
    assert_allclose(exact.predict_proba(new), known, atol=1e-4)

    # Not those of idata_, which has fewer on a large table.
    draws = Rule.of(logit(sampled.record_.fit.draws.flat["rho"].reshape(-1, 1)))
    every_draw = uncompressed(with_tails(draws, integrate(form, laplace_approximation(form)).rule))
    found = sampled.predict_proba(new)
    by_draws, by_quadrature = (abs(found - p).max(1) < 1e-4 for p in (every_draw, known))
    assert (by_draws | by_quadrature).all()
    assert by_draws.mean() > 0.8


def test_more_than_two_parameters_need_nuts(train):
    with pytest.raises(ct.InputError, match=r"has 3 here. Use NUTS"):
        fit(train, "power")
    with pytest.raises(ct.InputError, match=r"needs the conjugate prior. Use NUTS"):
        fit(train, covariance_prior=ct.LKJ())


def test_a_table_too_wide_for_the_nodes_is_refused_and_the_estimate_takes_it():
    table = simulated(ct.Compound(0.5), 60, m=101)
    for method in ("quadrature", "nuts"):
        with pytest.raises(ct.InputError, match=r"up to 100 features .* are 101.*'empirical'"):
            fit(table, "exponential", method)
    with pytest.raises(ct.InputError, match="NUTS takes up to 100 features"):
        fit(table.assign(label=table["label"].iloc[1:]), "exponential", "nuts")
    model = ct.JointClassifier(kernel="exponential")
    assert model.specification().fastest_method(model.cohort(table, "label")) == "empirical"
