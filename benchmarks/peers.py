"""scikit-learn's classifiers, as they come, on one target at a time."""

from collections.abc import Iterator

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import cotarget as ct
from cotarget.data.arrays import Array

MOST_ROWS_FOR_SVM = 5000


def predictions(cohort: ct.Cohort, folds: Array) -> Iterator[tuple[str, Array]]:
    """Held-out probabilities of each peer. A missing value gets its feature's mean."""
    x = cohort.features
    peers = {
        "LDA": LinearDiscriminantAnalysis(),
        "QDA": QuadraticDiscriminantAnalysis(),
        "logistic": LogisticRegression(max_iter=2000),
        "forest": RandomForestClassifier(300, random_state=0, n_jobs=-1),
        "forest, leaves of 5": RandomForestClassifier(
            300, min_samples_leaf=5, random_state=0, n_jobs=-1
        ),
        "boosting": HistGradientBoostingClassifier(
            learning_rate=0.04, max_leaf_nodes=8, early_stopping=False
        ),
    }
    if len(x) <= MOST_ROWS_FOR_SVM:
        peers["SVM"] = CalibratedClassifierCV(SVC(), ensemble=False)
    for name, peer in peers.items():
        steps = make_pipeline(SimpleImputer(), StandardScaler(), peer)
        splits = PredefinedSplit(folds)
        try:
            yield (
                name,
                cross_val_predict(steps, x, cohort.labels, cv=splits, method="predict_proba"),
            )
        except np.linalg.LinAlgError:  # QDA, where a class's features are collinear
            continue
