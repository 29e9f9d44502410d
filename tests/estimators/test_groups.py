"""Arrays with `groups`, and scikit-learn's tools, against plain loops over the equal table."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import metrics, model_selection
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables import simulated

import cotarget as ct

pytestmark = pytest.mark.filterwarnings("ignore:This model is overconfident")

FEATURES = ["f1", "f2", "f3"]
# Shuffled, so that neither a subject's rows nor the index are in order.
WHOLE = simulated("compound(rho=0.7)", gap=2).sample(frac=1, random_state=0)
TABLE, Y, GROUPS = WHOLE[["subject", *FEATURES]], WHOLE["label"], WHOLE["subject"]
X = TABLE[FEATURES].to_numpy()
MODEL = ct.JointClassifier(method="quadrature", random_state=0)
PIPELINE = make_pipeline(StandardScaler(), MODEL)
FOLDS = GroupKFold(3)
SPLITS = list(FOLDS.split(X, Y, GROUPS))


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def by_hand(model=MODEL):
    """Held-out probabilities. The paper's model is the same under any scaling or rotation."""
    found = np.empty((len(X), 2))
    for train, test in SPLITS:
        fitted = clone(model).fit(TABLE.iloc[train], Y.iloc[train])
        found[test] = fitted.predict_proba(TABLE.iloc[test])
    return found


def log_losses(p):
    return np.array([metrics.log_loss(Y.iloc[test], p[test]) for _, test in SPLITS])


@pytest.mark.parametrize(
    "model",
    [MODEL, ct.CopulaClassifier(random_state=0), ct.AutoClassifier(random_state=0)],
    ids=lambda model: type(model).__name__,
)
def test_an_array_is_the_equal_table_and_is_saved_whole(model, tmp_path):
    known = Y.where(np.arange(len(Y)) % 3 == 0)
    on_table, on_array = clone(model).fit(TABLE, Y), clone(model).fit(X, Y, groups=GROUPS)
    on_table.save(tmp_path / "table.nc")
    on_array.save(tmp_path / "array.nc")
    expected = on_table.predict_joint(TABLE, known=known).probabilities
    for each in (on_array, ct.load(tmp_path / "array.nc"), pickle.loads(pickle.dumps(on_array))):
        found = each.predict_joint(X, known=known, groups=GROUPS).probabilities
        pd.testing.assert_frame_equal(found, expected, atol=1e-4)
        assert (each.predict(X, groups=list(GROUPS)) == on_table.predict(TABLE)).all()
        assert each.score(X, Y, groups=GROUPS) == (on_table.predict(TABLE) == Y).mean()
        assert each.n_features_in_ == 3
        assert not hasattr(each, "feature_names_in_")
        with pytest.raises(ct.InputError, match="subject as groups="):
            each.predict(X)
        with pytest.raises(ct.InputError, match=r"X has 2 features, but \w+ is expecting 3"):
            each.predict(X[:, :2], groups=GROUPS)
    for each in (on_table, ct.load(tmp_path / "table.nc")):
        assert (each.n_features_in_, list(each.feature_names_in_)) == (4, list(TABLE))
        with pytest.raises(ct.InputError, match="finds its columns by name"):
            each.predict(X, groups=GROUPS)


def test_a_loaded_model_takes_its_array_again_for_intervals(tmp_path):
    model = ct.CopulaClassifier(random_state=0).fit(X, Y, groups=GROUPS)
    model.save(tmp_path / "model.nc")
    loaded = ct.load(tmp_path / "model.nc").set_training(X, Y, groups=GROUPS)
    ours, theirs = (
        each.predict_joint(X[:5], groups=GROUPS[:5]).interval(positive="b", draws=4)
        for each in (model, loaded)
    )
    pd.testing.assert_frame_equal(ours, theirs)


def test_the_columns_of_an_array_have_names_for_the_options():
    array = WHOLE[[*FEATURES, "x", "y", "z"]].to_numpy()
    model = ct.JointClassifier(kernel="exponential(nugget=0.1)", method="empirical")
    expected = clone(model).fit(WHOLE, "label").predict_proba(WHOLE)
    model.set_params(coords=["x3", "x4", "x5"]).fit(array, Y, groups=GROUPS)
    assert model.features_ == ["x0", "x1", "x2"]
    assert model.predict_proba(array, groups=GROUPS) == pytest.approx(expected)


def test_a_masked_value_is_missing():
    model, mask = clone(MODEL).fit(X, Y, GROUPS), np.eye(len(X), 3, dtype=bool)
    with pytest.warns(ct.CotargetWarning, match="3 of .* missing"):
        model.predict_proba(np.ma.array(X, mask=mask), GROUPS)


def test_unrelated_rows_must_be_declared():
    with pytest.raises(ct.InputError, match=r"groups=.*subject=None"):
        clone(MODEL).fit(X, Y)
    model = clone(MODEL).set_params(subject=None, kernel="compound(rho=0.7)").fit(X, Y)
    apart = TABLE.assign(subject=range(len(X)))
    alone = clone(MODEL).set_params(kernel="independent").fit(apart, Y)
    assert model.predict_proba(X) == pytest.approx(alone.predict_proba(apart), abs=1e-6)
    with pytest.raises(ct.InputError, match="Leave out one"):
        model.predict(X, groups=GROUPS)
    with pytest.raises(ct.InputError, match="subject=None has none"):
        ct.cross_validate(model, X, Y)


@pytest.mark.parametrize(
    ("rows", "groups", "message"),
    [
        (X, GROUPS[:-1], "groups must be one value for each"),
        (X, GROUPS.mask(GROUPS.index == 3), "row 3, has no subject"),
        (X, GROUPS.sort_index(), "index in another order"),
        (X[:, 0], GROUPS, "a row for each target"),
        (WHOLE.to_numpy(), GROUPS, "give text in a table"),
        (TABLE, "subject", "say subject='subject'"),
        (TABLE, np.arange(len(X)), "more than one of the groups"),
        (TABLE[FEATURES], None, "no column 'subject'.*groups="),
        ("regions.csv", GROUPS, "read_table"),
    ],
)
def test_bad_input(rows, groups, message):
    model = clone(MODEL)
    with pytest.raises(ct.InputError, match=message):
        model.fit(rows, Y, groups=groups)
    with pytest.raises(sklearn.exceptions.NotFittedError):
        model.predict(X)


def test_a_pipeline_without_routing():
    fitted = clone(PIPELINE).fit(X, Y, jointclassifier__groups=GROUPS)
    expected = clone(MODEL).fit(TABLE, Y).predict_proba(TABLE)
    assert fitted.predict_proba(X, groups=GROUPS) == pytest.approx(expected, abs=1e-6)


def test_groups_that_reach_only_the_splitter_are_an_error():
    for tool in (cross_val_predict, cross_val_score):
        with pytest.raises(ValueError, match="enable_metadata_routing=True"):
            tool(PIPELINE, X, Y, groups=GROUPS, cv=FOLDS)


def test_routed_scores(routing):
    p = by_hand()
    scoring = {name: ct.scorer(name) for name in ("neg_log_loss", "accuracy", "roc_auc")}
    options = {"cv": FOLDS, "params": {"groups": GROUPS}, "error_score": "raise"}
    found = model_selection.cross_validate(PIPELINE, X, Y, scoring=scoring, **options)
    is_b = (Y == "b").to_numpy()
    right = [((p[test, 1] > 0.5) == is_b[test]).mean() for _, test in SPLITS]
    areas = [metrics.roc_auc_score(is_b[test], p[test, 1]) for _, test in SPLITS]
    assert -found["test_neg_log_loss"] == pytest.approx(log_losses(p), abs=1e-6)
    assert found["test_roc_auc"] == pytest.approx(areas)
    assert found["test_accuracy"] == pytest.approx(right)
    assert cross_val_score(PIPELINE, X, Y, **options) == pytest.approx(right)


def test_a_scorer_keeps_its_weights(routing):
    weights, is_right = np.arange(len(X)), (by_hand()[:, 1] > 0.5) == (Y == "b").to_numpy()
    options = {"cv": FOLDS, "params": {"groups": GROUPS, "sample_weight": weights}}
    found = cross_val_score(MODEL, X, Y, scoring=ct.scorer("accuracy"), **options)
    expected = [np.average(is_right[test], weights=weights[test]) for _, test in SPLITS]
    assert found == pytest.approx(expected)


def test_a_routed_search_over_a_kernels_setting(routing):
    grid, scoring = {"jointclassifier__kernel__rho": [0.0, 0.7]}, ct.scorer("neg_log_loss")
    search = GridSearchCV(PIPELINE, grid, scoring=scoring, cv=FOLDS).fit(X, Y, groups=GROUPS)
    models = [clone(MODEL).set_params(kernel=k) for k in ("independent", "compound(rho=0.7)")]
    expected = [log_losses(by_hand(model)).mean() for model in models]
    assert -search.cv_results_["mean_test_score"] == pytest.approx(expected, abs=1e-6)
    assert search.best_estimator_[-1].kernel == ct.Compound(0.7)
    whole = models[1].fit(TABLE, Y).predict_proba(TABLE)
    again = pickle.loads(pickle.dumps(search))
    assert -again.score(X, Y, groups=GROUPS) == pytest.approx(metrics.log_loss(Y, whole), abs=1e-6)
    with pytest.raises(ct.InputError, match="best_estimator_"):
        search.predict(X)


def test_tools_that_predict_without_groups_are_an_error(routing):
    options = {"cv": FOLDS, "params": {"groups": GROUPS}}
    with pytest.raises(ct.InputError, match=r"cotarget\.cross_validate"):
        cross_val_predict(PIPELINE, X, Y, **options)
    with pytest.raises(ct.InputError, match=r"cotarget\.scorer"):
        cross_val_score(PIPELINE, X, Y, scoring="neg_log_loss", error_score="raise", **options)
    with pytest.raises(ct.InputError, match="in the index of X"):
        CalibratedClassifierCV(PIPELINE, cv=FOLDS).fit(X, Y, groups=GROUPS)


def test_coarser_groups_leave_the_subjects_of_a_table_alone(routing):
    sites = pd.factorize(GROUPS)[0] % 3
    options = {"cv": FOLDS, "params": {"groups": sites}, "method": "predict_proba"}
    expected = ct.cross_validate(MODEL, TABLE, Y, FOLDS, groups=sites, baselines=()).probabilities
    assert cross_val_predict(MODEL, TABLE, Y, **options) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("step", [StandardScaler(), PCA(), ct.Reduce(pca=3)], ids=repr)
def test_subjects_in_the_index_need_no_routing(step):
    pipeline = clone(make_pipeline(step, MODEL)).set_output(transform="pandas")
    rows, labels, p = TABLE.set_index("subject"), Y.to_numpy(), by_hand()
    options = {"groups": rows.index, "cv": FOLDS}
    found = cross_val_predict(pipeline, rows, labels, method="predict_proba", **options)
    assert found == pytest.approx(p, abs=1e-6)
    scores = cross_val_score(pipeline, rows, labels, scoring="neg_log_loss", **options)
    assert -scores == pytest.approx(log_losses(p), abs=1e-6)
    ours = ct.cross_validate(pipeline, rows, labels, SPLITS, baselines=()).probabilities
    assert ours.to_numpy() == pytest.approx(p, abs=1e-6)


@pytest.mark.parametrize(
    "model",
    [MODEL, PIPELINE, make_pipeline(StandardScaler(), ct.Reduce(screen=3), MODEL)],
    ids=["alone", "scaled", "screened"],
)
@pytest.mark.filterwarnings("error:X (has|does not have valid) feature names")
def test_our_own_tools_take_an_array(model, routing):
    options = {"positive": "b", "wanted_sensitivity": 0.8, "baselines": ["LDA"]}
    result = ct.cross_validate(model, X, Y, SPLITS, groups=GROUPS, **options)
    assert result.probabilities.to_numpy() == pytest.approx(by_hand(), abs=1e-4)
    expected = ct.cross_validate(MODEL, TABLE, Y, SPLITS, **options).scores
    assert result.scores.to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-3)
    train, test = SPLITS[0]
    fitted = clone(model).fit(X[train], Y.iloc[train], groups=GROUPS.iloc[train])
    scored = ct.score_model(fitted, X[test], Y.iloc[test], groups=GROUPS.iloc[test])
    assert scored.probabilities.to_numpy() == pytest.approx(by_hand()[test], abs=1e-6)
    with pytest.raises(ct.InputError, match="subject as groups="):
        ct.cross_validate(model, X, Y)
    with pytest.raises(ValueError, match="X has 4 features"):
        ct.score_model(fitted, X[:, [0, 0, 1, 2]], Y, groups=GROUPS)


def test_our_own_tools_do_not_lose_the_subjects_of_a_table():
    numbered = TABLE.assign(subject=pd.factorize(GROUPS)[0])
    with pytest.raises(ct.InputError, match="into the index of X"):
        ct.cross_validate(PIPELINE, numbered, Y, 3)
    with pytest.raises(ct.InputError, match="no column 'subject'"):
        ct.cross_validate(MODEL, TABLE[FEATURES], Y, 3, groups=numbered["subject"] % 3)


def test_a_kernels_settings_are_parameters():
    kernel = ct.Exponential(scale=3)
    for given in (kernel, "exponential(scale=3)"):
        model = clone(ct.JointClassifier(kernel=given).set_params(kernel__nugget=0.2))
        assert model.kernel == ct.Exponential(scale=3, nugget=0.2)
        assert model.get_params()["kernel__nugget"] == 0.2
        assert clone(model).set_params(**model.get_params()).kernel == model.kernel
    assert kernel == ct.Exponential(scale=3)
    both = ct.CopulaClassifier().set_params(kernel__scale=2, kernel="gaussian")
    assert both.kernel == ct.Gaussian(scale=2)
    for model, setting, message in [
        (ct.JointClassifier(), {"kernel__nugget": 0}, "no setting 'nugget'. It has .*'rho'"),
        (ct.JointClassifier(), {"kernel__rho": 2}, "between 0 and 1"),
        (ct.CopulaClassifier(), {"kernel__scale": 2}, "needs a kernel"),
        (ct.AutoClassifier(), {"kernel__scale": 2}, "Invalid parameter 'kernel'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.set_params(**setting)


def test_score_takes_the_name_of_the_labels():
    model = clone(MODEL).fit(WHOLE, "label")
    assert model.score(WHOLE, "label") == metrics.accuracy_score(Y, model.predict(WHOLE))
    with pytest.raises(ct.InputError, match="nothing to score"):
        model.score(WHOLE.assign(label=None), "label")


class Screening(ct.JointClassifier):
    def predict_joint(self, X):
        return super().predict_joint(X, prior={"b": 0.01})


def test_a_subclass_predicts_in_its_own_way_everywhere():
    model = Screening(method="quadrature", random_state=0)
    usual = clone(MODEL).fit(TABLE, Y)
    decided = usual.predict_joint(TABLE, prior={"b": 0.01}).probabilities.idxmax(axis=1)
    assert (decided == Y).mean() < usual.score(TABLE, Y)
    assert clone(model).fit(X, Y, GROUPS).score(X, Y, groups=GROUPS) == (decided == Y).mean()
    held_out = ct.cross_validate(model, TABLE, Y, SPLITS, baselines=()).probabilities
    assert held_out.to_numpy() == pytest.approx(by_hand(model), abs=1e-6)
