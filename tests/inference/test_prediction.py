"""Every question about a subject, against brute force over all its configurations."""

from functools import cache
from itertools import product

import dense
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tables import fit, simulated

import cotarget as ct
from cotarget.inference import configurations, decisions

KERNEL = ct.Compound(0.7)


@cache
def setting(classes):
    train = simulated(KERNEL, 12, classes, gap=0.6)
    new = simulated(KERNEL, 2, classes, sizes=(2, 3), gap=0.6, seed=5).drop(columns="label")
    new = new.groupby("subject").head(4).sample(frac=1, random_state=0)
    return train, new, fit(train, KERNEL)


class Case:
    """A model, a table of two interleaved subjects, and brute force for the second."""

    def __init__(self, classes):
        self.train, self.new, self.model = setting(classes)
        self.rows = self.new.index[self.new["subject"] == "s2"]
        self.classes = list(self.model.classes_)
        self.joint = self.model.predict_joint(self.new)
        self.truth = self.brute_force()

    def brute_force(self, prior=None):
        subject = self.new.loc[self.rows]
        return dense.configurations(self.train, subject, [dense.compound(0.7)], prior=prior)

    def assert_posterior(self, expected, **options):
        found = dense.as_dict(self.model.predict_joint(self.new, **options), "s2")
        assert dense.largest_gap(found, expected) < 1e-10


@pytest.fixture(scope="module", params=[2, 3], ids=["two classes", "three classes"])
def case(request):
    return Case(request.param)


def risks(posterior, loss):
    return {d: sum(p * loss(truth, d) for truth, p in posterior.items()) for d in posterior}


def alpha_loss(truth, decision, alpha=0.8):
    pairs = zip(truth, decision, strict=True)
    return sum(alpha * (t == "b" != d) + (1 - alpha) * (d == "b" != t) for t, d in pairs)


def miss_all_loss(truth, decision):
    found = any(t == d == "b" for t, d in zip(truth, decision, strict=True))
    return alpha_loss(truth, decision, 0.2) + 3 * ("b" in truth and not found)


def count_loss(truth, decision):
    return (truth.count("a") - decision.count("a")) ** 2 + 0.1 * (truth != decision)


def losses(classes):
    table = pd.DataFrame([[0, 5, 1], [1, -1, 4], [2, 1, 0]], list("abc"), list("abc"))
    table = table.loc[classes[::-1], classes]
    return {
        "errors": ({}, lambda t, d: sum(a != b for a, b in zip(t, d, strict=True))),
        "alpha": ({"alpha": 0.8, "positive": "b"}, alpha_loss),
        "table": ({"loss": table}, lambda t, d: sum(table.at[p] for p in zip(t, d, strict=True))),
        "miss all": ({"alpha": 0.2, "positive": "b", "miss_all": 3}, miss_all_loss),
        "function": ({"loss": count_loss}, count_loss),
    }


def test_marginals(case):
    for (j, row), c in product(enumerate(case.rows), case.classes):
        known = sum(p for labels, p in case.truth.items() if labels[j] == c)
        assert case.joint.probabilities.loc[row, c] == pytest.approx(known)


def test_class_rates_by_name(case):
    rates = dict(zip(case.classes[::-1], [0.1, 0.9, 0.0], strict=False))
    known = case.brute_force(lambda labels: np.prod([rates[c] for c in labels]))
    case.assert_posterior(known, prior=rates)
    case.assert_posterior(known, prior=pd.Series(rates))
    case.assert_posterior(known, prior=pd.Series(rates), positive="b")


def test_a_prior_for_each_target_where_blanks_keep_the_training_rates(case):
    suspicion = pd.Series([0.9, np.nan, 0.2, 0.0], case.rows).reindex(case.new.index)
    rates = case.train["label"].value_counts(normalize=True)

    def factor(p, c):
        if np.isnan(p):
            return rates[c]
        return p if c == "b" else (1 - p) * rates[c] / (1 - rates["b"])

    known = case.brute_force(
        lambda labels: np.prod(list(map(factor, suspicion[case.rows], labels, strict=True)))
    )
    case.assert_posterior(known, prior=suspicion, positive="b")
    case.assert_posterior(known, prior=suspicion.to_frame("b"))
    by_name = case.model.predict_joint(case.new.assign(reader=suspicion), prior={"b": "reader"})
    assert dense.largest_gap(dense.as_dict(by_name, "s2"), known) < 1e-10


def test_any_function_of_the_configuration(case):
    def prior(labels):
        return (labels[0] != labels[-1]) * 3.0 ** labels.count("a")

    case.assert_posterior(case.brute_force(prior), prior=prior)


def test_known_labels_update_the_neighbours(case):
    known = pd.Series(["b", "", None, " a"], case.rows).reindex(case.new.index)
    kept = {z: p for z, p in case.truth.items() if (z[0], z[3]) == ("b", "a")}
    case.assert_posterior({z: p / sum(kept.values()) for z, p in kept.items()}, known=known)
    joint = case.model.predict_joint(case.new, known=known)
    assert joint.probabilities.loc[case.rows[0], "b"] == 1
    assert_allclose(joint.value_of_verifying()[case.rows[[0, 3]]], 0, atol=1e-12)
    other = case.new["subject"] == "s1"
    assert_allclose(joint.probabilities[other], case.joint.probabilities[other])


def test_the_number_of_positives(case):
    known = [sum(p for z, p in case.truth.items() if z.count("b") == k) for k in range(5)]
    assert_allclose(case.joint.count_distribution("b").loc["s2"], known)
    assert case.joint.any_positive("b")["s2"] == pytest.approx(1 - known[0])


def test_the_most_probable_configurations_and_the_credible_set(case):
    ranked = sorted(case.truth, key=case.truth.get, reverse=True)
    assert list(case.joint.configurations("s2", top=3)["labels"]) == ranked[:3]
    assert tuple(case.joint.most_probable()[case.rows]) == ranked[0]
    size = next(k for k in range(len(ranked) + 1) if sum(map(case.truth.get, ranked[:k])) >= 0.95)
    assert list(case.joint.credible_set("s2")["labels"]) == ranked[:size]
    assert list(case.joint.credible_set().query("subject == 's2'")["labels"]) == ranked[:size]


@pytest.mark.parametrize("name", losses(["a", "b"]))
@pytest.mark.parametrize("tabulated", [512, 0], ids=["by table", "by search"])
def test_minimum_risk_and_the_value_of_verifying(case, name, tabulated, monkeypatch):
    monkeypatch.setattr(decisions, "TABULATED", tabulated)
    options, loss = losses(case.classes)[name]
    loss = cache(loss)
    risk, decision = risks(case.truth, loss), tuple(case.joint.decide(**options)[case.rows])
    least = min(risk.values())
    assert risk[decision] == pytest.approx(least)
    assert case.joint.expected_loss(**options)["s2"] == pytest.approx(least)
    best = case.joint.most_probable()
    assert case.joint.expected_loss(best, **options)["s2"] == pytest.approx(
        risk[tuple(best[case.rows])]
    )

    drops = case.joint.value_of_verifying(**options)
    for j, row in enumerate(case.rows):
        outcomes = [{z: p * (z[j] == c) for z, p in case.truth.items()} for c in case.classes]
        after = sum(min(risks(outcome, loss).values()) for outcome in outcomes)
        assert drops[row] == pytest.approx(least - after, abs=1e-10)


def test_remark_2b_the_most_probable_configuration_is_not_the_best_decision(train, new):
    model, pair = fit(train, KERNEL), new.head(2)
    flat = dense.as_dict(model.predict_joint(pair, prior=lambda labels: 1), "s2-000")
    q = {("a", "a"): 0.32, ("a", "b"): 0.28, ("b", "a"): 0.35, ("b", "b"): 0.05}
    joint = model.predict_joint(pair, prior=lambda labels: q[labels] / flat[labels])
    assert list(joint.most_probable()) == ["b", "a"]
    assert list(joint.decide(0.5, "b")) == ["a", "a"]
    assert joint.expected_loss(alpha=0.5, positive="b").item() == pytest.approx((0.40 + 0.33) / 2)
    of_map = joint.expected_loss(joint.most_probable(), alpha=0.5, positive="b").item()
    assert of_map == pytest.approx((0.60 + 0.33) / 2)


def test_answers_are_the_same_when_configurations_are_too_many_to_keep(case, monkeypatch):
    monkeypatch.setattr(configurations, "KEPT_CELLS", 0)
    forgetful = case.model.predict_joint(case.new)
    assert dense.largest_gap(dense.as_dict(forgetful, "s2"), case.truth) < 1e-10
    assert forgetful.count_distribution("a").equals(case.joint.count_distribution("a"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": {"a": 0.5, "b": 0.6}}, "sum to 1.1"),
        ({"prior": {"a": -0.1, "b": 1.1}}, "prior of 'a' is -0.1"),
        ({"prior": {"tumor": 0.3}}, "no class 'tumor'"),
        ({"prior": [0.3] * 13}, "Say which class"),
        ({"prior": [0.3, 0.7], "positive": "b"}, "one value for each of the 13 rows"),
        ({"prior": "x", "positive": "b"}, r"Column 'x', row 0 \(and 12 more\), is 9.2"),
        ({"prior": lambda labels: -1.0}, "not a logarithm"),
        ({"prior": lambda labels: len(labels) == 4}, "every configuration of subject 's2-000'"),
        ({"known": ["A"] + [None] * 12}, "row 0, is no known label"),
        ({"known": pd.Series("a", range(12, -1, -1))}, "in another order"),
    ],
)
def test_wrong_priors_and_labels(train, new, options, message):
    with pytest.raises(ct.InputError, match=message):
        fit(train, KERNEL).predict_joint(new, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0.8}, "alpha needs the positive class, one of 'a', 'b'"),
        ({"alpha": "b"}, "strictly between 0 and 1, not 'b'"),
        ({"alpha": 1, "positive": "b"}, "strictly between 0 and 1"),
        ({"alpha": float("nan"), "positive": "b"}, "strictly between 0 and 1"),
        ({"alpha": 0.5, "positive": "c"}, "no class 'c'"),
        ({"miss_all": 1}, "needs the positive class"),
        ({"loss": [[0, 1], [1, 0]]}, "true classes as its index"),
        ({"loss": pd.DataFrame([[0, 1]], ["a"], ["a", "b"])}, "true classes as its index"),
        ({"loss": lambda truth, decision: -1}, "at least 0"),
        ({"alpha": 0.5, "positive": "b", "loss": count_loss}, "not both"),
    ],
)
def test_wrong_losses(train, new, options, message):
    with pytest.raises(ct.InputError, match=message):
        fit(train, KERNEL).predict_joint(new).decide(**options)
