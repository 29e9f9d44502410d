"""What the learners see of a target: its own columns, made nearly normal, and its context."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import boxcox1p

from ...data.arrays import Array, batches_by_size, chunks
from ...data.cohort import Targets
from ...data.covariates import FEWEST_SUBJECTS
from ...data.encoding import Encoding
from ..students import marginal_whitener, missing_patterns

WINSORISED = 0.01  # at each end of a column, so that a slip of the hand cannot set its scale
LARGEST = 5.0  # standard deviations
MOST_ROWS = 5000  # that the transform is fitted to
NEIGHBOURS = 3

# Inputs are multiples of this, so a tree's threshold lies on a fixed grid and is nobody's value.
STEP = 2.0**-6


@dataclass(frozen=True)
class Transform:
    """Yeo and Johnson's power transform of the features and covariates, whatever their units.

    A missing value gets its regression on the target's other columns.
    """

    centre: Array
    unit: Array
    power: Array
    mean: Array  # after the power
    spread: Array
    covariance: Array  # after all of those
    varying: Array  # the columns that differ within subjects, and so have a context

    @staticmethod
    def fit(targets: Targets, rows: Array) -> Transform:
        """`rows` are in an order that does not depend on the table's."""
        rows = rows[:: -(-len(rows) // MOST_ROWS)]
        values, subjects = targets.columns_by_name(rows), targets.subjects[rows]
        m = values.shape[1]
        parts = np.reshape([_of_column(own, subjects) for own in values.T], (m, 5))
        centre, unit, power, mean, spread = parts.T
        found = Transform(centre, unit, power, mean, spread, np.eye(m), _varying(targets.encoding))
        z = np.nan_to_num(found._standardised(values))
        prior = m + 1.0  # rows, in favour of unrelated columns
        return replace(found, covariance=(z.T @ z + prior * np.eye(m)) / (len(z) + prior))

    def __call__(self, values: Array) -> Array:
        z = self._standardised(values)
        gaps = np.flatnonzero((missing := np.isnan(z)).any(1))
        z[missing] = 0
        patterns, pattern_of_row = missing_patterns(missing[gaps])
        for groups, rows in batches_by_size(pattern_of_row) if len(gaps) else ():
            for run in chunks(len(groups), cells_each=self.covariance.size):
                whitener, own = (
                    marginal_whitener(self.covariance, patterns[groups[run]])[0],
                    gaps[rows[run]],
                )
                expected = z[own] @ whitener.mT @ whitener @ self.covariance
                z[own] = np.where(missing[own], expected, z[own])
        return on_grid(z)

    def _standardised(self, values: Array) -> Array:
        z = _yeo_johnson((values - self.centre) / self.unit, self.power)
        return np.asarray(((z - self.mean) / self.spread).clip(-LARGEST, LARGEST))


def on_grid(values: Array) -> Array:
    # Off the half step, where ties are common and rounding errors would decide.
    return np.asarray(np.floor(values / STEP + 0.5001) * STEP)


def context(columns: Array, features: Array, coords: Array, trusted: Array) -> Array:
    """The columns (subjects, targets, m) less their subject's mean; and the neighbours' features.

    Only `trusted` targets count for the others.
    """
    weights = np.where(trusted.any(1, keepdims=True), trusted, True)[..., None]
    parts = [columns - (weights * columns).sum(1, keepdims=True) / weights.sum(1, keepdims=True)]
    if coords.shape[-1]:
        runs = chunks(len(features), cells_each=coords[0].size * coords.shape[1])
        parts.append(np.vstack([_nearby(features[r], coords[r], trusted[r]) for r in runs]))
    return on_grid(np.concatenate(parts, axis=-1))


def _nearby(features: Array, coords: Array, trusted: Array) -> Array:
    """A mean of the others' features, under a Gaussian as wide as the way to the third nearest."""
    n = features.shape[1]
    is_other = trusted[:, None] & ~np.eye(n, dtype=bool)
    squares = sum((axis[:, :, None] - axis[:, None]) ** 2 for axis in coords.transpose(2, 0, 1))
    squares = np.where(is_other, squares, np.inf)
    count = min(NEIGHBOURS, n)
    nearest = np.partition(squares, count - 1, axis=-1)[..., :count]
    width = np.where(nearest < np.inf, nearest, 0).max(-1, keepdims=True)
    weights = np.where(width > 0, np.exp(-squares / np.where(width > 0, width, 1)), squares == 0)
    total = weights.sum(-1, keepdims=True)
    return np.where(total > 0, weights @ features / np.where(total > 0, total, 1), features)


def _varying(encoding: Encoding) -> Array:
    of_target = np.array([c.is_of_target for c in encoding.covariates for _ in c.titles], bool)
    features, covariates = encoding.columns_by_name
    return np.flatnonzero(np.r_[np.ones(len(features), bool), of_target[covariates]])


def _of_column(values: Array, subjects: Array) -> tuple[float, ...]:
    """The fields of a `Transform`. They are averages, as a quantile would be a subject's value."""
    from sklearn.preprocessing import PowerTransformer

    values, subjects = values[~np.isnan(values)], subjects[~np.isnan(values)]
    distinct, counts = np.unique_counts(values)
    unusual = values != distinct[counts.argmax()] if len(values) else np.zeros(0, bool)
    if len(np.unique(subjects[unusual])) < FEWEST_SUBJECTS:
        return 0.0, np.inf, 1.0, 0.0, 1.0  # its spread would be a subject's value, so it gets none
    values = np.sort(values)
    if len(distinct) == 2:  # as a rare level's sd would make it count for more than a common one's
        return values.mean(), np.ptp(values) / 2, 1.0, 0.0, 1.0
    cut = min(int(np.ceil(WINSORISED * len(values))), (len(values) - 1) // 4)
    if values[cut] < values[-1 - cut]:
        values = values.clip(values[cut], values[-1 - cut])
    centre = values[len(values) // 4 : len(values) - len(values) // 4].mean()
    unit = np.abs(values - centre).mean()
    x = (values - centre) / unit
    power = PowerTransformer(standardize=False).fit(x[:, None]).lambdas_.clip(-1, 3).round(1)
    z = _yeo_johnson(x, power)
    return centre, unit, power[0], z.mean(), z.std()


def _yeo_johnson(x: Array, power: Array) -> Array:
    return np.asarray(
        np.sign(x) * boxcox1p(np.abs(x).clip(max=1e30), np.where(x < 0, 2 - power, power))
    )
