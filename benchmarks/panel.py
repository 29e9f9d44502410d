"""The stack's time, beside what a user would do instead: cross-validate four usual classifiers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cotarget as ct

from .stacked import FOLDS, OTHERS, SETTLED_ON
from .timing import Row, cohort, faster, seconds, side_by_side, timed

PANEL = (
    LogisticRegression(max_iter=2000),
    LinearDiscriminantAnalysis(),
    RandomForestClassifier(min_samples_leaf=5, n_jobs=-1),
    HistGradientBoostingClassifier(max_leaf_nodes=8),
)


def measure(folder: Path) -> Iterator[Row]:
    ct.AutoClassifier().fit(ct.example_table("liver_simulated"), "label")  # to load compiled code
    ratios = []
    for name in (*SETTLED_ON, *OTHERS):
        table = ct.read_table(folder / f"{name}.csv")
        covariates = [column for column in table if column.startswith(("c_", "s_"))]
        model = ct.AutoClassifier(covariates=covariates, random_state=0)
        panel = timed(partial(_cross_validate_panel, model.cohort(table, "label")))[0]
        fitting = timed(partial(model.fit, table, "label"))[0]
        fifth = table[pd.factorize(table["subject"])[0] % FOLDS == 0]
        predicting = timed(partial(model.predict_joint, fifth))[0]
        ratios.append([fitting / panel, predicting / panel])
        yield _row(name, seconds(panel), seconds(fitting), ratios[-1])
    yield _row("geometric mean", "", "", gmean(ratios))


def report() -> Iterator[Row]:
    """Cross-validating takes five fits, and showing the model a sixth."""
    table, model = cohort(230, (1, 7), features=7), ct.AutoClassifier(random_state=0)
    fitting, reporting = side_by_side(
        partial(model.fit, table, "label"),
        lambda: ct.report(model, table, "label", positive="b").html,
        repeats=1,
    )
    yield faster(f"`report` with the stack, {len(table)} rows", reporting, 6 * fitting, "six fits")


def _cross_validate_panel(cohort: ct.Cohort) -> None:
    x, folds = np.hstack([cohort.features, cohort.covariates]), GroupKFold(FOLDS)
    for classifier in PANEL:
        steps = make_pipeline(SimpleImputer(), StandardScaler(), classifier)
        cross_val_predict(steps, x, cohort.labels, groups=cohort.subjects, cv=folds)


def _row(name: str, panel: str, fitting: str, ratios: list[float]) -> Row:
    times = {"table": name, "the panel": panel, "the stack's fit": fitting}
    return times | {"ratio": f"{ratios[0]:.2f}", "predicting a fifth, ratio": f"{ratios[1]:.3f}"}
