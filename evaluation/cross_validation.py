"""How well models classify subjects that they were not fitted to, beside the usual classifiers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ..data.checks import tell_outlying_cells
from ..data.columns import PerRow
from ..data.errors import InputError, listing, progress, warn
from ..estimators.specification import METHODS
from ..extensions.blank_labels import tell_blank_labels
from ..models.kernels import Kernel
from .assessment import Assessment, Costs, Predicted, check_reveal
from .baselines import MERGED_FOLDS, MOST_LOGISTIC_FOLDS, lda, logistic, qda
from .candidates import Candidate, variants
from .folds import Folds, Units
from .held_out import Baseline, Trial

BASELINES = ("BDA", "LDA", "QDA", "logistic")
Result = TypeVar("Result")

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


def cross_validate(
    model: Any,
    X: pd.DataFrame,
    y: PerRow,
    cv: Any = None,
    *,
    groups: "PerRow | None" = None,
    positive: object = None,
    alpha: float | Sequence[float] | None = None,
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
        A column, or values: a coarser unit to hold out and resample, such as the patient.
    positive, alpha
        The class to detect, and costs of missing it; by default the paper's 0.2, 0.5 and 0.8.
    reveal
        What a biopsy is worth: the models are told this share of each held-out subject's labels or,
        from 1 up, so many of them, and the rest are scored. Each is set against itself without.
    kernels, methods
        Try each of these, in the same folds. `kernels="paper"` is the paper's three. A method is
        "auto" (the fastest of the next three that applies), "quadrature", "nuts" or "empirical".
    screen, pca
        Reduce the features to so many within each fold; see `Reduce`.
    baselines
        Of "BDA", "LDA", "QDA", "logistic" and "glm" (logistic without a penalty). They get the
        first model's columns, but BDA takes no probabilities, and covariates only beside a
        `JointClassifier` that has them. A model with other columns gets its own, as "LDA [name]".
    skip_failures
        Whether a model that cannot be fitted is left out with a warning, while any other can be.
    n_jobs, seed
        Workers for refitted folds, and the seed of the intervals.
    """
    tried = variants(model, kernels, methods)
    check_reveal(reveal)
    if unknown := [name for name in baselines if name not in ("BDA", *BY_TARGET)]:
        raise InputError(
            f"There is no baseline {listing(unknown)}. They are {listing(['BDA', *BY_TARGET])}."
        )
    X, labels, given = next(iter(tried.values()))[0].labelled_rows(X, y, groups)

    def candidate(name: str) -> Candidate:
        steps, method = tried[name]
        if screen is not None or pca is not None:
            steps = steps.reduced(X, labels, screen=screen, pca=pca)
        return Candidate.of(steps, X, labels, method)

    candidates = _of_each(candidate, tried, skip_failures=skip_failures)
    first = _first_of_alike(candidates, len(X))
    costs = Costs.read(first.cohort.classes, positive, alpha)
    units = Units.of(first.cohort, given)
    if isinstance(cv, str) and cv == "auto":
        cv = _affordable_folds(list(candidates.values()), units)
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
    trial = Trial(X, labels, first.cohort, Folds.read(cv, units, first.cohort, X, labels), n_jobs)
    predicted = _of_each(
        lambda name: trial.predict(candidates[name]),
        progress(candidates, "Models"),
        skip_failures=skip_failures,
    )
    candidates = {name: candidates[name] for name in predicted}
    wanted = [name for name in baselines if name not in predicted]
    suffixes = _suffixes(candidates)
    peers: dict[str, Candidate] = {}
    for name, suffix in suffixes.items():
        if suffix not in peers or candidates[name].cohort.n_slopes > peers[suffix].cohort.n_slopes:
            peers[suffix] = candidates[
                name
            ]  # so that BDA has the slopes of any model that it meets
    facts = _facts(trial, candidates, peers, wanted)
    later = partial(_baselines, trial, peers, wanted)
    against = {name: [each + suffix for each in wanted] for name, suffix in suffixes.items()}
    return Assessment(trial.truth, predicted, costs, facts, later, seed, against).of_labelled(
        reveal
    )


def _of_each(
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


def _affordable_folds(candidates: Sequence[Candidate], units: Units) -> int | None:
    if any(each.refits and each.method in ("nuts", None) for each in candidates):
        return min(SAMPLED_FOLDS, units.size)
    refits = units.name != "subject" or any(each.refits for each in candidates)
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
    return facts | {"Held out": folds, "Method": method}


def _baselines(
    trial: Trial, peers: Mapping[str, Candidate], names: Sequence[str]
) -> dict[str, Predicted]:
    found = {}
    for (suffix, like), name in progress(list(product(peers.items(), names)), "Baselines"):
        try:
            if name == "BDA" and like.cohort.n_features:
                steps = replace(like.steps, model=like.steps.independent)
                found[name + suffix] = trial.predict(Candidate(steps, like.cohort, "quadrature"))
            elif name != "BDA":
                found[name + suffix] = trial.predict_baseline(BY_TARGET[name], like)
        except InputError as error:
            warn(f"{name}{suffix} is left out. {error}")
    return found
