"""Tables of polars and Arrow, against their twins that were written in pandas."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables import simulated, with_covariates

import cotarget as ct

pytestmark = pytest.mark.filterwarnings("ignore::cotarget.CotargetWarning")

TABLE = with_covariates(simulated("compound(rho=0.5)", gap=2)).drop(columns=["age", "depth"])
MODEL = ct.JointClassifier(method="quadrature", random_state=0)


@pytest.fixture(params=["polars", "arrow"])
def other(request):
    """From a table of either pandas or polars."""

    def convert(table):
        frame = pl.from_pandas(table) if isinstance(table, pd.DataFrame) else table
        return frame if request.param == "polars" else frame.to_arrow()

    return convert


def test_categories_nulls_and_dates(other):
    cells = TABLE.to_dict("list")
    cells["seen"] = [date(2020, 1, 1 + k * 7 % 27) for k in range(len(TABLE))]
    cells["smoker"] = [bool(k % 2) for k in pd.factorize(TABLE["subject"])[0]]
    for row, name in enumerate(["label", "site", "smoker", "f2"]):
        cells[name][9 * row] = None
    twin = pd.DataFrame(cells).astype({"site": "category", "seen": "datetime64[s]"})
    twin["label"] = pd.Categorical(cells["label"], ["b", "a"], ordered=True)
    kinds = {"label": pl.Enum(["b", "a"]), "site": pl.Categorical, "subject": pl.Categorical}
    frame = other(pl.DataFrame(cells, schema_overrides=kinds))
    model = ct.CopulaClassifier(covariates=["site", "smoker"], random_state=0)
    expected = clone(model).fit(twin, "label").predict_joint(twin, earlier_only="seen")
    for labels in ("label", frame["label"]):
        fitted = clone(model).fit(frame, labels)
        assert fitted.trained_.n_unlabelled == 1
        found = fitted.predict_joint(frame, earlier_only=frame["seen"])
        pd.testing.assert_frame_equal(found.probabilities, expected.probabilities)
    assert list(found.classes) == ["b", "a"]
    assert list(fitted.feature_names_in_) == list(cells)
    with pytest.raises(ct.InputError, match="holds dates"):
        ct.CopulaClassifier(covariates="seen").fit(frame, "label")


def test_columns_go_by_position_beside_any_index(other):
    table = TABLE.sample(frac=1, random_state=0)
    frame, array = other(table), table[["f1", "f2", "f3"]].to_numpy()
    expected = clone(MODEL).fit(table, "label").predict_proba(table)
    assert (clone(MODEL).fit(table, frame["label"]).predict_proba(frame) == expected).all()
    assert (clone(MODEL).fit(frame, table["label"]).predict_proba(table) == expected).all()
    model = clone(MODEL).fit(array, frame["label"], groups=frame["subject"])
    assert model.predict_proba(array, groups=pa.array(table["subject"])) == pytest.approx(expected)


def test_priors_and_known_labels(other):
    model, b = clone(MODEL).fit(TABLE, "label"), np.linspace(0.1, 0.9, len(TABLE))
    given = pd.DataFrame({"a": 1 - b, "b": b}), TABLE[["label"]].where(TABLE["f1"] > 1)
    expected = model.predict_joint(TABLE, given[0], given[1]["label"]).probabilities
    found = model.predict_joint(other(TABLE), other(given[0]), other(given[1])["label"])
    pd.testing.assert_frame_equal(found.probabilities, expected)


def scores(table):
    options = {"groups": table["site"], "subgroups": "site", "positive": "b", "against": "f3"}
    return ct.cross_validate(MODEL, table, table["label"], **options).scores


def fitted():
    return clone(MODEL).fit(simulated("compound(rho=0.5)", gap=2, seed=1), "label")


def drawn(axes):
    lines = [line.get_xydata().tolist() for ax in np.ravel(axes) for line in ax.get_lines()]
    assert lines
    return lines


def pages(table):
    joint = fitted().predict_joint(table)
    return next(iter(ct.subject_pages(joint, table, "b").values())).html


def subject_plot(table):
    joint = fitted().predict_joint(table)
    return drawn(ct.plots.subject(joint, TABLE["subject"][0], table, table["label"]))


USES = {
    "cross_validate": scores,
    "score_model": lambda t: ct.score_model(fitted(), t, t["label"]).scores,
    "recalibrate": lambda t: ct.recalibrate(fitted(), t, "label").recalibration_,
    "feature_shift": lambda t: ct.feature_shift(fitted(), t),
    "feature_subsets": lambda t: ct.feature_subsets(MODEL, t, "label", ["f1", "f2"]),
    "check": lambda t: ct.check(MODEL, t, resamples=99),
    "table_1": ct.table_1,
    "Cohort": lambda t: ct.Cohort.from_table(t, t["label"]).fingerprint,
    "subject_pages": pages,
    "plots.subject": subject_plot,
    "plots.pairs": lambda t: drawn(ct.plots.pairs(t, "label")),
}


@pytest.mark.parametrize("use", USES)
def test_whatever_takes_a_table(use, other):
    found, expected = USES[use](other(TABLE)), USES[use](TABLE)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected)
    else:
        assert str(found) == str(expected)


@pytest.mark.parametrize("of_array", [False, True])
def test_a_report(of_array):
    frame = pl.from_pandas(TABLE)
    model, X, groups = MODEL, frame, None
    if of_array:
        model, groups = make_pipeline(StandardScaler(), MODEL), frame["subject"]
        X = frame["f1", "f2", "f3"].to_numpy()
    page = ct.report(model, X, frame["label"], 3, groups=groups, positive="b").html
    expected = ct.cross_validate(MODEL, TABLE, "label", 3, positive="b", baselines=()).scores
    assert f"{expected['log_loss'].iloc[0]:.3f}" in page
    assert "could not be computed" not in page


def test_a_pipeline_in_polars():
    frame, folds = pl.from_pandas(TABLE), GroupKFold(3)
    plain = make_pipeline(ct.Reduce(pca=2), MODEL)
    expected = ct.cross_validate(plain, TABLE, "label", folds, baselines=()).probabilities
    pipeline = clone(plain).set_output(transform="polars")
    ours = ct.cross_validate(pipeline, frame, "label", folds, baselines=["LDA"])
    pd.testing.assert_frame_equal(ours.probabilities, expected)
    assert ours.scores["auc"].notna().all()
    options = {"groups": pd.factorize(TABLE["subject"])[0], "cv": folds, "method": "predict_proba"}
    theirs = cross_val_predict(pipeline, frame, frame["label"], **options)
    assert theirs == pytest.approx(expected.to_numpy())


def test_what_is_no_table():
    frame = pl.from_pandas(TABLE)
    for table, message in [(frame.lazy(), "collect a lazy table"), (frame[:0], "no rows")]:
        with pytest.raises(ct.InputError, match=message):
            clone(MODEL).fit(table, "label")
    with pytest.raises(ct.InputError, match="name the columns of an array"):
        ct.check(MODEL, np.ones((4, 2)), [0, 1, 0, 1])
