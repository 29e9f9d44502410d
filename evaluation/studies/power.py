"""How often each check flags a simulated cohort: one from the model, or one with a known fault."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from ...data.arrays import Array
from ...estimators.joint import JointClassifier
from ...models.kernels import Compound, Exponential, Kernel
from ...models.liver import (
    FEATURES,
    KERNEL,
    NORMAL_MEAN,
    SPREADS,
    TABLE_1B,
    draw_counts,
    liver_cohort,
)
from ...models.simulate import simulate
from ..checks.checking import check

LEVELS = (0.01, 0.05)


def _liver(counts: Array, rng: np.random.Generator, kernel: Kernel = KERNEL) -> pd.DataFrame:
    """On the log scale, with both class means at 0: no check looks at them."""
    table = liver_cohort(counts, kernel, separation=0, seed=rng)
    table[FEATURES] = np.log(table[FEATURES]) - NORMAL_MEAN
    return table


def _heavy_tails(counts: Array, rng: np.random.Generator) -> pd.DataFrame:
    """Student's t with 5 degrees of freedom: not normal, but still separable."""
    table = _liver(counts, rng)
    table[FEATURES] /= np.sqrt(rng.chisquare(5, (len(table), 1)) / 5)
    return table


def _unequal(counts: Array, rng: np.random.Generator, rhos: tuple[float, ...]) -> pd.DataFrame:
    """Independent features, each with a correlation of its own: not separable."""
    tables = [
        simulate(np.zeros((2, 1)), 1.0, counts, Compound(rho=rho), seed=rng).sort_values(
            ["subject", "label"], ignore_index=True
        )
        for rho in rhos
    ]
    columns = {name: table["f1"] for name, table in zip(FEATURES, tables, strict=True)}
    return tables[0].drop(columns="f1").assign(**columns)


def _subject_effect(counts: Array, rng: np.random.Generator) -> pd.DataFrame:
    """A shift of all of a subject's targets, which makes about a third of each variance."""
    table = _liver(counts, rng)
    shifts = rng.standard_normal((len(counts), len(FEATURES))) * SPREADS.mean(0) / np.sqrt(2)
    table[FEATURES] += shifts[pd.factorize(table["subject"])[0]]
    return table


def _prevalence(counts: Array, rng: np.random.Generator) -> pd.DataFrame:
    """The rate of tumours falls from 0.7 in the smallest subjects to 0.3 in the largest."""
    sizes = counts.sum(1)
    tumors = rng.binomial(sizes, np.interp(sizes, [sizes.min(), sizes.max()], [0.7, 0.3]))
    return _liver(np.column_stack([sizes - tumors, tumors]), rng)


TRUTHS: dict[str, Callable[[Array, np.random.Generator], pd.DataFrame]] = {
    "compound": _liver,
    "exponential": partial(_liver, kernel=Exponential(scale=70, nugget=0.2)),
    "heavy_tails": _heavy_tails,
    "mildly_unequal": partial(_unequal, rhos=(0.6, 0.65, 0.7, 0.75, 0.8)),
    "table_1b": partial(_unequal, rhos=TABLE_1B),
    "subject_effect": _subject_effect,
    "prevalence": _prevalence,
}


def rejections(rng: np.random.Generator, design: str, subjects: int, truth: str) -> pd.DataFrame:
    """Whether each test rejects at each level; NaN if it could not be made."""
    table = TRUTHS[truth](draw_counts(design, subjects, rng), rng)
    kernel = "exponential" if truth == "exponential" else "compound"
    found = check(JointClassifier(features=FEATURES, kernel=kernel), table, seed=rng)
    p = found.to_frame()["p_value"].drop("ties and ceilings")
    p["any"] = p.min()
    rejected = {f"level {level}": (p <= level).astype(float).where(p.notna()) for level in LEVELS}
    return pd.DataFrame(rejected)
