"""The table and the models that a report is about, and the work that its sections share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from sklearn.base import clone

from cotarget.data.checks import check_classes
from cotarget.data.cohort import PartialCohort
from cotarget.data.columns import PerRow, Series, per_row
from cotarget.data.errors import InputError, held_warnings
from cotarget.data.histories import read_times
from cotarget.estimators.joint import JointClassifier
from cotarget.evaluation.assessment import Assessment
from cotarget.evaluation.candidates import Candidate, Given, Steps, transformed, variants
from cotarget.evaluation.columns import Reading, read_subgroups
from cotarget.evaluation.cross_validation import cross_validate, read_against, without_readings
from cotarget.evaluation.folds import Folds, Units
from cotarget.evaluation.predicted import Costs


@dataclass(frozen=True, eq=False)
class ReportInputs:
    models: Mapping[str, Steps]
    X: pd.DataFrame  # the rows that are targets, with all their columns
    labels: Series
    options: Mapping[str, Any]  # of `cross_validate`
    plain: pd.DataFrame  # X less the labels and the groups
    table: pd.DataFrame  # that, after any transformers of the first model, fitted to all rows
    cohort: PartialCohort  # of that table, with its coordinates if they can be read

    @staticmethod
    def of(model: Any, X: pd.DataFrame, y: PerRow, given: Mapping[str, Any]) -> ReportInputs:
        """Refuses mistaken options, so that whatever fails later is about the table."""
        options = dict(given)
        reduction = [options.pop(name) for name in ("screen", "pca")]
        candidates = variants(model, options.pop("kernels"), options["methods"])
        leading = next(iter(candidates.values()))[0]
        X, options["groups"], adapted = Given.read(leading, X, y, options["groups"])
        candidates = {name: (adapted(steps), how) for name, (steps, how) in candidates.items()}
        whole, candidates = X, without_readings(candidates, X, options["against"])
        X, labels, groups, kept = next(iter(candidates.values()))[0].labelled_rows(
            X, y, options["groups"]
        )
        times = options["earlier_only"]
        whole, times = whole[kept], None if times is None else per_row(whole, times, "times")[kept]
        if not X.index.is_unique:  # the page names rows by it
            whole, X = whole.reset_index(drop=True), X.reset_index(drop=True)
            labels = labels.reset_index(drop=True)
            groups, times = (s if s is None else s.reset_index(drop=True) for s in (groups, times))
        models: dict[str, Steps] = {}
        for name, (steps, method) in candidates.items():
            steps = steps.reduced(X, labels, *reduction)
            if getattr(steps.model, "random_state", 0) is None:
                steps = steps.setting(random_state=options["seed"])
            if not models:  # a later model that cannot read the table is only left out
                Candidate.of(steps, X, labels, method)
            models[name] = steps
        first = next(iter(models.values()))
        table = (
            X
            if first.front is None
            else transformed(clone(first.front).fit_transform(X, labels), X)
        )
        # A model that reads no coordinates must not be refused for a blank one.
        columns = first.column_options | {"require_coords": False, "every_row": True}
        cohort = PartialCohort.of(table, labels, classes=first.classes, **columns)
        check_classes(cohort.labelled, shrunk=True)  # a model may ask for more
        asked = (options[name] for name in ("positive", "alpha", "wanted_sensitivity"))
        costs = Costs.read(cohort.classes, *asked)
        read_subgroups(whole, options["subgroups"], None)
        for text in read_against(options["against"])[0]:
            Reading.of(whole, text, cohort.classes, costs, cohort.labels >= 0)
        if times is not None:
            read_times(times)
        units, cv = Units.of(cohort, groups), options["cv"]
        if not (isinstance(cv, str) and cv == "auto"):
            options["cv"] = cv = list(cv) if isinstance(cv, Iterator) else cv
            Folds.read(cv, units, cohort, X, labels)
        options |= {"groups": groups, "earlier_only": times}
        return ReportInputs(models, whole, labels, options, X, table, cohort)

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
        estimators = {name: steps.estimator for name, steps in self.models.items()}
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
        return next(
            (name for name in names if not _is_independent(self.models[name].model)), names[0]
        )

    @cached_property
    def judged(self) -> Any:
        """That model, fitted to all rows as it was to each fold's."""
        steps = self.models[self.headline]
        table = (
            self.plain
            if steps.front is None
            else transformed(clone(steps.front).fit_transform(self.plain, self.labels), self.plain)
        )
        with held_warnings():  # cross-validation has given them, or its scores say more
            method = Candidate.of(
                Steps(None, steps.model), table, self.labels, self.options["methods"]
            ).method
            model = clone(steps.model) if method is None else steps.setting(method=method).model
            return model.fit(table, self.labels)


def _is_independent(model: Any) -> bool:
    if not isinstance(model, JointClassifier):
        return False
    return not (model.specification().kernel.correlates or model.specification().additions)
