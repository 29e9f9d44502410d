import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from sklearn import metrics, model_selection
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, KFold, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from tables import simulated

import cotarget as ct
from cotarget.evaluation.cross_validation import cross_validate
from cotarget.evaluation.reduction import Reduce

MODEL = ct.JointClassifier(method="quadrature", random_state=0)


def refitted(model, table, cv=LeaveOneGroupOut(), groups="subject"):
    X, y = table.drop(columns="label"), table["label"]
    return model_selection.cross_val_predict(
        model, X, y, cv=cv, groups=table[groups], method="predict_proba"
    )


def with_patients(table):
    return table.assign(patient=[f"p{n // 2}" for n in pd.factorize(table["subject"])[0]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "independent"},
        {"kernel": "compound(rho=0.6)", "method": "empirical"},
        {"kernel": "exponential(nugget=0)"},
        {"kernel": "compound(per_class=True)", "features": "f1"},
        {"covariance_prior": ct.Conjugate(delta=5, omega=2, weight=0.5)},
        {"method": "empirical"},
    ],
    ids=str,
)
def test_leaving_one_subject_out_equals_refitting_every_fold(train, options):
    model = clone(MODEL).set_params(**options)
    table = train.sample(frac=1, random_state=0)
    found = cross_validate(model, table, "label").probabilities
    assert found.index.equals(table.index)
    assert found.to_numpy() == pytest.approx(refitted(model, table), abs=1e-4)


def test_a_subjects_labels_do_not_reach_its_own_predictions(train):
    own = train["subject"] == "s1-000"
    flipped = train["label"].where(~own, train["label"].map({"a": "b", "b": "a"}))
    before, after = (
        cross_validate(MODEL, train, y, baselines=["BDA", "LDA", "QDA", "logistic"])
        for y in (train["label"], flipped)
    )
    for name in ("compound", *before.baselines):
        change = (before.probabilities_of(name) - after.probabilities_of(name)).abs()
        assert change[own].max(axis=None) < 1e-4 < change[~own].max(axis=None)


def test_quadrature_stands_in_for_nuts_unless_it_is_asked_for(train):
    model = ct.JointClassifier(random_state=0)
    assert "16 folds, by quadrature" in cross_validate(model, train, "label").description
    sampled = cross_validate(model, train, "label", "auto", methods="nuts")
    assert sampled.description == "5 folds of 16 subjects, by NUTS"
    exact = cross_validate(model, train, "label", 5).probabilities
    # The Monte Carlo error of a probability, from at least 1,000 effective draws.
    assert sampled.probabilities.to_numpy() == pytest.approx(exact.to_numpy(), abs=0.5 / 1000**0.5)
    assert not hasattr(model, "classes_")


def test_many_refits_become_ten_folds():
    table = ct.simulate([[0], [1]], [[1]], np.full((60, 2), 2), ct.Compound(0.5), seed=0)
    assert "60 folds" in cross_validate(MODEL, table, "label", "auto").description
    both = cross_validate(MODEL, table, "label", "auto", methods=["auto", "empirical"])
    assert both.description.startswith("10 folds")
    assert list(both.models) == ["compound, full", "compound, empirical"]


@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
def test_groups_are_held_out_whole(train, cv):
    table = with_patients(train)
    found = cross_validate(MODEL, table, "label", cv, groups="patient").probabilities
    by_hand = refitted(MODEL, table, cv or LeaveOneGroupOut(), "patient")
    assert found.to_numpy() == pytest.approx(by_hand, abs=1e-4)


def test_a_splitter_need_not_hold_out_each_subject_once(train):
    cv = GroupShuffleSplit(3, train_size=8, test_size=6, random_state=0)
    result = cross_validate(MODEL, train, "label", cv, positive="b")
    joint, lda, features = [], [], ["f1", "f2", "f3"]
    for fit, out in cv.split(train, groups=train["subject"]):
        fit, out = train.iloc[fit], train.iloc[out]
        joint.append(clone(MODEL).fit(fit, "label").predict_joint(out).probabilities)
        peer = LinearDiscriminantAnalysis().fit(fit[features], fit["label"])
        lda.append(pd.Series(peer.predict(out[features]), out.index))
    pd.testing.assert_frame_equal(result.probabilities, pd.concat(joint).sort_index(kind="stable"))
    decided = result.probabilities_of("LDA").idxmax(axis=1)
    assert decided.tolist() == pd.concat(lda).sort_index(kind="stable").tolist()
    assert len(result.subjects.labels) == 18


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": KFold(5, shuffle=True, random_state=0)}, "cuts through a subject"),
        ({"cv": [(np.arange(66), np.arange(66))]}, "cuts through a subject"),
        ({"cv": 17}, "from 2 to 16 folds"),
        ({"cv": GroupKFold(17)}, "cannot split"),
        ({"cv": "many"}, "group splitter"),
        ({"groups": np.arange(66) % 2}, "more than one group"),
        ({"groups": np.zeros(66)}, "only one group"),
        ({"alpha": 0.8}, "needs the positive class"),
        ({"positive": "c"}, "no class 'c'"),
        ({"baselines": ["forest"]}, "no baseline 'forest'"),
        ({"methods": "magic"}, "no method 'magic'"),
        ({"screen": 4}, "3 usable features"),
    ],
)
def test_bad_options_are_refused(train, options, message):
    with pytest.raises(ct.InputError, match=message):
        cross_validate(MODEL, train, "label", **options)


def test_a_splitter_by_subject_is_refused_when_groups_are_coarser(train):
    splits = list(LeaveOneGroupOut().split(train, groups=train["subject"]))
    with pytest.raises(ct.InputError, match="cuts through a group"):
        cross_validate(MODEL, with_patients(train), "label", splits, groups="patient")


def test_a_baseline_that_cannot_be_fitted_is_left_out(train):
    model = clone(MODEL).set_params(covariance_prior=ct.Conjugate(delta=6, omega=1))
    result = cross_validate(model, train.assign(f4=train["f1"] + train["f2"]), "label")
    with pytest.warns(ct.CotargetWarning, match="DA is left out"):
        assert result.scores.index.tolist() == [
            "compound",
            "logistic",
            "compound [each target alone]",
            "class rates",
        ]


def test_scikit_learns_tools_take_the_estimator(train):
    X, y, cv = train.drop(columns="label"), train["label"], GroupKFold(4)
    pipeline = make_pipeline(Reduce(pca=2), MODEL)
    ours = cross_validate(pipeline, X, y, cv).probabilities.to_numpy()
    assert ours == pytest.approx(refitted(pipeline, train, cv), abs=1e-9)

    kernels = ["independent", "compound"]
    search = model_selection.GridSearchCV(
        pipeline, {"jointclassifier__kernel": kernels}, scoring="neg_log_loss", cv=cv
    ).fit(X, y, groups=X["subject"])
    _, out = next(cv.split(X, groups=X["subject"]))
    first_fold = -search.cv_results_["split0_test_score"][1]
    assert first_fold == pytest.approx(metrics.log_loss(y[out], ours[out]))
    assert search.predict_proba(X).shape == (66, 2)


def test_refitted_folds_run_on_a_dask_cluster(train):
    pipeline = make_pipeline(Reduce(pca=2), MODEL)
    local = cross_validate(pipeline, train, "label", 3).probabilities
    cluster = Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None)
    with cluster, joblib.parallel_config("dask"):
        remote = cross_validate(pipeline, train, "label", 3, n_jobs=-1)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(remote)).probabilities, local)


@pytest.mark.filterwarnings("ignore:.*far from every class")
def test_a_held_out_subjects_distances_do_not_reach_the_prior_of_the_scale():
    table = simulated(ct.Exponential(60, 0.1), 6, sizes=(2, 2))
    out = table["subject"] == "s1"
    table.loc[~out, ["x", "y", "z"]] /= 4
    model = ct.JointClassifier(kernel="exponential(nugget=0.1)", method="quadrature")
    found = cross_validate(model, table, "label", baselines=()).probabilities[out]
    assert_allclose(found, model.fit(table[~out], "label").predict_proba(table[out]), atol=1e-4)
