"""The distribution's density and draws against dense SciPy, and PyMC's functions on it."""

import dense
import numpy as np
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose
from pytensor.graph.traversal import ancestors
from scipy import stats
from scipy.linalg import block_diag
from tables import covariance, simulated, with_covariates

import cotarget as ct
from cotarget.inference._compile_cache import _graphs

# Ragged, with subjects that lack a class, and with the rows of subjects interleaved.
TABLE = with_covariates(simulated(ct.Compound(0.5), 11, 3, m=2, sizes=(0, 3))).sample(
    frac=1, random_state=0
)
SIGMA = np.array([covariance(2, seed) for seed in range(3)])
KERNELS = {
    "independent": ("independent", {}, dense.compound(0)),
    "compound": ("compound", {"rho": 0.6}, dense.compound(0.6)),
    "per class": (
        ct.Compound(per_class=True),
        {"rho": [0.1, 0.5, 0.9]},
        dense.compound({"a": 0.1, "b": 0.5, "c": 0.9}),
    ),
    "exponential": (
        "exponential(nugget=0.1)",
        {"scale": 80},
        dense.by_distance(lambda r: np.exp(-r), 80, 0.1),
    ),
}


@pytest.fixture(autouse=True)
def slow_mode():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


@pytest.fixture(scope="module")
def cohort():
    return ct.Cohort.from_table(TABLE, covariates=dense.COVARIATES)


def normals(cohort, mean, kernel):
    """For each subject, its rows and their joint normal."""
    for subject in range(cohort.n_subjects):
        rows = np.flatnonzero(cohort.subjects == subject)
        rows = rows[np.argsort(cohort.labels[rows], kind="stable")]
        blocks = TABLE.iloc[rows].groupby("label")
        parts = [np.kron(dense.psi(own, kernel), SIGMA["abc".index(c)]) for c, own in blocks]
        yield rows, stats.multivariate_normal(mean[rows].ravel(), block_diag(*parts))


@pytest.mark.parametrize("form", ["by target", "by class", "coefficients"])
@pytest.mark.parametrize("case", KERNELS)
def test_the_density_of_each_subject(cohort, case, form):
    (kernel, values, naive), rng = KERNELS[case], np.random.default_rng(0)
    b = rng.normal(0, 0.1, (3, 5, 2))
    given, mean = {
        "by target": [rng.standard_normal(cohort.features.shape)] * 2,
        "by class": (b[:, 0], b[cohort.labels, 0]),
        "coefficients": (b, np.einsum("tp,tpf->tf", cohort.design, b[cohort.labels])),
    }[form]
    distribution = ct.SeparableNormal.dist(given, SIGMA, cohort, kernel, **values)
    for y in (cohort.features, cohort.features + 1):  # the first has its sums at hand
        known = [each.logpdf(y[rows].ravel()) for rows, each in normals(cohort, mean, naive)]
        terms = pm.logp(distribution, y)
        assert_allclose(terms.eval(), known)
        assert_allclose(terms.sum().eval(), sum(known))


@pytest.mark.parametrize("case", KERNELS)
def test_draws_have_the_dense_mean_and_covariance(cohort, case):
    (kernel, values, naive), mean, count = KERNELS[case], cohort.features, 1500
    distribution = ct.SeparableNormal.dist(mean, SIGMA, cohort, kernel, **values)
    drawn = pm.draw(distribution, count, random_seed=0)
    white = np.hstack(
        [
            np.linalg.solve(
                np.linalg.cholesky(each.cov), (drawn[:, rows].reshape(count, -1) - each.mean).T
            ).T
            for rows, each in normals(cohort, mean, naive)
        ]
    )
    moments = white.T @ white / count - np.eye(white.shape[1])
    z = np.r_[white.mean(0), moments[np.triu_indices_from(moments, 1)], moments.diagonal() / 2**0.5]
    assert abs(z).max() * np.sqrt(count) < 5
    assert stats.kstest(white[:200].ravel(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("kernel", ["compound", "exponential"])
def test_pymcs_own_functions(kernel):
    cohort = ct.Cohort.from_table(TABLE, exclude=dense.COVARIATES)
    model = ct.full_model(cohort, kernel, ct.Conjugate(6, 4.0, 0.0, 1.0))
    parents = pm.model_graph.ModelGraph(model).make_compute_graph()["features"]
    assert parents == {"mu", "Sigma", *model_parameters(kernel)}
    with model:
        idata = pm.sample_prior_predictive(40, random_seed=0)
        assert idata["prior_predictive"]["features"].dims[2:] == ("target", "feature")
        assert idata["observed_data"]["target"].to_numpy().tolist() == TABLE.index.tolist()
        # Any draws can stand in for a posterior; these differ widely, so that a mix-up would show.
        drawn = idata["prior"].to_dataset()
        idata["posterior"] = drawn
        again = pm.sample_posterior_predictive(idata, random_seed=0, progressbar=False)
        found = pm.compute_log_likelihood(idata, extend_inferencedata=False, progressbar=False)
    mu, sigma = drawn["mu"].to_numpy()[0], drawn["Sigma"].to_numpy()[0]
    gaps = again["posterior_predictive"]["features"].to_numpy()[0] - mu[:, cohort.labels]
    z = gaps[:, 0] / np.sqrt(np.diagonal(sigma[:, cohort.labels[0]], axis1=1, axis2=2))
    assert stats.kstest(z[:, 0], "norm").pvalue > 1e-3
    assert found["features"].shape == (1, 40, cohort.n_subjects)
    values = [drawn[name].to_numpy()[0, 7] for name in model_parameters(kernel)]
    naive = (
        dense.compound(*values)
        if kernel == "compound"
        else dense.by_distance(lambda r: np.exp(-r), *values)
    )
    assert found["features"][0, 7].sum() == pytest.approx(
        dense.log_likelihood(TABLE, naive, mu[7], sigma[7])
    )


def model_parameters(kernel):
    return ["rho"] if kernel == "compound" else ["scale", "nugget"]


def test_nuts_on_the_full_model_never_meets_the_rows():
    cohort = ct.Cohort.from_table(simulated(ct.Compound(0.5), 500))
    (density,) = _graphs(ct.full_model(cohort), [], [])
    held = [
        v.get_value() if hasattr(v, "get_value") else getattr(v, "data", 0)
        for v in ancestors([density])
    ]
    assert max(map(np.size, held)) < 500


def test_mistakes_are_named(cohort):
    mu, y = np.zeros((3, 2)), cohort.features
    for message, arguments, options in [
        (r"mu\[cohort.labels\]", (np.zeros((len(y), 3, 2)), SIGMA, cohort), {}),
        ("sigma must have the shape", (mu, np.eye(3), cohort), {}),
        ("Expected a Cohort", (mu, SIGMA, TABLE), {}),
        ("no free parameter 'scale'", (mu, SIGMA, cohort), {"scale": 1}),
        ("observed=cohort.features", (mu, SIGMA, cohort), {"observed": y[1:]}),
    ]:
        with pm.Model(), pytest.raises(ct.InputError, match=message):
            ct.SeparableNormal("features", *arguments, **options)
    for sigma, rho in [(SIGMA, 1.5), (-SIGMA, 0.5)]:
        assert (
            pm.logp(ct.SeparableNormal.dist(mu, sigma, cohort, rho=rho), y).sum().eval() == -np.inf
        )
    with pytest.raises(ct.InputError, match="'rho' needs a value"):
        ct.SeparableNormal.dist(mu, SIGMA, cohort)
    with pm.Model(), pytest.raises(ct.InputError, match=r"slopes must have the shape \(4, 2\)"):
        ct.separable_likelihood(cohort, "compound", mu, SIGMA, np.zeros((1, 2)))
