"""A fitted model scored on a labelled table from elsewhere."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ..data.cohort import Targets
from ..data.columns import PerRow, class_number, is_blank, number_classes, per_row
from ..data.encoding import Encoding
from ..data.errors import InputError
from ..estimators.classifiers import Estimator
from .assessment import Assessment, Costs, Predicted, Truth, check_reveal
from .candidates import Steps, labelled_rows, name_of, predict_every_row
from .folds import Units


def score_model(
    model: Any,
    X: pd.DataFrame,
    y: PerRow,
    *,
    groups: "PerRow | None" = None,
    positive: object = None,
    alpha: float | Sequence[float] | None = None,
    reveal: float | None = None,
    classes: Sequence[Hashable] | None = None,
    seed: int = 0,
) -> Assessment:
    """Score a fitted or loaded model, or Pipeline, on subjects that it was not fitted to.

    There are no baselines, for a model keeps none of its training rows.

    Parameters
    ----------
    X, y, groups, positive, alpha, reveal, seed
        As for `cross_validate`.
    classes
        The classes to keep. Without it, a label that the model does not know is refused.
    """
    steps = Steps.of(model)
    check_is_fitted(steps.model)
    check_reveal(reveal)
    known, subject = pd.Index(steps.model.classes_), steps.model.subject
    costs = Costs.read(known, positive, alpha)
    columns = Encoding(subject, ())
    if steps.front is None and isinstance(steps.model, Estimator):
        columns = steps.model.trained_.encoding
    if classes is None and is_blank(known).any():  # the model has a class called NA
        classes = list(per_row(X, y, "labels").dropna().unique())
    X, labels, given = labelled_rows(X, y, groups, subject, classes, lambda *_: columns)
    seen, truth = labels.notna().to_numpy(), np.full(len(X), -1)
    codes, found = number_classes(X[seen], labels[seen], classes)
    try:
        truth[seen] = np.array([class_number(known, name) for name in found])[codes]
    except InputError as error:
        raise InputError(
            f"A label is not among the model's. {error} Correct it, or list the classes to keep "
            "(classes=, --classes)."
        ) from None
    table = X if steps.front is None else steps.front.transform(X)
    targets = Targets.read(table, Encoding(subject, ()))
    units = Units.of(targets, given)
    of_row = units.of_subject[targets.subjects]
    return Assessment(
        Truth(X.index, known, truth, targets.subjects, of_row),
        {name_of(steps.model): Predicted.of([predict_every_row(steps.model, table)])},
        costs,
        {"Held out": f"an external table of {units.size} {units.name}s"},
        seed=seed,
    ).of_labelled(reveal)
