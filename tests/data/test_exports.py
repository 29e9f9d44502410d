"""pyradiomics, REDCap and QuPath tables as they come."""

import numpy as np
import pytest
from tables import fit

import cotarget as ct
from cotarget.data.encoding import possible_covariates
from cotarget.evaluation.candidates import Steps

CENTROIDS = {"x": "Centroid X µm", "y": "Centroid Y µm"}
FEATURES = ("f1", "f2", "f3")


@pytest.mark.parametrize(
    ("name", "most", "program"),
    [
        ("diagnostics_Mask-original_VoxelNum", 5000, "pyradiomics"),
        ("T2_diagnostics_Image.original_Mean", 5000, "pyradiomics"),
        ("general_info_VoxelNum", 5000, "pyradiomics"),
        ("lesion_form_complete", 2, "REDCap"),
        ("redcap_repeat_instance", 50, "REDCap"),
    ],
)
def test_bookkeeping_is_no_feature_unless_it_is_named(train, name, most, program):
    train[name] = np.random.default_rng(0).integers(most + 1, size=len(train))
    with pytest.warns(ct.CotargetWarning, match=f"as {program}.*{name}.*--features"):
        assert ct.Cohort.from_table(train).encoding.features == FEATURES
    assert ct.Cohort.from_table(train, features=["f?", name]).encoding.features == (*FEATURES, name)
    assert ct.Cohort.from_table(train, covariates=name).encoding.slopes == [name]


def test_the_mask_s_label_can_be_excluded_though_it_is_the_label_again(train):
    table = train.rename(columns={"label": "tissue"}).assign(Label=1 + (train["label"] == "b"))
    assert ct.Cohort.from_table(table, "tissue", exclude="Label").encoding.features == FEATURES


def test_a_measurement_with_a_name_like_redcap_s_is_a_feature(train):
    train["percent_complete"] = np.random.default_rng(0).integers(101, size=len(train))
    assert "percent_complete" in ct.Cohort.from_table(train).encoding.features


def test_a_form_s_status_is_not_suggested_as_a_covariate(train):
    encoding, of_subject = ct.Cohort.from_table(train).encoding, train["subject"].factorize()[0] % 3
    table = train.assign(history_complete=of_subject, smoking=of_subject)
    assert possible_covariates(table, "label", encoding) == ["smoking"]


@pytest.mark.parametrize("spelling", ["Centroid {} µm", "Centroid {} px", "Centroid.{}.um"])
def test_qupath_s_centroids_are_coordinates(train, spelling):
    axes = {axis: spelling.format(axis.upper()) for axis in "xy"}
    with pytest.warns(ct.CotargetWarning, match="as QuPath's coordinates"):
        encoding = ct.Cohort.from_table(train.drop(columns="z").rename(columns=axes)).encoding
    assert (encoding.features, encoding.coords) == (FEATURES, tuple(axes.values()))


@pytest.mark.filterwarnings("ignore:Left out of the features, as QuPath")
def test_only_a_model_of_distances_needs_the_centroids(train, new):
    train, new = (table.drop(columns="z") for table in (train, new))
    exported, bare = train.rename(columns=CENTROIDS), new.drop(columns=["x", "y"])
    assert fit(exported).predict_proba(bare) == pytest.approx(fit(train).predict_proba(new))
    kernel = ct.Exponential(120, 0.1)
    found = fit(exported, kernel).predict_proba(new.rename(columns=CENTROIDS))
    assert found == pytest.approx(fit(train, kernel).predict_proba(new))
    both = train.assign(**{name: train[axis] * 2 for axis, name in CENTROIDS.items()})
    encoding = ct.Cohort.from_table(both).encoding
    assert (encoding.features, encoding.coords) == (FEATURES, ("x", "y"))


def test_brackets_are_text_in_what_cross_validation_excludes():
    steps = Steps.of(ct.JointClassifier(features="*[mm3]")).excluding(["sum", "Size [mm3]"])
    assert steps.model.exclude == ["sum"]
