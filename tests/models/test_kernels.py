from dataclasses import dataclass

import dense
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process.kernels import Matern
from tables import fit, simulated

import cotarget as ct
from cotarget.models.kernels import as_kernel


@dataclass(frozen=True)
class Cauchy(ct.DistanceKernel):
    decay: float = ct.parameter((0.5, 4), within=(0, np.inf))

    def correlation(self, r, xp):
        return xp.exp(-self.decay * xp.log1p(r**2))


def matern(smoothness):
    return lambda r: Matern(nu=smoothness)(r.reshape(-1, 1), [[0]]).reshape(r.shape)


@pytest.mark.parametrize(
    ("kernel", "correlation"),
    [
        (ct.Power(90, 0.2, 1.3), lambda r: np.exp(-(r**1.3))),
        (Cauchy(90, 0.2, 2), lambda r: (1 + r**2) ** -2),
        *((ct.Matern(90, 0.2, nu), matern(nu)) for nu in (0.5, 1.5, 2.5)),
    ],
    ids=lambda kernel: str(kernel) if isinstance(kernel, ct.Kernel) else "",
)
def test_predictions_at_fixed_parameters(train, new, kernel, correlation):
    known = dense.configurations(train, new.tail(4), [dense.by_distance(correlation, 90, 0.2)])
    found = dense.as_dict(fit(train, kernel).predict_joint(new), "s2-002")
    assert dense.largest_gap(found, known) < 1e-9


def test_a_scale_for_each_class_and_axis(train, new):
    kernel = ct.Exponential((10, 400), 0.1, per_class=True, anisotropic=True)
    model = fit(train, kernel, "empirical")
    scales = dict(zip("ab", model.summary_["mean"].to_numpy().reshape(2, 3), strict=True))
    assert model.summary_.index[4] == "scale[b, y]"

    def naive(rows):
        return dense.by_distance(lambda r: np.exp(-r), scales[rows["label"].iloc[0]], 0.1)(rows)

    found = ct.ClosedForm(ct.Cohort.from_table(train), kernel).log_evidence(
        {"scale": model.idata_["constant_data"]["scale"].to_numpy()[None]}
    )
    assert found[0] == pytest.approx(dense.log_evidence(train, naive))
    omega = {}
    for c, rows in train.groupby("label"):  # eq. 18
        y, inverse = rows[["f1", "f2", "f3"]].to_numpy(), np.linalg.inv(dense.psi(rows, naive))
        y = y - inverse.sum(0) @ y / inverse.sum()
        omega[c] = 2 / (len(y) - 1) * y.T @ inverse @ y
    known = dense.configurations(train, new.tail(4), [naive], omega=omega)
    assert dense.largest_gap(dense.as_dict(model.predict_joint(new), "s2-002"), known) < 1e-9


RECOVERED = [
    (ct.Exponential(), {"scale": 40, "nugget": 0.2}),
    (ct.Gaussian(), {"scale": 50, "nugget": 0.1}),
    (ct.Spherical(), {"scale": 90, "nugget": 0.2}),
    (ct.Circular(), {"scale": 90, "nugget": 0.2}),
    (ct.Matern(), {"scale": 40, "nugget": 0.2}),
    (ct.Power(nugget=0), {"scale": 60, "exponent": 1.4}),
    (Cauchy(nugget=0.1, decay=1, anisotropic=True), {"scale": np.array([20, 50, 10])}),
    (ct.Compound(per_class=True), {"rho": np.array([0.2, 0.8])}),
]


@pytest.mark.parametrize(("kernel", "truth"), RECOVERED, ids=[str(k) for k, _ in RECOVERED])
@pytest.mark.slow
def test_nuts_recovers_the_parameters_and_agrees_with_quadrature(kernel, truth):
    table = simulated(kernel, 30, sizes=(4, 8), values=truth, extent=(100, 60, 40))
    new = simulated(kernel, 10, sizes=(1, 3), values=truth, seed=1)
    model = fit(table, kernel, "nuts", draws=600, tune=300)
    summary, flat = model.summary_, np.hstack(list(truth.values()))
    assert (abs(summary["mean"] - flat) < 4 * summary["sd"]).all()
    assert (summary["sd"] < 0.6 * flat).all()
    if len(flat) > 2:
        exact = model.record_.fit.posterior.without_draws(model.record_.fit.form).level(-1)
        dense.assert_mean(
            model.idata_, "scale", np.exp(exact.log_weights[0]) @ exact.values["scale"]
        )
        return
    exact = fit(table, kernel)
    for name in truth:
        dense.assert_mean(model.idata_, name, exact.summary_["mean"].filter(like=name).squeeze())
    # A probability's own spread over the posterior is at most 1/2.
    error = 0.5 / np.sqrt(summary["ess"].min())
    assert_allclose(model.predict_proba(new), exact.predict_proba(new), atol=error)


@pytest.mark.slow
def test_no_divergences_on_the_lung_nodules():
    table = ct.example_table("lidc_nodules")
    with pytest.warns(ct.CotargetWarning, match="overconfident"):
        model = fit(table, "exponential", "nuts", log=["diameter_mm", "volume_mm3"])
    assert not model.idata_["sample_stats"]["diverging"].any()


@pytest.mark.parametrize("coords", [["z"], ["x", "z"]])
def test_fewer_coordinates(train, new, coords):
    unused = dict.fromkeys(set(dense.XYZ) - set(coords), 0.0)
    found = fit(train, ct.Gaussian(30, 0.2), coords=coords).predict_proba(new.drop(columns="y"))
    known = fit(train.assign(**unused), ct.Gaussian(30, 0.2)).predict_proba(new.assign(**unused))
    assert_allclose(found, known)


@pytest.mark.parametrize("method", ["nuts", "quadrature", "empirical"])
def test_coincident_targets_need_a_nugget(train, new, method):
    twins = train.copy()
    twins.loc[1, dense.XYZ] = twins.loc[0, dense.XYZ]
    with pytest.raises(ct.InputError, match=r"subject 's1-000' is not positive definite.*nugget"):
        fit(twins, "exponential(nugget=0)", method)
    if method == "nuts":
        return
    new.loc[6, dense.XYZ] = new.loc[5, dense.XYZ]
    with pytest.raises(ct.InputError, match=r"subject 's2-001' is not positive definite.*nugget"):
        fit(train, "exponential(nugget=0)", method).predict_proba(new)
    assert_allclose(fit(twins, "gaussian", method).predict_proba(new).sum(1), 1)


def test_the_circular_kernel_fails_in_three_dimensions_where_the_spherical_holds():
    table = simulated(ct.Compound(0.2), 2, sizes=(216, 216)).sort_values(["subject", "label"])
    table[dense.XYZ] = np.tile(np.indices((6, 6, 6)).reshape(3, -1).T, (4, 1))
    with pytest.raises(ct.InputError, match=r"subject 's1' is not positive definite.*spherical"):
        fit(table, ct.Circular(1.45, 0))
    assert_allclose(fit(table, ct.Spherical(1.45, 0)).predict_proba(table.head(3)).sum(1), 1)


@pytest.mark.parametrize("kernel", ["compound", "exponential(nugget=0)"])
def test_the_user_is_told_when_the_data_say_nothing(kernel):
    table = simulated(ct.Compound(0.5), 20, classes=3, sizes=(1, 1))
    with pytest.warns(ct.CotargetWarning, match="the data say nothing about their correlation"):
        model = fit(table, kernel)
    if kernel == "compound":
        assert_allclose(model.summary_.loc["rho", ["mean", "sd"]], [0.5, 12**-0.5], rtol=1e-6)


@pytest.mark.parametrize(
    ("prior", "known"),
    [
        (ct.Uniform(0.2, 3), stats.uniform(0.2, 2.8)),
        (ct.Beta(2, 5), stats.beta(2, 5)),
        (ct.Gamma(3, 2), stats.gamma(3, scale=0.5)),
        (ct.LogNormal(-1, 0.5), stats.lognorm(0.5, scale=np.exp(-1))),
    ],
)
def test_priors(prior, known):
    x = np.array([0.3, 0.9])
    assert_allclose(prior.log_density(x), known.logpdf(x))
    assert stats.kstest(prior.draw(np.random.default_rng(0), (2000,)), known.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "kernel",
    [
        ct.Independent(),
        ct.Compound(ct.Beta(2, 3), per_class=True),
        ct.Power((0, 12), 0, 1.5, anisotropic=True),
        ct.Matern(ct.LogNormal(np.float64(-1), 2), smoothness=2.5),
        Cauchy(decay=np.float32(2)),
    ],
    ids=str,
)
def test_a_kernel_reads_back_from_its_text(kernel):
    assert as_kernel(str(kernel)) == kernel


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("compund", "no kernel 'compund'. The kernels are 'independent', 'compound'"),
        ("compound(rho=1)", "rho must lie between 0 and 1"),
        ("compound(rho=(-1, 1))", "rho must lie between 0 and 1"),
        ("compound(rho=Gamma(1, 1))", "rho must lie between 0 and 1"),
        ("compound(rho=None)", "rho must be a number, a pair or a prior"),
        ("compound(rho=(0.7, 0.2))", "lower must be below upper"),
        ("exponential(scale=0)", "scale must lie between"),
        ("exponential(range=3)", "Cannot read the kernel"),
        ("power(exponent=2.5)", "exponent must lie between 0 and 2"),
        ("matern(smoothness=1)", "smoothness is 0.5, 1.5 or 2.5"),
        ("compound(rho=print(1))", "no prior 'print'"),
    ],
)
def test_wrong_kernels_are_refused(text, message):
    with pytest.raises(ct.InputError, match=message):
        as_kernel(text)


def test_a_kernel_of_distance_needs_coordinates(train):
    with pytest.raises(ct.InputError, match="needs coordinates"):
        fit(train.drop(columns=dense.XYZ), "exponential")


def test_a_subclass_of_kernel_with_a_rho_is_not_independent(train, new):
    @dataclass(frozen=True)
    class Declared(ct.Kernel):
        rho: float = ct.parameter(0.6, within=(0, 1))

    class Bare(ct.Kernel):
        rho = 0.6

    known = fit(train, ct.Compound(0.6)).predict_proba(new)
    for kind in (Declared, Bare):
        assert_allclose(fit(train, kind()).predict_proba(new), known)


def test_a_subclass_that_would_be_ignored_is_refused():
    @dataclass(frozen=True)
    class Decaying(ct.Kernel):
        decay: float = ct.parameter(0.6, within=(0, 1))

    class Undecorated(ct.Compound):
        rho = 0.6

    class Formless(ct.DistanceKernel):
        pass

    for kind, message in [
        (Decaying, "does not say how targets correlate"),
        (ct.Kernel, "does not say how targets correlate"),
        (Undecorated, "would ignore its rho"),
        (Formless, "must define correlation"),
    ]:
        with pytest.raises(ct.InputError, match=message):
            kind()


def test_a_class_of_the_same_name_changes_no_saved_model(train, new, tmp_path):
    def own_gaussian(power):
        class Gaussian(ct.DistanceKernel):
            def correlation(self, r, xp):
                return xp.exp(-(r**power))

        return Gaussian(100, 0.1)

    models = {"built in": fit(train, "gaussian(100, 0.1)"), "own": fit(train, own_gaussian(0.5))}
    for name, model in models.items():
        model.save(tmp_path / name)
        assert_allclose(
            ct.load(tmp_path / name).predict_proba(new), model.predict_proba(new), atol=1e-5
        )
    own_gaussian(1)
    assert ct.load(tmp_path / "built in").specification().kernel == ct.Gaussian(100, 0.1)
    with pytest.raises(ct.InputError, match="not defined as it was when the model was saved"):
        ct.load(tmp_path / "own")
