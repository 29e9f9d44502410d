"""Learned priors on configurations."""

import dense
import dense_mixed
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tables import fit, simulated, with_labels

import cotarget as ct
from cotarget.extensions import label_models
from cotarget.inference import configurations

TRUTHS = {
    "Clustered": {"clustering": 0.6},
    "Even": {"evenness": 1.5},
    "Neighbours": {"sharing": 0.8, "reach": 60.0},
}


def option(kind):
    return "neighbours" if kind == "Neighbours" else "counts"


@pytest.mark.parametrize("kind", TRUTHS)
def test_the_likelihood_of_labels_is_that_of_a_normalised_prior(kind):
    table = simulated(ct.Independent(), 6, classes=3, sizes=(0, 2), seed=1)
    cohort, expected = ct.Cohort.from_table(table), 0.0
    for _, rows in table.groupby("subject"):
        labels, rates = cohort.labels[rows.index], cohort.class_rates
        prior = dense_mixed.label_probabilities(
            rows, rates, TRUTHS[kind], len(table) / cohort.n_subjects
        )
        assert prior.sum() == pytest.approx(1)
        expected += np.log(prior.reshape([3] * len(rows))[tuple(labels)] / rates[labels].prod())
    labels = getattr(label_models, kind)
    model = labels.of(TRUTHS[kind], labels.statistics(cohort))
    assert model.log_likelihood(model.statistics(cohort), np) == pytest.approx(expected)


@pytest.mark.parametrize("kind", TRUTHS)
def test_the_papers_model_takes_a_learned_prior(kind, monkeypatch):
    table, new = with_labels(TRUTHS[kind], 20), with_labels(TRUTHS[kind], 1, seed=1)
    model = fit(table, "compound(rho=0.4)", label_prior=option(kind))
    at = model.summary_["mean"].to_dict()
    assert at.keys() == TRUTHS[kind].keys()
    prior = dense_mixed.label_probabilities(new, model.record_.fit.cohort.class_rates, at, 4)
    by_labels = prior.reshape([3] * len(new))
    expected = dense.configurations(
        table, new, [dense.compound(0.4)], prior=lambda z: by_labels[tuple(map("abc".index, z))]
    )
    exact = model.predict_joint(new)
    assert dense.largest_gap(dense.as_dict(exact, "s1"), expected) < 1e-10

    monkeypatch.setattr(configurations, "MOST_CONFIGURATIONS", 1)
    sampled = model.predict_joint(new, effort=0.2)
    assert_allclose(sampled.probabilities, exact.probabilities, atol=5 * sampled.error.max())
    assert sampled.error.max() < 0.015


@pytest.mark.parametrize("kind", TRUTHS)
def test_nuts_recovers_the_parameters_and_meets_the_estimate(kind):
    table = with_labels(TRUTHS[kind], 300)
    drawn = fit(table, "independent", "nuts", label_prior=option(kind))
    estimate = fit(table, "independent", label_prior=option(kind)).summary_["mean"]
    for name, truth in TRUTHS[kind].items():
        mean, sd = drawn.summary_.loc[name, ["mean", "sd"]]
        assert abs(mean - truth) < 3 * sd < truth
        assert abs(mean - estimate[name]) < 0.6 * sd
        assert drawn.idata_["posterior"][name].shape == (4, 1000)


@pytest.mark.parametrize("kind", TRUTHS)
def test_a_learned_prior_keeps_the_class_rates(kind):
    model = fit(with_labels(TRUTHS[kind], 100), label_prior=option(kind))
    unmeasured = with_labels(TRUTHS[kind], 1).assign(f1=np.nan, f2=np.nan, f3=np.nan)
    with pytest.warns(ct.CotargetWarning, match="12 of 12 feature values are missing"):
        found = ct.score_model(model, unmeasured, "label").probabilities
    rates = np.tile(model.record_.fit.cohort.class_rates, (4, 1))
    assert_allclose(found, rates, atol=0.015 if kind == "Even" else 1e-9)


def test_targets_trade_classes_under_an_even_prior(monkeypatch):
    table, new = (simulated(ct.Compound(0), n, 6, sizes=(1, 1), seed=n) for n in (60, 2))
    model = fit(table, "independent", "empirical", effects="subject", label_prior="counts")
    exact = model.predict_joint(new)
    assert len(set(exact.configurations("s1").loc[0, "labels"])) == 6
    monkeypatch.setattr(configurations, "MOST_CONFIGURATIONS", 1)
    sampled = model.predict_joint(new, effort=0.3)
    assert_allclose(sampled.probabilities, exact.probabilities, atol=5 * sampled.error.max())
    assert sampled.error.max() < 0.015


@pytest.mark.parametrize("y", [[0, 9, 0, 9], 0], ids=["grid", "coincident"])
def test_tied_neighbours_do_not_depend_on_the_order_of_rows(y):
    model = fit(with_labels(TRUTHS["Neighbours"], 40), label_prior="neighbours")
    rows = with_labels(TRUTHS["Neighbours"], 1, seed=1).assign(x=[0, 0, 9, 9], y=y, z=0)
    assert_allclose(
        model.predict_proba(rows.iloc[[2, 0, 3, 1]]), model.predict_proba(rows)[[2, 0, 3, 1]]
    )
