from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats
from scipy.spatial.distance import cdist

import cotarget as ct
from cotarget.evaluation.checks.checking import check
from cotarget.evaluation.checks.correlations import table_1
from cotarget.evaluation.studies.catalogue import study
from cotarget.evaluation.studies.power import TRUTHS

FEATURES = ["f1", "f2", "f3"]
SIGMA = np.array([[1.0, 0.6, 0.0], [0.6, 2.0, -0.5], [0.0, -0.5, 1.5]])
SPATIAL = ct.Exponential(scale=60.0, nugget=0.1)
COMPOUND = ct.Compound(rho=0.6)


def simulated(subjects=30, kernel=COMPOUND, most=4, classes=2):
    rng = np.random.default_rng(1)
    counts = rng.integers(0, most, (subjects, classes), endpoint=True)
    return ct.simulate(3 * np.eye(classes, 3), SIGMA, counts, kernel, seed=rng)


def checked(table, kernel="compound", **settings):
    return check(ct.JointClassifier(kernel=kernel, **settings), table, resamples=199)


def test_table_1_is_pearson_over_listed_pairs():
    table = simulated(classes=3)
    centred = table[FEATURES] - table.groupby("label")[FEATURES].transform("mean")
    pairs = [p for rows in table.groupby("subject").indices.values() for p in permutations(rows, 2)]
    first, second = np.transpose(pairs)
    same = table["label"].to_numpy()[first] == table["label"].to_numpy()[second]
    found = table_1(table)
    for kind, chosen in {"same class": same, "different classes": ~same}.items():
        x = centred.to_numpy()
        expected = stats.pearsonr(x[first[chosen]], x[second[chosen]]).statistic
        np.testing.assert_allclose(found.between.loc[kind], expected)
        assert found.pairs[kind] == chosen.sum() / 2
    of_b = table.loc[table["label"] == "b", FEATURES]
    np.testing.assert_allclose(found.within.loc["b"], np.corrcoef(of_b.T))
    assert "in c" in str(found)


def test_table_1_prints_two_classes_as_the_paper_does():
    found = table_1(simulated())
    title, _, first, second, *_ = str(found).splitlines()
    assert "a below the diagonal, b above" in title
    assert first.split()[1] == f"{found.within.loc[('b', 'f1'), 'f2']:.2f}"
    assert second.split()[1] == f"{found.within.loc[('a', 'f1'), 'f2']:.2f}"


def deletion_p_value(rows, deleted, kernel):
    """The exact F test of Wilks's ratio for one or two rows, from dense matrices."""

    def scatter(part):
        distances = cdist(part[["x", "y", "z"]], part[["x", "y", "z"]])
        psi = 0.9 * np.exp(-distances / 60) if kernel is SPATIAL else np.full_like(distances, 0.6)
        psi *= np.equal.outer(*[part["subject"].to_numpy()] * 2)
        np.fill_diagonal(psi, 1)
        z = linalg.solve(linalg.sqrtm(psi), np.column_stack([np.ones(len(part)), part[FEATURES]]))
        residuals = z[:, 1:] - z[:, :1] @ linalg.lstsq(z[:, :1], z[:, 1:])[0]
        return residuals.T @ residuals

    n, m = len(deleted), len(FEATURES)
    ratio = (linalg.det(scatter(rows)) / linalg.det(scatter(rows.drop(deleted)))) ** (1 / n)
    dof = len(rows) - n - m
    return stats.f.sf((ratio - 1) * dof / m, n * m, n * dof)


@pytest.mark.parametrize("kernel", [COMPOUND, SPATIAL], ids=str)
def test_outlier_p_values_equal_refitting_without_the_rows(kernel):
    table = simulated(12, kernel, most=2).sample(frac=1, random_state=0)
    found, by_class = checked(table, kernel), dict(list(table.groupby("label")))
    for row, label in table["label"].items():
        expected = deletion_p_value(by_class[label], [row], kernel)
        assert found.targets.loc[row, "p_value"] == pytest.approx(expected)
    for subject, own in table.groupby("subject"):
        each = [deletion_p_value(by_class[c], b.index, kernel) for c, b in own.groupby("label")]
        expected = stats.combine_pvalues(each).pvalue
        assert found.subjects.loc[subject, "p_value"] == pytest.approx(expected)


def test_p_values_of_large_subjects_are_uniform_with_a_correlation_for_each_class():
    kernel, rng = ct.Compound(per_class=True), np.random.default_rng(0)
    counts = rng.integers(3, 9, (400, 2))
    table = ct.simulate(np.eye(2, 3), SIGMA, counts, kernel, values={"rho": [0.2, 0.8]}, seed=rng)
    found = checked(table, kernel)
    assert stats.kstest(found.subjects["p_value"], "uniform").pvalue > 0.001
    assert not found.flagged


def test_planted_outliers_are_named():
    table = simulated(60)
    odd = table["subject"].value_counts().index[0]
    table.loc[table["subject"] == odd, "f1"] += 8
    row = table.index[table["subject"] != odd][40]
    table.loc[row, "f3"] -= 12
    found = checked(table)
    assert found.targets["p_value"].idxmin() == row
    assert f"row {row} (f3, z = -" in found["outlying targets"].figure
    outlying = found.subjects.index[found.subjects["outlying"]]
    assert set(outlying) == {odd, table.loc[row, "subject"]}


def test_logarithms_are_advised_only_where_they_help():
    table = simulated(100)
    table = table.assign(f2=np.exp(table["f2"]), f3=table["f3"] + 50)
    assert "would make 'f2' less skewed" in checked(table)["outlying targets"].advice
    assert not checked(table, log="f2").flagged


def test_tests_do_not_depend_on_units_or_on_mixing_the_features():
    table = simulated()
    mixed = table.copy()
    mixed[FEATURES] = table[FEATURES].to_numpy() @ SIGMA * [1e-4, 1, 1e5] + [0, 1e4, 0]
    p_values = [checked(each).to_frame()["p_value"] for each in (table, mixed)]
    np.testing.assert_allclose(*p_values, rtol=1e-3)


@pytest.mark.parametrize(
    ("truth", "fault"),
    [
        ("table_1b", "separability"),
        ("subject_effect", "independent classes"),
        ("heavy_tails", "outlying targets"),
        ("prevalence", "prevalence by size"),
    ],
)
def test_each_fault_is_flagged_with_advice(truth, fault):
    rng = np.random.default_rng(0)
    found = checked(TRUTHS[truth](rng.integers(1, 5, (200, 2)), rng))
    assert fault in found.flagged
    assert found[fault].advice[:40] in str(found)


def test_every_test_keeps_its_size():
    sizes = study("checks", replicates=60, subjects=12, truth="compound").drop_sel(check="any")
    rejections = sizes["value"].sel(measure="level 0.05").sum("replicate")
    assert rejections.max() <= stats.binom.ppf(0.999, 60, 0.05)
    assert rejections.sum() >= stats.binom.ppf(0.001, 300, 0.05)


def test_heavy_tails_are_not_taken_for_a_lack_of_separability():
    rng = np.random.default_rng(0)
    tables = (TRUTHS["heavy_tails"](rng.integers(1, 5, (25, 2)), rng) for _ in range(25))
    p_values = [checked(table)["separability"].p_value for table in tables]
    assert stats.kstest(p_values, "uniform", alternative="greater").pvalue > 0.01


def test_ties_floors_and_ceilings():
    table = simulated(100)
    table["f1"] = np.exp(table["f1"].clip(upper=4))
    table["f2"] = np.where(abs(table["f2"]) < 0.7, 0, table["f2"])
    table["f3"] = table["f3"].round(2)
    found = checked(table, log="f1")
    assert found.features["piled"].tolist() == [True, True, False]
    assert found.features["kind"].tolist()[:2] == ["ceiling", "tie"]
    share = (table.loc[table["label"] == "a", "f1"] == np.exp(4)).mean()
    assert f"f1 is 54.5982 (ceiling) in {share:.0%} of 'a'" in found["ties and ceilings"].figure


@pytest.mark.parametrize(
    ("counts", "settings", "untested"),
    [
        ([[2, 1], [1, 3]] * 8, {"kernel": "independent"}, {"separability"}),
        ([[2, 1], [1, 3]] * 8, {"features": "f1"}, {"separability"}),
        ([[1, 1]] * 20, {}, {"separability", "prevalence by size"}),
        ([[2, 0], [0, 3]] * 8, {}, {"independent classes"}),
        ([[9, 9], [9, 8]] * 2, {}, {"independent classes", "prevalence by size"}),
        (
            [[2, 2]] * 2,
            {},
            {
                "separability",
                "independent classes",
                "outlying subjects",
                "outlying targets",
                "prevalence by size",
            },
        ),
    ],
)
def test_what_a_table_cannot_show_is_not_called_ok(counts, settings, untested):
    found = checked(ct.simulate(np.eye(2, 3), SIGMA, counts, COMPOUND, seed=0), **settings)
    assert set(found.to_frame().query("verdict == 'not tested'").index) == untested


def test_any_prior_and_a_fitted_model_give_the_same_checks(train):
    expected = check(ct.JointClassifier(), train).to_frame()
    fitted = ct.JointClassifier(method="quadrature").fit(train, "label")
    for model in (fitted, ct.JointClassifier(covariance_prior=ct.LKJ())):
        found = check(model, train.drop(columns="label"), train["label"])
        pd.testing.assert_frame_equal(found.to_frame(), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"level": 5}, "between 0 and 1"), ({"level": 0.001, "resamples": 99}, "from 999 up")],
)
def test_bad_settings_are_refused(train, settings, message):
    with pytest.raises(ct.InputError, match=message):
        check(ct.JointClassifier(), train, **settings)


def test_command_prints_findings_and_writes_tables(run):
    table = simulated()
    table.loc[7, "f2"] = 99
    table.to_csv("t.csv", index=False)
    result = run("check", "t.csv", "--out", "f.csv", "--targets", "r.csv", "--subjects", "s.csv")
    assert "Outlying targets: FLAGGED" in result.stdout
    assert "(b) Correlation between" in result.stdout
    assert pd.read_csv("f.csv", index_col="check").loc["outlying targets", "verdict"] == "flagged"
    assert pd.read_csv("r.csv")["p_value"].idxmin() == 7
    assert pd.read_csv("s.csv", index_col="subject").loc[table.loc[7, "subject"], "outlying"]
    assert "also an input" in run("check", "t.csv", "--out", "t.csv", status=2).stderr
