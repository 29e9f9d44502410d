"""Every route from a table to probabilities, pinned before a change and compared after it.

`python -m benchmarks.routes FILE` writes the file if it is new, and otherwise compares with it.
Tables are simulated, and only public names are used, so any commit can be on either side.
"""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import cotarget as ct

from .timing import cohort, print_table, seconds, timed

FEATURES = ["f1", "f2", "f3", "f4", "f5"]
TRAIN, NEW = cohort(60), cohort(40, seed=1)
SPATIAL = cohort(60, kernel=ct.Exponential(60, 0.1), classes=3)
LARGE = pd.concat([cohort(1, (n, n), seed=n).assign(subject=f"n{n}") for n in (30, 70)])
LARGE = LARGE.reset_index(drop=True)


def with_gaps(table: pd.DataFrame) -> pd.DataFrame:
    gone = np.random.default_rng(0).random((len(table), len(FEATURES))) < 0.05
    return table.assign(**table[FEATURES].mask(gone))


def with_far_targets(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(f1=table["f1"] + 30 * (np.arange(len(table)) % 25 == 3))


def one(**options: Any) -> ct.JointClassifier:
    return ct.JointClassifier(**{"method": "quadrature", "random_state": 0, **options})


def answers(model: Any, new: pd.DataFrame = NEW, **given: Any) -> np.ndarray:
    joint = model.predict_joint(new, **given)
    top = joint.configurations(top=2)["probability"]
    return np.r_[joint.probabilities.to_numpy().ravel(), joint.error, joint.any_positive("a"), top]


def fitted(train: pd.DataFrame = TRAIN, new: pd.DataFrame = NEW, **options: Any) -> np.ndarray:
    model = one(**options).fit(train, "label")
    return np.r_[answers(model, new), model.summary_["mean"] if len(model.summary_) else []]


def decided(model: Any) -> np.ndarray:
    joint, costs = model.predict_joint(NEW), {"alpha": 0.7, "positive": "a", "miss_all": 2}
    return np.r_[joint.decide(**costs) == "a", joint.value_of_verifying(**costs)]


def loaded(model: Any) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.nc"))
        return answers(ct.load(Path(folder, "model.nc")))


def held_out(model: Any, table: pd.DataFrame = TRAIN, cv: int | None = None) -> np.ndarray:
    result = ct.cross_validate(model, table, "label", cv)
    return np.r_[result.probabilities.to_numpy().ravel(), result.scores["log_loss"]]


def compared() -> np.ndarray:
    kernels = ("compound", "independent", "exponential(nugget=0.1)")
    table = ct.compare({kernel: one(kernel=kernel).fit(SPATIAL, "label") for kernel in kernels})
    return table.to_numpy(float).ravel()


def checked(kernel: str) -> np.ndarray:
    return ct.check(one(kernel=kernel), SPATIAL).to_frame()["p_value"].to_numpy()


def routes() -> dict[str, Callable[[], np.ndarray]]:
    paper, full = one().fit(TRAIN, "label"), one(method="nuts", collapse=False).fit(TRAIN, "label")
    stack = ct.AutoClassifier(random_state=0).fit(TRAIN, "label")
    paired = ct.simulate(np.eye(2, 5), np.eye(5), np.ones((40, 2), int), "independent", seed=0)
    spatial = partial(fitted, SPATIAL, SPATIAL.head(100))
    estimate = partial(fitted, method="empirical")
    known = NEW["label"].where(np.arange(len(NEW)) % 3 == 0)
    many, big = cohort(20_000, seed=2), cohort(3000, seed=3)

    def by_count(labels: tuple[str, ...]) -> float:
        return 1 + labels.count("a")

    def auto(train: pd.DataFrame, new: pd.DataFrame = NEW) -> np.ndarray:
        return answers(ct.AutoClassifier(random_state=0).fit(train, "label"), new)

    return {
        "quadrature": fitted,
        "quadrature, 3,000 subjects": partial(fitted, big),
        "predicting 20,000 subjects": lambda: paper.predict_proba(many).ravel(),
        "independent": partial(fitted, kernel="independent"),
        "empirical Bayes": estimate,
        "rho by class": partial(fitted, kernel="compound(per_class=True)"),
        "distance, quadrature": partial(spatial, kernel="exponential"),
        "distance by class and axis": partial(
            spatial, kernel="matern(per_class=True, anisotropic=True)", method="empirical"
        ),
        "shrunk": partial(fitted, covariance_prior="shrunk"),
        "decisions": partial(decided, paper),
        "NUTS": partial(fitted, method="nuts"),
        "NUTS, distance": partial(spatial, kernel="power", method="nuts", draws=300),
        "NUTS, full model": partial(fitted, method="nuts", collapse=False, draws=300),
        "NUTS, LKJ": partial(fitted, method="nuts", covariance_prior=ct.LKJ(), draws=200),
        "NUTS, effects": partial(fitted, method="nuts", effects="subject", draws=100, chains=2),
        "NUTS, missing values": partial(fitted, with_gaps(TRAIN), method="nuts", draws=100),
        "NUTS, counts": partial(fitted, method="nuts", label_prior="counts", draws=200),
        "from draws": lambda: (
            ct.predict_from_draws(full.idata_, full.cohort(TRAIN, "label"), NEW)
            .probabilities.to_numpy()
            .ravel()
        ),
        "effects": partial(estimate, effects="both"),
        "effects, distance": partial(estimate, effects="subject", kernel="exponential"),
        "heavy tails": partial(estimate, TRAIN, with_far_targets(NEW), tails="heavy"),
        "counts": partial(fitted, label_prior="counts"),
        "neighbours": partial(fitted, label_prior="neighbours"),
        "missing in training": partial(fitted, with_gaps(TRAIN)),
        "missing, imputed": partial(fitted, TRAIN.head(100), with_gaps(NEW)),
        "missing, at draws": partial(fitted, big.head(2000), with_gaps(NEW)),
        "sampled": partial(answers, paper, LARGE, effort=0.2),
        "sampled, distance": partial(estimate, TRAIN, LARGE.head(30), kernel="exponential"),
        "sampled, effects": partial(
            estimate, TRAIN, LARGE.head(30), effects="subject", tails="heavy", label_prior="counts"
        ),
        "stack": partial(auto, TRAIN),
        "stack, by design": partial(auto, paired),
        "stack, missing": partial(auto, with_gaps(TRAIN), with_gaps(NEW)),
        "stack, known labels": partial(answers, stack, known=known, prior={"a": 0.3}),
        "stack, far targets": partial(answers, stack, with_far_targets(NEW), prior=by_count),
        "stack, sampled": partial(answers, stack, with_far_targets(LARGE), effort=0.2),
        "stack, 20,000 subjects": lambda: stack.predict_proba(many).ravel(),
        "saved": partial(loaded, paper),
        "saved stack": partial(loaded, stack),
        "left out": partial(held_out, one()),
        "left out, 3,000 subjects": partial(held_out, one(), big),
        "left out, distance": partial(held_out, one(kernel="exponential(nugget=0.1)"), SPATIAL),
        "folds": partial(held_out, one(covariance_prior="shrunk"), cv=5),
        "folds, pipeline": partial(held_out, make_pipeline(ct.Reduce(screen=3), one()), cv=5),
        "compare": compared,
        "checks": lambda: np.r_[checked("compound"), checked("exponential")],
    }


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("words", nargs=-1)
@click.option("--seconds", "budget", default=2.0, help="Repeat each route for about this long.")
def main(file: Path, words: tuple[str, ...], budget: float) -> None:
    """Pin the routes in FILE (.npz), or compare with it; only those with any of the WORDS."""
    threadpool_limits(1)
    warnings.simplefilter("ignore", ct.CotargetWarning)
    found = {}
    for name, route in routes().items():
        if not words or any(word in name for word in words):
            first, values = timed(route)
            repeats = range(int(np.clip(budget / first, budget > 0, 50)))
            found[name] = np.r_[min([first, *(timed(route)[0] for _ in repeats)]), values]
    if not file.exists():
        np.savez(file, **found)
        return
    pinned = np.load(file)
    print_table(_difference(name, now, pinned[name]) for name, now in found.items())


def _difference(name: str, now: np.ndarray, before: np.ndarray) -> dict[str, str]:
    """Each array is the least time, then the results."""
    alike = np.array_equal(np.isnan(now), np.isnan(before))
    return {
        "route": name,
        "largest change": f"{np.nanmax(np.abs(now - before)[1:]) if alike else np.inf:.1g}",
        "time": seconds(now[0]),
        "over the pinned": f"{now[0] / before[0]:.2f}",
    }


if __name__ == "__main__":
    main()
