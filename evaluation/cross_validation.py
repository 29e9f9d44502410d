"""How well models classify subjects that they were not fitted to, beside the usual classifiers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.checks import tell_outlying_cells
from ..data.columns import Names, PerRow, Series, per_row
from ..data.errors import InputError, held_warnings, listing, progress, warn
from ..data.frames import Table
from ..data.histories import read_times
from ..estimators.specification import METHODS
from ..extensions.blank_labels import tell_blank_labels
from ..models.kernels import Kernel
from .assessment import (
    ALONE,
    CLASS_RATES,
    Assessment,
    Thresholds,
    check_reveal,
    earlier_only_fact,
    simplest_baselines,
)
from .baselines import MERGED_FOLDS, MOST_LOGISTIC_FOLDS, lda, logistic, qda, refitted
from .candidates import Candidate, Given, Steps, variants
from .columns import Reading, read_subgroups, split_cut
from .folds import Folds, Units
from .held_out import Baseline, Trial
from .predicted import Costs, Predicted

BASELINES = ("alone", "BDA", "LDA", "QDA", "logistic", "rates")
SIMPLEST = ("alone", "rates")

BY_TARGET: dict[str, Baseline] = {
    "LDA": lda,
    "QDA": qda,
    "logistic": logistic,
    "glm": partial(logistic, ridge=0),
}

# What cv="auto" does where leaving out each subject would take long.
SAMPLED_FOLDS = 5
MOST_REFITS = 50
REFITTED_FOLDS = 10

INNER_FOLDS = 4


def cross_validate(
    model: Any,
    X: Table,
    y: PerRow,
    cv: Any = None,
    *,
    groups: PerRow | None = None,
    positive: object = None,
    alpha: float | Sequence[float] | None = None,
    wanted_sensitivity: float | None = None,
    subgroups: Names = None,
    against: Any = None,
    earlier_only: PerRow | None = None,
    reveal: float | None = None,
    kernels: Sequence[Kernel | str] | str | None = None,
    methods: Sequence[str] | str | None = None,
    screen: int | None = None,
    pca: int | None = None,
    baselines: Sequence[str] = BASELINES,
    skip_failures: bool = False,
    n_jobs: int | None = None,
    seed: int = 0,
) -> Assessment:
    """Predict every subject from a fit to which it contributed nothing.

    Parameters
    ----------
    model
        Any of the three estimators, a Pipeline that ends in one, or a dict of these
        by name. It is not changed. Quadrature stands in for NUTS where it applies, as the posterior
        is the same; with effects, heavy tails or missing values, the fast estimate does.
    X, y
        As for `fit`. Targets without a label take part, and are not scored.
    cv
        None leaves out one subject (or group) at a time. Else a number of folds, a scikit-learn
        group splitter, or "auto": as None, but 5 folds under NUTS or for a stack, and 10 in place
        of more than 50 refits.
    groups
        A column, or values: a coarser unit to hold out and resample, such as the patient. Of a few
        large groups, such as sites, subjects are resampled within each, and each is a subgroup.
        Beside an array, they are the subjects themselves.
    positive, alpha
        The class or classes to detect, and costs of a miss; by default 0.2, 0.5 and 0.8.
    wanted_sensitivity
        Also decide by the threshold with this sensitivity. Each fold chooses its own, by
        cross-validating its training subjects, which takes four times as long again.
    subgroups
        Columns by which to give the results.
    against
        What else to compare with, or a list: any of scikit-learn's classifiers; or a column of
        probabilities, classes or ratings, the last perhaps with a cut, as in "pirads>=4". Such a
        column is no feature of a model that does not name it.
    earlier_only
        A column of times: each target is classified without its subject's later ones.
    reveal
        What a biopsy is worth: the models are told this share of each held-out subject's labels or,
        from 1 up, so many of them, and the rest are scored. Each is set against itself without.
    kernels, methods
        Try each of these, in the same folds. `kernels="paper"` is the paper's three. A method is
        "auto" (the fastest of the next three that applies), "quadrature", "nuts" or "empirical".
    screen, pca
        Reduce the features to so many within each fold; see `Reduce`.
    baselines
        Of "alone" (each model without its ties), "rates" (the table's class rates), "BDA", "LDA",
        "QDA", "logistic" and "glm" (logistic without a penalty). The last five get the first
        model's columns, but BDA takes no probabilities, and covariates only beside a
        `JointClassifier` that has them. A model with other columns gets its own, as "LDA [name]".
    skip_failures
        Whether a model that cannot be fitted is left out with a warning, while any other can be.
    n_jobs, seed
        Workers for refitted folds, and the seed of the intervals.
    """
    tried = variants(model, kernels, methods)
    check_reveal(reveal)
    if unknown := [name for name in baselines if name not in (*BASELINES, *BY_TARGET)]:
        known = dict.fromkeys([*BASELINES, *BY_TARGET])
        raise InputError(f"There is no baseline {listing(unknown)}. They are {listing(known, 9)}.")
    columns, own = read_against(against)
    X, groups, adapted = Given.read(next(iter(tried.values()))[0], X, y, groups)
    tried = {name: (adapted(steps), method) for name, (steps, method) in tried.items()}
    table, tried = X, without_readings(tried, X, against)
    groups, times = (
        None if values is None else per_row(table, values, what)
        for values, what in ((groups, "groups"), (earlier_only, "times"))
    )
    X, labels, given, kept = next(iter(tried.values()))[0].labelled_rows(X, y, groups)
    table, times = table[kept], None if times is None else times[kept]
    if times is not None:
        read_times(times)  # so that a wrong cell is refused before any work

    def candidate(name: str) -> Candidate:
        steps, method = tried[name]
        return Candidate.of(steps.reduced(X, labels, screen, pca), X, labels, method)

    candidates = _of_each(candidate, tried, skip_failures=skip_failures)
    first = _first_of_alike(candidates, len(X))
    costs = Costs.read(first.cohort.classes, positive, alpha, wanted_sensitivity)
    units = Units.of(first.cohort, given)
    groupings = read_subgroups(table, subgroups, given if units.are_few else None)
    readings = {
        text: Reading.of(table, text, first.cohort.classes, costs, first.cohort.labels >= 0)
        for text in columns
    }
    if isinstance(cv, str) and cv == "auto":
        cv = _affordable_folds(list(candidates.values()), units, refits=times is not None)
    if (
        cv is None
        and units.size > MOST_REFITS
        and any(c.method is None for c in candidates.values())
    ):
        warn(f"Leaving out each {units.name} takes {units.size} fits. cv=5 takes five.")
    first.cohort.tell_missing(
        "The models allow for them; LDA, QDA and logistic regression get each feature's mean."
    )
    # Once for each choice of columns. A `Reduce` has named those of the table itself.
    direct = (each.cohort.labelled for each in candidates.values() if each.steps.front is None)
    for cohort in {tuple(each.encoding.titles): each for each in direct}.values():
        tell_outlying_cells(cohort.features, cohort.labels, cohort.encoding, cohort.index)
    tell_blank_labels(first.cohort)
    trial = Trial(
        X, labels, first.cohort, Folds.read(cv, units, first.cohort, X, labels), n_jobs, times
    )
    predicted = _of_each(
        lambda name: trial.predict(candidates[name]),
        progress(candidates, "Models"),
        skip_failures=skip_failures,
    )
    candidates = {name: candidates[name] for name in predicted}
    wanted = {
        name: BY_TARGET.get(name) for name in baselines if name not in (*predicted, *SIMPLEST)
    } | own
    suffixes = _suffixes(candidates)
    peers: dict[str, Candidate] = {}
    for name, suffix in suffixes.items():
        # BDA is to have the slopes of any model that it meets.
        if suffix not in peers or candidates[name].cohort.n_slopes > peers[suffix].cohort.n_slopes:
            peers[suffix] = candidates[name]
    inner: list[Thresholds] = []
    if wanted_sensitivity is not None:
        same = {"positive": positive, "against": against, "reveal": reveal, "seed": seed}
        same |= {"kernels": kernels, "methods": methods, "screen": screen, "pca": pca}
        same |= {
            "model": _adapted(model, adapted),
            "baselines": baselines,
            "skip_failures": skip_failures,
        }
        by_row = {"y": labels, "groups": None if units.are_few else given, "earlier_only": times}
        inner = trial.in_each_split(
            partial(_inner_thresholds, wanted_sensitivity, table, by_row, same, trial)
        )
    truth, rows = trial.truth(groupings)
    rates = first.cohort.labelled.class_rates if "rates" in baselines else None
    simplest = partial(simplest_baselines, predicted, truth, rates, alone="alone" in baselines)
    return Assessment(
        truth,
        predicted,
        costs,
        _facts(trial, candidates, peers, list(wanted)),
        partial(_baselines, trial, peers, wanted, simplest),
        seed,
        against={
            name: [*(each + suffix for each in wanted), name + ALONE, CLASS_RATES]
            for name, suffix in suffixes.items()
        },
        readings={name: each.only(rows) for name, each in readings.items()},
        inner_thresholds=inner,
        refit=partial(_refit, trial, candidates, predicted, seed),
    ).of_labelled(reveal)


def _adapted(model: Any, adapted: Callable[[Steps], Steps]) -> Any:
    if isinstance(model, Mapping):
        return {name: _adapted(each, adapted) for name, each in model.items()}
    return adapted(Steps.of(model)).estimator


def without_readings(
    tried: Mapping[str, tuple[Steps, str | None]], X: pd.DataFrame, against: Any
) -> dict[str, tuple[Steps, str | None]]:
    """A reader's column would otherwise be a feature of the very model that it is set against."""
    columns = [split_cut(X, text)[0] for text in read_against(against)[0]]
    return {name: (steps.excluding(columns), method) for name, (steps, method) in tried.items()}


def read_against(against: Any) -> tuple[list[str], dict[str, Baseline]]:
    """The columns, and the classifiers by name."""
    given = [] if against is None else against if isinstance(against, list | tuple) else [against]
    own: dict[str, Baseline] = {}
    for each in (each for each in given if not isinstance(each, str)):
        if not hasattr(each, "predict_proba") or hasattr(each, "predict_joint"):
            raise InputError(
                "against takes the names of columns, and scikit-learn's classifiers that give "
                f"probabilities, not a {type(each).__name__}. Give models as a dict by name."
            )
        name = type(each[-1] if hasattr(each, "steps") else each).__name__
        own[f"{name} {len(own) + 1}" if name in own else name] = partial(refitted, each)
    return [each for each in given if isinstance(each, str)], own


def _inner_thresholds(
    sensitivity: float,
    table: pd.DataFrame,
    by_row: Mapping[str, Series | None],
    options: Mapping[str, Any],
    trial: Trial,
    rows: Array,
) -> Thresholds:
    """From these training rows alone."""
    own: dict[str, Any] = {k: v if v is None else v.iloc[rows] for k, v in by_row.items()}
    n_units = (
        len(np.unique(trial.cohort.subjects[rows]))
        if own["groups"] is None
        else own["groups"].nunique()
    )
    with held_warnings(in_fold=True):  # the outer folds have said the same
        result = cross_validate(X=table.iloc[rows], cv=min(INNER_FOLDS, n_units), **own, **options)
        return result.thresholds_for(sensitivity)


def _refit(
    trial: Trial,
    candidates: Mapping[str, Candidate],
    predicted: Mapping[str, Predicted],
    seed: int,
    name: str,
    share: float,
) -> tuple[int, Predicted]:
    return trial.refit(candidates[name], predicted[name], share, seed)


def _of_each[Result](
    work: Callable[[str], Result], names: Iterable[str], *, skip_failures: bool
) -> dict[str, Result]:
    done, failures = {}, {}
    for name in names:
        try:
            done[name] = work(name)
        except InputError as error:
            if not skip_failures:
                raise
            failures[name] = error
    for name, failure in failures.items():
        if not done:
            raise failure
        warn(f"{name} could not be cross-validated. {failure}")
    return done


def _suffixes(candidates: Mapping[str, Candidate]) -> dict[str, str]:
    """For each model, what follows the names of the baselines that have its features."""
    suffixes: dict[str, str] = {}
    for name, each in candidates.items():
        alike = (suffixes[other] for other in suffixes if each.has_features_of(candidates[other]))
        suffixes[name] = next(alike, f" [{name}]" if suffixes else "")
    return suffixes


def _first_of_alike(candidates: Mapping[str, Candidate], n_rows: int) -> Candidate:
    first = next(iter(candidates.values()))
    for name, each in candidates.items():
        cohort = each.cohort
        own, usual = ([each.subjects, each.labels] for each in (cohort, first.cohort))
        if len(cohort.index) != n_rows or not np.array_equal(own, usual):
            raise InputError(
                f"{name!r} has other rows, subjects or classes than the first model. "
                "Give all models the same subject= and classes=."
            )
    return first


def _affordable_folds(candidates: Sequence[Candidate], units: Units, *, refits: bool) -> int | None:
    if any(each.refits and each.method in ("nuts", None) for each in candidates):
        return min(SAMPLED_FOLDS, units.size)
    refits |= units.name != "subject" or any(each.refits for each in candidates)
    return REFITTED_FOLDS if refits and units.size > MOST_REFITS else None


def _facts(
    trial: Trial,
    candidates: Mapping[str, Candidate],
    peers: Mapping[str, Candidate],
    baselines: Sequence[str],
) -> dict[str, str]:
    folds = str(trial.folds)
    merged = trial.takes_all_folds_at_once(peers[""]) and len(trial.folds) > MOST_LOGISTIC_FOLDS
    if merged and {"logistic", "glm"} & set(baselines):
        folds += f" (logistic regression: {MERGED_FOLDS} folds)"
    methods = dict.fromkeys(METHODS[c.method].title for c in candidates.values() if c.method)
    facts = {}
    for suffix, like in peers.items():
        features = ", ".join(like.cohort.encoding.titles)
        if like.steps.front is not None:
            features = f"made anew in each fold; all rows together would give {features}"
        facts[f"Features{suffix}"] = features
        if names := [each.name for each in like.cohort.encoding.covariates]:
            is_without = "BDA" in baselines and not like.cohort.n_slopes
            facts[f"Covariates{suffix}"] = ", ".join(names) + " (not for BDA)" * is_without
        if names := [column for _, column in like.cohort.encoding.probabilities]:
            facts[f"Probabilities{suffix}"] = ", ".join(names)
    method = " and ".join(methods)
    if method and (others := [name for name, each in candidates.items() if each.method is None]):
        method += f" (not for {', '.join(others)})"
    facts |= earlier_only_fact(trial.times)
    return facts | {
        "Held out": folds,
        "Method": method,
        "Intervals": f"resample {trial.folds.units.resampling}",
    }


def _baselines(
    trial: Trial,
    peers: Mapping[str, Candidate],
    names: Mapping[str, Baseline | None],
    simplest: Callable[[], dict[str, Predicted]],
) -> dict[str, Predicted]:
    found = {}
    for (suffix, like), name in progress(list(product(peers.items(), names)), "Baselines"):
        try:
            if (baseline := names[name]) is not None:
                found[name + suffix] = trial.predict_baseline(baseline, like)
            elif like.cohort.n_features:
                steps = replace(like.steps, model=like.steps.independent)
                found[name + suffix] = trial.predict(Candidate(steps, like.cohort, "quadrature"))
        except InputError as error:
            warn(f"{name}{suffix} is left out. {error}")
    return found | simplest()
