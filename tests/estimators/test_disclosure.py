"""What a reader of a saved model can work out about a training subject."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from tables import composed, fit, simulated, stack

import cotarget as ct

FEATURES = ["f1", "f2", "f3"]
SAVED = Path(__file__).parents[1] / "saved"


def arrays_in(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(
            lambda name, item: found.update({name: item[()]} if hasattr(item, "shape") else {})
        )
    return found


def nearest_vector(path, values):
    """The least distance from `values` to any vector of their length in the file."""
    floats = (a for a in arrays_in(path).values() if np.asarray(a).dtype.kind == "f")
    vectors = [a.reshape(-1, len(values)) for a in floats if a.shape[-1:] == (len(values),)]
    return np.abs(np.vstack(vectors) - np.asarray(values, float)).max(1).min()


def rows_from_draws(tree, c):
    """A one-target subject's log likelihood is linear in y and yy', given mu and Sigma."""
    logs = tree["log_likelihood"]["features"]
    drawn = tree["posterior"].to_dataset().sel(draw=logs["draw"]).isel({"class": c})
    mu, sigma, logs = (np.concatenate(a.to_numpy()) for a in (drawn["mu"], drawn["Sigma"], logs))
    precision = np.linalg.inv(sigma)
    linear = np.einsum("dfg,dg->df", precision, mu)
    known = np.linalg.slogdet(2 * np.pi * sigma)[1] + (linear * mu).sum(1)
    design = np.column_stack([linear, precision[:, *np.triu_indices(3)]])
    return np.linalg.lstsq(design, logs + known[:, None] / 2)[0][:3].T


def test_draws_by_subject_give_rows_away_and_are_saved_only_on_request(tmp_path):
    table = composed([(1, 0), (2, 2), (1, 3)], 30, (0, 0.5))
    model, path = fit(table), tmp_path / "model.nc"
    with pytest.warns(ct.CotargetWarning, match="rows can be worked out"):
        model.save(path, log_likelihood=True)
    with xr.open_datatree(path) as tree:
        alone = table.groupby("subject", sort=False)[FEATURES].first()[::3]
        assert_allclose(rows_from_draws(tree, 0)[::3], alone, atol=1e-6)
    ct.load(path).save(path)
    by_subject = {name: a for name, a in arrays_in(path).items() if 30 in a.shape}
    assert {a.shape for a in by_subject.values()} == {(30,)}
    assert len(np.unique((100 * by_subject["criteria/dic"] % 1).round(6))) == 1
    with pytest.raises(ct.InputError, match="saved without its log likelihood"):
        ct.load(path).save(path, log_likelihood=True)


def test_the_command_saves_them_only_on_request(run, train):
    train.to_csv("train.csv", index=False)
    stated = ["fit", "train.csv", "--out", "m.nc", "--method", "quadrature"]
    run(*stated)
    assert "log_likelihood" not in ct.load("m.nc").idata_.children
    assert "Guard it as you do the table" in run(*stated, "--log-likelihood").stderr
    assert ct.load("m.nc").idata_["log_likelihood"]["features"].shape == (4, 1000, 16)
    assert "State a model" in run(*stated[:4], "--log-likelihood", status=2).stderr


def test_saved_models_compare_as_fresh_ones(train, tmp_path):
    fresh = {kernel: fit(train, kernel) for kernel in ("compound", "independent")}
    for kernel, model in fresh.items():
        model.save(tmp_path / kernel)
    found, known = ct.compare({name: ct.load(tmp_path / name) for name in fresh}), ct.compare(fresh)
    totals = ["elpd_exact", "elpd_diff", "elpd_psis", "p_psis", "high_k", "dic", "p_dic"]
    assert_allclose(found[totals], known[totals], atol=1e-9)
    assert_allclose(found, known, atol=0.02)


def test_saving_a_file_of_format_2_again_cleans_it(tmp_path, new):
    old = ct.load(SAVED / "format-2.nc")
    assert "log_likelihood" in old.idata_.children
    with pytest.warns(ct.CotargetWarning, match="Only a new fit can hide or count"):
        old.save(tmp_path / "clean.nc")
    clean = ct.load(tmp_path / "clean.nc")
    assert "log_likelihood" not in clean.idata_.children
    assert_allclose(clean.predict_proba(new), old.predict_proba(new), atol=1e-5)
    assert_allclose(clean.record_.criteria["dic"], old.record_.criteria["dic"], atol=0.01)


def recovered_means(model, table):
    """The error of each mean of a block of unique size, solved from the means at all nodes."""
    nodes, errors = model.trained_.component.posterior.nodes, {}
    for c, (_, rows) in enumerate(table.groupby("label")):
        blocks = rows.groupby("subject")[FEATURES]
        sizes, counts = np.unique_counts(blocks.size())
        weights = 1 / (1 + (sizes - 1) * nodes.values["rho"][:, None])
        totals = np.linalg.lstsq(
            weights / (weights @ (sizes * counts))[:, None], nodes.mean[0, :, c]
        )
        for size, total in zip(sizes[counts == 1], totals[0][counts == 1], strict=True):
            (truth,) = blocks.mean()[blocks.size() == size].to_numpy()
            errors[size] = np.abs(total / size - truth).max()
    return errors


def test_save_counts_the_subjects_whose_means_follow_from_it(tmp_path):
    table = composed([(1, 1), (2, 1), (1, 2), (0, 2)] * 8 + [(5, 1), (2, 4)], 34, (0, 0.5))
    with pytest.warns(ct.CotargetWarning, match="mean features of up to 2 of the 34 subjects"):
        fit(table).save(tmp_path / "model.nc")
    errors = recovered_means(ct.load(tmp_path / "model.nc"), table)
    assert list(errors) == [5, 4]
    assert all(1e-6 < error < 0.1 for error in errors.values())


@pytest.mark.filterwarnings("error:From .* the mean features")
def test_nothing_is_said_where_no_mean_follows(tmp_path):
    common = [(1, 1), (2, 1), (1, 2), (3, 0), (4, 3), (5, 4), (6, 5)] * 6
    fit(composed(common, 42, (0, 0.5))).save(tmp_path / "shared sizes.nc")
    # The stack keeps too few values of rho to solve for a size that is unique.
    stack(composed([*common, (7, 6)], 43, (0, 0.5))).save(tmp_path / "stack.nc")
    rho = [a for name, a in arrays_in(tmp_path / "stack.nc").items() if name.endswith("kernel_rho")]
    assert {len(each) for each in rho} == {1}


@pytest.mark.filterwarnings("ignore:Class 'c' occurs in one subject", "ignore:Outlying values")
@pytest.mark.parametrize("count", [1, 3])
def test_a_class_of_one_subject_is_not_saved_as_it_is(tmp_path, count):
    table = simulated(ct.Compound(0.4), 20)
    rare = table.head(count).assign(subject="rare", label="c", f1=9 + np.arange(count) / 7)
    table, path = pd.concat([table, rare], ignore_index=True), tmp_path / "model.nc"
    model = stack(table)
    model.save(path)
    assert nearest_vector(path, rare[FEATURES].mean()) > 0.1
    assert list(ct.load(path).predict(rare)) == ["c"] * count
    with pytest.raises(ct.InputError, match="Class 'c' was measured in one subject"):
        fit(table, covariance_prior="shrunk").save(path)


@pytest.mark.filterwarnings("ignore:.*feature values are missing")
def test_nor_is_a_class_that_was_measured_in_only_one(tmp_path):
    table = simulated(ct.Compound(0.4), 20)
    table.loc[[0, 50], "label"], table.loc[50, FEATURES] = "c", np.nan
    stack(table).save(tmp_path / "model.nc")
    assert nearest_vector(tmp_path / "model.nc", table.loc[0, FEATURES]) > 0.1


@pytest.mark.filterwarnings("ignore:This model is overconfident", "ignore:.*far from every class")
def test_the_lung_nodules_take_under_three_megabytes(tmp_path):
    table, path = ct.example_table("lidc_nodules"), tmp_path / "model.nc"
    (model := fit(table)).save(path)
    assert path.stat().st_size < 3e6
    assert_allclose(ct.load(path).predict_proba(table), model.predict_proba(table), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*far from every class")
def test_a_wide_model_is_small_and_draws_its_covariances_again(tmp_path):
    table, path = simulated(ct.Compound(0.5), 150, m=40, gap=4), tmp_path / "model.nc"
    (model := fit(table, draws=200)).save(path)
    loaded = ct.load(path)
    assert path.stat().st_size < 1e6
    assert_allclose(loaded.predict_proba(table), model.predict_proba(table), atol=1e-5)
    for name in ("rho", "mu", "Sigma"):
        found, known = (each.idata_["posterior"][name] for each in (loaded, model))
        assert (abs(found - known) < 0.2 * known.std(("chain", "draw"))).all()


@pytest.mark.filterwarnings("ignore:.*far from every class")
def test_rounding_costs_nothing_in_any_units_or_in_the_tails(train, new, tmp_path):
    def changed(table):
        nearly = table["f1"] + table["f2"] + 1e-4 * table["f3"]
        return table.assign(f1=1e-7 * table["f1"], f2=1e6 + table["f2"], f3=nearly)

    # Targets that all but repeat pull rho far into its tail.
    alike = new.iloc[[0] * 8].assign(subject="alike")
    alike[FEATURES] += 0.01 * np.random.default_rng(0).standard_normal((8, 3))
    rows, model = changed(pd.concat([new, alike])), fit(changed(train))
    model.save(tmp_path / "model.nc")
    loaded = ct.load(tmp_path / "model.nc")
    assert_allclose(loaded.predict_proba(rows), model.predict_proba(rows), atol=1e-5)
    assert (np.linalg.slogdet(loaded.idata_["posterior"]["Sigma"].to_numpy()).sign > 0).all()
