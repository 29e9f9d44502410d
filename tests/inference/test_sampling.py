"""Subjects past enumeration. The sampler is forced on smaller ones, where the truth is known."""

from contextlib import contextmanager
from itertools import pairwise, permutations, product

import dense
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from tables import fit, simulated, with_covariates

import cotarget as ct
from cotarget.inference import configurations
from cotarget.inference.sampling.conjugate import ConjugateUpdates
from cotarget.inference.sampling.particles import temper


@contextmanager
def sampling():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(configurations, "MOST_CONFIGURATIONS", 1)
        yield


def both(model, new, **options):
    exact = model.predict_joint(new, **options)
    with sampling():
        sampled = model.predict_joint(new, **options)
    assert exact.exact.all()
    assert not sampled.exact.any()
    return exact, sampled


def overlapping(truth, fitted, classes, n, subjects=2, **options):
    model = fit(simulated(truth, 16, classes, gap=0.7, **options), fitted)
    new = simulated(truth, subjects, classes, sizes=(n, n), gap=0.7, seed=3, **options)
    return model, new.groupby("subject").head(n)


@pytest.mark.parametrize(
    ("truth", "fitted", "classes", "n"),
    [
        (ct.Compound(0.5), "compound", 2, 16),
        (ct.Compound(0.95), "compound", 2, 18),
        (ct.Compound(0.95), "compound(rho=0.95)", 4, 10),
        (ct.Compound(0.8), "compound(per_class=True)", 2, 12),
        (ct.Exponential(200, 0.05), "exponential(nugget=0.05)", 2, 16),
        (ct.Spherical(150, 0.1), "spherical", 3, 7),
        (ct.Independent(), "independent", 3, 9),
    ],
    ids=str,
)
def test_marginals_and_an_honest_error(truth, fitted, classes, n):
    exact, sampled = both(*overlapping(truth, fitted, classes, n))
    gaps = (exact.probabilities - sampled.probabilities).abs().max(axis=1)
    assert gaps.max() < 0.02
    assert (gaps < 5 * sampled.error + 0.001).all()


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (ct.Compound(0.9), {}),
        (ct.Exponential(200, 0.05), {}),
        (ct.Compound(0.6), {"label_prior": "neighbours"}),
        (ct.Compound(0.6), {"label_prior": "counts"}),
    ],
    ids=str,
)
def test_the_moves_of_clusters_alone_keep_the_posterior(kernel, options, monkeypatch):
    """Targets then never move singly, which would hide a wrong ratio."""
    table = simulated(kernel, 16, 3, gap=0.7)
    model = fit(table, kernel, method="empirical", **options)
    new = table.head(6).assign(subject="new")
    whole = ConjugateUpdates.sweep
    monkeypatch.setattr(
        ConjugateUpdates,
        "sweep",
        lambda self, labels, outliers, nodes, order, *rest: whole(
            self, labels, outliers, nodes, order[:0], *rest
        ),
    )
    exact, sampled = both(model, new, known=["a"] + [None] * 5, prior={"b": 0.5})
    gaps = (exact.probabilities - sampled.probabilities).abs().max(axis=1)
    assert (gaps < 5 * sampled.error + 0.001).all()
    assert gaps.max() < 0.02


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        ("exponential", {"label_prior": "counts", "covariates": "age", "method": "empirical"}),
        ("exponential(nugget=0.05)", {"label_prior": "neighbours"}),
        ("exponential(scale=200, per_class=True)", {"method": "empirical"}),
    ],
)
def test_moves_in_windows_keep_the_posterior_and_know_its_density(kernel, options, monkeypatch):
    table = with_covariates(simulated(ct.Exponential(200, 0.05), 16, 3, gap=0.7))
    model = fit(table, kernel, features="f*", **options)
    whole, regroup, changed = ConjugateUpdates.sweep, ConjugateUpdates.regroup, []

    def no_sweep(self, labels, outliers, nodes, order, *rest):
        return whole(self, labels, outliers, nodes, order[:0], *rest)

    def checked(self, labels, outliers, nodes, densities, *rest):
        before, found = labels.copy(), regroup(self, labels, outliers, nodes, densities, *rest)
        assert_allclose(found, no_sweep(self, labels, outliers, nodes, nodes, *rest), atol=1e-7)
        changed.append((before != labels).sum(1).max())
        return found

    monkeypatch.setattr(ConjugateUpdates, "sweep", no_sweep)
    monkeypatch.setattr(ConjugateUpdates, "regroup", checked)
    monkeypatch.setattr(
        ConjugateUpdates, "_windows", lambda _, rng: [np.sort(rng.permutation(7)[:4])]
    )
    new = table.head(7).assign(subject="new")
    exact, sampled = both(model, new, known=["a"] + [None] * 6, effort=0.1)
    gaps = (exact.probabilities - sampled.probabilities).abs().max(axis=1)
    assert (gaps < 5 * sampled.error + 0.001).all()
    assert gaps.max() < 0.06
    assert max(changed) == 4


def test_clusters_in_many_classes_get_their_true_weights():
    """Seven tight clusters leave only the 5,040 ways to give each a class of its own."""
    kernel, names = ct.Compound(0.99), list("abcdefg")
    mu = 0.5 * np.random.default_rng(0).standard_normal((7, 6))
    train = ct.simulate(mu, np.eye(6), np.full((30, 7), 2), kernel, seed=0)
    new = ct.simulate(mu, np.eye(6), [[8] * 7], kernel, seed=1).assign(subject="new")
    joint = fit(train, kernel).predict_joint(new, dict.fromkeys(names, 1 / 7))
    omega, psi = dense.paper_omega(train), dense.compound(0.99)
    pairs = np.array(
        [
            [dense.log_evidence(pd.concat([train, own.assign(label=c)]), psi, omega) for c in names]
            for _, own in new.groupby("label")
        ]
    )
    ways = np.array(list(permutations(range(7))))
    weights = softmax(pairs[np.arange(7), ways].sum(1))
    known = np.einsum("w,wkc->kc", weights, np.eye(7)[ways])[new["label"].map(names.index)]
    assert weights.max() < 0.5
    gaps = (joint.probabilities - known).abs().max(axis=1)
    assert (gaps < 5 * joint.error + 0.002).all()
    assert gaps.mean() < 0.02


def test_modes_that_no_move_connects_count_by_their_evidence(monkeypatch):
    monkeypatch.setattr(ConjugateUpdates, "regroup", lambda _, *state: state[3].copy())
    monkeypatch.setattr("cotarget.inference.sampling.islands.temper", hurried_from_the_prior)
    kernel = ct.Compound(0.995)
    mu = [[0, 0, 0], [0.6, 0, 0]]
    model = fit(ct.simulate(mu, np.eye(3), np.full((100, 2), 2), kernel, seed=0), kernel)
    exact, sampled = both(model, ct.simulate(mu, np.eye(3), [[8, 8]], kernel, seed=2))
    assert 0.65 < exact.probabilities.max(axis=1).min() < 0.97
    gaps = (exact.probabilities - sampled.probabilities).abs().max(axis=1)
    assert (gaps < 5 * sampled.error + 0.002).all()
    assert gaps.max() < 0.04


def hurried_from_the_prior(moves, start, islands, size, steps):
    """Each island then freezes into a mode by chance, as those of a large subject do."""
    return temper(moves, start, islands, size, 1 if start is moves.prior else steps)


@pytest.mark.parametrize("size", [20, 55])
def test_far_apart_modes_of_a_large_subject_get_their_true_weights(size):
    """Three tight clusters leave only the 27 ways to give each cluster a class."""
    kernel = ct.Compound(0.99)
    mu = [[0, 0, 0], [0.5, 0, 0], [0, 0.5, 0]]
    train = ct.simulate(mu, np.eye(3), np.full((150, 3), 2), kernel, seed=0)
    new = ct.simulate(mu, np.eye(3), [[size] * 3], kernel, seed=4).assign(subject="new")
    flat = dict.fromkeys("abc", 1 / 3)
    joint = fit(train, kernel).predict_joint(new, flat)
    ways = [
        new["label"].map(dict(zip("abc", way, strict=True))) for way in product("abc", repeat=3)
    ]
    omega = dense.paper_omega(train)
    both = (pd.concat([train, new.assign(label=way)]) for way in ways)
    weights = softmax([dense.log_evidence(table, dense.compound(0.99), omega) for table in both])
    known = sum(
        w * (way.to_numpy()[:, None] == list("abc")) for w, way in zip(weights, ways, strict=True)
    )
    assert np.sort(weights)[-2] > 0.05
    gaps = (joint.probabilities - known).abs().max(axis=1)
    assert (gaps < 4 * joint.error + 0.005).all()
    assert gaps.max() < 0.05


def test_priors_known_labels_and_questions():
    model, new = overlapping(ct.Compound(0.7), "compound", 3, 7, subjects=1)
    known = ["b"] + [None] * 6
    for prior in ({"a": np.linspace(0, 0.9, 7)}, lambda z: 3.0 ** z.count("c") * (z[1] != z[2])):
        exact, sampled = both(model, new, prior=prior, known=known)
        assert_allclose(sampled.probabilities, exact.probabilities, atol=0.02)
        assert sampled.probabilities["b"].iloc[0] == pytest.approx(1)
        assert_allclose(sampled.count_distribution("a"), exact.count_distribution("a"), atol=0.02)
        assert_allclose(sampled.value_of_verifying(), exact.value_of_verifying(), atol=0.05)
        assert dense.largest_gap(dense.as_dict(sampled, "s1"), dense.as_dict(exact, "s1")) < 0.02
        costs = {"alpha": 0.1, "positive": "c", "miss_all": 4}
        risk = exact.expected_loss(sampled.decide(**costs), **costs).item()
        assert risk == pytest.approx(exact.expected_loss(**costs).item(), abs=0.02)


@pytest.mark.slow
def test_a_strong_prior_function_is_tempered_too():
    def alike(z):
        return 0.01 ** sum(a != b for a, b in pairwise(z))

    model, new = overlapping(ct.Compound(0.5), "compound", 2, 14, subjects=1)
    exact, sampled = both(model, new, prior=alike, effort=0.3)
    gaps = (exact.probabilities - sampled.probabilities).abs().max(axis=1)
    assert (gaps < 4 * sampled.error + 0.002).all()
    assert gaps.max() < 0.06


def test_open_calls_have_an_expected_loss_in_later_histories_too():
    model, new = overlapping(ct.Compound(0.5), "compound", 4, 30, subjects=1)
    with pytest.warns(ct.CotargetWarning, match="none is given"):
        joint = model.predict_joint(new, effort=0.001, earlier_only=np.arange(30) // 3)
    assert joint.decide().isna().any()
    assert joint.expected_loss(joint.decide()).notna().all()


def test_full_draws_serve_large_subjects_too(train):
    posterior = fit(train).idata_["posterior"].to_dataset()
    cohort, new = ct.Cohort.from_table(train), train.head(6).assign(subject="new")
    exact = ct.predict_from_draws(posterior, cohort, new)
    with sampling():
        sampled = ct.predict_from_draws(posterior, cohort, new)
    assert_allclose(sampled.probabilities, exact.probabilities, atol=0.02)


def test_it_switches_by_itself_and_a_seed_repeats(tmp_path):
    model = fit(simulated(ct.Compound(0.6), 100, gap=4))
    new = pd.concat(
        simulated(ct.Compound(0.6), 1, sizes=(n, n), gap=4, seed=n).assign(subject=f"has {2 * n}")
        for n in (2, 40)
    )
    joint = model.predict_joint(new)
    assert joint.exact.to_dict() == {"has 4": True, "has 80": False}
    assert (joint.decide() == new["label"]).mean() > 0.9
    model.save(tmp_path / "model.nc")
    again = ct.load(tmp_path / "model.nc").predict_proba(new.tail(80))
    assert (model.predict_proba(new.tail(80)) == joint.probabilities.tail(80)).all(axis=None)
    assert_allclose(again, joint.probabilities.tail(80), atol=1e-5)


def test_a_sample_that_never_repeats_still_ranks_configurations_and_claims_no_credible_set():
    model, new = overlapping(ct.Compound(0.1), "compound", 2, 20, subjects=1)
    exact, sampled = both(model, new, effort=0.1)
    found, known = (joint.configurations("s1", top=3) for joint in (sampled, exact))
    assert list(found["labels"]) == list(known["labels"])
    assert tuple(sampled.most_probable()) == known["labels"][0]
    assert_allclose(found["probability"], known["probability"], rtol=0.25)
    with pytest.raises(ct.InputError, match="more configurations in its 95% set than were sampled"):
        sampled.credible_set("s1")
    with pytest.warns(ct.CotargetWarning, match="cannot be listed"):
        assert sampled.credible_set().empty


def test_a_sampled_credible_set_holds_what_it_claims():
    exact, sampled = both(*overlapping(ct.Compound(0.8), "compound", 2, 12, subjects=1))
    truth = dense.as_dict(exact, "s1")
    assert sum(map(truth.get, sampled.credible_set("s1")["labels"])) == pytest.approx(
        0.95, abs=0.01
    )


def test_a_large_error_is_reported_and_leaves_close_calls_open():
    model, new = overlapping(ct.Compound(0.5), "compound", 4, 30, subjects=1)
    with pytest.warns(ct.CotargetWarning, match="subject 's1' have a Monte Carlo error.*effort"):
        joint = model.predict_joint(new, effort=0.001)
    top = np.sort(joint.probabilities, axis=1)
    is_close = (joint.error > 0.05) & (top[:, -1] - top[:, -2] < 4 * joint.error)
    assert 0 < is_close.sum() < len(new)
    assert joint.decide().isna().equals(is_close.rename("decision"))
    assert joint.expected_loss(joint.decide()).item() == pytest.approx((1 - top[:, -1]).sum())
    close = joint.probabilities[is_close].idxmax(axis=1).iloc[0]
    (page,) = ct.subject_pages(joint, new, close).values()
    assert "undecided" in page.html


def test_an_extreme_outlier():
    model, new = overlapping(ct.Compound(0.5), "compound", 2, 10, subjects=1)
    new.loc[:1, "f1"] = [1e6, -3e5]
    with pytest.warns(ct.CotargetWarning, match="far from every class"):
        exact, sampled = both(model, new)
    assert_allclose(sampled.probabilities, exact.probabilities, atol=0.02)


def test_impossible_subjects_are_refused(train):
    new = train.head(30).assign(subject="large")
    with pytest.raises(ct.InputError, match="No possible configuration of subject 'large'"):
        fit(train).predict_joint(new, prior=lambda labels: 0)
    with pytest.raises(ct.InputError, match="subject 'large' is not positive definite"):
        fit(train, "exponential(nugget=0)").predict_joint(new.assign(x=0, y=0, z=0))
