import dense
import numpy as np
import pytest
from scipy import stats
from tables import fit, simulated

import cotarget as ct


def strength(table, kernel="independent"):
    return fit(table, kernel, covariance_prior="shrunk").summary_.loc["shrinkage", "mean"]


def log_loss(model, table):
    own = model.predict_proba(table)[
        np.arange(len(table)), np.searchsorted(model.classes_, table["label"])
    ]
    return -np.log(own).mean()


def test_configurations_equal_a_dense_matrix_t(train, new):
    """The prior is conjugate, so eq. 12 holds with its delta and Omega."""
    model = fit(train, "compound(rho=0.5)", covariance_prior=ct.Shrunk(7))
    rows, omega = new[new["subject"] == "s2-000"], model.record_.fit.form.omega[0]
    residuals = train[["f1", "f2", "f3"]] - train.groupby("label")[["f1", "f2", "f3"]].transform(
        "mean"
    )
    assert np.diag(omega) == pytest.approx(7 * (residuals**2).sum() / (len(train) - 2))
    expected = dense.configurations(
        train, rows, [dense.compound(0.5)], omega={"a": omega, "b": omega}, delta=2 + 7
    )
    assert dense.largest_gap(dense.as_dict(model.predict_joint(rows), "s2-000"), expected) < 1e-10


def test_the_strength_follows_how_much_the_covariances_differ():
    found = {}
    for truth in (10, 100):
        sigma = stats.invwishart(truth + 4, truth * np.eye(5)).rvs(10, random_state=0)
        counts = np.ones((150, 10), int)
        found[truth] = strength(
            ct.simulate(np.zeros((10, 5)), sigma, counts, "independent", seed=0)
        )
        # Held-out labels fix it only roughly; its prior has a spread of 1.5 in the logarithm.
        assert abs(np.log(found[truth] / truth)) < 1.5
    assert found[100] > 3 * found[10]


def test_the_strength_is_learned_under_the_kernels_correlation():
    correlated, unpaired = (simulated(ct.Compound(0.8), 40, sizes=(n, n)) for n in (4, 1))
    assert abs(np.log(strength(correlated, "compound(rho=0.8)") / strength(correlated))) > 0.1
    assert strength(unpaired, "compound(rho=0.8)") == pytest.approx(strength(unpaired))


def test_equal_covariances_get_far_more_than_the_priors_six_targets():
    table = ct.simulate(np.eye(3), np.eye(3), np.ones((100, 3), int), "independent", seed=0)
    assert strength(table) > 6 * np.exp(1.5)


@pytest.mark.filterwarnings("ignore:.*far from every class")
@pytest.mark.filterwarnings("ignore:This table differs")
def test_a_class_of_three_rows():
    table, new = (simulated(ct.Compound(0.4), 40, 3, m=5, gap=3, seed=seed) for seed in (0, 1))
    rare = table[table["label"] == "c"].groupby("subject").head(1).index[:3]
    few = table[(table["label"] != "c") | table.index.isin(rare)]
    with pytest.raises(ct.InputError, match=r"has 3 targets.*covariance_prior='shrunk', --shrink"):
        fit(few)
    joint = fit(few, covariance_prior="shrunk").predict_joint(new, prior={"c": 1 / 3})
    assert (joint.decide() == new["label"])[new["label"] == "c"].mean() > 0.7


@pytest.mark.parametrize("options", [{}, {"method": "empirical", "effects": "subject"}])
def test_a_hundred_features_on_fifty_rows(options):
    table, new = (
        simulated(ct.Compound(0.3), count, m=100, sizes=(1, 1), gap=3, seed=count)
        for count in (25, 100)
    )
    model = fit(table, "independent", covariance_prior="shrunk", **options)
    assert (model.predict(new) == new["label"]).mean() > 0.85
    assert log_loss(model, new) < (np.log(2) if options else 0.4)  # an estimate is too sure here


def test_shrinkage_mends_the_overconfidence_on_the_nodules():
    table = ct.example_table("lidc_nodules")
    models = {
        str(prior): ct.JointClassifier(log=["diameter_mm", "volume_mm3"], covariance_prior=prior)
        for prior in (None, "shrunk")
    }
    loss = ct.cross_validate(models, table, "label", cv=5, baselines=[]).scores["log_loss"]
    assert loss["shrunk"] < 0.8 * loss["None"]


def test_what_shrinkage_cannot_mend_is_refused(train):
    with pytest.raises(ct.InputError, match="Constant within every class: 'f1'"):
        fit(train.assign(f1=1.5), "independent", features="f*", covariance_prior="shrunk")
    with pytest.raises(ct.InputError, match="strength must be above 0"):
        ct.Shrunk(0)
