"""Public tables: fit to four fifths of the subjects, then predict the rest with two seeds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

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


def measure(folder: Path) -> Iterator[Row]:
    for name in LOGS:
        yield _measure(folder, name, "compound", "nuts")
    yield _measure(folder, "wells_force2020", "exponential", "empirical")


def _measure(folder: Path, name: str, kernel: str, method: str) -> Row:
    table = ct.read_table(folder / f"{name}.csv")
    held_out = pd.factorize(table["subject"])[0] % 5 == 0
    model = ct.JointClassifier(log=LOGS[name], kernel=kernel, method=method, random_state=0)
    fitting = timed(partial(model.fit, table[~held_out], "label"))[0]
    predicting, joint = timed(partial(model.predict_joint, table[held_out]))
    row = {
        "table": name if kernel == "compound" else f"{name}, {kernel}, {method}",
        "fit": seconds(fitting),
        "subjects predicted": str(len(joint.exact)),
        "predict": seconds(predicting),
        "all subjects": "",
    }
    if kernel == "compound":
        row["all subjects"] = seconds(timed(partial(model.predict_joint, table))[0])
    if joint.exact.all():
        return row | {"two seeds differ by": "exact", "stated error": ""}
    model.trained_ = replace(model.trained_, seed=1)
    gaps = (model.predict_joint(table[held_out]).probabilities - joint.probabilities).abs()
    return row | {
        "two seeds differ by": f"{gaps.max(axis=1).mean():.3f}",
        "stated error": f"{joint.error.mean():.3f}",
    }
