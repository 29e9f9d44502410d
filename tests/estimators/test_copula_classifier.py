"""`CopulaClassifier` with its own learners, with a user's, or with columns of probabilities."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from tables import composed, stack, tied, with_gaps, with_labels

import cotarget as ct

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*far from every class", "ignore:.*feature values are missing"
)

TRAIN, NEW = (tied(count, 4, seed=count, shared=0.6) for count in (300, 500))


def copula(table=TRAIN, **options):
    return ct.CopulaClassifier(**{"random_state": 0, **options}).fit(table, "label")


def loss(model, table=NEW):
    return log_loss(table["label"], model.predict_proba(table))


TRUE_LOSS = log_loss(NEW["label"], NEW["p"])


@pytest.fixture(scope="module")
def model():
    return copula(exclude="p")


def test_it_comes_near_the_true_probabilities_and_a_known_label_helps(model):
    assert loss(model) < 1.02 * TRUE_LOSS
    rest = NEW.index % 4 > 0
    informed = model.predict_joint(NEW, known=NEW["label"].mask(rest)).probabilities
    assert log_loss(NEW["label"][rest], informed[rest]) < 0.92 * TRUE_LOSS


def test_the_ties_leave_the_marginals_and_mend_the_chance_of_any_positive(model):
    untied = copula(exclude="p", kernel="independent", coords=[])
    tied_here = copula(exclude="p", kernel="compound")
    assert_allclose(tied_here.predict_proba(NEW), untied.predict_proba(NEW), atol=1e-12)
    share = (NEW["label"] == "b").groupby(NEW["subject"]).any().mean()
    expected = [each.predict_joint(NEW).any_positive("b").mean() for each in (model, untied)]
    assert abs(expected[0] - share) < 0.04 < 0.08 < expected[1] - share


def test_the_value_of_verifying_is_what_known_labels_then_give(model):
    rows = NEW.head(4)
    joint = model.predict_joint(rows)
    after = [
        model.predict_joint(rows, known=[c, None, None, None]).expected_loss().item() for c in "ab"
    ]
    drop = joint.expected_loss().item() - joint.probabilities.iloc[0] @ after
    assert joint.value_of_verifying().iloc[0] == pytest.approx(drop, abs=0.003)


@pytest.mark.parametrize("n", [1, 13, 300])
def test_subjects_of_any_size_in_any_number_of_classes_answer_every_question(n):
    model = copula(with_labels({"clustering": 1.0}, 60))
    rows = with_labels({"clustering": 1.0}, 75, seed=1).head(n).assign(subject="one")
    joint = model.predict_joint(rows, known=rows["label"].where(rows.index % 3 == 1))
    assert joint.exact.item() == (n == 1)
    counts = joint.count_distribution("a").iloc[0]
    assert counts @ counts.index == pytest.approx(joint.probabilities["a"].sum(), rel=0.03)
    assert joint.configurations("one").loc[0, "labels"] == tuple(joint.most_probable())
    assert (joint.decide(0.8, "a", miss_all=2)[1::3] == rows["label"][1::3]).all()
    assert (joint.value_of_verifying()[1::3] < 1e-9).all()


def test_ordered_classes_get_one_normal():
    table = tied(400, 2)
    z = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.85], [0.85, 1]], 400).ravel()
    grades = pd.cut(table["f1"] + z, [-9, -1, 0, 1, 9], labels=["none", "mild", "bad", "awful"])
    model = copula(table.assign(label=grades.astype(str)), features="f1", kernel="compound")
    order = model.classes_[model.trained_.component.ties.link.intervals.argsort()].tolist()
    assert order in ([["none", "mild", "bad", "awful"]], [["awful", "bad", "mild", "none"]])
    assert model.summary_.loc[["shared", "likeness"], "mean"].sum() == pytest.approx(0.85, abs=0.1)


def test_a_networks_probabilities_are_recalibrated_keep_their_order_and_need_no_features(tmp_path):
    train, new = (t.assign(p=expit(3 * logit(t["p"]) + 2)) for t in (TRAIN, NEW))
    model, bare = copula(train, probabilities={"b": "p"}, coords=[]), new[["subject", "p"]]
    found = model.predict_proba(bare)[:, 1]
    assert np.abs(found - NEW["p"]).mean() < 0.03
    assert (np.diff(found[new["p"].argsort()]) >= 0).all()
    model.save(tmp_path / "model.nc")
    loaded, known = ct.load(tmp_path / "model.nc"), new["label"].where(new.index % 4 == 0)
    assert loaded.get_params() == model.get_params()
    ours, theirs = (m.predict_joint(bare, known=known).probabilities for m in (model, loaded))
    assert_allclose(ours, theirs, atol=1e-12)


def test_a_readers_yes_or_no_and_blanks():
    train, new = (t.assign(p=(t["p"] > 0.5) * 1.0) for t in (TRAIN, NEW))
    train.loc[::9, "p"] = np.nan
    model = copula(train, probabilities={"b": "p"})
    rates = (train["label"] == "b").groupby(train["p"]).mean()
    assert_allclose(model.predict_proba(new)[:, 1], rates[new["p"]], atol=0.03)


def test_one_column_among_three_classes_and_the_stack_takes_it_too():
    table, new = (with_labels({"clustering": 1.0}, count, seed=count) for count in (80, 200))
    for rows in (table, new):
        noise = np.random.default_rng(0).standard_normal(len(rows))
        rows["network"] = expit(noise + 4 * (rows["label"] == "c") - 2)
    with_it, without = stack(table, probabilities={"c": "network"}), stack(table, exclude="network")
    assert with_it.features_ == without.features_
    assert loss(with_it, new) < 0.85 * loss(without, new)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"probabilities": {"b": "p"}}, {"p": 100 * TRAIN["p"]}, "row 0.*Divide percentages"),
        ({"probabilities": {"b": "p", "a": "p"}}, {}, "sum to more than 1"),
        ({"probabilities": {"tumor": "p"}}, {}, "no class 'tumor'"),
        ({"probabilities": {"b": "q"}}, {}, "no column 'q'"),
        ({"probabilities": "p"}, {}, "a column's name for each class"),
        ({"probabilities": {"b": "p"}}, {"p": 1.0 * (TRAIN["label"] == "b")}, "codes the label"),
        ({"estimator": LinearRegression()}, {}, "must be a classifier"),
        ({"estimator": LogisticRegression}, {}, "must be a classifier"),
        ({"estimator": KNeighborsClassifier(5000)}, {}, "KNeighborsClassifier failed on .*n_neigh"),
        ({"kernel": "compound(rho=0.5)"}, {}, "cannot state rho"),
        ({"kernel": "matern", "coords": []}, {}, "needs coordinates"),
    ],
)
def test_what_is_refused(options, change, message):
    with pytest.raises(ct.InputError, match=message):
        copula(TRAIN.assign(**change), **options)


def test_a_column_keeps_its_class_where_scikit_learn_recodes_the_labels():
    from sklearn.model_selection import GroupKFold, cross_val_predict

    table = TRAIN.assign(label=1 + (TRAIN["label"] == "a"))
    model, folds = (
        ct.CopulaClassifier(probabilities={1: "p"}),
        {"cv": GroupKFold(2), "groups": table["subject"]},
    )
    found = cross_val_predict(model, table, table["label"], method="predict_proba", **folds)
    assert np.abs(found[:, 0] - table["p"]).mean() < 0.05


def test_a_column_for_the_wrong_class_is_told():
    with pytest.warns(ct.CotargetWarning, match="given for the right class"):
        copula(probabilities={"a": "p"})


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(class_weight={"a": 1, "b": 3}),
        LinearSVC(),
        HistGradientBoostingClassifier(max_iter=20, max_depth=2),
        OutputCodeClassifier(LogisticRegression(), code_size=4),
    ],
    ids=["probabilities", "margins", "takes NaN", "classes alone"],
)
def test_any_classifier_is_calibrated(estimator):
    model = copula(with_gaps(TRAIN.drop(columns="p"), 0.02), estimator=estimator)
    assert loss(model) < (1.15 if isinstance(estimator, OutputCodeClassifier) else 1.03) * TRUE_LOSS
    assert not hasattr(estimator, "classes_")


def test_a_classifier_that_recognises_subjects_is_held_out_by_subject():
    table = tied(100, 6, shared=0.95)
    table["f2"] = table["f2"] / 1e4 + 1 + pd.factorize(table["subject"])[0] / 100
    model = copula(table, features="f2", estimator=KNeighborsClassifier(1))
    assert (
        np.abs(
            model.predict_proba(NEW.assign(f2=1 + NEW["f2"]))[:, 1] - (table["label"] == "b").mean()
        ).max()
        < 0.15
    )


def test_a_model_that_needs_a_pickle_says_so_and_writes_nothing(tmp_path):
    model = copula(exclude="p", estimator=LogisticRegression())
    with pytest.raises(ct.InputError, match=r"LogisticRegression.*pickling.*probabilities="):
        model.save(tmp_path / "model.nc")
    assert not list(tmp_path.iterdir())
    assert (pickle.loads(pickle.dumps(model)).predict(NEW) == model.predict(NEW)).all()


def test_it_comes_back_whole_without_a_training_value(model, tmp_path):
    model.save(path := tmp_path / "model.nc")
    loaded, content = ct.load(path), path.read_bytes()
    assert (loaded.predict_proba(NEW) == model.predict_proba(NEW)).all()
    assert loaded.describe() == model.describe()
    pd.testing.assert_frame_equal(loaded.summary_, model.summary_)
    pd.testing.assert_frame_equal(loaded.sources_, model.sources_)
    assert not any(value.tobytes() in content for value in TRAIN[["f1", "f2", "x"]].to_numpy().flat)


def test_units_ids_and_the_order_of_rows_change_nothing(model):
    def changed(table):
        return table.assign(f1=table["f1"] / 1e5, f2=table["f2"] + 1e4, x=1e3 * table["x"] + 5)

    other = copula(changed(TRAIN).assign(subject=TRAIN["subject"].str[::-1])[::-1], exclude="p")
    known = NEW["label"].where(NEW.index % 4 == 0)
    found = other.predict_joint(changed(NEW)[::-1], known=known[::-1]).probabilities[::-1]
    assert_allclose(found, model.predict_joint(NEW, known=known).probabilities, atol=1e-3)


def test_a_typo_moves_no_neighbour_and_its_known_label_still_does(model):
    rows = NEW.head(4)
    typo = rows.assign(f1=rows["f1"] + 50 * (rows.index == 0))
    assert_allclose(model.predict_proba(typo)[1:], model.predict_proba(rows[1:]), atol=1e-12)
    informed = model.predict_joint(typo, known=["a", None, None, None])
    assert (informed.probabilities["a"][1:] > model.predict_proba(typo)[1:, 0] + 0.02).all()


@pytest.mark.parametrize("design", [[(1, 1)], [(4, 0), (0, 4)]], ids=["paired", "unmixed"])
def test_a_design_ties_no_labels_unless_it_is_vouched_for(design):
    table, pair = composed(design, 60), composed([(1, 1)], 1, seed=1)
    pair[["f1", "f2", "f3"]] = [[0.6, 0.8, 1.0], [1.0, 0.8, 0.6]]

    def moved(model):
        informed = model.predict_joint(pair, known=["normal", None]).probabilities
        return abs(informed - model.predict_proba(pair)).iloc[1].max()

    assert moved(copula(table)) < 0.03 < moved(copula(table, same_design=True))


def test_the_commands(run):
    TRAIN.head(400).to_csv("table.csv", index=False)
    given = ["table.csv", "--copula", "--probabilities", "b=p"]
    assert "p (of b)" in run("fit", *given, "--out", "m.nc").stdout
    run("predict", "m.nc", "table.csv", "--out", "classified.csv")
    expected = copula(TRAIN.head(400), probabilities={"b": "p"}).predict_proba(TRAIN.head(400))
    assert_allclose(pd.read_csv("classified.csv")[["p_a", "p_b"]], expected, atol=1e-6)
    TRAIN.head(400)[["subject", "label", "p"]].to_csv("table.csv", index=False)
    assert "\ncopula " in run("cv", *given, "--folds", 2).stdout
    assert "\nauto " in run("cv", "table.csv", *given[2:], "--folds", 2).stdout
    assert "the copula from" in run("report", *given, "--folds", 2, "--out", "page.html").stdout
    assert "like tumor=p_network" in run("cv", *given[:3], "p", status=2).stderr
