"""One classifier's answers for the rows that are scored, perhaps gathered from several folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..estimators.classifiers import Estimator
from ..inference.prediction import JointPrediction


@dataclass(frozen=True, eq=False)
class Predicted:
    probabilities: Array
    joints: Sequence[JointPrediction] = ()  # none if targets were taken one at a time
    order: Array | None = None  # from the joints' rows, end to end, to those scored

    @staticmethod
    def of(joints: Sequence[JointPrediction], order: Array | None = None) -> "Predicted":
        return Predicted(_gathered(joints, order, lambda j: j.probabilities), joints, order)

    @property
    def most_probable(self) -> Array:
        """Each target's class in its subject's most probable configuration."""
        if not self.joints:
            return np.asarray(self.probabilities.argmax(1))
        return _gathered(
            self.joints, self.order, lambda j: j.classes.get_indexer(pd.Index(j.most_probable()))
        )

    def any_positive(self, c: int, subjects: Array) -> Array:
        """For each target, the probability that its subject has a target of class `c`."""
        if self.joints:
            return _gathered(
                self.joints, self.order, lambda j: j.subjects.map(j.any_positive(j.classes[c]))
            )
        with np.errstate(divide="ignore"):
            log_none = np.bincount(subjects, np.log1p(-np.minimum(self.probabilities[:, c], 1)))
        return np.asarray(-np.expm1(log_none)[subjects])


def _gathered(
    joints: Sequence[JointPrediction], order: Array | None, ask: Callable[[JointPrediction], object]
) -> Array:
    answers = np.concatenate([np.asarray(ask(joint)) for joint in joints])
    return answers if order is None else answers[order]


def predict_every_row(model: Any, table: pd.DataFrame) -> JointPrediction:
    """Rows that are scored have labels, so each is a target, even one without features."""
    if isinstance(model, Estimator):
        return model.trained_.predict(table, every_row=True)
    joint: JointPrediction = model.predict_joint(table)
    return joint
