"""scikit-learn's classifiers, as they come, on one target at a time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import cotarget as ct
from cotarget.data.arrays import Array

MOST_ROWS_FOR_SVM = 5000


def predictions(
    cohort: ct.Cohort, folds: Array, *, with_means: bool
) -> Iterator[tuple[str, Array]]:
    """Held-out probabilities of each peer; `with_means` adds each subject's mean features."""
    x = cohort.features
    if with_means:
        x = np.hstack([x, pd.DataFrame(x).groupby(cohort.subjects).transform("mean")])
    peers = {
        "LDA": LinearDiscriminantAnalysis(),
        "QDA": QuadraticDiscriminantAnalysis(),
        "logistic": LogisticRegression(max_iter=2000),
        "forest": RandomForestClassifier(300, random_state=0, n_jobs=-1),
        "forest, leaves of 5": RandomForestClassifier(
            300, min_samples_leaf=5, random_state=0, n_jobs=-1
        ),
    }
    if len(x) <= MOST_ROWS_FOR_SVM:
        peers["SVM"] = CalibratedClassifierCV(SVC(), ensemble=False)
    for name, peer in peers.items():
        steps, splits = make_pipeline(StandardScaler(), peer), PredefinedSplit(folds)
        try:
            yield (
                name,
                cross_val_predict(steps, x, cohort.labels, cv=splits, method="predict_proba"),
            )
        except np.linalg.LinAlgError:  # QDA, where a few subjects' means are collinear
            continue
