"""A simulated liver perfusion cohort of the paper's shape. The paper's own data is not public."""

from typing import Any

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.errors import InputError
from .kernels import Compound, Kernel
from .simulate import simulate

FEATURES = ["BF", "BV", "MTT", "PS", "HAF"]
RHO = 0.735
KERNEL = Compound(rho=RHO)

# Table 1(a): normal regions below the diagonal, tumours above.
TABLE_1A = np.array(
    [
        [1.00, 0.95, -0.57, 0.60, -0.09],
        [0.85, 1.00, -0.32, 0.76, -0.13],
        [-0.74, -0.34, 1.00, 0.19, -0.21],
        [-0.41, -0.10, 0.62, 1.00, -0.29],
        [0.48, 0.11, -0.57, -0.73, 1.00],
    ]
)

# Table 1(b): each feature's correlation between regions. No separable model has all five.
TABLE_1B = (0.88, 0.86, 0.72, 0.16, 0.90)

# Normal and tumour regions of the 16 patients. Section 2 gives each column, but not their pairing.
COUNTS = np.array([[2, 2]] * 7 + [[2, 1]] * 5 + [[1, 2], [1, 1], [1, 1], [0, 2]])

# Figure 3's designs: the fewest and the most regions of a patient, as (normal, tumour).
RANGES = {"a": ((1, 1), (4, 4)), "b": ((3, 1), (4, 2))}
DESIGNS = ("cohort", *RANGES)

LARGEST_SEPARATION = 100  # the features are exponentials, and would overflow

# In this box, in mm, two regions are as far apart on average as in the paper.
BOX = (100.0, 70.0, 50.0)
MEAN_DISTANCE = 50.0

# The paper gives no means or variances. These, on the log scale, make LDA and QDA err about as
# often as in its Table 2; they are no physiological reference.
NORMAL_MEAN = np.log([150.0, 22.0, 11.0, 45.0, 0.15])
TUMOR_SHIFT = np.array([0.56, 0.25, -0.32, -0.09, 0.75])
SPREADS = np.array([[0.40, 0.25, 0.25, 0.30, 0.50], [0.49, 0.41, 0.23, 0.33, 0.41]])


def draw_counts(design: str, subjects: int, rng: np.random.Generator) -> Array:
    """Each patient's normal and tumour regions: as in the "cohort", or in Figure 3 "a" or "b"."""
    if design == "cohort":  # the paper's 16 in a random order, as often as it takes
        rounds = range(-(-subjects // len(COUNTS)))
        return np.concatenate([rng.permutation(COUNTS) for _ in rounds])[:subjects]
    return rng.integers(*RANGES[design], (subjects, 2), endpoint=True)


def liver_cohort(
    counts: Array = COUNTS,
    kernel: Kernel = KERNEL,
    separation: float = 1.0,
    seed: Any = None,
) -> pd.DataFrame:
    """Simulated regions with centroids in mm. The features are to be analysed as logarithms.

    `separation`, the paper's Delta, scales the difference of the class means.
    """
    if not abs(separation) <= LARGEST_SEPARATION:
        raise InputError(f"Delta must be within {LARGEST_SEPARATION} of 0, not {separation}.")
    halves = np.array([np.tril(TABLE_1A, -1), np.triu(TABLE_1A, 1)])
    sigma = (halves + halves.mT + np.eye(5)) * SPREADS[:, :, None] * SPREADS[:, None, :]
    mu = [NORMAL_MEAN, NORMAL_MEAN + separation * TUMOR_SHIFT]
    means = pd.DataFrame(mu, ["normal", "tumor"], FEATURES)
    table = simulate(means, sigma, counts, kernel, extent=BOX, seed=seed)
    table[FEATURES] = np.exp(table[FEATURES])
    return table
