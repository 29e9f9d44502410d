from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from scipy.stats import multivariate_t
from sklearn.naive_bayes import GaussianNB
from tables import fit, simulated, with_covariates, with_gaps

import cotarget as ct
from cotarget.inference.explanation import Subsets

pytestmark = pytest.mark.filterwarnings("ignore::cotarget.CotargetWarning")

TABLE = with_covariates(simulated(ct.Compound(0.6), 40, classes=3, sizes=(0, 2)), size=0.3)
TABLE = TABLE.assign(net=(TABLE["f1"].rank(pct=True) * 0.9).round(3))
NEW = TABLE[TABLE["subject"].isin(TABLE["subject"].unique()[:3])]
OPTIONS = {"features": "f?", "random_state": 0}


def test_the_parts_are_shapleys_values_of_students_t():
    table = simulated(ct.Independent(), 30)
    model, new, names = fit(table, "independent"), table[:1], ["f1", "f2", "f3"]

    def log_odds(known):
        logs = []
        for _, own in table.groupby("label")[names]:
            n, dof = len(own), len(own) - 1  # delta + n - 1, less m - 1
            scale = (own.cov() * (n - 1 + 2) * (1 + 1 / n) / dof).loc[known, known]
            t = multivariate_t(own[known].mean(), scale, df=dof) if known else None
            logs.append(np.log(n) + (t.logpdf(new[known].iloc[0]) if known else 0))
        return logs[1] - logs[0]

    by_hand = pd.DataFrame(
        {name: log_odds([*order[: k + 1]]) - log_odds([*order[:k]]) for k, name in enumerate(order)}
        for order in permutations(names)
    ).mean()
    found = model.predict_joint(new).explain(new["subject"][0], positive="b").iloc[0]
    expected = {"prior": log_odds([]), **by_hand, "other targets": 0, "known labels": 0}
    assert found.to_dict() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    "model",
    [
        ct.JointClassifier(method="quadrature", covariates=["age", "site"], **OPTIONS),
        ct.JointClassifier(
            method="empirical", kernel="exponential", label_prior="counts", **OPTIONS
        ),
        ct.JointClassifier(method="empirical", effects="subject", tails="heavy", **OPTIONS),
        ct.CopulaClassifier(probabilities={"c": "net"}, random_state=0),
        ct.CopulaClassifier(estimator=GaussianNB(), covariates="site", **OPTIONS),
        ct.AutoClassifier(covariates=["age", "site"], **OPTIONS),
    ],
    ids=["covariates", "distance", "effects", "given", "own", "stack"],
)
def test_each_step_is_a_prediction_and_they_add_up(model):
    model.fit(TABLE, "label")
    new, prior = NEW.assign(f2=NEW["f2"].mask(NEW.index == 1)), {"a": 0.4}
    known = pd.Series(["c"] + [None] * (len(new) - 1))

    def log_odds(table, known=None):
        return logit(model.predict_joint(table, prior, known).probabilities[["b", "c"]].sum(axis=1))

    found = model.predict_joint(new, prior, known).explain(positive=["b", "c"])
    steps = found.cumsum(axis=1).iloc[:, -3:].T.to_numpy()
    assert found["prior"].tolist() == pytest.approx([logit(0.6)] * len(new))
    # Draws stand in for a missing value under effects, with an error of up to 0.005.
    assert steps[0] == pytest.approx(log_odds(new.assign(subject=new.index)), abs=0.03)
    assert steps[1] == pytest.approx(log_odds(new), abs=1e-9)
    assert steps[2] == pytest.approx(log_odds(new, known), abs=1e-9)
    assert found["known labels"][0] == np.inf


def test_sampled_orders_add_up_and_come_near_the_exact_values():
    rng = np.random.default_rng(0)
    weights, pairs = rng.standard_normal(10), rng.standard_normal((10, 10))
    parts = []
    for known, to_parts in (Subsets.all(10), Subsets.sampled(10, 1, rng)):
        parts.append((known @ weights + ((known @ pairs) * known).sum(1)) @ to_parts)
    # An order and its reverse are exact where columns interact only in pairs.
    assert parts[0] == pytest.approx(weights + (pairs + pairs.T).sum(1) / 2)
    assert parts[1] == pytest.approx(parts[0])


def test_many_columns_add_up_in_any_order_of_the_table():
    table = with_gaps(simulated(ct.Compound(0.5), 60, m=12), 0)
    shuffled = table[[*table.columns[::-1]]]
    found = [fit(each).predict_joint(each[:6]).explain(positive="b") for each in (table, shuffled)]
    assert found[0].sum(axis=1).to_numpy() == pytest.approx(
        logit(fit(table).predict_proba(table[:6])[:, 1])
    )
    pd.testing.assert_frame_equal(found[0], found[1][found[0].columns], atol=1e-6)


def test_rows_that_are_no_targets_and_a_prior_function():
    model = fit(TABLE, features="f?")
    new = pd.concat([NEW, NEW[:1].assign(f1=None, f2=None, f3=None)], ignore_index=True)
    joint = model.predict_joint(new, prior=lambda labels: 1.0 + labels.count("b"))
    found = joint.explain(positive="b")
    assert found.iloc[-1].isna().all()
    assert found[:-1].sum(axis=1).tolist() == pytest.approx(
        logit(joint.probabilities["b"][:-1]).tolist()
    )
    assert (found["known labels"][:-1] == 0).all()
    own = NEW["subject"] == NEW["subject"].iloc[-1]
    pd.testing.assert_frame_equal(joint.explain(NEW["subject"].iloc[-1], "b"), found[:-1][own])
