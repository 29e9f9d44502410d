"""Outlying values: flagged in new subjects, kept from their neighbours, and named in training."""

from copy import copy
from dataclasses import replace
from itertools import product

import dense
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tables import composed, fit, simulated, stack, with_gaps

import cotarget as ct
from cotarget.inference import configurations

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*far from every class", "ignore:.*feature values are missing"
)

LIVER = ct.example_table("liver_simulated")


@pytest.fixture(scope="module")
def model():
    return stack(composed([(4, 0), (3, 1), (0, 3), (1, 2), (2, 0)], 80, (0.3, 0.3)))


def spoiled(rows, where):
    return rows.assign(f1=rows["f1"] + 12.0 * np.isin(np.arange(len(rows)), where))


@pytest.mark.parametrize("subject", ["sim-02", "sim-07", "sim-11"])
def test_one_cell_times_ten_is_flagged_and_moves_no_neighbour_under_the_stack(subject):
    rows = LIVER[LIVER["subject"] == subject]
    training = LIVER.drop(rows.index)
    auto, papers = stack(training, log="*"), fit(training, log="*")
    assert not auto.predict_joint(rows).far.any()
    swings = []
    for row in rows.index:
        typo = rows.assign(HAF=rows["HAF"].mask(rows.index == row, 10 * rows["HAF"]))
        with pytest.warns(ct.CotargetWarning, match=rf"far from every class.*\(rows? .*{row}"):
            joint = auto.predict_joint(typo)
        assert joint.far[row]
        assert_allclose(
            joint.probabilities.drop(row), auto.predict_proba(rows.drop(row)), atol=0.05
        )
        stated = papers.predict_joint(typo)
        assert stated.far[row]
        swings.append((stated.probabilities.drop(row) - papers.predict_proba(rows.drop(row))).abs())
    assert pd.concat(swings).max(axis=None) > 0.3  # so these typos do matter


@pytest.mark.parametrize("shared", [(0.97, 0), (0, 0.97)], ids=["subject", "class"])
def test_a_target_that_is_far_only_beside_its_neighbours(shared):
    table, rows = (composed([(4, 0), (2, 2), (0, 4)], n, shared, seed=n) for n in (150, 1))
    table.loc[table["label"] == "tumor", "f2"] += 8
    rows[["f1", "f2", "f3"]] -= rows[["f1", "f2", "f3"]].mean()
    rows["f1"] += [1.5, -1.5, -1.5, -1.5]
    for each in (stack(table), fit(table)):
        assert each.predict_joint(rows).far.tolist() == [True, False, False, False]
        assert not each.predict_joint(rows.head(1)).far.any()


def test_classmates_count_where_all_are_equally_sure_of_their_class():
    table = composed([(3, 1), (2, 2), (1, 3)], 150, (0, 0.97))
    table.loc[table["label"] == "tumor", "f2"] += 30  # so that probabilities round to 1
    noise = 0.1 * np.random.default_rng(0).standard_normal((4, 3))
    values = noise + np.array([[1.5, 0, 0], [-1.5, 0, 0], [-1.5, 0, 0], [1.6, 31.6, 1.6]])
    rows = pd.DataFrame(values, columns=["f1", "f2", "f3"]).assign(subject="new")
    assert fit(table).predict_joint(rows).far.tolist() == [True, False, False, False]


@pytest.mark.parametrize(("subjects", "m"), [(15, 3), (200, 3), (30, 40)])
@pytest.mark.filterwarnings("ignore:Outlying values", "ignore:This model is overconfident")
def test_ordinary_targets_are_seldom_flagged(subjects, m):
    table, new = (simulated(ct.Compound(0.7), n, m=m, seed=n) for n in (subjects, 2000))
    assert fit(table, covariance_prior=ct.Shrunk(10)).predict_joint(new).far.mean() < 0.005


def test_the_limit_follows_a_table_with_long_tails():
    table = ct.example_table("lidc_nodules")
    held_out = pd.factorize(table["subject"])[0] % 2 == 0
    with pytest.warns(ct.CotargetWarning, match="overconfident"):
        papers = fit(table[~held_out])
    assert papers.predict_joint(table[held_out]).far.mean() < 0.015


@pytest.mark.parametrize("where", [[1], [0, 3], [0, 1, 2, 3]])
@pytest.mark.parametrize("gaps", [0, 0.15])
@pytest.mark.filterwarnings("ignore:.*Monte Carlo error above")  # of a far target with gaps
def test_a_variants_posterior_is_the_product_of_the_parts(model, where, gaps):
    model, variant = copy(model), model.trained_.component.variants[1]
    model.trained_ = replace(model.trained_, component=variant)
    rows = composed([(2, 2)], 1, seed=3)
    rows = spoiled(with_gaps(rows, gaps).assign(f1=rows["f1"]), where)
    joint = model.predict_joint(rows)
    assert np.flatnonzero(joint.far).tolist() == where
    rest = [k for k in range(4) if k not in where]
    together = dense.as_dict(model.predict_joint(rows.iloc[rest]), "s1") if rest else {(): 1}
    alone = {k: model.predict_joint(rows.iloc[[k]]).probabilities.iloc[0] for k in where}
    expected = pd.Series(
        {
            z: together[tuple(z[k] for k in rest)] * np.prod([alone[k][z[k]] for k in where])
            for z in product(model.classes_, repeat=4)
        }
    )
    tolerance = 0.01 if gaps else 1e-9
    assert dense.largest_gap(dense.as_dict(joint, "s1"), expected.to_dict()) < tolerance
    assert_allclose(joint.probabilities.iloc[1], expected.groupby(level=1).sum(), atol=tolerance)


def test_a_prior_function_still_sees_the_whole_subject(model):
    rows = spoiled(composed([(2, 2)], 1, seed=3), [1])
    rates = pd.Series(model.trained_.component.rates, model.classes_)

    def weight(labels):
        return 1 + 50 * (labels[0] == labels[1])

    plain = pd.Series(dense.as_dict(model.predict_joint(rows), "s1"))
    expected = plain * [weight(z) / rates[list(z)].prod() for z in plain.index]
    found = dense.as_dict(model.predict_joint(rows, weight), "s1")
    assert dense.largest_gap(found, (expected / expected.sum()).to_dict()) < 1e-9


def test_a_sampled_subject_with_far_targets_answers_as_an_enumerated_one(model, monkeypatch):
    rows = spoiled(composed([(3, 3)], 1, seed=4), [0, 4])
    exact = model.predict_joint(rows)
    monkeypatch.setattr(configurations, "MOST_CONFIGURATIONS", 2**4)  # enough for the other four
    sampled = model.predict_joint(rows)
    assert not sampled.exact.any()
    assert_allclose(sampled.probabilities, exact.probabilities)
    assert_allclose(
        sampled.count_distribution("tumor"), exact.count_distribution("tumor"), atol=0.03
    )
    assert (sampled.most_probable() == exact.most_probable()).all()


@pytest.mark.parametrize(
    ("column", "wrong", "log"),
    [
        ("BF", lambda v: -999, None),
        ("HAF", lambda v: -1, None),
        ("BV", lambda v: 9999, "*"),
        ("MTT", lambda v: 1000 * v, None),
        ("PS", lambda v: v / 1000, None),
        ("MTT", lambda v: 10 * v, "*"),
    ],
)
@pytest.mark.filterwarnings("ignore:This model is")
def test_outlying_training_cells_are_named(column, wrong, log):
    table = LIVER.copy()
    table.loc[[5, 31], column] = wrong(table.loc[[5, 31], column])
    for work in (
        lambda: fit(table, log=log),
        lambda: ct.Reduce(pca=2, log=log).fit(table, "label"),
        lambda: ct.cross_validate(ct.JointClassifier(log=log), table, "label", baselines=[]),
    ):
        with pytest.warns(
            ct.CotargetWarning, match=rf"Outlying values in column '{column}', rows 5, 31 \("
        ):
            work()


def test_the_command_names_outlying_cells_by_the_rows_of_the_file(run):
    LIVER.assign(BF=LIVER["BF"].mask(LIVER.index == 5, -999)).to_csv("table.csv", index=False)
    assert "column 'BF', row 7 (-999, " in run("fit", "table.csv", "--out", "m.nc").stderr


def test_long_tails_rare_classes_and_rare_findings_are_not_outlying():
    from cotarget.data.checks import outlying_cells

    table = ct.example_table("lidc_nodules")
    rare = table.index % 200 == 0
    table = table.assign(
        label=table["label"].mask(rare, "rare"),
        apart=table["x"] + 1e4 * rare,
        finding=1 * (table.index % 150 == 7),
        trend=np.where(table.index % 12 == 0, -1, table.index % 2),
    )
    cohort = ct.Cohort.from_table(table)
    assert not outlying_cells(cohort.features, cohort.labels, cohort.encoding).any()
