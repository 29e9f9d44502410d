"""Other people's machines: no writable home, PyTensor's own settings, and later libraries."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numba
import numpy as np
import pytensor
import pytest
from packaging.requirements import Requirement
from tables import fit, simulated

import cotarget as ct
from cotarget.inference import _compile_cache
from cotarget.models._linalg import inner

ROOT = Path(__file__).parents[1]

# Root may write anywhere but below a file, so the home is put there.
WITHOUT_A_HOME = """
import cotarget, matplotlib, pytensor
print(pytensor.config.compiledir, matplotlib.get_cachedir(), pytensor.config.floatX, sep="\\n")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not take its home from HOME")
def test_without_a_home_the_caches_are_temporary(tmp_path):
    (tmp_path / "file").touch()
    (scratch := tmp_path / "a b, c").mkdir()
    variables = {"HOME": str(tmp_path / "file" / "home"), "TMPDIR": str(scratch)}
    variables |= {"PYTENSOR_FLAGS": "floatX=float32", "PATH": os.environ["PATH"]}
    command = [sys.executable, "-c", WITHOUT_A_HOME]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    *caches, precision = done.stdout.splitlines()
    assert [Path(each).is_relative_to(scratch) for each in caches] == [True, True]
    assert precision == "float32"
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"collapse": False, "label_prior": "counts"}, marks=pytest.mark.slow)],
)
def test_nuts_is_in_double_precision_whatever_floatx(train, options, monkeypatch):
    monkeypatch.setattr(_compile_cache, "CACHE", [])
    monkeypatch.setattr(sys, "stderr", None)  # as under pythonw
    with pytensor.config.change_flags(floatX="float32"):
        found = fit(train, method="nuts", **options).summary_.loc["rho"]
        assert pytensor.config.floatX == "float32"
    exact = fit(train).summary_.loc["rho"]
    assert abs(found["mean"] - exact["mean"]) < min(4 * exact["sd"] / found["ess"] ** 0.5, 0.02)


@pytest.mark.parametrize("library", ["numba", "nutpie", "pymc", "pytensor", "scikit-learn"])
def test_a_library_whose_private_parts_are_used_has_an_upper_bound(library):
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (found,) = (each for each in map(Requirement, listed) if each.name == library)
    assert "<" in {bound.operator for bound in found.specifier}


def test_the_density_is_numbas_bare_function_and_frees_the_lock():
    model = ct.collapsed_model(ct.Cohort.from_table(simulated(ct.Compound(0.5)), "label"))
    density = _compile_cache.density_of(model)
    bare = density.value_and_gradient.func
    assert numba.extending.is_jitted(bare)
    assert bare.targetoptions["nogil"]
    expected = model.compile_logp(mode="FAST_COMPILE")(model.initial_point())
    assert density.value_and_gradient(density.start)[0] == pytest.approx(expected)


def test_an_inner_loop_has_no_runtime_to_count_references_with():
    def allocate():
        return np.ones(3).sum()

    assert numba.njit(allocate)() == 3
    with pytest.raises(numba.errors.TypingError, match="empty"):
        inner(allocate).compile(())
