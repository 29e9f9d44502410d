from itertools import combinations

import dense
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from tables import fit, simulated

import cotarget as ct
from cotarget.inference._subsets import log_minors, log_minors_and_traces


def test_evidence_is_eq_12(train):
    rhos = [0.0, 0.3, 0.95]
    found = ct.ClosedForm(ct.Cohort.from_table(train)).log_evidence({"rho": rhos})
    assert_allclose(found, [dense.log_evidence(train, dense.compound(rho)) for rho in rhos])


def test_evidence_under_a_proper_prior_obeys_bayes_rule(train):
    """Likelihood x prior / posterior is the evidence, at any mu and Sigma."""
    prior = ct.Conjugate(delta=6, omega=2.0, mean=[0.5, 0, -1], weight=0.7)
    form = ct.ClosedForm(ct.Cohort.from_table(train), ct.Compound(0.4), prior)
    weight, mean, root, dof = (part[0] for part in form.conditional({}))
    mu, sigma = np.array([[0.1, 0.2, 0.3], [0, -1, 1]]), [np.eye(3) + 0.2, np.diag([1, 2, 3.0])]
    total = dense.log_likelihood(train, dense.compound(0.4), mu, sigma)
    for c in range(2):
        total += stats.invwishart(6, 2 * np.eye(3)).logpdf(sigma[c])
        total += stats.multivariate_normal([0.5, 0, -1], sigma[c] / 0.7).logpdf(mu[c])
        total -= stats.invwishart(dof[c], root[c] @ root[c].T).logpdf(sigma[c])
        total -= stats.multivariate_normal(mean[c], sigma[c] / weight[c]).logpdf(mu[c])
    assert form.log_evidence({})[0] == pytest.approx(total, abs=1e-9)


def test_mu_and_sigma_are_drawn_from_eq_13(train):
    posterior = fit(train, ct.Compound(0.5), draws=5000).idata_["posterior"]
    rows = train[train["label"] == "b"]
    y, inverse = rows[["f1", "f2", "f3"]].to_numpy(), np.linalg.inv(dense.psi(rows, lambda _: 0.5))
    mean = inverse.sum(0) @ y / inverse.sum()
    scale, dof = dense.paper_omega(train)["b"] + (y - mean).T @ inverse @ (y - mean), len(y) + 1
    sigma = posterior["Sigma"].sel({"class": "b"}).to_numpy().reshape(-1, 3, 3)
    mu = posterior["mu"].sel({"class": "b"}).to_numpy().reshape(-1, 3)
    wishart = stats.invwishart(dof, scale)
    assert (abs(sigma.mean(0) - wishart.mean()) < 4 * np.sqrt(wishart.var() / len(sigma))).all()
    for j in range(3):
        student = stats.t(dof - 2, mean[j], np.sqrt(scale[j, j] / inverse.sum() / (dof - 2)))
        assert stats.kstest(mu[:, j], student.cdf).pvalue > 1e-3


def test_a_lone_target_is_student_t(train, new):
    lone = new.assign(subject=range(len(new)))
    densities = []
    for _, rows in train.groupby("label"):
        y, n = rows[["f1", "f2", "f3"]], len(rows)
        shape = (2 + n - 1) * y.cov() * (1 + 1 / n) / (n - 1)
        densities.append(n * stats.multivariate_t(y.mean(), shape, n - 1).pdf(lone[y.columns]))
    found = fit(train, "independent").predict_proba(lone)
    assert_allclose(found.T, densities / np.sum(densities, axis=0), atol=1e-12)


def test_remark_1_is_eq_17_and_no_product_of_lone_targets(train, new):
    subject, model = new[new["subject"] == "s2-000"], fit(train, "independent")
    found = dense.as_dict(model.predict_joint(subject), "s2-000")
    assert dense.largest_gap(found, dense.configurations(train, subject, [lambda _: 0])) < 1e-10
    # The targets share an uncertain mu and Sigma, so they stay dependent even at rho = 0.
    lone = model.predict_joint(subject.assign(subject=range(5))).probabilities
    product = {labels: np.prod([lone[c][j] for j, c in enumerate(labels)]) for labels in found}
    assert dense.largest_gap(found, product) > 0.005


@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("m", [1, 3])
def test_full_bayes_for_any_number_of_classes(classes, m):
    train = simulated(ct.Compound(0.5), 10, classes, m)
    subject = simulated(ct.Compound(0.5), 1, classes, m, sizes=(2, 2), seed=1).head(3)
    found = dense.as_dict(fit(train).predict_joint(subject), "s1")
    known = dense.configurations(train, subject.drop(columns="label"), *dense.uniform_rho(60))
    assert dense.largest_gap(found, known) < 1e-5


def test_minors_and_traces():
    rng = np.random.default_rng(0)
    a, q = (root @ root.T for root in rng.standard_normal((2, 6, 8)))
    minors, traces = log_minors_and_traces(a, q)
    assert_allclose(log_minors(a), minors)
    for size in range(1, 7):
        for subset in combinations(range(6), size):
            number, block = sum(1 << j for j in subset), np.ix_(subset, subset)
            assert minors[number] == pytest.approx(np.linalg.slogdet(a[block])[1])
            assert traces[number] == pytest.approx(np.trace(np.linalg.solve(a[block], q[block])))


def test_log_likelihood_by_subject_is_eq_1(train):
    for kernel in (ct.Compound(per_class=True), ct.Exponential(nugget=0.1)):
        idata = fit(train, kernel).idata_
        draw = {name: v.to_numpy()[2, 7] for name, v in idata["posterior"].data_vars.items()}
        if "rho" in draw:
            naive = dense.compound(dict(zip("ab", draw["rho"], strict=True)))
        else:
            naive = dense.by_distance(lambda r: np.exp(-r), draw["scale"], 0.1)
        for subject, rows in train.groupby("subject"):
            present = [c in set(rows["label"]) for c in "ab"]
            known = dense.log_likelihood(rows, naive, draw["mu"][present], draw["Sigma"][present])
            found = idata["log_likelihood"]["features"].sel(chain=2, draw=7, subject=subject)
            assert found.item() == pytest.approx(known)


def test_simulated_tables_have_the_kronecker_covariance():
    sigma, mu = np.array([[2.0, -1.0], [-1.0, 3.0]]), [[1.0, 2.0], [5.0, 5.0]]
    table = ct.simulate(mu, sigma, np.tile([2, 1], (20000, 1)), ct.Compound(0.6), seed=0)
    rows = table.sort_values(["subject", "label"])[["f1", "f2"]].to_numpy().reshape(-1, 6)
    known = np.kron([[1, 0.6, 0], [0.6, 1, 0], [0, 0, 1]], sigma)
    error = np.sqrt((known**2 + np.outer(np.diag(known), np.diag(known))) / len(rows))
    assert (abs(np.cov(rows.T) - known) < 4 * error).all()
    assert_allclose(rows.mean(0), [1, 2, 1, 2, 5, 5], atol=4 * np.sqrt(3 / len(rows)))
