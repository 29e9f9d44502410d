"""Public and clustered tables: fit to four fifths of the subjects, and predict with two seeds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import cotarget as ct

from .timing import Row, seconds, timed

LOGS = {
    "lidc_nodules": ["diameter_mm", "volume_mm3"],
    "prostate_qin_t2": ["t2_mean", "t2_variance"],
    "soil_ca630": ["*"],
    "cells_tma": ["dapi_nucleus", "cell_area", "nucleus_area"],
    "wells_force2020": ["GR", "RDEP"],
    "vowels_pb52": ["*"],
    "vowels_h95": ["*"],
}
OF_ERRORS = ("stated error", "beyond it", "undecided")
CLUSTERS = ((11, 6, 10, 0.9), (6, 30, 4, 0.8), (14, 4, 5, 0.95), (3, 100, 3, 0.6))


def measure(folder: Path) -> Iterator[Row]:
    for name in LOGS:
        model = ct.JointClassifier(log=LOGS[name], random_state=0)
        yield _measure(ct.read_table(folder / f"{name}.csv"), name, model)
    name = "wells_force2020"
    model.set_params(log=LOGS[name], kernel="exponential", method="empirical")
    yield _measure(ct.read_table(folder / f"{name}.csv"), f"{name}, exponential, empirical", model)


def with_clusters() -> Iterator[Row]:
    """Simulated subjects with one cluster of targets for each class, and classes that overlap."""
    for classes, each, features, rho in CLUSTERS:
        mu = 0.6 * np.random.default_rng(0).standard_normal((classes, features))
        counts = np.full((20, classes), each)
        table = ct.simulate(mu, np.eye(features), counts, ct.Compound(rho), seed=0)
        model = ct.JointClassifier(method="quadrature", random_state=0)
        yield _measure(table, f"{classes} clusters of {each}, rho {rho}", model)


def _measure(table: pd.DataFrame, name: str, model: ct.JointClassifier) -> Row:
    held_out = pd.factorize(table["subject"])[0] % 5 == 0
    fitting = timed(partial(model.fit, table[~held_out], "label"))[0]
    predicting, joint = timed(partial(model.predict_joint, table[held_out]))
    row = {
        "table": name,
        "fit": seconds(fitting),
        "subjects predicted": str(len(joint.exact)),
        "predict": seconds(predicting),
    }
    if joint.exact.all():
        return row | {"two seeds differ by": "exact"} | dict.fromkeys(OF_ERRORS, "")
    model.trained_ = replace(model.trained_, seed=1)
    other = model.predict_joint(table[held_out])
    gaps = (other.probabilities - joint.probabilities).abs().max(axis=1)
    beyond = gaps > 3 * np.hypot(joint.error, other.error) + 0.01
    cells = (
        f"{joint.error.mean():.3f}",
        f"{beyond.mean():.1%}",
        f"{joint.decide().isna().mean():.1%}",
    )
    return (
        row
        | {"two seeds differ by": f"{gaps.mean():.3f}"}
        | dict(zip(OF_ERRORS, cells, strict=True))
    )
