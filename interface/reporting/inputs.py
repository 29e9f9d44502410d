"""The table and the models that a report is about, and the work that its sections share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from cotarget.data.checks import check_classes
from cotarget.data.cohort import PartialCohort
from cotarget.data.columns import PerRow, Series
from cotarget.data.errors import InputError
from cotarget.estimators.classifiers import JointClassifier
from cotarget.evaluation.assessment import Assessment, Costs
from cotarget.evaluation.candidates import Candidate, Steps, variants
from cotarget.evaluation.cross_validation import cross_validate
from cotarget.evaluation.folds import Folds, Units

INDEPENDENT = "BDA"


@dataclass(frozen=True, eq=False)
class ReportInputs:
    models: Mapping[str, Steps]
    X: pd.DataFrame
    labels: Series
    options: Mapping[str, Any]  # of `cross_validate`
    table: pd.DataFrame  # X after any transformers of the first model, fitted to all rows
    cohort: PartialCohort  # of that table, with its coordinates if they can be read

    @staticmethod
    def of(model: Any, X: pd.DataFrame, y: PerRow, given: Mapping[str, Any]) -> "ReportInputs":
        """Refuses mistaken options, so that whatever fails later is about the table."""
        options = dict(given)
        reduction = {name: options.pop(name) for name in ("screen", "pca")}
        candidates = variants(model, options.pop("kernels"), options["methods"])
        first_steps = next(iter(candidates.values()))[0]
        X, labels, groups = first_steps.labelled_rows(X, y, options["groups"])
        if not X.index.is_unique:  # the page names rows by it
            X, labels = X.reset_index(drop=True), labels.reset_index(drop=True)
            groups = None if groups is None else groups.reset_index(drop=True)
        models: dict[str, Steps] = {}
        for name, (steps, method) in candidates.items():
            if any(count is not None for count in reduction.values()):
                steps = steps.reduced(X, labels, **reduction)
            if getattr(steps.model, "random_state", 0) is None:
                steps = steps.setting(random_state=options["seed"])
            if not models:  # a later model that cannot read the table is only left out
                Candidate.of(steps, X, labels, method)
            models[name] = steps
        first = next(iter(models.values()))
        table = X if first.front is None else clone(first.front).fit_transform(X, labels)
        # A model that reads no coordinates must not be refused for a blank one.
        columns = first.column_options | {"require_coords": False, "every_row": True}
        cohort = PartialCohort.of(table, labels, classes=first.classes, **columns)
        check_classes(cohort.labelled, shrunk=True)  # a model may ask for more
        Costs.read(cohort.classes, options["positive"], options["alpha"])
        units, cv = Units.of(cohort, groups), options["cv"]
        if not (isinstance(cv, str) and cv == "auto"):
            options["cv"] = cv = list(cv) if isinstance(cv, Iterator) else cv
            Folds.read(cv, units, cohort, X, labels)
        return ReportInputs(models, X, labels, options | {"groups": groups}, table, cohort)

    @property
    def columns(self) -> dict[str, Any]:
        """The options by which a JointClassifier reads `table` as the first model does."""
        encoding = self.cohort.encoding
        columns = {
            name: getattr(encoding, name) for name in ("subject", "features", "log", "coords")
        }
        if isinstance(next(iter(self.models.values())).model, JointClassifier):
            columns["covariates"] = [each.name for each in encoding.covariates]
        return columns | {"classes": list(self.cohort.classes)}

    @property
    def labelled(self) -> tuple[pd.DataFrame, Series]:
        """The rows of `table` that have a label, and those labels."""
        seen = self.cohort.labels >= 0
        return self.table[seen], self.labels[seen]

    @property
    def assessment(self) -> Assessment:
        if isinstance(self.outcome, InputError):
            raise self.outcome
        return self.outcome

    @cached_property
    def outcome(self) -> Assessment | InputError:
        """The cross-validation of all the models that can be cross-validated, or why none can."""
        estimators = {
            name: steps.model if steps.front is None else make_pipeline(steps.front, steps.model)
            for name, steps in self.models.items()
        }
        try:
            return cross_validate(
                estimators, self.X, self.labels, skip_failures=True, **self.options
            )
        except InputError as error:
            return error

    @cached_property
    def headline(self) -> str:
        """The first model that is not independent. Choosing by the scores would flatter it."""
        names = list(self.assessment.models)
        return next((name for name in names if not self.is_independent(name)), names[0])

    def is_independent(self, name: str) -> bool:
        result = self.assessment
        return INDEPENDENT in result.baselines and np.allclose(
            result.probabilities_of(name), result.probabilities_of(INDEPENDENT), rtol=0, atol=1e-6
        )

    def differs_only_by_being_joint(self, name: str) -> bool:
        model = self.models[name].model
        if not isinstance(model, JointClassifier):
            return False
        return not (model.specification().is_shrunk or model.specification().heavy_tails)
