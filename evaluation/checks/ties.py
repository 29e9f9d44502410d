"""Features that pile up on one value, which no normal distribution does."""

import numpy as np
import pandas as pd

from ...data.cohort import Cohort
from ...data.errors import listing
from .finding import Finding

# A value is a pile if it holds this share of a class, and so many targets that it is no accident.
TIED_SHARE = 0.2
LIMIT_SHARE = 0.05  # at a feature's highest or lowest value
FEWEST_TIED = 5

ADVICE = (
    "Tied targets of a subject look like strong correlation, and a class with a pile looks narrow. "
    "Use the unrounded measurements, or shrink the covariances (covariance_prior='shrunk', "
    "--shrink), and compare held-out log losses (cross_validate, cotarget cv)."
)


def feature_table(cohort: Cohort) -> pd.DataFrame:
    """For each feature, the value and class nearest to making a pile, or furthest past it."""
    rows = {}
    for name, column in zip(cohort.encoding.features, cohort.features.T, strict=True):
        values, which = np.unique(column, return_inverse=True)
        cells = which * cohort.n_classes + cohort.labels
        counts = np.bincount(cells, minlength=len(values) * cohort.n_classes).reshape(
            len(values), -1
        )
        kinds = np.array(["floor", *["tie"] * (len(values) - 2), "ceiling"])[: len(values)]
        least_share = np.where(kinds == "tie", TIED_SHARE, LIMIT_SHARE)[:, None]
        excess = counts / np.maximum(least_share * cohort.class_counts, FEWEST_TIED)
        at, c = np.unravel_index(excess.argmax(), excess.shape)
        rows[name] = {
            "distinct": len(values),
            "value": np.exp(values[at]) if name in cohort.encoding.log else values[at],
            "kind": kinds[at],
            "class": cohort.classes[int(c)],
            "share": counts[at, c] / cohort.class_counts[c],
            "piled": excess[at, c] >= 1 - 1e-12,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("feature")


def check_ties(features: pd.DataFrame) -> Finding:
    piled = features[features["piled"]].sort_values("share", ascending=False, kind="stable")
    piles = [
        f"{name} is {pile['value']:g} ({pile['kind']}) in {pile['share']:.0%} of "
        f"{str(pile['class'])!r}"
        for name, pile in piled.head(3).iterrows()
    ]
    if len(piled) > len(piles):
        piles.append(f"also {listing(piled.index[len(piles) :])}")
    figure = "; ".join(piles) or "No feature piles up on one value"
    return Finding.of(bool(piles), f"{figure}.", ADVICE)
