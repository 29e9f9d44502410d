"""What each option of `JointClassifier` does to the held-out log loss of the public tables."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cotarget as ct

from .real import LOGS
from .stacked import FOLDS, held_out, scores_of
from .timing import Row

EFFORT = 0.05

SHRUNK = {"covariance_prior": "shrunk"}
SUBJECT = SHRUNK | {"kernel": "independent", "effects": "subject"}
MODELS: dict[str, dict[str, Any]] = {
    "the paper's": {},
    "shrunk": SHRUNK,
    "subject effect": SUBJECT,
    "+ class effect": SUBJECT | {"effects": "both"},
    "+ heavy tails": SUBJECT | {"tails": "heavy"},
    "+ counts": SUBJECT | {"label_prior": "counts"},
    "+ neighbours": SUBJECT | {"label_prior": "neighbours"},
}


def measure(folder: Path) -> Iterator[Row]:
    for name, log in LOGS.items():
        table, row = ct.read_table(folder / f"{name}.csv").drop_duplicates(), {"table": name}
        arrays = ct.Cohort.from_table(table, log=log)
        for title, options in MODELS.items():
            model = ct.JointClassifier(log=log, method="empirical", random_state=0, **options)
            row[title] = ""
            if arrays.encoding.coords or not model.specification().needs_coords:
                probabilities = held_out(model, table, arrays.subjects % FOLDS, EFFORT)[0]
                row[title] = f"{scores_of(arrays.labels, probabilities)[1]:.3f}"
        yield row
