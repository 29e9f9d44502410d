"""How time and memory grow with subjects, features, classes and targets. All simulated."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cotarget as ct

from .timing import Row, cohort, seconds, timed

BY_DISTANCE = ct.Exponential(30, 0.2)

CASES: dict[str, dict[str, Any]] = {
    "1,000 subjects": {"subjects": 1000},
    "10,000 subjects": {"subjects": 10_000},
    "100,000 subjects": {"subjects": 100_000},
    "1,000 subjects, 50 features": {"subjects": 1000, "features": 50},
    "1,000 subjects of 1 to 3 targets": {"subjects": 1000, "sizes": (1, 3)},
    "the same in 12 classes": {"subjects": 1000, "sizes": (1, 3), "classes": 12},
    "4 subjects of 50 targets": {"subjects": 4, "sizes": (50, 50)},
    "4 subjects of 500 targets": {"subjects": 4, "sizes": (500, 500)},
    "4 subjects of 50, exponential": {"subjects": 4, "sizes": (50, 50), "kernel": BY_DISTANCE},
    "4 subjects of 500, exponential": {"subjects": 4, "sizes": (500, 500), "kernel": BY_DISTANCE},
}
OF_THE_STACK: dict[str, dict[str, Any]] = {
    "300 subjects": {"subjects": 300},
    "3,000 subjects": {"subjects": 3000},
    "30,000 subjects": {"subjects": 30_000},
    "300 subjects, 50 features": {"subjects": 300, "features": 50},
    "300 subjects, 500 features": {"subjects": 300, "features": 500},
    "3 subjects of 5,000 targets": {"subjects": 3, "sizes": (5000, 5000)},
}


def measure() -> Iterator[Row]:
    small = cohort(16)
    for kernel in ("compound", "exponential"):  # compile first
        ct.JointClassifier(kernel=kernel).fit(small, "label")
    for name, case in CASES.items():
        yield {"table": name} | _measure(case)


def of_the_stack() -> Iterator[Row]:
    ct.AutoClassifier().fit(cohort(16), "label")  # compile first
    for name, case in OF_THE_STACK.items():
        table, new, model = (
            cohort(**case),
            cohort(**case, seed=1),
            ct.AutoClassifier(random_state=0),
        )
        yield {
            "table": name,
            "fit": _cost(partial(model.fit, table, "label")),
            "predict as many": _cost(partial(model.predict_proba, new)),
        }


def _measure(case: dict[str, Any]) -> Row:
    table, new, large = cohort(**case), cohort(**case, seed=1), case["subjects"] < 100
    by_distance = {"kernel": "exponential", "method": "empirical"} if "kernel" in case else {}
    model = ct.JointClassifier(**by_distance, random_state=0)

    def idata() -> object:
        vars(model.record_).pop("idata", None)
        return model.idata_

    row = {
        "fit": _cost(partial(model.fit, table, "label")),
        "`idata_`": _cost(idata),
        "predict as many": "" if large else _cost(partial(model.predict_proba, new)),
    }
    validate = partial(ct.cross_validate, model, table, "label")
    return row | {"leave one out": "" if large else _cost(lambda: validate().probabilities)}


def _cost(work: Callable[[], object]) -> str:
    elapsed = seconds(timed(work)[0])
    tracemalloc.start()  # in a second run, since tracing slows it
    work()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return f"{elapsed}, {peak:,.0f} MB"
