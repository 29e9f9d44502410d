import arviz_plots
import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.stats import matrix_normal

import cotarget as ct
from cotarget.evaluation.comparison import compare, compare_by_subject

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")


def fitted(table, kernel="compound", method="quadrature", **options):
    model = ct.JointClassifier(kernel=kernel, method=method, random_state=0, **options)
    return model.fit(table, "label")


def simulated(kernel, subjects=60, each=4):
    counts = np.full((subjects, 2), each)
    return ct.simulate([[0, 0, 0], [1, 1, 1]], np.eye(3), counts, kernel, seed=1)


def test_exact_leave_one_out_has_the_reference_values(train, expected):
    reference = expected["compound, full Bayes"]["exact_loo_by_subject"]
    models = {"compound": fitted(train)}
    found = compare_by_subject(models).loc["compound", "elpd_exact"]
    assert found.to_dict() == pytest.approx(reference, abs=1e-5)
    assert compare(models).loc["compound", "elpd_exact"] == pytest.approx(sum(reference.values()))


def test_psis_agrees_with_the_exact_value_where_k_is_good(train):
    model = fitted(train, draws=4000)
    found = compare_by_subject({"m": model})
    good = (found["pareto_k"] < 0.5).to_numpy()
    assert good.sum() >= 6
    ratios = np.exp(-model.idata_["log_likelihood"]["features"].to_numpy().reshape(16_000, -1))
    error = ratios.std(0) / ratios.mean(0) / np.sqrt(len(ratios))
    assert (np.abs(found["elpd_psis"] - found["elpd_exact"]) < 4 * error)[good].all()


def test_dic_is_that_of_the_matrix_normal_density(train):
    model = fitted(train, draws=10, chains=1)

    def deviance(draw):
        total = 0
        for (_, label), block in train.groupby(["subject", "label"]):
            of_class, n = draw.sel({"class": label}), len(block)
            psi = np.where(np.eye(n), 1, float(draw["rho"]))
            mean = np.tile(of_class["mu"], (n, 1))
            total += matrix_normal.logpdf(block[model.features_], mean, psi, of_class["Sigma"])
        return -2 * total

    posterior = model.idata_["posterior"].to_dataset()
    mean = np.mean([deviance(posterior.isel(chain=0, draw=d)) for d in range(10)])
    at_mean = deviance(posterior.mean(("chain", "draw")))
    found = compare({"m": model}).loc["m"]
    assert [found["p_dic"], found["dic"]] == pytest.approx([mean - at_mean, 2 * mean - at_mean])


@pytest.mark.slow
def test_the_full_and_the_collapsed_model_have_one_dic():
    table = simulated(ct.Compound(0.5))
    full = fitted(table, method="nuts", collapse=False)
    found = compare({"collapsed": fitted(table), "full": full})
    deviance = -2 * full.idata_["log_likelihood"]["features"].sum("subject").to_numpy()
    error = deviance.std() / np.sqrt(arviz_stats.ess(deviance, chain_axis=0, draw_axis=1))
    assert np.ptp(found["dic"]) < 4 * 2 * error
    assert found["p_dic"].to_numpy() == pytest.approx(19, abs=4 * error + 0.5)  # 6 + 12 + 1


@pytest.mark.parametrize(
    ("truth", "name"),
    [(ct.Compound(0.6), "compound"), (ct.Exponential(60, 0), "exponential(nugget=0)")],
)
def test_the_true_kernel_ranks_first_on_simulated_data(truth, name):
    table = simulated(truth)
    kernels = ["independent", "compound", "exponential(nugget=0)"]
    found = compare({kernel: fitted(table, kernel, draws=100) for kernel in kernels})
    assert found.index[0] == found["dic"].idxmin() == found["elpd_psis"].idxmax() == name
    assert (found["elpd_diff"] < -2 * found["elpd_diff_se"]).iloc[1:].all()


def test_subjects_are_paired_across_row_orders_and_saved_models(train, tmp_path):
    compound, independent = fitted(train), fitted(train, "independent")
    gaps = independent.record_.criteria["elpd_exact"] - compound.record_.criteria["elpd_exact"]
    gaps = gaps.to_numpy()
    fitted(train[::-1], features=["f3", "f2", "f1"]).save(tmp_path / "compound.nc")
    models = {"saved": ct.load(tmp_path / "compound.nc"), "independent": independent}
    found = compare(models).loc["independent"]
    assert found["elpd_diff"] == pytest.approx(gaps.sum(), abs=1e-4)
    assert found["elpd_diff_se"] == pytest.approx(gaps.std(ddof=1) * 4, abs=0.01)  # as rounded
    assert compare_by_subject(models).loc["saved"].index.tolist() == list(train["subject"].unique())


def test_psis_ranks_when_an_exact_value_is_missing(train):
    models = {"compound": fitted(train), "independent": fitted(train, "independent")}
    models["compound"].record_.criteria["elpd_exact"][:] = np.nan  # as without a closed form
    with pytest.warns(ct.CotargetWarning, match="rests on PSIS"):
        found = compare(models)
    theirs = [arviz_stats.loo(model.idata_, pointwise=True) for model in models.values()]
    errors = [4 * float(each.elpd_i.std(ddof=1)) for each in theirs]
    assert found.attrs["ranked_by"] == "elpd_psis"
    assert found["elpd_diff"].iloc[1] == pytest.approx(theirs[1].elpd - theirs[0].elpd)
    assert found["elpd_se"].tolist() == pytest.approx(errors)
    assert found["p_psis"].tolist() == pytest.approx([each.p for each in theirs])


@pytest.mark.filterwarnings("ignore:This model is overconfident")
def test_models_of_different_data_are_refused(train):
    train = train.assign(f1=np.exp(train["f1"]))
    others = {
        "different rows": fitted(train[1:]),
        "different features.*'f3'": fitted(train, exclude="f3"),
        "different transforms.*'f1'": fitted(train, log="f1"),
        "labels or subjects": fitted(train.assign(label=np.roll(train["label"], 1))),
        "not been fitted": ct.JointClassifier(),
    }
    for message, other in others.items():
        with pytest.raises(ct.InputError, match=message):
            compare({"a": fitted(train), "b": other})
    with pytest.raises(ct.InputError, match="by name"):
        compare([fitted(train)])


def test_empirical_bayes_is_said_to_be_flattered(train):
    with pytest.warns(ct.CotargetWarning, match="flatters 'eb'"):
        compare({"eb": fitted(train, method="empirical"), "full": fitted(train)})


@pytest.mark.filterwarnings("ignore:.*holds each subject's log likelihood")
@pytest.mark.parametrize("kind", ["nuts", "quadrature", "empirical", "loaded", "thinned"])
def test_arviz_takes_idata_as_it_is(train, kind, tmp_path, monkeypatch):
    if kind == "thinned":
        monkeypatch.setattr("cotarget.estimators.idata.GROUP_CELLS", 1)
    other = fitted(train, "independent", features="f1")
    model = fitted(
        train, method=kind if kind in ("nuts", "empirical") else "quadrature", features="f1"
    )
    if kind == "loaded":
        model.save(tmp_path / "model.nc", log_likelihood=True)
        model = ct.load(tmp_path / "model.nc")
    idata, exact = model.idata_, float(model.record_.criteria["elpd_exact"].sum())
    assert idata["log_likelihood"].sizes["draw"] == (25 if kind == "thinned" else 1000)
    ratios = np.exp(-idata["log_likelihood"]["features"].to_numpy().reshape(-1, 16))
    error = (ratios.std(0) / ratios.mean(0)).sum() / np.sqrt(len(ratios))
    assert arviz_stats.loo(idata).elpd == pytest.approx(exact, abs=4 * error)
    assert arviz_stats.compare({"other": other.idata_, kind: idata}).index[0] == kind
    assert ("rho" in arviz_stats.summary(idata).index) == (kind != "empirical")
    plt.switch_backend("agg")
    for plot in (arviz_plots.plot_dist, arviz_plots.plot_trace):
        plot(idata, backend="matplotlib")
    plt.close("all")


def test_the_command_takes_kernels_and_saved_models(run, train, expected):
    train.to_csv("train.csv", index=False)
    fitted(train, "independent").save("plain.nc")
    kernels = ["--kernel", "compound,exponential(scale=(0, 500), nugget=0)"]
    kernels += ["--kernel", "compound(rho=0.1)"]
    outputs = ["--out", "ranks.csv", "--subjects", "subjects.csv"]
    shown = run("compare", "train.csv", "plain.nc", *kernels, *outputs, "--draws", 50).stdout
    ranks = pd.read_csv("ranks.csv", index_col="model")
    reference = expected["compound, full Bayes"]["exact_loo_by_subject"]
    assert len(ranks) == 4
    assert ranks.loc["compound", "elpd_exact"] == pytest.approx(sum(reference.values()))
    assert ranks.index[-1] == "plain.nc"
    assert f"{ranks.index[0]} ranks first" in shown
    assert set(pd.read_csv("subjects.csv")["subject"]) == set(reference)
    assert "one table" in run("compare", "plain.nc", "--kernel", "compound", status=2).stderr


def test_the_command_has_default_kernels_for_a_table_without_coordinates(run, train):
    train.drop(columns=["x", "y", "z"]).to_csv("train.csv", index=False)
    run("compare", "train.csv", "--out", "ranks.csv")
    assert pd.read_csv("ranks.csv")["model"].tolist() == ["compound", "independent"]
