"""`AutoClassifier` on held-out subjects: beside the peers, and beside the true model."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax
from scipy.stats import gmean
from sklearn import datasets
from sklearn.base import clone

import cotarget as ct
from cotarget.data.arrays import Array
from cotarget.data.cohort import revealed

from . import peers
from .timing import Row, cohort

FOLDS = 5
CELL = "{:.3f} / {:.3f}"
HALVES = 3  # random choices of the known labels
# The constants of the copula and the stack were settled on the first six alone.
SETTLED_ON = (
    *("neurons_mouse", "ctg_segments", "skin_pad_ufes"),
    *("heartbeats_mitbih", "soil_ca630", "cells_tma"),
)
OTHERS = (
    *("thyroid_nodules", "eyes_wesdr", "teeth_loss"),
    *("lidc_nodules", "prostate_qin_t2", "wells_force2020"),
)


def on_public_tables(folder: Path) -> Iterator[Row]:
    """As they come, with no logarithms, and with the covariates named."""
    ratios = []
    for group, names in (("the first six", SETTLED_ON), ("the other six", OTHERS)):
        for name in names:
            row, own = _beside_peers(ct.read_table(folder / f"{name}.csv"), with_known=True)
            ratios.append(own)
            yield {"table": name} | row
        yield _means(group, row, ratios[-len(names) :])
    yield _means("all twelve", row, ratios)


def on_designed_tables(folder: Path) -> Iterator[Row]:
    """Every speaker says each vowel equally often."""
    for name in ("vowels_pb52", "vowels_h95"):
        table, row = ct.read_table(folder / f"{name}.csv").drop_duplicates(), {"table": name}
        problem = _problem(ct.Cohort.from_table(table, log="*"), table[[]])
        for title, same in (("default", False), ("same_design", True)):
            model = ct.AutoClassifier(log="*", same_design=same, random_state=0)
            found = held_out(model, table, problem.folds)[0]
            row[title] = CELL.format(*scores_of(problem.labels, found))
        peer, found = min(peers.plain(problem), key=lambda p: scores_of(problem.labels, p[1])[1])
        yield row | {"best peer": f"{CELL.format(*scores_of(problem.labels, found))}, {peer}"}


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
    ratios = []
    for name, (x, y) in sources.items():
        order = np.random.default_rng(0).permutation(len(y))
        table = pd.DataFrame(x[order]).add_prefix("f")
        row, own = _beside_peers(table.assign(label=y[order], subject=np.arange(len(y)) // 4))
        ratios.append(own)
        yield {"table": name} | row
    yield _means("all five", row, ratios)


def with_labels_by_suspicion(replicates: int = 10) -> Iterator[Row]:
    """A third of the targets are of class b, and those that look so are verified more often."""
    models = {
        "the stack": ct.AutoClassifier(random_state=0),
        "the copula": ct.CopulaClassifier(random_state=0),
        "the paper's model": ct.JointClassifier(method="quadrature", random_state=0),
    }
    mu = np.array([[0.0, 0, 0], [1.0, 0.6, 0.3]])
    for name, model in models.items():
        found = []
        for rng in map(np.random.default_rng, range(replicates)):
            counts = (rng.multinomial(rng.integers(2, 7, n), [2 / 3, 1 / 3]) for n in (400, 1000))
            whole, new = (ct.simulate(mu, np.eye(3), c, ct.Compound(0.4), seed=rng) for c in counts)
            seen = rng.random(len(whole)) < expit(2 * whole["f1"] - 1)
            labels = (new["label"] == "b").to_numpy(int)
            tables = whole.assign(label=whole["label"].where(seen)), whole[seen], whole
            each = (clone(model).fit(table, "label").predict_proba(new) for table in tables)
            found.append([(p[:, 1].mean() - labels.mean(), scores_of(labels, p)[1]) for p in each])
        cells = map("{0[0]:+.3f} / {0[1]:.3f}".format, np.mean(found, axis=0))
        titles = "with the blanks", "without those rows", "with every label"
        yield {"bias of the risk / log loss": name} | dict(zip(titles, cells, strict=True))


def _beside_peers(table: pd.DataFrame, *, with_known: bool = False) -> tuple[Row, dict[str, float]]:
    """A row of the results, and its ratios."""
    covariates = [name for name in table if name.startswith(("c_", "s_"))]
    model = ct.AutoClassifier(covariates=covariates, random_state=0)
    arrays = model.cohort(table, "label")
    table, each = table.loc[arrays.index], np.arange(len(arrays.index))
    labels, problem = arrays.labels, _problem(arrays, table[covariates])
    halves = [revealed(arrays.subjects, each, 0.5, seed) for seed in range(HALVES * with_known)]
    found, informed = held_out(model, table, problem.folds, known=halves)
    plain, (error, loss) = list(peers.plain(problem)), scores_of(labels, found)
    peer, (peer_error, peer_loss) = min(
        ((name, scores_of(labels, p)) for name, p in plain), key=lambda peer: peer[1][1]
    )
    ratios = {"ratio": loss / peer_loss}
    row = {
        "the stack": CELL.format(error, loss),
        "slope": f"{calibration_slope(labels, found):.2f}",
        "best peer": f"{CELL.format(peer_error, peer_loss)}, {peer}",
        "ratio": "",
    }

    def of_the_rest(by_half: Iterable[Array]) -> float:
        pairs = zip(halves, by_half, strict=True)
        return float(np.mean([scores_of(labels[~k], p[~k])[1] for k, p in pairs]))

    if halves:
        ours, refitted = of_the_rest(informed), [dict(peers.informed(problem, k)) for k in halves]
        ratios["over plain"] = ours / min(of_the_rest([p] * HALVES) for _, p in plain)
        best = min(of_the_rest(own[name] for own in refitted) for name in refitted[0])
        ratios["over informed"] = ours / best
        row["half known"] = f"{ours:.3f}"
    row |= {name: f"{ratio:.2f}" for name, ratio in ratios.items()}
    return row, ratios


def _problem(arrays: ct.Cohort, covariates: pd.DataFrame) -> peers.Problem:
    columns = pd.get_dummies(covariates) if covariates.size else covariates
    subjects = arrays.subjects
    return peers.Problem(
        arrays.features, columns.to_numpy(float), arrays.labels, subjects, subjects % FOLDS
    )


def _means(group: str, like: Row, ratios: list[dict[str, float]]) -> Row:
    means = pd.DataFrame(ratios).apply(gmean).map("{:.3f}".format)
    return {"table": f"geometric mean, {group}"} | {name: means.get(name, "") for name in like}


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
    model: Any, table: pd.DataFrame, folds: Array, effort: float = 1.0, known: Sequence[Array] = ()
) -> tuple[Array, Array]:
    """Probabilities, and those given each set of `known` rows."""
    probabilities = np.empty((1 + len(known), len(table), table["label"].nunique()))
    for fold in range(FOLDS):
        held = folds == fold
        fitted = clone(model).fit(table[~held], "label")
        # Every labelled row is scored, as by `cross_validate`, even one without features.
        predict = partial(fitted.for_every_row().predict_joint, table[held], effort=effort)
        informed = [predict(known=table["label"].where(rows)[held]) for rows in known]
        probabilities[:, held] = [joint.probabilities for joint in (predict(), *informed)]
    return probabilities[0], probabilities[1:]


def scores_of(labels: Array, probabilities: Array) -> tuple[float, float]:
    """Error rate and log loss."""
    own = probabilities[np.arange(len(labels)), labels].clip(1e-6)
    return float((probabilities.argmax(1) != labels).mean()), float(-np.log(own).mean())
