"""What the plots draw equals numbers that are computed here by other means."""

import subprocess
import sys
from dataclasses import replace
from itertools import combinations

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupShuffleSplit
from tables import fit, simulated, with_covariates

import cotarget as ct
from cotarget import plots
from cotarget.evaluation.curves import correlogram, merged, pairs_within
from cotarget.plots.style import Look

TABLE = simulated(ct.Exponential(scale=60, nugget=0), subjects=20, m=2)
FEATURES = list(TABLE.columns[-2:])
A, B = sorted(TABLE["label"].unique())
FIRST = TABLE["subject"].iloc[0]


@pytest.fixture(scope="module")
def result():
    return ct.cross_validate(ct.JointClassifier(), TABLE, "label", positive=B)


@pytest.fixture(scope="module")
def spatial():
    return fit(TABLE, "exponential(nugget=0)")


def marked(ax, c):
    """The points that carry the marker of class `c`."""
    found = [line.get_xydata() for line in ax.lines if line.get_marker() == Look.of(c).marker]
    return sorted(map(tuple, np.vstack(found).round(9)))


def pairs_by_hand(table, by):
    groups = table.groupby(by).indices.values()
    return np.array([pair for rows in groups for pair in combinations(rows, 2)]).T


def test_importing_cotarget_leaves_matplotlib_alone():
    code = "import sys, cotarget as ct; ct.InputError; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_features_are_drawn_by_class_and_blanks_are_skipped():
    cohort = ct.Cohort.from_table(TABLE)
    values = cohort.features.copy()
    values[0, 0] = np.nan
    axes = plots.features(replace(cohort, features=values), ax=Figure())
    for c, name in enumerate((A, B)):
        rows = TABLE[TABLE["label"] == name].drop(0, errors="ignore")[FEATURES]
        assert marked(axes[1, 0], c) == sorted(map(tuple, rows.to_numpy().round(9)))
    density, edges, _ = axes[0, 0].patches[0].get_data()
    assert density @ np.diff(edges) == pytest.approx(1)


def test_pairs_are_deviations_of_two_targets_of_one_class():
    x = (TABLE[FEATURES[1]] - TABLE.groupby("label")[FEATURES[1]].transform("mean")).to_numpy()
    pairs = pairs_by_hand(TABLE, ["subject", "label"])
    own = pairs[:, TABLE["label"].to_numpy()[pairs[0]] == B]
    panel = plots.pairs(TABLE, ax=Figure())[1]
    assert marked(panel, 1) == sorted(map(tuple, x[own].T.round(9)))
    assert len(panel.lines[0].get_xdata()) == len(pairs_by_hand(TABLE, "subject").T) - len(pairs.T)


def test_too_many_pairs_are_sampled_within_their_groups():
    groups = np.repeat(np.arange(3), [400, 1, 100])
    first, second = pairs_within(groups, most=2000)
    assert (groups[first] == groups[second]).all()
    assert len(set(zip(first, second, strict=True))) == len(first) == pytest.approx(2000, rel=0.1)
    assert (groups[first] == 2).mean() == pytest.approx(4950 / 84750, abs=0.02)


def test_the_posterior_curve_is_the_normalised_evidence_and_covers_the_draws():
    model = fit(TABLE, method="nuts")
    (ax,) = plots.posterior(model, ax=Figure())
    rho, density = ax.lines[0].get_data()
    evidence = np.exp(
        (log := ct.ClosedForm(model.cohort(TABLE, "label")).log_evidence({"rho": rho})) - log.max()
    )
    assert_allclose(density, evidence / np.trapezoid(evidence, rho), rtol=5e-3)
    heights, edges, _ = ax.patches[0].get_data()
    middles = (edges[1:] + edges[:-1]) / 2
    assert_allclose(heights, np.interp(middles, rho, density), atol=0.2 * density.max())


def test_two_parameters_get_their_own_marginals():
    model = fit(TABLE, "exponential")
    scale, nugget = plots.posterior(model, ax=Figure())
    x, density = scale.lines[0].get_data()
    assert scale.get_xscale() == "log"
    means = [np.trapezoid(x * density, np.log(x))]
    x, density = nugget.lines[0].get_data()
    assert_allclose([*means, np.trapezoid(x * density, x)], model.summary_["mean"], rtol=0.03)


def test_correlation_follows_the_kernel_and_the_pairs(spatial):
    ax = plots.correlation(spatial, bins=1, ax=Figure())
    scales = spatial.idata_["posterior"]["scale"].to_numpy().ravel()
    distances, curve = ax.lines[0].get_data()
    assert_allclose(curve, np.exp(-distances / np.median(scales)), rtol=1e-3)
    band = ax.collections[0].get_paths()[0].vertices
    ends = np.exp(-distances[-1] / np.quantile(scales, [0.05, 0.95]))
    assert_allclose(np.unique(band[band[:, 0] == distances[-1], 1]), ends, rtol=1e-3)
    pairs = pairs_by_hand(TABLE, ["subject", "label"])
    a, b = (
        TABLE.groupby("label")[FEATURES]
        .transform(lambda x: (x - x.mean()) / x.std())
        .to_numpy()[pairs]
    )
    apart = np.linalg.norm(np.subtract(*TABLE[["x", "y", "z"]].to_numpy()[pairs]), axis=1)
    observed = [apart.mean(), 2 * (a * b).sum() / (a**2 + b**2).sum()]
    assert_allclose(ax.lines[1].get_xydata(), [observed])


def test_the_correlogram_recovers_a_simulated_kernel():
    cohort = ct.Cohort.from_table(simulated(ct.Exponential(scale=60, nugget=0), subjects=1500))
    found = correlogram(cohort)
    assert_allclose(found["correlation"], np.exp(-found["distance"] / 60), atol=0.06)
    assert found.eval("lower < correlation < upper").all()


def test_a_subject_s_panels_show_its_own_rows(result):
    own, chosen = TABLE["subject"] == FIRST, {"alpha": 0.9, "coords": ["x", "y"]}
    place, bars, grid = plots.subject(result, FIRST, TABLE[::-1], **chosen, top=2, ax=Figure())
    joint, alone = (result.probabilities_of(name)[B][own] for name in ("compound", "BDA"))
    assert_allclose([bar.get_height() for bar in bars.patches], joint)
    assert_allclose(bars.lines[0].get_ydata(), alone)
    assert_allclose(place.collections[-1].get_offsets(), TABLE[own][["x", "y"]][joint > 0.1])
    tops = result.joints[0].configurations(FIRST, 2)["labels"]
    rows = [TABLE["label"][own] == B, joint > 0.1, alone > 0.1, *(np.equal(t, B) for t in tops)]
    assert marked(grid, 1) == sorted((target + 1, row) for row, target in np.argwhere(rows))


def test_a_subject_is_found_in_its_fold_when_the_index_repeats():
    table, splits = (
        TABLE.set_axis(TABLE.index % 7),
        GroupShuffleSplit(3, test_size=0.5, random_state=0),
    )
    result = ct.cross_validate(ct.JointClassifier(), table, "label", splits, baselines=())
    subject = result.joints[-1].subjects.iloc[-1]
    truth = table["label"][table["subject"] == subject]
    _, grid = plots.subject(result, subject, ax=Figure())
    assert [x for x, row in marked(grid, 1) if row == 0] == list(np.flatnonzero(truth == B) + 1)


@pytest.mark.parametrize(("coords", "panels"), [([], 2), (["z"], 3), (None, 3)])
def test_a_large_subject_of_many_classes_takes_any_coordinates(coords, panels):
    table = simulated(ct.Independent(), subjects=4, classes=12, m=2, sizes=(3, 3), gap=30)
    new = table[table["subject"] == table["subject"].iloc[0]]
    joint = fit(table, "independent").predict_joint(new)
    axes = plots.subject(joint, new["subject"].iloc[0], new, "label", coords=coords, ax=Figure())
    assert len(axes) == panels
    assert sum(len(strokes.get_segments()) for strokes in axes[-1].collections) == 36 * 6


def test_true_and_false_can_be_classes():
    table = TABLE.assign(label=TABLE["label"] == B)
    joint, alone = (
        fit(table, kernel).predict_joint(table) for kernel in ("compound", "independent")
    )
    bars, _ = plots.subject(joint, FIRST, independent=alone, positive=True, ax=Figure())
    assert_allclose(bars.lines[0].get_ydata(), alone.probabilities[table["subject"] == FIRST][True])


def test_roc_has_the_right_area_and_marks_each_alpha(result):
    ax = plots.roc(result, ["compound", "LDA"], ax=Figure())
    truth, p = TABLE["label"] == B, result.probabilities[B]
    for line, name in zip(ax.lines[1:3], ["compound", "LDA"], strict=True):
        area = np.trapezoid(line.get_ydata(), line.get_xdata())
        assert area == pytest.approx(roc_auc_score(truth, result.probabilities_of(name)[B]))
    rates = [
        [(p[side] > 1 - alpha).mean() for side in (~truth, truth)] for alpha in (0.2, 0.5, 0.8)
    ]
    assert_allclose([line.get_xydata()[0] for line in ax.lines[3:]], rates)


def test_reliability_draws_the_rates_by_tenth(result):
    line = plots.reliability(result, "compound", fewest=1, ax=Figure()).lines[1]
    p = result.probabilities[B]
    bins = pd.DataFrame({"p": p, "truth": TABLE["label"] == B}).groupby(p * 10 // 1).mean()
    assert_allclose(line.get_xydata(), bins)


def test_sparse_bins_are_merged_by_their_counts():
    bins = pd.DataFrame(
        {"count": [1, 3, 4, 2], "predicted": [0.1, 0.5, 0.6, 0.9], "observed": [1, 0, 1, 0]}
    )
    assert_allclose(merged(bins, 4), [[0.4, 0.25, 4], [0.7, 4 / 6, 6]])


def test_comparisons_draw_their_tables(result, spatial):
    table = ct.compare({"spatial": spatial, "alone": fit(TABLE, "independent")})
    bars, points = plots.comparison(table, ax=Figure()).collections
    gap, error = table.loc["alone", ["elpd_diff", "elpd_diff_se"]]
    assert_allclose(points.get_offsets(), [[0, 0], [gap, 1]], atol=1e-5)
    assert_allclose(bars.get_segments()[1][:, 0], [gap - 2 * error, gap + 2 * error], atol=1e-5)
    points = plots.differences(result, "brier", ax=Figure()).collections[1]
    scores = result.scores["brier"]
    assert_allclose(points.get_offsets()[:, 0], scores.iloc[0] - scores.iloc[1:])


def test_figure_3_draws_the_chosen_scenario():
    study = ct.study("figure3", replicates=2, design="b", subjects=[9, 10], delta=1, rho=[0.8, 0])
    axes = plots.study(study, subjects=10, ax=Figure())
    expected = study["value"].sel(subjects=10, classifier="MBR", measure="fpr", rho=[0, 0.8])
    assert_allclose(
        axes[2, 0].lines[0].get_ydata().astype(float), expected.mean("replicate").squeeze()
    )
    with pytest.raises(ct.InputError, match="no design 'a'"):
        plots.study(study, design="a")


def test_names_stay_text_and_settings_stay_as_they_were():
    table = TABLE.rename(columns={FEATURES[0]: "$\\oops{$", FEATURES[1]: "w" * 200})
    before, figure = dict(dict.items(mpl.rcParams)), Figure()
    plots.features(table.replace({A: "_hidden", B: "<$1 or $2"}), ax=figure)
    figure.draw_without_rendering()  # as mathematics, the first name would not parse
    shown = {text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)}
    assert {"_hidden", "<$1 or $2", "$\\oops{$"} <= shown
    assert max(map(len, shown)) < 40
    assert dict(dict.items(mpl.rcParams)) == before


def test_given_axes_are_used_and_no_two_classes_look_alike(result):
    ax = Figure().subplots()
    assert plots.roc(result, ax=ax) is ax
    axes = Figure().subplots(2, 2)
    assert_array_equal(plots.features(TABLE, ax=axes), axes)
    assert len({Look.of(c).marker for c in range(12)}) == 12
    assert len({Look.of(c)[:2] for c in range(100)}) == 100


def test_the_correlogram_reads_the_table_for_a_model_without_coordinates():
    ax = plots.correlation(model := fit(TABLE), TABLE, "label", ax=Figure())
    assert_allclose(ax.lines[0].get_ydata(), model.summary_.loc["rho", "mean"], atol=0.03)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda r: plots.features(TABLE, ax=Figure().subplots()), "needs 4 axes"),
        (lambda r: plots.roc(r, ax="here"), "matplotlib axes"),
        (lambda r: plots.pairs(TABLE.drop_duplicates("subject"), features=FEATURES), "no pairs"),
        (lambda r: plots.posterior(ct.JointClassifier()), "not been fitted"),
        (lambda r: plots.posterior(fit(TABLE, "independent")), "no free parameter"),
        (lambda r: plots.correlation(fit(TABLE)), "Give the table"),
        (lambda r: plots.roc(r.scores), "cross_validate"),
        (lambda r: plots.reliability(r, "forest"), "no model 'forest'"),
        (lambda r: plots.subject(r, "nobody"), "no subject 'nobody'"),
        (lambda r: plots.subject(r, FIRST, TABLE[::-1].reset_index(drop=True)), "not the table"),
        (lambda r: plots.comparison(r.scores), "table that compare returns"),
    ],
)
def test_misuse_is_named(result, draw, message):
    with pytest.raises(ct.InputError, match=message):
        draw(result)


@pytest.mark.parametrize("name", ["mu", "slopes", "Sigma"])
def test_the_posterior_of_the_classes(name):
    model = fit(with_covariates(TABLE), covariates=["age", "site"], exclude="depth", draws=200)
    axes = plots.posterior(model, name, ax=Figure())
    drawn = np.concatenate(model.idata_["posterior"][name].to_numpy())[:, 1]
    if name == "Sigma":
        drawn = drawn[:, 0, 1] / np.sqrt(drawn[:, 0, 0] * drawn[:, 1, 1])
    known = np.quantile(drawn if name == "Sigma" else drawn[..., 1], [0.05, 0.95], axis=0)
    assert len(axes) == 2
    found = np.array(axes[1].collections[2].get_segments())[..., 0]
    units = [[10], [1], [1]] if name == "slopes" else 1  # ages have an sd of 10
    assert_allclose(found, units * np.reshape(known.T, (-1, 2)))
    if name == "slopes":
        assert [t.get_text() for t in axes[0].get_yticklabels()] == [
            "age, per 10",
            "site_north",
            "site_west",
        ]
        assert len(plots.posterior(model, name, features="f2", ax=Figure())) == 1
        with pytest.raises(ct.InputError, match="has no slopes"):
            plots.posterior(fit(TABLE), name)
