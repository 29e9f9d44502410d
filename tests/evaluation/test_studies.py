import io

import joblib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import cotarget as ct
from cotarget.evaluation.checks.correlations import table_1
from cotarget.evaluation.held_out import predict_held_out
from cotarget.evaluation.studies.catalogue import STUDIES, study
from cotarget.models import liver

SMALL = {"replicates": 3, "design": "b", "subjects": 8, "delta": 1, "rho": [0, 0.8]}


def test_the_shipped_liver_table_is_seed_34():
    shipped, drawn = ct.example_table("liver_simulated"), liver.liver_cohort(seed=34)
    assert shipped["label"].tolist() == drawn["label"].tolist()
    np.testing.assert_allclose(shipped[liver.FEATURES], drawn[liver.FEATURES], rtol=1e-3)


def test_simulate_command_draws_from_the_model(run):
    run("simulate", "--subjects=3000", "--delta=0.5", "--kernel=compound(rho=0.4)", "--out=t.csv")
    table = pd.read_csv("t.csv")
    error = 4 / np.sqrt(2000)  # of a correlation, or a mean in standard deviations
    found = table_1(table, log="*")
    np.testing.assert_allclose(found.between, [[0.4] * 5, [0] * 5], atol=error)
    np.testing.assert_allclose(
        np.triu(found.within.loc["tumor"]), np.triu(liver.TABLE_1A), atol=error
    )
    means = np.log(table[liver.FEATURES]).groupby(table["label"]).mean()
    np.testing.assert_allclose(means.diff().loc["tumor"], liver.TUMOR_SHIFT / 2, atol=error / 2)


@pytest.mark.parametrize(
    ("design", "normal", "tumor"),
    [("cohort", {0, 1, 2}, {1, 2}), ("a", {1, 2, 3, 4}, {1, 2, 3, 4}), ("b", {3, 4}, {1, 2})],
)
def test_designs_have_the_papers_numbers_of_regions(run, design, normal, tumor):
    table = pd.read_csv(io.StringIO(run("simulate", "--design", design, "--subjects", 50).stdout))
    counts = pd.crosstab(table["subject"], table["label"])
    assert (len(counts), set(counts["normal"]), set(counts["tumor"])) == (50, normal, tumor)


@pytest.mark.filterwarnings("ignore:.*far from every class", "ignore:This model is")
def test_table_3_equals_fitting_each_fold_by_hand():
    table = ct.example_table("liver_simulated")
    table[liver.FEATURES] = np.log(table[liver.FEATURES])
    chosen = table["subject"].unique()[np.random.default_rng([5, 1]).choice(16, 10, replace=False)]
    table = table[table["subject"].isin(chosen)]
    decisions = pd.DataFrame(index=table.index, columns=["MBR 0.8 (FB)", "MAP (EB)", "LDA"])
    for _, out in table.groupby("subject"):
        rest = table.drop(out.index)
        full, empirical = (
            ct.JointClassifier(method=method).fit(rest, "label").predict_joint(out)
            for method in ("quadrature", "empirical")
        )
        lda = LinearDiscriminantAnalysis().fit(rest[liver.FEATURES], rest["label"])
        decisions.loc[out.index] = np.column_stack(
            [full.decide(0.8, "tumor"), empirical.most_probable(), lda.predict(out[liver.FEATURES])]
        )
    rates = (decisions == "tumor").groupby(table["label"]).mean().loc[["tumor", "normal"]]
    found = study("table3", replicates=2, seed=5)["value"].sel(subjects=10, replicate=1)
    np.testing.assert_allclose(found.sel(classifier=list(rates), measure=["tpr", "fpr"]), rates.T)


def test_subsamples_too_small_to_fit_are_counted_and_reported():
    with pytest.warns(ct.CotargetWarning, match=r"\d of 8 replicates could not be fitted.*Class"):
        result = study("table3", replicates=8, subjects=5)
    (count,) = np.unique(result["count"])
    assert 1 < count < 8
    values = result["value"].dropna("replicate")
    assert values.sizes["replicate"] == count
    np.testing.assert_allclose(result["estimate"], values.mean("replicate"))
    np.testing.assert_allclose(result["mc_error"], stats.sem(values, axis=-1))
    with pytest.raises(ct.InputError, match="No replicate could be fitted"):
        study("table3", replicates=2, subjects=3)


def test_the_joint_model_gains_only_where_targets_are_correlated():
    result = study("figure3", replicates=10, design="a", subjects=16, delta=0, rho=[0, 0.8])
    errors = result["value"].sel(measure="error_rate").squeeze()
    gain = errors.sel(classifier="BDA") - errors.sel(classifier="MBR")
    assert stats.ttest_1samp(gain.sel(rho=0.8), 0, alternative="greater").pvalue < 0.001
    assert stats.ttest_1samp(gain.sel(rho=0), 0).pvalue > 0.001
    assert stats.ttest_1samp(errors.sel(classifier="LDA", rho=0), 0.5).pvalue > 0.001


def test_the_true_kernel_beats_the_misspecified_one():
    result = study("misspecification", replicates=40, delta=0, correlation=0.6)
    cost = result.sel(classifier="compound - exponential", measure="error_rate")
    assert cost["estimate"] > 3 * cost["mc_error"]


def test_a_replicate_depends_on_the_seed_and_not_on_its_company():
    whole = study("figure3", **SMALL)["value"]
    alone = study("figure3", **SMALL | {"rho": 0.8, "replicates": 2})["value"]
    xr.testing.assert_equal(alone, whole.sel(rho=[0.8], replicate=[0, 1]))
    assert not whole.equals(study("figure3", seed=1, **SMALL)["value"])


def test_worker_processes_give_the_same_study():
    xr.testing.assert_identical(study("figure3", n_jobs=2, **SMALL), study("figure3", **SMALL))


def test_a_dask_cluster_takes_replicates_and_refitted_folds(train):
    distributed = pytest.importorskip("distributed")
    model = ct.JointClassifier()

    def folds():
        cohort = model.cohort(train, "label")
        return predict_held_out(cohort, model.specification(), "empirical").probabilities

    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **settings) as cluster, cluster.get_client():
        tasks = []
        with joblib.parallel_config("dask"):
            result = study("figure3", **SMALL)
            tasks.append(cluster.scheduler.n_tasks)
            probabilities = folds()
            tasks.append(cluster.scheduler.n_tasks)
    assert 0 < tasks[0] < tasks[1]
    xr.testing.assert_identical(result, study("figure3", **SMALL))
    pd.testing.assert_frame_equal(probabilities, folds())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("study table4", "The studies are 'table3'"),
        ("study table3 --replicates 1", "2 replicates or more"),
        ("study table3 --set rho=0.5", "It varies 'subjects'"),
        ("study table3 --set subjects=17", "has 16 patients"),
        ("study table3 --set subjects=7.5", "values such as 10"),
        ("study table3 --set subjects", "Write --set like"),
        ("study figure3 --set rho=0.5,1", "rho must be from 0"),
        ("study figure3 --out nowhere/f.nc", "does not exist"),
        ("simulate --kernel exponential", "needs a value for 'nugget', 'scale'"),
        ("simulate --delta nan", "Delta must be"),
    ],
)
def test_bad_requests_are_refused(run, arguments, message):
    assert message in run(*arguments.split(), status=2).stderr


def test_study_command_prints_and_writes_the_same_estimates(run):
    arguments = ["study", "figure3", "--replicates=3", "--set=design=b", "--set=subjects=8"]
    arguments += ["--set=delta=1", "--set=rho=0,0.8"]
    printed = run(*arguments, "--out=f.csv").stdout
    run(*arguments, "--out=f.nc")
    saved = xr.load_dataset("f.nc", engine="h5netcdf")
    xr.testing.assert_equal(saved, study("figure3", **SMALL))
    last = pd.read_csv("f.csv").iloc[-1]
    cell = saved.sel(rho=last["rho"], classifier=last["classifier"], measure=last["measure"])
    assert last["estimate"] == pytest.approx(cell["estimate"].item())
    assert printed.split()[-2:] == [f"{last['estimate']:.3f}", f"({last['mc_error']:.3f})"]
    assert all(name in run("study", "--help").stdout for name in STUDIES)


@pytest.mark.slow
def test_intervals_of_scores_cover_with_two_sites():
    found = ct.study("scores", replicates=60, subjects=150, sites=2)["estimate"]
    # One rate has an error of 0.028 at 60 replicates; the six are nearly independent.
    assert found.min() > 0.95 - 4 * 0.028
    assert 0.95 - 3 * 0.015 < found.mean() < 0.995
