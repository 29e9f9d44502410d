"""The paper's equations as printed meet the reference values, and the fast paths equal them."""

import dense
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tables import fit

import cotarget as ct
from cotarget.models import paper

ONE = np.ones(1)


def block(rows):
    return paper.Block(rows[["f1", "f2", "f3"]].to_numpy(), rows[dense.XYZ].to_numpy())


@pytest.fixture
def training(train):
    return [[block(b) for _, b in rows.groupby("subject")] for _, rows in train.groupby("label")]


@pytest.fixture
def omegas(training):
    return [paper.empirical_omega(blocks, paper.compound, 0) for blocks in training]


@pytest.fixture
def first(new):
    return new[new["subject"] == "s2-000"]


def p_b(probabilities):
    return np.array(list(probabilities.values())) @ list(probabilities)


@pytest.mark.parametrize(
    ("name", "c", "rho"),
    [
        ("compound, rho fixed at 0.6", paper.compound, 0.6),
        (
            "exponential, scale fixed at 120, nugget fixed at 0.1",
            lambda d, phi: 0.9 * paper.power(d, phi),
            120,
        ),
        (
            "gaussian, scale fixed at 80, nugget fixed at 0.1",
            lambda d, phi: 0.9 * paper.power(d, phi, 2),
            80,
        ),
        (
            "circular, scale fixed at 250, nugget fixed at 0.1",
            lambda d, phi: 0.9 * paper.spherical(d, phi),
            250,
        ),
    ],
    ids=["eq. 2", "eq. 4", "eq. 4, p = 2", "eq. 5"],
)
def test_fixed_correlations(training, omegas, first, expected, name, c, rho):
    found = paper.configuration_probabilities(training, omegas, block(first), c, rho * ONE, ONE)
    assert_allclose(p_b(found), expected[name]["p_b"][:5], atol=1e-8)


def test_full_bayes_and_its_decisions(training, omegas, train, first, expected):
    nodes, weights = np.polynomial.legendre.leggauss(40)
    grid = (nodes + 1) / 2
    found = paper.configuration_probabilities(
        training, omegas, block(first), paper.compound, grid, weights
    )
    known = expected["compound, full Bayes"]["configurations_of_first_subject"]
    spelled = {"".join("ab"[label] for label in z): p for z, p in found.items()}
    assert dense.largest_gap(spelled, known) < 1e-6
    joint, alphas = fit(train).predict_joint(first), (0.1, 0.5, 0.9)
    decisions = [paper.decide(found, alpha) for alpha in alphas]
    assert len(set(decisions)) > 1
    assert decisions == [tuple(1 * (joint.decide(alpha, "b") == "b")) for alpha in alphas]


def test_empirical_bayes(training, first, expected):
    known = expected["compound, empirical Bayes"]
    grid = np.r_[np.linspace(0, 0.95, 20), known["rho"] + np.array([-1e-4, 0, 1e-4])]
    rho = paper.empirical_rho(training, paper.compound, grid)
    assert rho == known["rho"]
    omegas = [paper.empirical_omega(blocks, paper.compound, rho) for blocks in training]
    found = paper.configuration_probabilities(
        training, omegas, block(first), paper.compound, rho * ONE, ONE
    )
    assert_allclose(p_b(found), known["p_b"][:5], atol=1e-6)


def test_the_closed_form_has_its_evidence_and_sums(training, omegas, train):
    form, grid = ct.ClosedForm(ct.Cohort.from_table(train)), np.array([0.1, 0.5, 0.9])
    literal = [
        sum(
            paper.log_evidence(b, o, paper.compound, rho)
            for b, o in zip(training, omegas, strict=True)
        )
        for rho in grid
    ]
    assert_allclose(np.diff(form.log_evidence({"rho": grid})), np.diff(literal))
    given, (r, mean, scatter) = (
        form.conditional({"rho": [0.5]}),
        paper.weighted_sums(training[1], paper.compound, 0.5),
    )
    assert_allclose(given.weight[0, 1], r)
    assert_allclose(given.mean[0, 1], mean)
    assert_allclose(given.root[0, 1] @ given.root[0, 1].T, omegas[1] + scatter)


def test_the_draws_and_their_likelihood(training, omegas, train):
    idata, rng = fit(train, ct.Compound(0.5), draws=500).idata_, np.random.default_rng(0)
    drawn = [
        paper.draw_mu_and_sigma(training[0], omegas[0], paper.compound, 0.5, rng)
        for _ in range(2000)
    ]
    for name, literal in zip(("mu", "Sigma"), map(np.array, zip(*drawn, strict=True)), strict=True):
        fast = np.concatenate(idata["posterior"][name].to_numpy())[:, 0]
        assert (abs(fast.mean(0) - literal.mean(0)) < 4 * literal.std(0) / np.sqrt(1000)).all()
        assert_allclose(fast.std(0), literal.std(0), rtol=0.12)
    mu, sigma = (idata["posterior"][name].to_numpy()[0, 0] for name in ("mu", "Sigma"))
    total = sum(
        paper.log_likelihood(each, mu[c], sigma[c], paper.compound, 0.5)
        for c, blocks in enumerate(training)
        for each in blocks
    )
    assert idata["log_likelihood"]["features"][0, 0].sum() == pytest.approx(total)
