"""How often the intervals of a diagnostic study hold what its fitted models do in the long run."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from ...data.arrays import Array
from ...estimators.joint import JointClassifier
from ..calibration import Calibration
from ..cross_validation import cross_validate
from ..external import score_model
from ..resampling import Resamples

FOLDS = 5
POPULATION = 12_000  # subjects
SCORES = ["auc", "sensitivity", "calibration_slope"]


def score_coverage(rng: np.random.Generator, subjects: int, sites: int) -> pd.DataFrame:
    """Several sites are the groups, so cross-validation then holds out one at a time."""
    table, other, population = (
        _table(count, sites, rng) for count in (subjects, subjects, POPULATION)
    )
    model = JointClassifier(features="f*", method="quadrature", random_state=0)
    groups, n_folds = ("site", sites) if sites > 1 else (None, FOLDS)

    options: dict[str, Any] = {"groups": groups, "positive": 1, "alpha": 0.5}
    held_out = cross_validate(model, table, "label", n_folds, baselines=(), **options)
    by_fold = []
    for fold in range(n_folds):  # each fold's model, on the population's like of that fold
        model.fit(table[table["subject"] % n_folds != fold], "label")
        new = population[population["subject"] % n_folds == fold]
        by_fold.append(new.assign(p=model.predict_proba(new)[:, 1]))
    external = score_model(model.fit(other, "label"), table, "label", **options)
    truths = pd.concat(by_fold), population.assign(p=model.predict_proba(population)[:, 1])
    rows = {}
    for name, result, truth in zip(
        ("cross-validated", "external"), (held_out, external), truths, strict=True
    ):
        ends = result.results.xs("compound").loc[SCORES]
        values = _scores(truth["label"].to_numpy() == 1, truth["p"].to_numpy())
        rows[name] = (ends["lower"] <= values) & (values <= ends["upper"])
    return pd.DataFrame(rows).T


def _table(subjects: int, sites: int, rng: np.random.Generator) -> pd.DataFrame:
    """Labels and features go together within a subject. Later sites see more, clearer disease."""
    subject = np.arange(subjects).repeat(rng.integers(1, 7, subjects))
    site, n = subject % sites, len(subject)
    label = rng.random(n) < expit(-1.3 + 0.8 * site + 1.5 * rng.standard_normal(subjects)[subject])
    shared = rng.standard_normal((subjects, 2, 3))[subject, label.astype(int)]
    features = (shared + rng.standard_normal((n, 3))) / np.sqrt(2)
    features += np.outer(label * (1 + 0.3 * site), [1.0, 0.6, 0.0])
    table = pd.DataFrame(features, columns=["f1", "f2", "f3"])
    return table.assign(subject=subject, site=site, label=label.astype(int))


def _scores(truth: Array, p: Array) -> list[float]:
    slope = Calibration(truth, p).of(Resamples.original(len(p)))["calibration_slope"][0]
    return [roc_auc_score(truth, p), (p[truth] > 0.5).mean(), slope]
