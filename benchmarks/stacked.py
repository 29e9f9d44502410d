"""`AutoClassifier` on held-out subjects: beside the peers, and beside the true model."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.base import clone

import cotarget as ct
from cotarget.data.arrays import Array

from . import peers
from .real import LOGS
from .timing import Row, cohort, seconds, timed

FOLDS = 5


def on_public_tables(folder: Path) -> Iterator[Row]:
    tables = {name: (ct.read_table(folder / f"{name}.csv"), log) for name, log in LOGS.items()}
    yield from beside_peers(tables)


def without_subjects() -> Iterator[Row]:
    """Tables that ship with scikit-learn, in made-up subjects of four: there is nothing to gain."""
    moons = datasets.make_moons(600, noise=0.25, random_state=0)
    digits, numerals = datasets.load_digits(n_class=4, return_X_y=True)
    sources = {
        "breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "wine": datasets.load_wine(return_X_y=True),
        "iris": datasets.load_iris(return_X_y=True),
        "digits 0 to 3": (digits[:, (digits > 0).mean(0) > 0.05], numerals),
        "two moons, simulated": moons,
    }
    tables = {}
    for name, (x, y) in sources.items():
        order = np.random.default_rng(0).permutation(len(y))
        table = pd.DataFrame(x[order]).add_prefix("f")
        tables[name] = table.assign(label=y[order], subject=np.arange(len(y)) // 4), list[str]()
    yield from beside_peers(tables)


def beside_peers(tables: dict[str, tuple[pd.DataFrame, list[str]]]) -> Iterator[Row]:
    ratios = []
    for name, (table, log) in tables.items():
        model = ct.AutoClassifier(log=log, random_state=0)
        arrays = model.cohort(table, "label")
        folds, scores = arrays.subjects % FOLDS, partial(scores_of, arrays.labels)
        plain, informed = (
            {peer: scores(p) for peer, p in peers.predictions(arrays, folds, with_means=means)}
            for means in (False, True)
        )
        informed = plain | {f"{peer} + means": found for peer, found in informed.items()}
        best = [min(each.items(), key=lambda peer: peer[1][1]) for each in (plain, informed)]
        probabilities, fitting, predicting = held_out(model, table, folds)
        error, loss = scores(probabilities)
        ratios.append([loss / found[1] for _, found in best])
        yield {
            "table": name,
            "auto": f"{error:.3f} / {loss:.3f}",
            "best peer": "{1[0]:.3f} / {1[1]:.3f}, {0}".format(*best[0]),
            "ratio": f"{ratios[-1][0]:.2f}",
            "best with means": "{1[0]:.3f} / {1[1]:.3f}, {0}".format(*best[1]),
            "ratio with means": f"{ratios[-1][1]:.2f}",
            "fit": seconds(fitting),
            "predict": seconds(predicting),
        }
    plain_mean, informed_mean = np.exp(np.log(ratios).mean(0))
    cells = ["geometric mean", "", "", f"{plain_mean:.2f}", "", f"{informed_mean:.2f}", "", ""]
    yield dict(zip(map(str, range(len(cells))), cells, strict=True))


def on_simulated_tables(replicates: int = 10) -> Iterator[Row]:
    """The paper's model is true, and is fitted by quadrature to the same training subjects."""
    for subjects, rho in [(16, 0.735), (50, 0.3), (50, 0.735), (200, 0.735)]:
        losses = np.zeros(2)
        for seed in range(replicates):
            training, new = (
                cohort(count, kernel=ct.Compound(rho), seed=2 * seed + k)
                for k, count in enumerate((subjects, 1000))
            )
            labels = pd.factorize(new["label"], sort=True)[0]
            models = ct.AutoClassifier(random_state=0), ct.JointClassifier(method="quadrature")
            losses += [
                scores_of(labels, m.fit(training, "label").predict_proba(new))[1] for m in models
            ]
        yield {
            "training subjects": str(subjects),
            "rho": str(rho),
            "auto": f"{losses[0] / replicates:.3f}",
            "the paper's model": f"{losses[1] / replicates:.3f}",
            "ratio": f"{losses[0] / losses[1]:.3f}",
        }


def held_out(
    model: Any, table: pd.DataFrame, folds: Array, effort: float = 1.0
) -> tuple[Array, float, float]:
    """Probabilities, with the mean seconds of a fold's fit and of its prediction."""
    probabilities, times = np.empty((len(table), table["label"].nunique())), np.zeros(2)
    for fold in range(FOLDS):
        fitting, fitted = timed(partial(clone(model).fit, table[folds != fold], "label"))
        predicting, found = timed(
            partial(fitted.predict_joint, table[folds == fold], effort=effort)
        )
        probabilities[folds == fold] = found.probabilities
        times += fitting / FOLDS, predicting / FOLDS
    return probabilities, times[0], times[1]


def scores_of(labels: Array, probabilities: Array) -> tuple[float, float]:
    """Error rate and log loss."""
    own = probabilities[np.arange(len(labels)), labels].clip(1e-6)
    return float((probabilities.argmax(1) != labels).mean()), float(-np.log(own).mean())
