"""A fitted model on a table from elsewhere: its scores, how that differs, and recalibration."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ..data.cohort import PartialCohort, Targets
from ..data.columns import (
    Index,
    Names,
    PerRow,
    as_list,
    class_number,
    is_blank,
    number_classes,
    per_row,
)
from ..data.encoding import Encoding
from ..data.errors import InputError, held_warnings, warn
from ..data.frames import Table, as_table
from ..estimators.base import Estimator
from ..estimators.inputs import is_array
from ..estimators.trained import Trained
from ..estimators.uncertainty import USUAL_REFITS, half_sample
from ..extensions.composition import composition_by_design
from ..extensions.recalibration import Recalibration
from .assessment import (
    ALONE,
    CLASS_RATES,
    Assessment,
    check_reveal,
    earlier_only_fact,
    simplest_baselines,
)
from .candidates import Given, Rows, Steps, labelled_rows, name_of, predict_every_row, transformed
from .columns import Reading, read_subgroups
from .folds import Units
from .predicted import Costs, Predicted, Truth

FEWEST_TO_RECALIBRATE = 10  # subjects


def score_model(
    model: Any,
    X: Table,
    y: PerRow,
    *,
    groups: PerRow | None = None,
    positive: object = None,
    alpha: float | Sequence[float] | None = None,
    subgroups: Names = None,
    against: Names = None,
    earlier_only: PerRow | None = None,
    reveal: float | None = None,
    classes: Sequence[Hashable] | None = None,
    seed: int = 0,
) -> Assessment:
    """Score a fitted or loaded model, a Pipeline, or a dict of them, on other subjects.

    A model keeps no rows to fit baselines to, so they are its class rates and itself without ties.

    Parameters
    ----------
    X, y, groups, positive, alpha, subgroups, earlier_only, reveal, seed
        As for `cross_validate`.
    against
        Columns, as for `cross_validate`.
    classes
        The classes to keep. Without it, a label that the model does not know is refused.
    """
    given = model if isinstance(model, Mapping) else {name_of(Steps.of(model).model): model}
    models = {str(name): Steps.of(each) for name, each in given.items()}
    check_reveal(reveal)
    if not models or not all(isinstance(text, str) for text in as_list(against)):
        raise InputError(
            "Give at least one model, and only the names of columns to set it against."
        )
    for steps in models.values() if is_array(X) else ():
        if steps.front is None and isinstance(steps.model, Estimator):
            check_is_fitted(steps.model)
            steps.model._new_columns(X)  # refuses an array that is unlike that of its fit
    X, groups, adapted = Given.read(next(iter(models.values())), X, y, groups)
    models = {name: adapted(steps) for name, steps in models.items()}
    first = next(iter(models.values()))
    rows, cohort = _labelled(first, X, y, groups, classes)
    table, costs = X[rows.kept], Costs.read(cohort.classes, positive, alpha)
    times = None if earlier_only is None else per_row(X, earlier_only, "times")[rows.kept]
    units = Units.of(cohort, rows.groups)
    groupings = read_subgroups(table, subgroups, rows.groups if units.are_few else None)
    readings = {
        t: Reading.of(table, t, cohort.classes, costs, cohort.labels >= 0) for t in as_list(against)
    }
    predicted, source = {}, "an external table"
    for name, steps in models.items():
        if not _classes(steps).equals(cohort.classes) or steps.model.subject != first.model.subject:
            raise InputError(
                f"{name!r} has other classes, or another column of subjects, than the first model."
            )
        own = table if steps.front is None else transformed(steps.front.transform(rows.X), rows.X)
        predicted[name] = Predicted.of([predict_every_row(steps.model, own, times)])
        if isinstance(steps.model, Estimator) and (
            seen := _seen_as(steps.model.trained_, own, cohort)
        ):
            source = seen
            warn(
                f"For {name}, this is {seen}. Such scores flatter a model, and are no validation. "
                "Cross-validate, or score other subjects."
            )
    truth = Truth.of(cohort, units, groupings)
    facts = {
        "Held out": f"{source} of {units.size} {units.name}s",
        "Intervals": f"resample {units.resampling}",
    }
    if source != "an external table":
        facts["Held out"] = f"nothing: this is {source}"
    if times is not None:
        truth = replace(truth, is_whole=~truth.is_whole)
    rates = first.model.trained_.predictor[1] if isinstance(first.model, Estimator) else None
    return Assessment(
        truth,
        predicted,
        costs,
        facts | earlier_only_fact(times),
        partial(simplest_baselines, predicted, truth, rates, alone=True),
        seed,
        against={name: [name + ALONE, CLASS_RATES] for name in predicted},
        readings=readings,
    ).of_labelled(reveal)


def feature_shift(model: Estimator, X: Table) -> pd.DataFrame:
    """How a table's columns differ from those that the model was fitted to, the most first.

    `shift` is the difference of the means in training standard deviations, from `lower` to `upper`
    (95%). A column has `shifted` if that is at least 0.2, and clearly more than chance.

    Parameters
    ----------
    model, X
        A fitted or loaded estimator, and a table for it. No labels are needed.
    """
    trained = _trained(model)
    if trained.moments is None:
        raise InputError(
            "A model of cotarget 0.1.0 knows nothing of its table's columns. Fit it again."
        )
    table = model._new_table(as_table(X), None)
    return trained.moments.shifts(Targets.read(table, trained.encoding), trained.n_subjects)


def recalibrate(
    model: Estimator, X: Table, y: PerRow, *, classes: Sequence[Hashable] | None = None
) -> Estimator:
    """A copy of the model, with its probabilities recalibrated and tied on another site's labels.

    It has `recalibration_`: the slope, and each class's intercept against the first.

    Parameters
    ----------
    model
        A fitted or loaded estimator. Any earlier recalibration is replaced.
    X, y, classes
        As for `score_model`.
    """
    trained = replace(_trained(model), recalibration=None)
    table = model._new_table(as_table(X, y), None)
    rows, labelled = _labelled(Steps.of(model), table, y, None, classes)
    cohort, seen = _read_for(trained, rows.X, labelled), labelled.labelled
    if cohort.fingerprint == trained.halves.fingerprint:
        raise InputError("This is the model's training table. Recalibrate it on other subjects.")
    if seen.n_subjects < FEWEST_TO_RECALIBRATE or not seen.class_counts.all():
        counts = ", ".join(
            f"{n} of {str(c)!r}" for c, n in zip(seen.classes, seen.class_counts, strict=True)
        )
        raise InputError(
            f"Recalibrating takes labels of every class, from {FEWEST_TO_RECALIBRATE} subjects or "
            f"more. Here {seen.n_subjects} subjects have {counts}."
        )
    before = (
        replace(trained, moments=None, takes_every_row=True)
        .predict(rows.X)
        .probabilities.to_numpy()
    )
    halves = [half_sample(cohort, trained.seed, number) for number in range(USUAL_REFITS)]
    design = None if getattr(model, "same_design", False) else composition_by_design(seen)
    found = Recalibration.fit(cohort, before, halves, design, trained.seed)
    return copy(model)._keep(replace(trained, recalibration=found), model.summary_)


def _trained(model: Estimator) -> Trained:
    if not isinstance(model, Estimator):
        raise InputError(f"Expected one of cotarget's estimators, not a {type(model).__name__}.")
    check_is_fitted(model)
    return model.trained_


def _classes(steps: Steps) -> Index:
    check_is_fitted(steps.model)
    model = steps.model
    return model.trained_.classes if isinstance(model, Estimator) else pd.Index(model.classes_)


def _labelled(
    steps: Steps,
    X: pd.DataFrame,
    y: PerRow,
    groups: PerRow | None,
    classes: Sequence[Hashable] | None,
) -> tuple[Rows, PartialCohort]:
    """The table's targets, and their subjects and labels in the model's terms."""
    known, bare = _classes(steps), Encoding(steps.model.subject, ())
    trained = steps.model.trained_ if isinstance(steps.model, Estimator) else None
    columns = trained.encoding if trained and steps.front is None else bare
    if classes is None and is_blank(known).any():  # the model has a class called NA
        classes = list(per_row(X, y, "labels").dropna().unique())
    rows = labelled_rows(X, y, groups, bare.subject, classes, lambda *_: columns)
    seen, labels = rows.labels.notna().to_numpy(), np.full(len(rows.X), -1)
    codes, found = number_classes(rows.X[seen], rows.labels[seen], classes)
    try:
        labels[seen] = np.array([class_number(known, name) for name in found])[codes]
    except InputError as error:
        raise InputError(
            f"A label is not among the model's. {error} Correct it, or list the classes to keep "
            "(classes=, --classes)."
        ) from None
    targets, is_ordered = vars(Targets.read(rows.X, bare)), bool(trained and trained.is_ordered)
    return rows, PartialCohort(**targets, classes=known, labels=labels, is_ordered=is_ordered)


def _read_for(trained: Trained, table: pd.DataFrame, labelled: PartialCohort) -> PartialCohort:
    with held_warnings():  # predicting tells of the same
        return replace(labelled, **vars(Targets.read(table, trained.encoding)))


def _seen_as(trained: Trained, table: pd.DataFrame, labelled: PartialCohort) -> str:
    """What the table is to the model, if it has met it. A part of one cannot be told."""
    fingerprint, seen = _read_for(trained, table, labelled).fingerprint, labelled.labelled
    if trained.recalibration and fingerprint == trained.recalibration.fingerprint:
        return "the table that the model was recalibrated on"
    if fingerprint == trained.halves.fingerprint:
        return "the table that the model was fitted to"
    counts = [labelled.n_subjects, *seen.class_counts]
    # Equal numbers in every class come from a design, and not only from the same table.
    if counts == [trained.n_subjects, *trained.class_counts] and np.ptp(seen.class_counts):
        return "probably the table that the model was fitted to, as its counts are the same"
    return ""
