"""Prediction from earlier targets only, ordered classes, and several positive ones."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from tables import fit, simulated, stack

import cotarget as ct

VISITS = simulated(ct.Compound(0.7), 30).sample(frac=1, random_state=0).drop(columns=[*"xyz"])
VISITS["day"] = [f"2024-0{1 + k // 2}-15" for k in VISITS.groupby("subject").cumcount()]

GRADES = ["none", "mild", "severe"]
GRADED = simulated(ct.Compound(0.5), 40, classes=3, sizes=(0, 2), gap=2)
GRADED["label"] = GRADED["label"].map(dict(zip("abc", GRADES, strict=True)))
ORDERED = ct.JointClassifier(method="quadrature", classes=GRADES, ordered=True, random_state=0)


@pytest.mark.parametrize("fitted", [fit, stack])
@pytest.mark.filterwarnings("ignore:.*(chosen by design|far from every)")
def test_each_target_is_predicted_as_if_the_table_ended_with_it(fitted):
    model, new = fitted(VISITS), VISITS[VISITS["subject"] < "s05"]
    new = new.assign(biopsy=new["label"].where(np.arange(len(new)) % 4 == 0))
    joint = model.predict_joint(new, known="biopsy", earlier_only="day")
    for day, rows in new.groupby("day"):
        so_far = model.predict_joint(new[new["day"] <= day], known="biopsy")
        pd.testing.assert_frame_equal(
            joint.probabilities.loc[rows.index], so_far.probabilities.loc[rows.index], atol=1e-9
        )
        subject = rows["subject"].iloc[0]
        for question in (lambda j: j.any_positive("b"), lambda j: j.expected_loss()):
            assert question(joint)[f"{subject} up to {day}"] == pytest.approx(
                question(so_far)[subject], abs=1e-6
            )
    assert (joint.probabilities - model.predict_proba(new)).abs().max(axis=None) > 0.05


def test_cross_validation_sees_no_later_target():
    model, is_last = ct.JointClassifier(method="quadrature"), VISITS["day"] > "2024-01-15"
    own = VISITS["subject"] == VISITS.loc[is_last, "subject"].iloc[0]
    changed = VISITS.assign(f1=VISITS["f1"] + (own & is_last))
    for option, is_moved in (("day", False), (None, True)):
        before, after = (
            ct.cross_validate(model, table, "label", 3, positive="b", earlier_only=option)
            for table in (VISITS, changed)
        )
        gaps = (before.probabilities - after.probabilities)[own & ~is_last]
        assert (gaps.abs().max(axis=None) > 1e-6) == is_moved == after.scores_subjects


@pytest.mark.parametrize(
    ("day", "message"), [("03/04/2024", "such as 2024-03-31"), (None, "has no time")]
)
def test_a_time_that_is_unclear_is_refused(day, message):
    with pytest.raises(ct.InputError, match=message):
        fit(VISITS).predict_joint(VISITS.assign(day=[day, *VISITS["day"][1:]]), earlier_only="day")


def test_ordered_classes_keep_their_order_and_scikit_learn_its_own(tmp_path):
    plain, model = fit(GRADED), clone(ORDERED).fit(GRADED, "label")
    model.save(tmp_path / "model.nc")
    as_category = GRADED.astype({"label": pd.CategoricalDtype(GRADES, ordered=True)})
    for each in (model, ct.load(tmp_path / "model.nc"), fit(as_category)):
        assert each.predict_joint(GRADED).probabilities.columns.tolist() == GRADES
        assert each.classes_.tolist() == sorted(GRADES)
        assert each.predict_proba(GRADED) == pytest.approx(plain.predict_proba(GRADED), abs=1e-4)
        assert (each.predict(GRADED) == plain.predict(GRADED)).all()
    options = {"cv": GroupKFold(3), "groups": GRADED["subject"], "method": "predict_proba"}
    ours, theirs = (
        cross_val_predict(m, GRADED, GRADED["label"], **options) for m in (model, plain)
    )
    assert ours == pytest.approx(theirs, abs=1e-6)


def test_an_own_estimator_meets_ordered_classes_rightly():
    options = {"estimator": GaussianNB(), "random_state": 0}
    ordered = ct.CopulaClassifier(classes=GRADES, ordered=True, **options).fit(GRADED, "label")
    plain = ct.CopulaClassifier(**options).fit(GRADED, "label")
    # The inner folds are dealt by the class counts, and so differ.
    assert ordered.predict_proba(GRADED) == pytest.approx(plain.predict_proba(GRADED), abs=0.1)


def test_kappa_follows_the_order():
    result = ct.cross_validate(ORDERED, GRADED, "label", 3, positive="mild,severe")
    for name in ("compound", "BDA", "LDA"):
        decided = result.probabilities_of(name).idxmax(axis=1)
        kappa = metrics.cohen_kappa_score(
            GRADED["label"], decided, labels=GRADES, weights="quadratic"
        )
        assert result.scores.loc[name, "kappa"] == pytest.approx(kappa)
        assert result.scores.loc[name, "error_rate"] < 0.5
    assert result.positive == "mild or severe"
    with pytest.raises(ct.InputError, match="list the classes from the mildest"):
        fit(GRADED, ordered=True)


def test_several_classes_are_positive_together():
    model, new, worse = clone(ORDERED).fit(GRADED, "label"), GRADED[:12], ["mild", "severe"]
    joint = model.predict_joint(new)
    p, all_of = 1 - joint.probabilities["none"], joint.configurations(top=None)
    none = all_of[all_of["labels"].map(set) == {"none"}].set_index("subject")["probability"]
    assert joint.any_positive(worse).tolist() == pytest.approx((1 - none).tolist())
    assert (joint.decide(0.8, worse).isin(worse) == (p > 0.2)).all()
    assert joint.interval(0.9, worse).to_numpy() == pytest.approx(
        1 - joint.interval(0.9, "none").to_numpy()[:, ::-1]
    )
    by_column = model.predict_joint(new, prior=[0.3] * 12, positive=worse).probabilities
    assert by_column.to_numpy() == pytest.approx(
        model.predict_joint(new, prior={"none": 0.7}).probabilities.to_numpy()
    )
