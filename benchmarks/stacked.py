"""`AutoClassifier` on held-out subjects: beside the peers, and beside the true model."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn import datasets
from sklearn.base import clone

import cotarget as ct
from cotarget.data.arrays import Array

from . import peers
from .timing import Row, cohort, seconds, timed

FOLDS = 5
CELL = "{:.3f} / {:.3f}"
TABLES = (
    *("lidc_nodules", "prostate_qin_t2", "thyroid_nodules", "skin_pad_ufes", "eyes_wesdr"),
    *("teeth_loss", "ctg_segments", "heartbeats_mitbih", "cells_tma", "neurons_mouse"),
    *("soil_ca630", "wells_force2020"),
)


def on_public_tables(folder: Path) -> Iterator[Row]:
    """As they come: no logarithms, and no option at all."""
    yield from beside_peers({name: ct.read_table(folder / f"{name}.csv") for name in TABLES})


def on_designed_tables(folder: Path) -> Iterator[Row]:
    """Every speaker says each vowel equally often."""
    for name in ("vowels_pb52", "vowels_h95"):
        table, row = ct.read_table(folder / f"{name}.csv").drop_duplicates(), {"table": name}
        arrays = ct.Cohort.from_table(table, log="*")
        folds = arrays.subjects % FOLDS
        for title, same in (("default", False), ("same_design", True)):
            model = ct.AutoClassifier(log="*", same_design=same, random_state=0)
            row[title] = CELL.format(*scores_of(arrays.labels, held_out(model, table, folds)[0]))
        yield row | {"best peer": best_peer(arrays, folds)[0]}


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
        tables[name] = table.assign(label=y[order], subject=np.arange(len(y)) // 4)
    yield from beside_peers(tables)


def beside_peers(tables: dict[str, pd.DataFrame]) -> Iterator[Row]:
    ratios = []
    for name, table in tables.items():
        model = ct.AutoClassifier(random_state=0)
        arrays = model.cohort(table, "label")
        table, folds = table.loc[arrays.index], arrays.subjects % FOLDS
        probabilities, fitting, predicting = held_out(model, table, folds)
        error, loss = scores_of(arrays.labels, probabilities)
        peer, peer_loss = best_peer(arrays, folds)
        ratios.append(loss / peer_loss)
        yield {
            "table": name,
            "the stack": CELL.format(error, loss),
            "calibration slope": f"{calibration_slope(arrays.labels, probabilities):.2f}",
            "best peer": peer,
            "ratio": f"{ratios[-1]:.2f}",
            "fit": seconds(fitting),
            "predict": seconds(predicting),
        }
    cells = ["geometric mean", "", "", "", f"{np.exp(np.log(ratios).mean()):.2f}", "", ""]
    yield dict(zip(map(str, range(len(cells))), cells, strict=True))


def best_peer(arrays: ct.Cohort, folds: Array) -> tuple[str, float]:
    """Its cell of a table, and its log loss."""
    scores = {name: scores_of(arrays.labels, p) for name, p in peers.predictions(arrays, folds)}
    best = min(scores, key=lambda name: scores[name][1])
    return f"{CELL.format(*scores[best])}, {best}", scores[best][1]


def calibration_slope(labels: Array, probabilities: Array) -> float:
    """The factor on the log probabilities that gives the least log loss."""
    logs = np.log(probabilities.clip(1e-6))

    def loss(slope: float) -> float:
        return float(-log_softmax(slope * logs, axis=1)[np.arange(len(labels)), labels].sum())

    return float(minimize_scalar(loss, bounds=(-2, 4), method="bounded").x)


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
        # Every labelled row is scored, as by `cross_validate`, even one without features.
        predict = partial(fitted.trained_.predict, effort=effort, every_row=True)
        predicting, found = timed(partial(predict, table[folds == fold]))
        probabilities[folds == fold] = found.probabilities
        times += fitting / FOLDS, predicting / FOLDS
    return probabilities, times[0], times[1]


def scores_of(labels: Array, probabilities: Array) -> tuple[float, float]:
    """Error rate and log loss."""
    own = probabilities[np.arange(len(labels)), labels].clip(1e-6)
    return float((probabilities.argmax(1) != labels).mean()), float(-np.log(own).mean())
