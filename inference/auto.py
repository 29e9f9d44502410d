"""The estimator that chooses among the variants of the model by itself."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ..data.checks import tell_wild_cells
from ..data.cohort import Cohort
from ..data.columns import Names
from ..data.composition import composition_by_design
from ..data.errors import InputError, warn
from .disclosure import subjects_given_away, with_lone_classes_moved
from .estimator import Estimator, as_seed
from .trained import Trained


class AutoClassifier(Estimator):
    """Stack variants of the model by their log loss on held-out subjects.

    The result is one joint posterior, a weighted mixture of the variants', so it answers all that
    a `JointClassifier` does. The options choose columns, and mean what they mean there.

    Parameters
    ----------
    same_design
        Vouch that new subjects have their classes as the training subjects do, where a study chose
        those: one tumour and one normal region in each, say. Only then is that design exploited.

    Attributes
    ----------
    classes_, features_
        In the order of the results.
    summary_
        For each variant tried: its `weight`, its own held-out `log_loss`, the `temperature` that
        calibrates it, and a `remark` if it was left out early. `describe` says it in words.
    design_
        What shows that the training subjects' classes were chosen by design; empty if nothing does.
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
        same_design: bool = False,
        random_state: Any = None,
    ) -> None:
        self.subject = subject
        self.features = features
        self.exclude = exclude
        self.log = log
        self.coords = coords
        self.classes = classes
        self.same_design = same_design
        self.random_state = random_state

    def fit_cohort(self, cohort: Cohort) -> Self:
        from .packing import as_saved
        from .stacking.contest import fit_stack
        from .stacking.variants import PLAIN

        if not isinstance(self.same_design, bool | np.bool_):
            raise InputError(f"same_design is True or False, not {self.same_design!r}.")
        seed, design = as_seed(self.random_state), composition_by_design(cohort)
        any_composition = bool(design) and not self.same_design
        PLAIN.check("empirical", cohort)
        tell_wild_cells(cohort.features, cohort.labels, cohort.encoding, cohort.index)
        cohort = with_lone_classes_moved(cohort)
        stack, summary = fit_stack(cohort, seed, any_composition=any_composition)
        cohort.tell_missing()
        if any_composition:
            warn(
                f"The subjects' classes look chosen by design: {design}. The stack does not count "
                "on that in new subjects, unless you vouch for it (same_design=True, "
                "--same-design).",
                in_folds=False,
            )
        given_away = subjects_given_away(cohort, stack.predictives)
        trained = Trained.of(cohort, as_saved(stack), seed)
        trained = replace(trained, given_away=int(given_away.sum()))
        if not stack.needs_coords:
            trained = replace(trained, encoding=replace(cohort.encoding, coords=()))
        return self.restore(trained, summary, design)

    def restore(self, trained: Trained, summary: pd.DataFrame, design: str) -> Self:
        self.design_ = design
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
        joint = used["weight"][~used.index.str.startswith("one at a time")].sum()
        design = self.design_ and (
            f" In the training data {self.design_}, which was taken to be by design. New subjects "
            + ("were assumed" if self.same_design else "were not assumed")
            + " to follow that design."
        )
        return (
            "Targets were classified by a stack of variants of the model of Wang et al. (2015), "
            "with class covariances shrunk toward the pooled one, trained on "
            f"{trained.class_counts.sum():,} targets in {trained.n_subjects:,} subjects. Weights "
            "were chosen to minimise the log loss of held-out subjects, by cross-validation within "
            "the training data, which also set the temperatures of the variants that take targets "
            f"one at a time. The weights were {weights}. In all, {joint:.0%} went to variants that "
            f"classify a subject's targets jointly.{design}"
        )

    @property
    def _coords_options(self) -> dict[str, bool]:
        """Columns x, y and z that nobody asked for are passed over if they cannot be read."""
        return {"require_coords": self.coords is not None}


def _percent(weight: float) -> str:
    return f"{weight:.0%}" if weight >= 0.005 else "under 1%"
