"""One subject's predictions, coordinates and labels, gathered for its figure."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cotarget.data.arrays import Array
from cotarget.data.columns import (
    Index,
    Names,
    PerRow,
    Series,
    class_number,
    numbers,
    per_row,
    select,
)
from cotarget.data.encoding import default_axes
from cotarget.data.errors import InputError, listing
from cotarget.data.frames import as_table
from cotarget.evaluation.assessment import Assessment
from cotarget.inference.decisions import Loss
from cotarget.inference.prediction import JointPrediction


@dataclass(frozen=True)
class Case:
    """Classes are numbers, and arrays have a row for each of the subject's targets."""

    joint: JointPrediction
    subject: object
    own: Array  # which of the prediction's rows are the subject's

    @staticmethod
    def among(joints: list[JointPrediction], subject: object) -> Case:
        for joint in joints:
            ids = joint.subjects
            own = np.asarray(
                joint.is_target & ((ids == subject) | (ids.astype(str) == str(subject)))
            )
            if own.any():
                return Case(joint, subject, own)
        known = pd.concat([joint.subjects for joint in joints]).unique()
        raise InputError(f"There is no subject {str(subject)!r}. The ids are {listing(known)}.")

    @property
    def classes(self) -> Index:
        return self.joint.classes

    @property
    def probabilities(self) -> Array:
        return self.joint.probabilities.to_numpy()[self.own]

    def decide(self, probabilities: Array, alpha: float | None, positive: object) -> Array:
        return Loss.read(self.classes, alpha, positive).best_by_target(probabilities)

    def configurations(self, top: int) -> tuple[list[Array], Array]:
        found = self.joint.configurations(self.subject, top)
        return [self._numbered(labels) for labels in found["labels"]], found[
            "probability"
        ].to_numpy()

    def others(self, given: JointPrediction | pd.DataFrame) -> Array:
        """Another classifier's probabilities for the same targets."""
        table = given.probabilities if isinstance(given, JointPrediction) else given
        if not isinstance(table, pd.DataFrame) or set(table.columns) != set(self.classes):
            raise InputError(
                "independent must be a JointPrediction, or a DataFrame of probabilities with a "
                f"column for each of {listing(self.classes)}."
            )
        return self._rows(table, "independent").reindex(columns=self.classes).to_numpy()

    def labels(self, X: pd.DataFrame | None, y: PerRow) -> Array:
        if isinstance(y, str) and X is None:
            raise InputError(f"The labels are named as a column, {y!r}, so give the table X too.")
        given = y if isinstance(y, pd.Series) else per_row(self._table(X), y, "labels")
        return self._numbered(self._rows(given, "y"))

    def coordinates(self, X: pd.DataFrame | None, names: Names) -> pd.DataFrame:
        """By default those of x, y and z that the table has, which may be none."""
        table = self._table(X)
        columns = [str(name) for name in table.columns]
        usual = [] if X is None else default_axes(columns)
        axes = select(columns, usual if names is None else names, "a coordinate")
        if len(axes) > 3:
            raise InputError(f"Coordinates have 1 to 3 columns, not {len(axes)}: {listing(axes)}.")
        rows, ids = self._rows(table, "X"), self.joint.subjects[self.own]
        if ids.name in rows and (rows[ids.name].to_numpy() != ids.to_numpy()).any():
            raise InputError("X is not the table that was predicted: its subjects are others.")
        return pd.DataFrame(numbers(rows, axes), columns=list(axes))

    def _table(self, X: pd.DataFrame | None) -> pd.DataFrame:
        if X is None:
            return pd.DataFrame(index=self.joint.probabilities.index)
        return as_table(X, self.joint.subjects)

    def _numbered(self, labels: Series | tuple[object, ...]) -> Array:
        return np.array([class_number(self.classes, label) for label in labels])

    def _rows[Rows: (pd.DataFrame, pd.Series[Any])](self, table: Rows, what: str) -> Rows:
        index = self.joint.probabilities.index
        if table.index.equals(index):
            return table[self.own]
        if not table.index.is_unique or not index[self.own].isin(table.index).all():
            raise InputError(
                f"The rows of subject {str(self.subject)!r} cannot be found in {what} by their "
                "index. Give the table that was predicted, with an index that does not repeat."
            )
        return table.loc[index[self.own]]


def held_out(result: Assessment, model: str | None, subject: object) -> tuple[Case, Array]:
    """A subject in its first fold, and where that fold's rows lie among the assessment's, or -1."""
    name = next(iter(result.models)) if model is None else model
    if name not in result.models:
        raise InputError(f"There is no model {model!r}. The models are {listing(result.models)}.")
    joints, order = list(result.models[name].joints), result.models[name].order
    case = Case.among(joints, subject)
    start = sum(len(joint.probabilities) for joint in joints[: joints.index(case.joint)])
    rows = start + np.arange(len(case.own))
    return case, rows if order is None else pd.Index(order).get_indexer(pd.Index(rows))
