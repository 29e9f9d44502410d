"""NUTS beside the hand-written PyMC model."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import nutpie

import cotarget as ct
from cotarget.inference.draws import convergence

from . import handwritten
from .timing import Row, cohort, comparison, faster, python, side_by_side, timed, times

SIZES = (1, 4)  # as in the paper's study

TWO_FITS = """
import sys, time, cotarget as ct
for path in sys.argv[1:]:
    table, model, start = ct.read_table(path), ct.JointClassifier(), time.perf_counter()
    model.fit(table, "label")
    print(time.perf_counter() - start)
"""


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        tables = folder / "first.csv", folder / "second.csv"
        for seed, path in enumerate(tables):
            cohort(16, SIZES, seed=seed).to_csv(path, index=False)
        yield from whole_processes(tables[0], folder)
        first, second = map(float, python("-c", TWO_FITS, *tables).split())
        yield faster("a second NUTS fit, on other data", second, first, "the first", "10x")
    for subjects, goal in [(16, "50x"), (1000, "500x")]:
        yield effective_draws(subjects, goal)


def whole_processes(table: Path, folder: Path) -> Iterator[Row]:
    def run(side: str, *arguments: object) -> float:
        caches = {
            "PYTENSOR_FLAGS": f"base_compiledir={folder / side}",
            "NUMBA_CACHE_DIR": str(folder / side / "numba"),
        }
        return timed(partial(python, *arguments, folder / f"{side}.nc", **caches))[0]

    for cache in ("cold", "warm"):
        ours = run("ours", "-m", "cotarget", "fit", table, "--method", "nuts", "--out")
        other = run("other", handwritten.__file__, table)
        yield faster(f"`cotarget fit`, NUTS, {cache} cache", ours, other, "hand-written", "2.5x")


def effective_draws(subjects: int, goal: str) -> Row:
    """Without compiling. Ours is the whole of `fit`, and theirs only the sampler."""
    table = cohort(subjects, SIZES)
    model = ct.JointClassifier(random_state=0)
    (elapsed,) = side_by_side(partial(model.fit, table, "label"))
    ours = model.summary_.loc["rho", "ess"] / elapsed
    compiled = nutpie.compile_pymc_model(handwritten.build(table))
    elapsed, idata = timed(partial(handwritten.sample, compiled))
    other = convergence(idata.posterior["rho"].to_numpy())[0] / elapsed
    work = f"effective draws of rho a second, {subjects:,} subjects"
    return comparison(
        work, f"{ours:,.0f}", f"{other:,.0f}, hand-written", times(ours / other), goal
    )
