"""NUTS beside the hand-written PyMC model."""

from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import nutpie
import pandas as pd
import xarray as xr

import cotarget as ct
from cotarget.inference.draws import convergence

from . import handwritten
from .timing import Row, cohort, comparison, faster, python, side_by_side, timed, times

SIZES = (1, 4)  # as in the paper's study
HANDWRITTEN = handwritten.__file__

TWO_FITS = """
import sys, time, cotarget as ct
for path in sys.argv[1:]:
    table, model, start = ct.read_table(path), ct.JointClassifier(), time.perf_counter()
    model.fit(table, "label")
    print(time.perf_counter() - start)
"""


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as name, chdir(name):
        for seed, path in enumerate(("first.csv", "second.csv")):
            cohort(16, SIZES, seed=seed).to_csv(path, index=False)
        yield from whole_processes(
            "`cotarget fit`, NUTS", by_nuts("first.csv"), [HANDWRITTEN, "first.csv"], "hand-written"
        )
        first, second = map(float, python("-c", TWO_FITS, "first.csv", "second.csv").split())
        yield faster("a second NUTS fit, on other data", second, first, "the first")

        table = ct.example_table("lidc_nodules")
        table.to_csv("whole.csv", index=False)
        table.assign(margin=table["margin"].iloc[1:]).to_csv("blank.csv", index=False)
        work, beside = "lidc_nodules with one blank cell", "without the blank"
        yield from whole_processes(work, by_nuts("blank.csv"), by_nuts("whole.csv"), beside)
        yield from with_an_effect()
    for subjects in (16, 1000):
        yield effective_draws(subjects)


def by_nuts(*arguments: str) -> list[str]:
    return ["-m", "cotarget", "fit", *arguments, "--method", "nuts", "--out"]


def whole_processes(work: str, ours: list[str], other: list[str], name: str) -> Iterator[Row]:
    """Each side starts with no compiled code. They write ours.nc and other.nc."""
    with TemporaryDirectory() as folder:

        def run(side: str, *arguments: str) -> float:
            caches = {
                "PYTENSOR_FLAGS": f"base_compiledir={Path(folder, side)}",
                "NUMBA_CACHE_DIR": str(Path(folder, side, "numba")),
            }
            return timed(partial(python, *arguments, f"{side}.nc", **caches))[0]

        for cache in ("cold", "warm"):
            elapsed = run("ours", *ours), run("other", *other)
            yield faster(f"{work}, {cache} cache", *elapsed, name)


def with_an_effect() -> Iterator[Row]:
    table, rng = cohort(150, kernel=ct.Independent()), np.random.default_rng(0)
    features, subjects = table.filter(regex=r"^f\d").columns, pd.factorize(table["subject"])[0]
    table[features] += 0.7 * rng.standard_normal((150, len(features)))[subjects]
    table.to_csv("effect.csv", index=False)
    ours = by_nuts("effect.csv", "--kernel", "independent", "--effects", "subject")
    work = "a subject effect, 150 subjects"
    yield from whole_processes(work, ours, [HANDWRITTEN, "effect.csv", "effect"], "hand-written")
    fewest = [
        convergence(xr.load_dataset(path, group=group)["subject_covariance"].to_numpy())[0].min()
        for path, group in (("ours.nc", "posterior"), ("other.nc", None))
    ]
    work = "its fewest effective draws, of the effect's covariance"
    yield comparison(
        work, f"{fewest[0]:,.0f}", f"{fewest[1]:,.0f}, hand-written", times(fewest[0] / fewest[1])
    )


def effective_draws(subjects: int) -> Row:
    """Without compiling. Ours is the whole of `fit`, and theirs only the sampler."""
    table = cohort(subjects, SIZES)
    model = ct.JointClassifier(random_state=0)
    (elapsed,) = side_by_side(partial(model.fit, table, "label"))
    ours = model.summary_.loc["rho", "ess"] / elapsed
    compiled = nutpie.compile_pymc_model(handwritten.build(table))
    elapsed, idata = timed(partial(handwritten.sample, compiled))
    other = convergence(idata.posterior["rho"].to_numpy())[0] / elapsed
    work = f"effective draws of rho a second, {subjects:,} subjects"
    return comparison(work, f"{ours:,.0f}", f"{other:,.0f}, hand-written", times(ours / other))
