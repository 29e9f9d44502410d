"""What a user would fit instead, as it comes: classifiers of one target at a time, and GPBoost."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from cotarget.data.arrays import Array

MOST_ROWS_FOR_SVM = 3000
BOOSTING = {"learning_rate": 0.04, "num_leaves": 8, "verbose": -1, "num_threads": 1}
INFORMED = ("logistic", "forest", "LightGBM", "GPBoost")


class Problem(NamedTuple):
    features: Array
    covariates: Array  # with a column for each level
    labels: Array
    subjects: Array
    folds: Array


def plain(problem: Problem) -> Iterator[tuple[str, Array]]:
    """Each peer's held-out probabilities, without the covariates and with them."""
    nothing_known = np.zeros(len(problem.labels), bool)
    yield from _held_out(problem, problem.features, nothing_known)
    if problem.covariates.size:
        x = np.hstack([problem.features, problem.covariates])
        yield from _held_out(problem, x, nothing_known)


def informed(problem: Problem, known: Array) -> Iterator[tuple[str, Array]]:
    """Refitted with the `known` labels of the held-out subjects.

    Each also sees its subject's mean features, and the class shares of its other known labels.
    """
    subjects, own = problem.subjects, np.eye(problem.labels.max() + 1)[problem.labels]
    others = pd.DataFrame(own * known[:, None]).groupby(subjects).transform("sum")
    others = others.to_numpy() - own * known[:, None]
    shares = others / np.where(others.any(1), others.sum(1), np.nan)[:, None]
    means = pd.DataFrame(problem.features).groupby(subjects).transform("mean")
    x = np.hstack([problem.features, problem.covariates])
    yield from _held_out(problem, np.hstack([x, means, shares]), known, INFORMED[:-1])
    yield from _held_out(problem, x, known, INFORMED[-1:])  # its random effect does that work


def _held_out(
    problem: Problem, x: Array, known: Array, names: tuple[str, ...] | None = None
) -> Iterator[tuple[str, Array]]:
    labels, n_classes = problem.labels, problem.labels.max() + 1
    for name, peer in _peers(len(x), n_classes).items():
        if names is not None and name not in names:
            continue
        probabilities = np.empty((len(x), n_classes))
        try:
            for fold in np.unique(problem.folds):
                held = problem.folds == fold
                seen = ~held | known
                if name == "GPBoost":
                    probabilities[held] = _mixed_boosting(x, problem, seen, held)
                else:
                    steps = make_pipeline(SimpleImputer(), StandardScaler(), peer)
                    probabilities[held] = steps.fit(x[seen], labels[seen]).predict_proba(x[held])
        except np.linalg.LinAlgError:  # QDA, where a class's features are collinear
            continue
        yield name, probabilities


def _peers(n_rows: int, n_classes: int) -> dict[str, Any]:
    from lightgbm import LGBMClassifier

    peers = {
        "LDA": LinearDiscriminantAnalysis(),
        "QDA": QuadraticDiscriminantAnalysis(),
        "logistic": LogisticRegression(max_iter=2000),
        "forest": RandomForestClassifier(300, min_samples_leaf=5, random_state=0),
        "LightGBM": LGBMClassifier(**BOOSTING),
        "boosting": HistGradientBoostingClassifier(
            learning_rate=0.04, max_leaf_nodes=8, early_stopping=False
        ),
    }
    if n_rows <= MOST_ROWS_FOR_SVM:
        peers["SVM"] = CalibratedClassifierCV(SVC(), ensemble=False)
    return peers | ({"GPBoost": None} if n_classes == 2 else {})


def _mixed_boosting(x: Array, problem: Problem, seen: Array, held: Array) -> Array:
    """Boosted trees with a random intercept for each subject."""
    import gpboost

    effects = gpboost.GPModel(
        group_data=problem.subjects[seen], likelihood="bernoulli_probit", num_parallel_threads=1
    )
    data = gpboost.Dataset(x[seen], problem.labels[seen])
    model = gpboost.train(BOOSTING, data, gp_model=effects, num_boost_round=100)
    p = model.predict(x[held], group_data_pred=problem.subjects[held])["response_mean"]
    return np.column_stack([1 - p, p])
