"""The copula's probabilities against SciPy's multivariate normal, and its estimate of Psi."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from tables import tied

import cotarget as ct
from cotarget.data.cohort import Targets
from cotarget.data.encoding import Encoding
from cotarget.extensions.copula import ties as module
from cotarget.extensions.copula.dependence import Dependence, Family, Pairs
from cotarget.extensions.copula.latent import Link, bivariate
from cotarget.extensions.copula.ties import Ties
from cotarget.inference.configurations import Query
from cotarget.inference.label_prior import LabelPrior

SPATIAL = ct.Exponential(nugget=0)
WEIGHTS = {
    "mild": {"shared": 0.3, "nearness": 0.2},
    "strong": {"shared": 0.55, "nearness": 0.4},
    "negative": {"shared": -0.15, "nearness": 0.0},
}
LINKS = {
    "two": Link.sticks(np.array([1, 0])),
    "sticks": Link.sticks(np.array([2, 0, 1])),
    "ordered": Link.ordered(np.array([2, 0, 1])),
}


class Subject:
    """One subject with random scores and places, and its probabilities by SciPy."""

    def __init__(self, n, link="two", weights="mild", seed=0):
        rng, self.kind, k = np.random.default_rng(seed), link, 2 if link == "two" else 3
        self.p, places, w = rng.dirichlet([1.5] * k, n), rng.random(n), WEIGHTS[weights]
        self.psi = w["shared"] + w["nearness"] * np.exp(-abs(places[:, None] - places) / 0.5)
        np.fill_diagonal(self.psi, 1)
        rates = np.arange(1, k + 1) / np.arange(1, k + 1).sum()
        self.ties = Ties(LINKS[link], Dependence(SPATIAL, w | {"scale": 0.5}), rates)
        table = pd.DataFrame({"subject": "s", "x": places})
        self.targets = Targets.read(table, Encoding("subject", (), coords=("x",)))
        self.prior = LabelPrior.at_rates(pd.RangeIndex(k), rates)

    def ask(self, known=None, prior=None):
        prior = prior or self.prior
        prior = prior if known is None else prior.knowing(np.array(known))
        query, scores = Query(self.targets, prior), self.p[None]
        return self.ties.configurations(query, self.targets.by_size[0], scores, scores)

    def chance(self, labels):
        """Of the labels that are not -1."""
        labels, p = np.array(labels), self.p
        if self.kind == "ordered":
            edges = np.column_stack([0 * p[:, 0], p[:, 2], p[:, 2] + p[:, 0], 1 + 0 * p[:, 0]])
            place, each = np.array([1, 2, 0])[labels], np.arange(len(p))
            return self.box(edges[each, place], edges[each, place + 1], labels >= 0)
        first = 1 if self.kind == "two" else 2
        total = self.stick(p[:, first], labels == first, labels >= 0)
        if self.kind == "sticks":
            total *= self.stick(p[:, 0] / p[:, :2].sum(1), labels == 0, np.isin(labels, [0, 1]))
        return total

    def stick(self, share, yes, asked):
        return self.box(np.where(yes, 0, share), np.where(yes, share, 1), asked)

    def box(self, lower, upper, asked):
        if not asked.any():
            return 1.0
        lower, upper = (stats.norm.ppf(end[asked]) for end in (lower, upper))
        normal = stats.multivariate_normal(cov=self.psi[np.ix_(asked, asked)], seed=0)
        normal.abseps, normal.maxpts = 1e-12, 20_000
        return float(normal.cdf(upper, lower_limit=lower))

    def conditional(self, known):
        found = np.eye(self.p.shape[1])[known]
        for j in np.flatnonzero(np.array(known) < 0):
            each = [self.chance([*known[:j], c, *known[j + 1 :]]) for c in range(len(found[j]))]
            found[j] = each / np.sum(each)
        return found


def test_the_bivariate_normal_is_scipys():
    for a, b, rho in product([-8, -2.5, 0, 0.4, 8], [-1, 0, 3], [-0.95, 0, 0.6, 0.995]):
        expected = stats.multivariate_normal([0, 0], [[1, rho], [rho, 1]]).cdf([a, b])
        assert bivariate(*np.array([[a], [b], [rho]], float)) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("link", LINKS)
def test_configurations_are_scipys_and_their_marginals_are_the_scores(link, weights):
    subject = Subject(5 if link == "two" else 3, link, weights)
    found = subject.ask()
    assert found.exact
    assert_allclose(found.weights[0], list(map(subject.chance, found.labels)), atol=0.002)
    assert_allclose(found.marginals[0], subject.p, atol=1e-14)
    by_class = [found.weights[0] @ (found.labels == c) for c in range(subject.p.shape[1])]
    assert_allclose(np.transpose(by_class), subject.p, atol=1e-9)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("count", [1, 2, 4])
def test_known_labels_give_scipys_conditional_probabilities(link, weights, count):
    for seed in range(3):
        subject = Subject(6, link, weights, seed)
        # At random, so that some labels are improbable and some contradict each other.
        known = np.random.default_rng(seed).integers(subject.p.shape[1], size=count).tolist()
        known += [-1] * (6 - count)
        found = subject.ask(known)
        assert_allclose(
            found.marginals[0], subject.conditional(known), atol=1e-4 if count == 1 else 0.01
        )
        log_rates = np.log(subject.ties.rates[known[:count]]).sum()
        assert found.log_evidence[0] + log_rates == pytest.approx(
            np.log(subject.chance(known)), abs=0.05
        )
        best = found.weights[0].argmax()
        expected = subject.chance(found.labels[best]) / subject.chance(known)
        assert found.weights[0, best] == pytest.approx(expected, abs=0.01)


def test_many_known_labels_against_one_integral_over_the_shared_normal():
    subject, rng, rho = Subject(200), np.random.default_rng(0), 0.9
    subject.ties = replace(subject.ties, dependence=Dependence(ct.Compound(), {"shared": rho}))
    cuts, grid = stats.norm.ppf(subject.p[:, 1]), np.linspace(-6, 6, 4001)
    labels = 1 * (np.sqrt(rho) * 0.7 + np.sqrt(1 - rho) * rng.standard_normal(200) < cuts)
    chances = stats.norm.cdf((cuts[:, None] - np.sqrt(rho) * grid) / np.sqrt(1 - rho))
    weights = stats.norm.pdf(grid) * np.where(labels[:, None], chances, 1 - chances)[:150].prod(0)
    found = subject.ask([*labels[:150], *[-1] * 50])
    assert_allclose(
        found.marginals[0, 150:, 1], chances[150:] @ weights / weights.sum(), atol=0.003
    )


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("known", [None, [1, -1, 0, -1, -1, -1]])
def test_a_drawn_subject_answers_as_a_tabulated_one(link, known, monkeypatch):
    subject = Subject(6, link, "strong")
    table = subject.ask(known)
    monkeypatch.setattr(module, "MOST_TABULATED", 1)
    drawn = subject.ask(known)
    assert not drawn.exact
    assert (drawn.marginals == table.marginals).all()
    for c in range(subject.p.shape[1]):
        counts = [np.bincount((f.labels == c).sum(1), f.weights[0], 7) for f in (drawn, table)]
        assert_allclose(*counts, atol=4 * 0.5 / np.sqrt(module.DRAWS))
    labels, chances = drawn.find_top()
    places = np.ravel_multi_index(labels.T, [subject.p.shape[1]] * 6)
    assert_allclose(chances[0], table.weights[0, places], rtol=0.05, atol=0.002)
    assert chances.max() > 0.8 * table.weights.max()


def test_a_prior_acts_on_the_scores_and_a_function_on_the_configurations():
    subject = Subject(4, "sticks")
    rates, prior = subject.ties.rates, np.array([0.7, 0.3, 0.0])
    with np.errstate(divide="ignore"):
        found = subject.ask(prior=LabelPrior.at_rates(subject.prior.classes, prior))
    expected = subject.p * prior / rates
    assert_allclose(found.marginals[0], expected / expected.sum(1, keepdims=True))
    assert found.weights[0, (found.labels == 2).any(1)].sum() == 0

    plain = subject.ask()
    function = LabelPrior(subject.prior.classes, np.zeros((1, 3)), lambda z: 1 + z.count(1))
    expected = plain.weights[0] * (1 + (plain.labels == 1).sum(1)) / rates[plain.labels].prod(1)
    assert_allclose(subject.ask(prior=function).weights[0], expected / expected.sum())


def test_a_negative_tie_stays_valid_in_a_subject_larger_than_any_in_training():
    dependence = Dependence(SPATIAL, {"shared": -0.4, "nearness": 0.3, "scale": 0.01})
    for n in (2, 3, 50):
        places = np.random.default_rng(0).random((1, n, 1))
        assert np.linalg.eigvalsh(dependence.matrices(places, places)).min() > 0.01


@pytest.mark.parametrize(
    ("truth", "n", "subjects"),
    [
        ({"shared": 0.3, "nearness": 0.5, "scale": 0.3, "likeness": 0.0}, 6, 1500),
        ({"shared": -0.35, "nearness": 0.0, "likeness": 0.0}, 3, 3000),
        ({"shared": 0.2, "nearness": 0.0, "likeness": 0.6, "bandwidth": 0.7}, 30, 300),
    ],
    ids=["by distance", "negative", "by likeness"],
)
def test_simulated_weights_are_recovered(truth, n, subjects):
    table = tied(subjects, n, **truth)
    cohort = ct.Cohort.from_table(table, features="f1")
    p, rows = np.column_stack([1 - table["p"], table["p"]]), np.arange(len(table))
    pairs = Pairs.of(cohort, rows, cohort.features, SPATIAL, seed=0)
    family = Family.of(cohort, pairs, SPATIAL, negative=True)
    found = family.estimate(pairs, LINKS["two"], p, cohort.labels)[0]
    # The weights trade off against the scales, so it is Psi that the data determine best.
    true = Dependence(SPATIAL, {"scale": 1.0, **truth})
    gaps = [each.between(pairs.unlikeness, pairs.gaps, n) for each in (found, true)]
    assert np.abs(np.subtract(*gaps)).mean() < 0.04
    for name in ("shared", "nearness", "likeness"):
        assert found.values[name] == pytest.approx(truth[name], abs=0.12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Left out of the features")
@pytest.mark.parametrize("shared", [0.4, -0.25])
def test_nuts_on_the_exact_latent_form_agrees_with_the_pairwise_estimate(shared):
    from cotarget.inference.draws import Sampling, convergence
    from cotarget.inference.nuts import sample

    table = tied(300, 3, shared=shared).iloc[:-1].drop(columns="x")
    table["label"] = table["label"].mask(table.index % 7 == 0)
    model = ct.CopulaClassifier(probabilities={"b": "p"}, random_state=0)
    with pytest.warns(ct.CotargetWarning, match="have no label"):
        estimate, graph = (
            model.fit(table, "label").summary_["mean"],
            model.pymc_model(table, "label"),
        )
    names = ["shared", "likeness", "bandwidth"]
    draws = sample(graph, names, Sampling(500, 400, 2), np.random.default_rng(0), jitter=0.2)
    assert not draws.statistics["diverging"].any()
    # A wide bandwidth makes likeness one more shared tie, so a typical entry of Psi is compared.
    drawn, estimated = (
        own["shared"] + own["likeness"] * np.exp(-1 / own["bandwidth"] ** 2)
        for own in (draws.variables, estimate)
    )
    assert convergence(drawn)[0] > 100
    assert abs(drawn.mean() - estimated) < min(drawn.std(), 0.06)
    assert abs(drawn.mean() - shared) < 3 * drawn.std() < 0.3
