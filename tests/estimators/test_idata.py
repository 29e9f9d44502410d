"""`idata_` has every group that ArviZ's checks need, on the same draws."""

import arviz
import arviz_plots
import arviz_stats
import dense
import h5py
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from tables import covariance, fit, simulated, with_covariates, with_effects, with_gaps

import cotarget as ct

TABLE = simulated(ct.Compound(0.7), 60, m=2)


def test_replicates_follow_eq_1_at_their_own_draw():
    table = with_covariates(simulated(ct.Exponential(80, 0.1), 18, m=2))
    model = fit(table, "exponential(nugget=0.1)", covariates=dense.COVARIATES, draws=100)
    posterior, x = model.idata_["posterior"].to_dataset(), dense.design(table)[:, 1:]
    assert_allclose(
        model.idata_["observed_data"].to_dataset().to_dataframe()[["f1", "f2"]], table[["f1", "f2"]]
    )
    own, white = (table["label"] == "b").to_numpy(), []
    for draw in range(100):
        at, drawn = (
            each.isel(chain=1, draw=draw)
            for each in (posterior.sel({"class": "b"}), model.idata_["posterior_predictive"])
        )
        mean = at["mu"].to_numpy() + (x - x.mean(0))[own] @ at["slopes"].to_numpy()
        psi = dense.psi(
            table[own], dense.by_distance(lambda r: np.exp(-r), float(at["scale"]), 0.1)
        )
        gaps = np.column_stack([drawn["f1"], drawn["f2"]])[own] - mean
        white.append(np.linalg.solve(np.linalg.cholesky(np.kron(psi, at["Sigma"])), gaps.ravel()))
    assert stats.kstest(np.ravel(white), "norm").pvalue > 1e-3
    assert abs(np.var(white) - 1) < 4 * np.sqrt(2 / np.size(white))


@pytest.mark.filterwarnings("ignore:.*feature values are missing", "ignore:Outlying values")
def test_replicates_have_the_effects_and_leave_out_rows_with_gaps():
    table = with_gaps(with_effects(simulated("independent", 150, m=2), covariance(2, 0)), 0.02)
    model = fit(table, "independent", "empirical", effects="subject", tails="heavy")
    drawn = model.idata_["posterior_predictive"].to_dataset().isel(chain=0, draw=0).to_dataframe()
    assert drawn.index.equals(table.dropna().index)

    def across_classes(rows):
        means = rows.groupby(["subject", "label"])["f1"].mean().unstack()
        return means.corr("spearman").iloc[0, 1]

    assert across_classes(table) > 0.5
    assert across_classes(drawn) == pytest.approx(across_classes(table), abs=0.2)


def test_the_log_prior_is_that_of_scipy():
    prior = ct.Conjugate(5, 2.0, [0.5, 0], 0.7)
    idata = fit(TABLE, ct.Compound(ct.Beta(2, 3)), covariance_prior=prior, draws=10).idata_
    rho, mu, sigma = (idata["posterior"][name].to_numpy()[0] for name in ("rho", "mu", "Sigma"))
    normal = stats.multivariate_normal.logpdf
    known = {
        "rho": stats.beta(2, 3).logpdf(rho),
        "Sigma": [sum(map(stats.invwishart(5, 2 * np.eye(2)).logpdf, each)) for each in sigma],
        "mu": [
            sum(normal(m, [0.5, 0], s / 0.7) for m, s in zip(*pair, strict=True))
            for pair in zip(mu, sigma, strict=True)
        ],
    }
    assert set(idata["log_prior"].data_vars) == set(known)
    for name, values in known.items():
        assert np.ptp(idata["log_prior"][name].to_numpy()[0] - values) < 1e-9


def test_loo_pit_leaves_out_whole_subjects():
    """At a fixed rho, a target's predictive without its subject is a t."""
    table = simulated(ct.Compound(0.7), 25, m=2)
    model = fit(table, ct.Compound(0.7), draws=4000)
    found, omega = arviz_stats.loo_pit(model.idata_)["f2"], dense.paper_omega(table)
    assert found.dims == ("target",)
    known = []
    for _, row in table.iterrows():
        rows = table[(table["label"] == row["label"]) & (table["subject"] != row["subject"])]
        inverse, y = np.linalg.inv(dense.psi(rows, dense.compound(0.7))), rows["f2"].to_numpy()
        mean, dof = inverse.sum(0) @ y / inverse.sum(), len(y) - 1
        squares = (omega[row["label"]][1, 1] + (y - mean) @ inverse @ (y - mean)) * (
            1 + 1 / inverse.sum()
        )
        known.append(stats.t(dof, mean, np.sqrt(squares / dof)).cdf(row["f2"]))
    assert abs(found - known).mean() < 0.005
    assert abs(found - known).max() < 0.03


@pytest.mark.parametrize("cells", [None, 20_000])
def test_arvizs_checks_work_and_the_groups_share_their_draws(cells, monkeypatch):
    if cells:
        monkeypatch.setattr("cotarget.estimators.idata.GROUP_CELLS", cells)
    table = TABLE.rename(columns={"f1": "ml/min", "f2": "draw"})
    idata = fit(table, ct.Compound(ct.Beta(4, 60)), "nuts").idata_
    assert {g.sizes["draw"] for name, g in idata.children.items() if name != "observed_data"} == {
        63 if cells else 1000
    }
    assert list(idata["observed_data"].data_vars) == ["ml_min", "draw_"]
    assert idata["posterior_predictive"].to_dataset().to_dataarray().size <= (cells or np.inf)
    sensitivity = arviz_stats.psense_summary(idata, var_names=["rho", "mu"])
    assert sensitivity[["prior", "likelihood"]].notna().all(axis=None)
    assert sensitivity.loc["rho", "prior"] > 0.2  # this prior is confidently wrong
    assert arviz_stats.loo(idata).n_data_points == 60
    plt.switch_backend("agg")
    arviz_plots.plot_ppc_dist(idata, num_samples=3, backend="matplotlib")
    arviz_plots.plot_loo_pit(idata, backend="matplotlib")
    plt.close("all")
    assert "rho" in arviz.summary(idata).index


@pytest.mark.filterwarnings("ignore:.*holds each subject's log likelihood")
@pytest.mark.parametrize("log_likelihood", [False, True])
def test_rows_are_never_saved_and_only_made_when_asked_for(tmp_path, log_likelihood):
    model = fit(TABLE.set_index(["x", "y"]), draws=100)
    model.save(tmp_path / "first.nc", log_likelihood)
    assert "idata" not in vars(model.record_)
    model.idata_.to_netcdf(tmp_path / "idata.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "idata.nc", engine="h5netcdf") as again:
        assert list(again["log_likelihood"].data_vars) == ["features"]
    model.save(tmp_path / "model.nc", log_likelihood)
    with h5py.File(tmp_path / "model.nc") as file:
        assert not {"observed_data", "posterior_predictive"} & set(file)
        assert ("log_prior" in file) == log_likelihood
        assert "target" not in file.get("log_likelihood", ())
    if log_likelihood:
        found, known = (
            arviz_stats.psense(each.idata_)["rho"]
            for each in (ct.load(tmp_path / "model.nc"), model)
        )
        assert found == pytest.approx(known)
