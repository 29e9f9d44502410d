"""The estimator that chooses among the variants of the model by itself."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Self

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ..data.cohort import Cohort
from ..data.columns import Names
from .estimator import Estimator, as_seed
from .trained import Trained


class AutoClassifier(Estimator):
    """Stack variants of the model by their log loss on held-out subjects.

    The result is one joint posterior, a weighted mixture of the variants', so it answers all that
    a `JointClassifier` does. The options choose columns, and mean what they mean there.

    Attributes
    ----------
    classes_, features_
        In the order of the results.
    summary_
        For each variant tried: its `weight`, its own held-out `log_loss`, the `temperature` that
        calibrates it, and a `remark` if it was left out early. `describe` says it in words.
    """

    def __init__(
        self,
        *,
        subject: str = "subject",
        features: Names = None,
        exclude: Names = None,
        log: Names = None,
        coords: Names = None,
        classes: Sequence[Hashable] | None = None,
        random_state: Any = None,
    ) -> None:
        self.subject = subject
        self.features = features
        self.exclude = exclude
        self.log = log
        self.coords = coords
        self.classes = classes
        self.random_state = random_state

    def fit_cohort(self, cohort: Cohort) -> Self:
        from .stacking.weights import fit_stack

        seed = as_seed(self.random_state)
        stack, summary = fit_stack(cohort, seed)
        cohort.tell_missing()
        trained = Trained.of(cohort, stack, seed)
        if not stack.needs_coords:
            trained = replace(trained, columns=replace(cohort.columns, coords=()))
        return self.restore(trained, summary)

    def restore(self, trained: Trained, summary: pd.DataFrame) -> Self:
        return self._keep(trained, summary)

    def describe(self) -> str:
        """The method and the weights, as a paragraph for a paper."""
        check_is_fitted(self)
        trained, used = self.trained_, self.summary_[self.summary_["weight"] > 0]
        weights = "; ".join(
            f'{_percent(row["weight"])} for "{name}"'
            + (f" (temperature {row['temperature']:.2f})" if row["temperature"] != 1 else "")
            for name, row in used.iterrows()
        )
        return (
            "Targets were classified jointly within subjects by a stack of variants of the model "
            "of Wang et al. (2015), with class covariances shrunk toward the pooled one, trained "
            f"on {trained.class_counts.sum():,} targets in {trained.n_subjects:,} subjects. The "
            f"weights of {len(self.summary_)} candidates were chosen to minimise the log loss of "
            "held-out subjects, by cross-validation within the training data, which also set the "
            f"temperatures of those that take targets one at a time. The weights were {weights}."
        )

    @property
    def _reads_coords(self) -> bool:
        return True


def _percent(weight: float) -> str:
    return f"{weight:.0%}" if weight >= 0.005 else "under 1%"
