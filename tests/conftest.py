import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

import cotarget as ct
from cotarget.cli import main

REFERENCE = Path(__file__).with_name("reference")

# The tests already run on every core, where BLAS's threads would only wait for one another.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
threadpool_limits(1)  # for any that is loaded already

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=15,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def expected():
    return json.loads((REFERENCE / "expected.json").read_text())


@pytest.fixture
def train():
    return ct.read_table(REFERENCE / "train.csv")


@pytest.fixture
def new():
    return ct.read_table(REFERENCE / "new.csv")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command line in an empty folder; the exit status must be `status`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
