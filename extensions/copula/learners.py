"""The ordinary classifiers behind the scores. All but a user's own can be saved as arrays.

Their settings are the same for every table. Each is fitted to inputs (targets, columns), class
numbers, subject numbers and a seed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ...data.arrays import Array, log_sum_exp

RIDGE = 1 / 0.3
SHRINKAGE = 0.1
MOST_WAVES = 150
TARGETS_PER_WAVE = 8  # so that the weights are far fewer than the values that they came from
RADIAL_RATE = 0.3  # the kernel is exp(-rate x squared distance / total variance)
WAVE_SIZE = 8.0  # of all waves together, beside a column's 1
FOREST_SIZE = 30
MOST_COLUMNS_TRIED = 30  # at a split
MOST_LEAVES = 1000


class Learner(Protocol):
    def log_probabilities(self, x: Array) -> Array:
        """(targets, classes)"""


type Fitting = Callable[[Array, Array, Array, int], Learner]


@dataclass(frozen=True)
class Linear:
    """Log odds that are linear in the columns, and in the sine and cosine of any x @ frequencies.

    Random waves stand for a Gaussian kernel (Rahimi and Recht 2007), and hold no training row.
    """

    slopes: Array  # (columns + 2 waves, classes)
    intercepts: Array
    frequencies: Array  # (columns, waves)

    def log_probabilities(self, x: Array) -> Array:
        logs = _with_waves(x, self.frequencies) @ self.slopes + self.intercepts
        return np.asarray(logs - log_sum_exp(logs)[:, None])


def discriminant(x: Array, labels: Array, subjects: Array, seed: int) -> Learner:
    """LDA, with its covariance shrunk toward the identity."""
    counts = np.bincount(labels)
    means = np.eye(len(counts))[labels].T @ x / counts[:, None]
    centred = x - means[labels]
    covariance = (1 - SHRINKAGE) * centred.T @ centred / len(x) + SHRINKAGE / 2 * np.eye(x.shape[1])
    slopes = np.linalg.solve(covariance, means.T)
    intercepts = np.log(counts) - (means * slopes.T).sum(1) / 2
    return Linear(_coarse(slopes), _coarse(intercepts), np.empty((x.shape[1], 0)))


def logistic(x: Array, labels: Array, subjects: Array, seed: int) -> Learner:
    return _logistic(x, labels, np.empty((x.shape[1], 0)))


def radial(x: Array, labels: Array, subjects: Array, seed: int) -> Learner:
    """The waves come in orthogonal sets, which vary less from seed to seed (Yu et al. 2016)."""
    rng, m = np.random.default_rng(seed), x.shape[1]
    size = min(m, MOST_WAVES)
    sets = np.linalg.qr(rng.standard_normal((-(-MOST_WAVES // size), m, size))).Q
    frequencies = np.hstack(list(sets))[:, :MOST_WAVES] * np.sqrt(rng.chisquare(m, MOST_WAVES))
    frequencies *= np.sqrt(2 * RADIAL_RATE / max(x.var(0).sum(), 1))
    return _logistic(x, labels, _coarse(frequencies[:, : len(x) // TARGETS_PER_WAVE]))


def forest(x: Array, labels: Array, subjects: Array, seed: int) -> Learner:
    """Extremely randomised trees."""
    from sklearn.tree import ExtraTreeClassifier

    from .trees import of_forest  # here and below, since numba is slow to import

    tree = {
        "criterion": "entropy",
        "min_samples_leaf": max(4, len(x) // MOST_LEAVES),
        "max_features": min(-(-2 * x.shape[1] // 3), MOST_COLUMNS_TRIED),
        "random_state": np.random.RandomState(seed % 2**32),
    }
    single = np.asfortranarray(x, np.float32)
    trees = [
        ExtraTreeClassifier(**tree).fit(single, labels, check_input=False)
        for _ in range(FOREST_SIZE)
    ]
    return of_forest(trees, x, subjects)


def boosting(x: Array, labels: Array, subjects: Array, seed: int) -> Learner:
    from sklearn.ensemble import HistGradientBoostingClassifier

    from .trees import of_boosting

    model = HistGradientBoostingClassifier(
        max_iter=50,
        learning_rate=0.2,
        max_leaf_nodes=6,
        min_samples_leaf=10,
        l2_regularization=3.0,
        max_features=0.5,
        max_bins=127,
        early_stopping=False,
        random_state=seed % 2**32,
    )
    return of_boosting(model.fit(x, labels), x, subjects)


LEARNERS: dict[str, Fitting] = {
    "LDA": discriminant,
    "logistic regression": logistic,
    "radial logistic regression": radial,
    "extra trees": forest,
    "boosted trees": boosting,
}


def _logistic(x: Array, labels: Array, frequencies: Array) -> Linear:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(alpha=RIDGE, tol=3e-4, max_iter=2000)
    columns = _with_waves(x, frequencies)
    centre = columns.mean(0)  # which halves the iterations, as single precision does their cost
    model.fit((columns - centre).astype(np.float32), labels)
    slopes, intercepts = model.coef_.T, model.intercept_ - model.coef_ @ centre
    if len(intercepts) == 1:  # of the second class against the first
        slopes, intercepts = np.hstack([0 * slopes, slopes]), np.r_[0, intercepts]
    return Linear(_coarse(slopes), _coarse(intercepts), frequencies)


def _with_waves(x: Array, frequencies: Array) -> Array:
    if not (count := frequencies.shape[1]):
        return x
    angles, size = (x @ frequencies).astype(np.float32), WAVE_SIZE / np.sqrt(count)
    return np.hstack([x, size * np.cos(angles), size * np.sin(angles)])


def _coarse(values: Array) -> Array:
    """Three digits serve a prediction, and more could only tell of the training rows."""
    return np.asarray(values.astype(np.float16).astype(np.float32))
