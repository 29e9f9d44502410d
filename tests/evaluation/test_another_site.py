import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from tables import fit, simulated, stack

import cotarget as ct

pytestmark = pytest.mark.filterwarnings("ignore:.*far from every class")


def site(seed, subjects=200):
    table = simulated(ct.Compound(0.5), subjects, sizes=(0, 2), gap=2, seed=seed)
    return table.assign(f3=np.exp(0.5 * table["f3"])).drop(columns=[*"xyz"])


HOME, AWAY = site(0), site(1).assign(f1=lambda table: table["f1"] + 1)


@pytest.fixture(scope="module", params=["paper", "stack"])
def model(request):
    return fit(HOME, log="f3") if request.param == "paper" else stack(HOME)


def test_a_saved_model_knows_its_own_table(model, tmp_path):
    model.save(tmp_path / "model.nc")
    loaded = ct.load(tmp_path / "model.nc")
    with pytest.warns(ct.CotargetWarning, match="this is the table that the model was fitted to"):
        found = ct.score_model(loaded, HOME.sample(frac=1, random_state=0), "label")
    assert "external" not in found.description
    with pytest.warns(ct.CotargetWarning, match="probably the table"):
        ct.score_model(loaded, HOME.round(2), "label")
    assert "external table" in ct.score_model(loaded, site(2), "label").description


def test_sizes_that_are_a_quarter_larger_are_noticed(model):
    new = site(2)
    assert not ct.feature_shift(model, new)["shifted"].any()
    larger = new.assign(f3=1.25 * new["f3"])
    with pytest.warns(ct.CotargetWarning, match="differs from the training table in 'f3'"):
        model.predict_proba(larger)
    found = ct.feature_shift(model, larger).loc["f3"]
    logs = [np.log(table["f3"]) for table in (HOME, larger)]
    errors = [
        np.sqrt(((x - x.mean()).groupby(table["subject"]).sum() ** 2).sum()) / len(x)
        for x, table in zip(logs, (HOME, larger), strict=True)
    ]
    # The saved mean is rounded to a twentieth of the standard deviation, and that to two digits.
    assert found["shift"] == pytest.approx(
        (logs[1].mean() - logs[0].mean()) / logs[0].std(), abs=0.03
    )
    assert found["upper"] - found["lower"] == pytest.approx(
        3.92 * np.hypot(*errors) / logs[0].std(), rel=0.06
    )
    assert found["here"] == pytest.approx(np.exp(logs[1].mean()))


@pytest.mark.filterwarnings("ignore:This table differs")
def test_recalibration_is_a_logistic_regression_that_is_saved(model, tmp_path):
    local, x = (
        ct.recalibrate(model, AWAY, "label"),
        logit(model.predict_proba(AWAY)[:, 1:]).clip(-13.8, 13.8),
    )
    by_hand = LogisticRegression(alpha=0, tol=1e-10).fit(x, AWAY["label"])
    estimates = local.recalibration_["estimate"].tolist()
    assert estimates == pytest.approx([by_hand.coef_.item(), by_hand.intercept_.item()], abs=0.01)
    assert local.predict_proba(AWAY) == pytest.approx(by_hand.predict_proba(x), abs=0.003)
    assert model.recalibration_ is None
    local.save(tmp_path / "local.nc")
    loaded, new = ct.load(tmp_path / "local.nc"), site(3, 5)
    joint = loaded.predict_joint(new)
    assert joint.probabilities.to_numpy() == pytest.approx(local.predict_proba(new), abs=1e-4)
    all_of = joint.configurations(top=None)
    first_is_b = (
        all_of["probability"].where(all_of["labels"].str[0] == "b").groupby(all_of["subject"]).sum()
    )
    assert first_is_b.tolist() == pytest.approx(
        joint.probabilities["b"].groupby(new["subject"]).first().tolist()
    )
    ends = joint.interval(0.9, "b")
    assert (
        (ends["lower"] < joint.probabilities["b"]) & (joint.probabilities["b"] < ends["upper"])
    ).all()
    assert joint.explain(None, "b").sum(axis=1).tolist() == pytest.approx(
        logit(joint.probabilities["b"]).tolist()
    )
    with pytest.warns(ct.CotargetWarning, match="recalibrated on"):
        ct.score_model(loaded, AWAY, "label")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (HOME, "training table"),
        (AWAY[AWAY["label"] == "a"], "0 of 'b'"),
        (AWAY[:8], "10 subjects or more"),
    ],
)
def test_what_cannot_recalibrate_is_refused(table, message):
    with pytest.raises(ct.InputError, match=message):
        ct.recalibrate(fit(HOME, log="f3"), table, "label")


def test_a_column_of_one_subject_is_not_saved_as_a_mean():
    dose = pd.Series(0.0, HOME.index).mask(HOME["subject"] == HOME["subject"][0], 37.0)
    model = ct.CopulaClassifier(covariates="dose", random_state=0).fit(
        HOME.assign(dose=dose), "label"
    )
    assert np.isnan(ct.feature_shift(model, AWAY.assign(dose=0)).loc["dose", "training"])
