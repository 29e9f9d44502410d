"""Clocks, simulated inputs and printed tables."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

import cotarget as ct

Row = dict[str, str]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def side_by_side(*works: Callable[[], Any], repeats: int = 5) -> list[float]:
    """Median seconds of each, taking turns, after one run to warm up."""
    runs = [[timed(work)[0] for work in works] for _ in range(repeats + 1)]
    return [median(times) for times in zip(*runs[1:], strict=True)]


def python(*arguments: object, **environment: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def cohort(
    subjects: int,
    sizes: tuple[int, int] = (1, 6),
    features: int = 5,
    classes: int = 2,
    kernel: ct.Kernel = ct.Compound(0.6),
    seed: int = 0,
    gap: float = 1.5,
) -> pd.DataFrame:
    """Simulated subjects with between sizes[0] and sizes[1] targets, in overlapping classes."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([seed, 1])
    mu = gap * fixed.standard_normal((classes, features)) / np.sqrt(features)
    roots = np.eye(features) + 0.4 * fixed.standard_normal((classes, features, features)) / np.sqrt(
        features
    )
    counts = rng.multinomial(rng.integers(*sizes, subjects, endpoint=True), [1 / classes] * classes)
    return ct.simulate(mu, roots @ roots.mT, counts, kernel, seed=rng)


def seconds(value: float) -> str:
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.3g}x" if ratio < 1.1 else f"{ratio:.2g}x"


def comparison(work: str, ours: str, other: str, ratio: str) -> Row:
    return {"work": work, "cotarget": ours, "beside": other, "ratio": ratio}


def faster(work: str, ours: float, other: float, name: str) -> Row:
    ratio = f"{times(other / ours)} faster" if ours <= other else f"{times(ours / other)} its time"
    return comparison(work, seconds(ours), f"{seconds(other)}, {name}", ratio)


def print_table(rows: Iterable[Row]) -> None:
    for number, row in enumerate(rows):
        if number == 0:
            print(f"\n| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(row.values())} |", flush=True)
