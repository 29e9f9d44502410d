import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cotarget as ct
from cotarget.evaluation.cross_validation import cross_validate
from cotarget.evaluation.reduction import Reduce


def noise(n_features, subjects=30):
    rng = np.random.default_rng(0)
    values = pd.DataFrame(rng.standard_normal((4 * subjects, n_features))).add_prefix("f")
    ids = pd.DataFrame({"subject": np.arange(len(values)) // 4, "label": ["a", "b"] * 2 * subjects})
    return pd.concat([ids, values], axis=1)


def test_a_thousand_noise_features_stay_at_chance():
    table, model = noise(1000), ct.JointClassifier(features="f*")
    error = np.sqrt(121 / (12 * 60 * 60))  # of the AUC of 60 and 60 independent targets
    for reduction in ({"screen": 10}, {"pca": 5}):
        result = cross_validate(model, table, "label", 5, baselines=["LDA"], **reduction)
        assert result.scores["auc"].to_numpy() == pytest.approx(0.5, abs=3 * error)
    screened_first = Reduce(screen=10, features="f*").fit_transform(table, "label")
    leaked = cross_validate(model, screened_first, table["label"], 5, baselines=())
    assert leaked.scores.loc["compound", "auc"] > 0.5 + 5 * error


def test_screening_follows_the_f_statistic_and_passes_the_rest_through():
    table = noise(40).assign(x=np.linspace(0, 1, 120), site="north")
    best = np.argsort(-f_classif(table.filter(regex=r"f\d"), table["label"])[0])[:3]
    kept = ["subject", "x", *(f"f{number}" for number in best)]
    pd.testing.assert_frame_equal(
        Reduce(screen=3).fit_transform(table, "label"), table[kept], check_column_type=False
    )


def test_screening_passes_over_what_a_model_could_not_take():
    table = noise(3)
    is_b = table["label"] == "b"
    table["f0"] += 3 * is_b
    table = table.assign(
        f_copy=2 * table["f0"], f_constant=0.1, f_in_one_class=is_b * (9 + table["f2"] ** 2)
    )
    chosen = Reduce(screen=3, features="f*").fit(table, "label").features_
    assert chosen[0] in ("f0", "f_copy")
    assert sorted(chosen[1:]) == ["f1", "f2"]


def test_components_are_those_of_the_logged_and_standardised_features():
    table = noise(6)
    plain = table.filter(like="f").to_numpy()
    left, sizes, _ = np.linalg.svd((plain - plain.mean(0)) / plain.std(0), full_matrices=False)
    table = table.assign(f0=np.exp(table["f0"]), f1=1e6 * table["f1"], f_constant=1.0)
    found = Reduce(pca=2, features="f*", log="f0").fit_transform(table, "label")
    assert found[["pc1", "pc2"]].abs().to_numpy() == pytest.approx(np.abs(left * sizes)[:, :2])


def test_labels_coded_as_numbers_are_no_candidate():
    table = noise(5).assign(label=[0, 1] * 60)
    assert "label" not in Reduce(pca=5).fit(table, table["label"]).features_


def test_bad_cells_and_counts_are_named():
    table = noise(5)
    with pytest.raises(ct.InputError, match="how many"):
        Reduce().fit(table, "label")
    table.loc[7, "f3"] = np.inf
    with pytest.raises(ct.InputError, match="'f3', row 7"):
        Reduce(screen=2).fit(table, "label")


@pytest.mark.parametrize("counts", [{"screen": 3}, {"pca": 2}, {"screen": 8, "pca": 2}], ids=str)
@pytest.mark.filterwarnings("ignore:This model is overconfident")
def test_a_final_model_is_saved_with_its_reduction(counts, tmp_path):
    table, plain = noise(600), ct.JointClassifier(method="quadrature", random_state=0)
    table["f0"] += 2 * (table["label"] == "b")
    model = clone(plain).set_params(features="f*", **counts).fit(table, "label")
    model.save(tmp_path / "model.nc")
    loaded, values = ct.load(tmp_path / "model.nc"), table.filter(regex=r"f\d")
    steps = [SelectKBest(k=counts.get("screen", "all")), StandardScaler()]
    steps += [PCA(2, svd_solver="full")] * ("pca" in counts)
    made = (
        make_pipeline(*steps).set_output(transform="pandas").fit_transform(values, table["label"])
    )
    by_hand = plain.fit(made.join(table["subject"]), table["label"]).predict_proba(
        made.join(table["subject"])
    )
    needed = table[["subject", *model.trained_.encoding.inputs]]
    assert loaded.predict_proba(needed) == pytest.approx(by_hand, abs=1e-4)
    assert loaded.selection_.to_dict() == model.selection_.to_dict()
    in_folds = cross_validate(loaded, table, "label", 3, baselines=()).probabilities
    clean = clone(loaded).set_params(screen=None, pca=None)
    assert in_folds.equals(
        cross_validate(clean, table, "label", 3, baselines=(), **counts).probabilities
    )


@pytest.mark.filterwarnings("ignore:This model is overconfident")
def test_how_often_each_feature_is_chosen():
    table, model = noise(50), ct.JointClassifier(method="quadrature", screen=3)
    chosen = []
    for fold in range(10):
        rows = table[table["subject"] % 10 != fold]
        chosen += [*SelectKBest(k=3).fit(rows.iloc[:, 2:], rows["label"]).get_feature_names_out()]
    expected = (pd.Series(chosen).value_counts() / 10).to_dict()
    assert cross_validate(model, table, "label", 10, baselines=()).selection.to_dict() == expected
    assert model.fit(table, "label").selection_.to_dict() == expected


def test_components_know_their_table_in_another_order(tmp_path):
    table = noise(6)
    ct.CopulaClassifier(pca=2, random_state=0).fit(table, "label").save(tmp_path / "model.nc")
    loaded = ct.load(tmp_path / "model.nc")
    loaded.set_training(table.sample(frac=1, random_state=0), "label")
    assert loaded.predict_joint(table[:4]).interval(draws=4, positive="b").notna().all(axis=None)


@pytest.mark.parametrize(("output", "kind"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_the_output_has_its_names_and_types_in_either_library(output, kind):
    table = noise(6).assign(x=np.linspace(0, 1, 120), site=["north", "south", None] * 40)
    table["subject"] = "s" + table["subject"].astype(str)
    reduce = Reduce(pca=2, covariates="site")
    expected = clone(reduce).fit_transform(table, "label")
    found = reduce.set_output(transform=output).fit_transform(table, "label")
    assert isinstance(found, kind)
    assert list(reduce.get_feature_names_out()) == ["subject", "x", "site", "pc1", "pc2"]
    pd.testing.assert_frame_equal(found if output == "pandas" else found.to_pandas(), expected)


def test_an_array_keeps_the_names_that_an_earlier_step_knew():
    table = noise(6)
    values, labels = table.filter(like="f"), table["label"]
    steps = make_pipeline(StandardScaler(), Reduce(screen=2))
    found = steps.fit_transform(values, labels, reduce__groups=table["subject"])
    best = np.argsort(-f_classif(values, labels)[0])[:2]
    assert list(found) == [f"x{number}" for number in best]
    assert list(steps.get_feature_names_out()) == [f"f{number}" for number in best]


@pytest.mark.parametrize("blank", [None, ""])
def test_labels_that_are_all_blank_are_named_as_the_cause(train, blank):
    with pytest.raises(ct.InputError, match="No row has a label"):
        ct.Reduce(pca=2).fit(train.assign(label=blank), "label")
