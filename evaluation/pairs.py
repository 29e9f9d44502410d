"""Pairs of targets in one subject, and their correlation as the table shows it, with no model."""

import numpy as np
import pandas as pd

from ..data.arrays import Array, batches_by_size
from ..data.cohort import Cohort
from .scoreboard import LEVEL, RESAMPLES
from .scores import Resamples

MOST_PAIRS = 500_000


def pairs_within(groups: Array, most: int = MOST_PAIRS) -> Array:
    """(2, pairs): the rows of every two targets of one group, or a fixed sample of about `most`."""
    batches, rng = batches_by_size(groups), np.random.default_rng(0)
    counts = [rows.size * (rows.shape[1] - 1) // 2 for _, rows in batches]
    share, found = min(1, most / max(sum(counts), 1)), []
    for (_, rows), count in zip(batches, counts, strict=True):
        chosen = np.sort(rng.choice(count, rng.binomial(count, share), replace=False))
        places = np.array(np.triu_indices(rows.shape[1], 1))
        group, pair = np.divmod(chosen, max(places.shape[1], 1))
        found.append(rows[group, places[:, pair]])
    return np.hstack(found)


def deviations(cohort: Cohort, *, scaled: bool = False) -> Array:
    """Features less their class's mean, perhaps over its standard deviation. Blanks stay NaN."""
    features = pd.DataFrame(cohort.features)
    by_class = features.groupby(cohort.labels)
    centred = features - by_class.transform("mean")
    return (centred / by_class.transform("std") if scaled else centred).to_numpy()


def correlogram(cohort: Cohort, bins: int = 8) -> pd.DataFrame:
    """The correlation of two targets of one class in a subject, by their distance.

    A row has the number of `pairs`, their mean `distance`, and 2 sum(ab) / sum(a^2 + b^2) over
    their standardised features as the `correlation`. `lower` and `upper` resample subjects.
    """
    first, second = pairs_within(cohort.blocks)
    columns = ["pairs", "distance", "correlation", "lower", "upper"]
    if not len(first):
        return pd.DataFrame(columns=columns, dtype=float)
    distances = np.linalg.norm(cohort.coords[first] - cohort.coords[second], axis=1)
    z = deviations(cohort, scaled=True)
    products, squares = np.zeros((2, len(first)))
    for a, b in ((feature[first], feature[second]) for feature in z.T):
        products += np.nan_to_num(2 * a * b)
        squares += np.nan_to_num(a**2 + b**2)
    resamples = Resamples.draw(pd.factorize(cohort.subjects[first])[0], RESAMPLES, 0)
    bin_of_pair, rows = _bins(distances, bins), []
    for number in np.unique(bin_of_pair[squares > 0]):
        inside = bin_of_pair == number
        with np.errstate(invalid="ignore"):  # a resample may have no pair in this bin
            resampled = resamples.total(products * inside) / resamples.total(squares * inside)
        ends = np.nanquantile(resampled, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        correlation = products[inside].sum() / squares[inside].sum()
        rows.append([inside.sum(), distances[inside].mean(), correlation, *ends])
    return pd.DataFrame(rows, columns=columns)


def _bins(distances: Array, most: int) -> Array:
    """Of ten pairs or more. Given many pairs they are finer at short range, where kernels bend."""
    count = np.clip(len(distances) // 10, 1, most)
    shares = (np.arange(1, count) / count) ** (3 if len(distances) > 50 * count**3 else 1)
    return np.searchsorted(np.quantile(distances, shares), distances)
