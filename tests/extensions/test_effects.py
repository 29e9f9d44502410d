"""Effects, heavy tails, learned label priors and missing values, against dense computations."""

import dense
import dense_mixed
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from tables import covariance, fit, simulated, with_effects, with_gaps

import cotarget as ct
from cotarget.extensions.effects.marginal import Marginal
from cotarget.extensions.effects.model import Point
from cotarget.inference import configurations

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*feature values are missing", "ignore:Outlying values"
)

T, B = covariance(3, 1, 0.8), covariance(3, 2, 0.4)
FEATURES = ["f1", "f2", "f3"]

OPTIONS = [
    {"kernel": "independent", "effects": "subject"},
    {"kernel": "independent", "effects": "class", "label_prior": "neighbours"},
    {"kernel": "compound(per_class=True)", "effects": "both", "covariance_prior": "shrunk"},
    {"kernel": "compound", "tails": "heavy"},
    {"kernel": "independent", "effects": "both", "tails": "heavy", "label_prior": "counts"},
    {"kernel": "exponential", "effects": "both"},
]


def cohort(subjects=40, seed=0, **options):
    return with_effects(simulated(ct.Compound(0.3), subjects, seed=seed, **options), T, B, seed)


def one_subject(n, seed=5, gaps=0.2, classes=2):
    rows = cohort(1, seed, sizes=(n, n), classes=classes).head(n)
    return with_gaps(rows, gaps, seed).drop(columns="label")


@pytest.fixture(scope="module", params=OPTIONS, ids=lambda options: "-".join(options.values()))
def model(request):
    return fit(with_gaps(cohort(), 0.1), method="empirical", **request.param)


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_configurations_equal_the_dense_computation(model, gaps):
    rows = one_subject(4, gaps=gaps)
    joint = model.predict_joint(rows)
    expected = dense_mixed.configurations(model, rows, dense_mixed.parameters(model))
    assert joint.exact.all()
    assert dense.largest_gap(dense.as_dict(joint, "s1"), expected) < 1e-10


def test_log_likelihood_equals_the_dense_computation(model):
    table, at = with_gaps(cohort(), 0.1), dense_mixed.parameters(model)
    outliers = model.record_.fit.posterior.nodes.outliers
    found = model.idata_["log_likelihood"]["features"].isel(chain=0, draw=0)
    for subject, rows in list(table.groupby("subject"))[:3]:
        labels = (rows["label"] == "b").to_numpy(int)
        expected = dense_mixed.log_density(rows, labels, at, outliers)
        assert found.sel(subject=subject) == pytest.approx(expected, abs=1e-9)


def test_sampled_subjects_agree_with_enumerated_ones(model, monkeypatch):
    rows = one_subject(8)
    known = ["a", *[None] * 7]
    exact = model.predict_joint(rows, known=known)
    monkeypatch.setattr(configurations, "MOST_CONFIGURATIONS", 1)
    sampled = model.predict_joint(rows, known=known, effort=0.3)
    gaps = (sampled.probabilities - exact.probabilities).abs().max(axis=1)
    assert exact.exact.all()
    assert not sampled.exact.any()
    assert (gaps <= 5 * sampled.error + 0.002).all()
    assert sampled.error.max() < 0.02


@pytest.mark.parametrize("kernel", ["compound(per_class=True)", "exponential"])
def test_slopes_of_the_marginal_likelihood_are_its_derivatives(kernel):
    table, kernel = (
        with_gaps(cohort(6), 0.2),
        ct.JointClassifier(kernel=kernel).specification().kernel,
    )
    values = {"rho": np.array([0.2, 0.6])}
    if "scale" in kernel.free:
        values = {"scale": np.array(40.0), "nugget": np.array(0.3)}
    sigma, rng = np.array([covariance(3, 3), covariance(3, 4)]), np.random.default_rng(0)
    point = Point(rng.standard_normal((2, 3)), sigma, T, B, values)

    def expected(point):
        at = dict(
            zip(["mu", "Sigma", "subject_covariance", "class_covariance"], point, strict=False)
        )
        return sum(
            dense_mixed.log_normal(rows, (rows["label"] == "b").to_numpy(int), at | values)
            for _, rows in table.groupby("subject")
        )

    parts, log_likelihood = Marginal(ct.Cohort.from_table(table), kernel).gradient(
        point, np.ones(len(table))
    )
    assert log_likelihood == pytest.approx(expected(point), abs=1e-9)
    by_subject, by_block = parts.scores.sum(1), parts.scores.reshape(-1, 3)
    found = {
        "mean": parts.scores.sum(0),
        "sigma": (parts.observed - parts.expected) / 2,
        "subject": (by_subject.T @ by_subject - parts.information.sum((0, 2))) / 2,
        "block": (by_block.T @ by_block - np.einsum("cfcg->fg", parts.information)) / 2,
    }
    for name, gradient in found.items():
        step = 1e-6 * rng.standard_normal(gradient.shape)
        step = step if name == "mean" else step + step.mT
        up, down = (point._replace(**{name: getattr(point, name) + s}) for s in (step, -step))
        assert (gradient * step).sum() == pytest.approx(
            (expected(up) - expected(down)) / 2, rel=1e-5
        )


def test_the_fast_estimate_recovers_effects_from_a_table_with_gaps():
    subjects = 3000
    table = with_gaps(with_effects(simulated(ct.Independent(), subjects), T, B), 0.15)
    model = fit(table, "independent", "empirical", effects="both")
    at = dense_mixed.parameters(model)
    # An entry's standard error is about the total variance, 2.5, times sqrt(2 / subjects) / 2.
    assert_allclose(at["subject_covariance"], T, atol=5 / np.sqrt(2 * subjects) * 2)
    assert_allclose(at["class_covariance"], B, atol=5 / np.sqrt(2 * subjects) * 2)
    total = T + B + np.mean(at["Sigma"], axis=0)
    shares = [np.trace(np.linalg.solve(total, effect)) / 3 for effect in (T, B)]
    assert_allclose(model.summary_.loc[["subject_share", "class_share"], "mean"], shares, atol=0.02)


@pytest.mark.parametrize("share", [0.02, 0.25])
def test_the_fast_estimates_rate_of_outliers_is_the_mean_of_their_probabilities(share):
    """With SciPy's densities, and the Beta(1, 9) prior."""
    table, rng = simulated(ct.Independent(), 200), np.random.default_rng(0)
    outlying = rng.random(len(table)) < share
    table.loc[outlying, FEATURES] += 30 * rng.standard_normal((outlying.sum(), 3))
    model = fit(table, "independent", "empirical", tails="heavy")
    at, wide = dense_mixed.parameters(model), model.record_.fit.posterior.nodes.outliers
    rate, count = float(at["stray_rate"]), 0
    for c, (_, rows) in enumerate(table.groupby("label")):
        normal = stats.multivariate_normal(at["mu"][c], at["Sigma"][c]).pdf(rows[FEATURES])
        outlier = stats.multivariate_t(wide.mean[c], wide.scale[c], 4).pdf(rows[FEATURES])
        count += (rate * outlier / (rate * outlier + (1 - rate) * normal)).sum()
    assert rate == pytest.approx((count + 1) / (len(table) + 10), rel=0.02)
    assert rate > outlying.mean()


def test_a_subject_effect_is_learned_from_unlabelled_targets():
    def table(seed):
        plain = simulated(ct.Independent(), 150, sizes=(3, 4), gap=2.0, seed=seed)
        return with_effects(plain, 3 * T, seed=seed)

    new = table(1)
    errors = [
        (
            fit(table(0), "independent", "empirical", effects=effects).predict(new) != new["label"]
        ).mean()
        for effects in (None, "subject")
    ]
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.parametrize("size", [30, 1e6])
@pytest.mark.filterwarnings("ignore:This model is overconfident")
def test_one_outlier_swings_neither_a_heavy_tailed_fit_nor_its_neighbours(size):
    table, rows = simulated(ct.Compound(0.7), 60, gap=2.0), one_subject(4, gaps=0)
    spoiled = table.copy()
    spoiled.loc[0, FEATURES] += size * np.array([1, -1, 0.5])
    clean, robust = (fit(each, method="empirical", tails="heavy") for each in (table, spoiled))
    assert np.abs(robust.predict_proba(table) - clean.predict_proba(table)).mean() < 0.01
    assert np.abs(fit(spoiled).predict_proba(table) - fit(table).predict_proba(table)).mean() > 0.03

    beside = pd.concat([rows, spoiled.head(1).assign(subject="s1")], ignore_index=True)
    with pytest.warns(ct.CotargetWarning, match="far from every class"):
        assert_allclose(clean.predict_proba(beside)[:4], clean.predict_proba(rows), atol=1e-6)


def test_the_unit_and_the_order_of_rows_change_nothing(model):
    table, rows = with_gaps(cohort(), 0.1), one_subject(5)

    def changed(each):
        return each.assign(f1=1e6 * each["f1"] + 1e8, f2=1e-6 * each["f2"]).iloc[::-1]

    other = ct.JointClassifier(**model.get_params()).fit(changed(table), "label")
    assert_allclose(other.predict_proba(changed(rows))[::-1], model.predict_proba(rows), atol=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effects": "patient"}, "effects must be one of None, 'subject'"),
        ({"tails": "t"}, "tails must be one of"),
        ({"label_prior": "neighbours", "coords": []}, "needs coordinates"),
        ({"effects": "subject", "method": "quadrature"}, "covers no effects"),
        ({"tails": "heavy", "kernel": "exponential"}, "not with a kernel of distance"),
        ({"covariance_prior": "pooled"}, "must be 'shrunk'"),
    ],
)
def test_options_that_make_no_model_are_refused(options, message):
    with pytest.raises(ct.InputError, match=message):
        fit(cohort(), **options)


def test_a_subject_too_large_for_a_dense_covariance_is_refused():
    with pytest.raises(ct.InputError, match=r"102 targets, and the limit .* is 100"):
        fit(cohort(3, sizes=(51, 51)), "exponential", "empirical", effects="subject")


def test_targets_at_one_place_need_a_nugget_beside_effects_too():
    with pytest.raises(ct.InputError, match="is not positive definite"):
        fit(cohort().assign(x=0, y=0, z=0), "exponential(9, 0)", "empirical", effects="subject")
