import json
import pickle
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from tables import fit

import cotarget as ct
from cotarget.estimators.storage import CHECKSUM_MARK, FORMAT, with_checksum

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture
def path(tmp_path, train):
    fit(train, draws=50).save(tmp_path / "model.nc")
    return tmp_path / "model.nc"


@pytest.mark.parametrize(
    "options",
    [
        {"method": "nuts"},
        {"method": "empirical", "features": ["f1"], "kernel": "independent"},
        {"kernel": ct.Matern(ct.Gamma(2, 0.01), 0.1, 2.5, per_class=True), "coords": ["z", "x"]},
        {"covariance_prior": ct.Conjugate(5, [[2, 0, 0], [0, 1, 0], [0, 0, 1]], [0, 1, 0], 0.5)},
        {"covariance_prior": ct.Shrunk(5), "label_prior": "neighbours"},
        {"method": "empirical", "effects": "both", "tails": "heavy", "label_prior": "counts"},
    ],
    ids=["nuts", "one feature", "matern", "proper prior", "shrunk", "richer"],
)
def test_a_model_comes_back_whole(tmp_path, train, new, options):
    model = fit(train, **options)
    model.save(tmp_path / "first.nc")
    ct.load(tmp_path / "first.nc").save(tmp_path / "first.nc")
    loaded = ct.load(tmp_path / "first.nc")
    (tmp_path / "first.nc").unlink()
    assert_allclose(loaded.predict_proba(new), model.predict_proba(new), atol=1e-5, rtol=0)
    assert loaded.get_params() == model.get_params()
    assert loaded.summary_.to_json() == model.summary_.to_json()
    assert set(loaded.idata_.children) == set(model.idata_.children) - {
        "log_likelihood",
        "log_prior",
        "observed_data",
        "posterior_predictive",
    }
    for name, group in loaded.idata_.children.items():
        for variable, known in model.idata_[name].data_vars.items():
            found, spread = group[variable].to_numpy(), known.to_numpy().astype(float).std()
            assert_allclose(found, known, atol=0.01 * spread * (name == "posterior"), rtol=1e-9)
    assert (pickle.loads(pickle.dumps(model)).predict(new) == model.predict(new)).all()


@pytest.mark.parametrize(
    "classes", [[0, 1], [False, True], ["007", "7"], ["NA", "größer"], [0.5, 2.0]]
)
def test_labels_keep_their_type(tmp_path, train, new, classes):
    labels = train["label"].map(dict(zip("ab", classes, strict=True)))
    model = fit(train.assign(label=labels), classes=classes)
    model.save(tmp_path / "model.nc")
    loaded = ct.load(tmp_path / "model.nc")
    assert [repr(label) for label in loaded.predict(new)] == list(map(repr, model.predict(new)))
    assert loaded.idata_["posterior"]["class"].values.tolist() == classes


def test_the_file_holds_no_ids_and_no_rows(path, train):
    content = path.read_bytes()
    assert not any(subject.encode() in content for subject in train["subject"])
    values = train[["x", "f1", "f2"]].to_numpy().ravel()
    # A value such as 0.125 has so few bits that any rounded number may share them.
    assert not any(value.tobytes() in content for value in values[values * 64 % 1 != 0])
    with xr.open_datatree(path) as tree:
        assert "log_likelihood" not in tree.children
        assert json.loads(tree.attrs["settings"])["columns"]["features"] == ["f1", "f2", "f3"]


@pytest.mark.parametrize("version", range(2, FORMAT + 1))
def test_every_released_format_opens(new, expected, version):
    model, known = ct.load(SAVED / f"format-{version}.nc"), expected["compound, full Bayes"]
    assert_allclose(
        model.predict_proba(new)[:, 1], known["p_b"], atol=1e-6 if version == 2 else 1e-5
    )
    assert_allclose(model.summary_.loc["rho", ["mean", "sd"]], known["rho_mean_sd"], atol=1e-6)
    exact_loo = list(known["exact_loo_by_subject"].values())
    assert_allclose(
        model.record_.criteria["elpd_exact"], exact_loo, atol=1e-5 if version == 2 else 0.01
    )
    assert model.idata_["posterior"]["Sigma"].shape == (2, 10, 2, 3, 3)


@pytest.mark.parametrize("version", range(2, FORMAT + 1))
def test_a_stack_of_every_released_format_opens(new, version):
    """It has every kind of variant, and the probabilities are those from when it was saved."""
    model = ct.load(SAVED / f"format-{version}-auto.nc")
    new = new.assign(side=np.where(new["x"] > 50, "right", "left"), p=1 / (1 + np.exp(-new["f1"])))
    known = np.loadtxt(SAVED / f"format-{version}-auto.csv", delimiter=",")
    assert_allclose(model.predict_proba(new), known, atol=1e-8)
    with pytest.warns(ct.CotargetWarning, match="far from every class"):
        joint = model.predict_joint(new.assign(f1=new["f1"] + 50 * (new.index == 0)))
    assert_allclose(joint.probabilities[1:], model.predict_proba(new[1:]), atol=1e-8)


def test_a_recalibrated_model_of_components_opens(new):
    model = ct.load(SAVED / "format-3-recalibrated.nc")
    known = np.loadtxt(SAVED / "format-3-recalibrated.csv", delimiter=",")
    assert_allclose(model.predict_proba(new), known, atol=1e-8)
    assert model.predict_joint(new).classes.tolist() == ["b", "a"]


def layout(path):
    """A file's arrays by name, and its settings."""
    with xr.open_datatree(path) as tree:
        names = {group.path: set(group.data_vars) for group in tree.subtree}
        return names, json.loads(tree.attrs["settings"])


@pytest.mark.parametrize(
    "name", [f"format-{FORMAT}{kind}.nc" for kind in ("", "-auto", "-recalibrated")]
)
def test_a_model_is_written_with_the_tags_and_names_of_its_format(name, tmp_path):
    ct.load(SAVED / name).save(tmp_path / name)
    assert layout(tmp_path / name) == layout(SAVED / name)


def test_files_that_are_no_model(path, tmp_path):
    content = path.read_bytes()
    xr.Dataset({"a": ("x", np.arange(3))}).to_netcdf(tmp_path / "foreign.nc", engine="h5netcdf")
    for broken in (
        b"",
        b"subject,label\n",
        content[:-1000],
        (tmp_path / "foreign.nc").read_bytes(),
    ):
        path.write_bytes(broken)
        with pytest.raises(ct.InputError, match="is not a cotarget model, or is damaged"):
            ct.load(path)
    with pytest.raises(ct.InputError, match=r"Cannot read the model .*missing.nc: No such file"):
        ct.load(tmp_path / "missing.nc")


def test_an_altered_model_is_refused(path):
    content = path.read_bytes()
    changed = [content.replace(b'"f1", "f2"', b'"f2", "f1"'), content.rpartition(CHECKSUM_MARK)[0]]
    for place in [*range(0, len(content), len(content) // 40), len(content) - 70, len(content) - 1]:
        changed.append(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
    with h5py.File(path, "a") as file:
        file["prediction/mean"][...] += 1
    for altered in [path.read_bytes(), *changed]:
        path.write_bytes(altered)
        with pytest.raises(ct.InputError, match="altered or damaged since it was saved"):
            ct.load(path)


def test_hdf5_never_meets_the_disk(tmp_path, train, monkeypatch):
    """So it needs no locks, and a write that fails is not its own."""
    opened, start = [], h5py.File.__init__

    def noting(file, name, *arguments, **options):
        opened.append(name)
        start(file, name, *arguments, **options)

    monkeypatch.setattr(h5py.File, "__init__", noting)
    fit(train, draws=50).save(tmp_path / "model.nc")
    assert "posterior" in ct.load(tmp_path / "model.nc").idata_
    assert opened
    assert not any(isinstance(name, str | Path) for name in opened)


def test_a_newer_format(path):
    with h5py.File(path, "a") as file:
        file.attrs["cotarget_format"] = FORMAT + 1
    path.write_bytes(with_checksum(path.read_bytes()))
    with pytest.raises(ct.InputError, match="from a newer cotarget"):
        ct.load(path)


def test_predicting_imports_neither_pymc_nor_numba(path):
    script = (
        "import sys, cotarget as ct; "
        "table = ct.read_table(sys.argv[2]); ct.load(sys.argv[1]).predict(table); "
        "print(sorted({'pymc', 'pytensor', 'numba', 'xarray'} & set(sys.modules)))"
    )
    table = SAVED.with_name("reference") / "new.csv"
    done = subprocess.run(
        [sys.executable, "-c", script, path, table], capture_output=True, text=True
    )
    assert done.stdout == "[]\n", done.stderr


def test_a_very_wide_model_is_saved_without_what_comparing_takes(tmp_path, monkeypatch, train):
    monkeypatch.setattr("cotarget.estimators.storage.MOST_CELLS_COMPARED", 1)
    model = ct.JointClassifier(method="quadrature").fit(train, "label")
    model.save(tmp_path / "model.nc")
    loaded = ct.load(tmp_path / "model.nc")
    assert loaded.predict_proba(train) == pytest.approx(model.predict_proba(train), abs=1e-4)
    with pytest.raises(ct.InputError, match="too many features"):
        ct.compare({"saved": loaded, "fitted": model})
