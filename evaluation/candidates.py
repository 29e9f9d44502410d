"""The models that are cross-validated: an estimator, and any steps of a Pipeline before it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from ..data.arrays import Array
from ..data.cohort import Cohort, PartialCohort
from ..data.columns import PerRow, Series, as_list, as_ordered, find, fits_pattern, per_row
from ..data.encoding import Encoding, label_columns
from ..data.errors import InputError, listing
from ..data.frames import Table, as_table
from ..data.rows import training_rows
from ..estimators.base import COLUMN_OPTIONS, Estimator
from ..estimators.conditional import ConditionalEstimator
from ..estimators.inputs import has_column, is_array, read, with_subjects
from ..estimators.joint import JointClassifier
from ..inference.prediction import JointPrediction
from ..models.kernels import Circular, Compound, Exponential, Kernel
from .beside_subjects import BesideSubjects
from .reduction import Reduce

# Eq. 5, which the paper calls spherical, is the circular function.
PAPER_KERNELS = (Compound(), Exponential(nugget=0), Circular(nugget=0))


@dataclass(frozen=True)
class Steps:
    front: Any  # transformers, as a Pipeline, or None
    model: Any  # anything with `fit` and `predict_joint`

    @staticmethod
    def of(estimator: Any) -> Steps:
        piped = hasattr(estimator, "steps")
        model = estimator[-1] if piped else estimator
        if not hasattr(model, "predict_joint"):
            raise InputError(
                "Expected a JointClassifier, an AutoClassifier or a CopulaClassifier, or a "
                f"Pipeline that ends in one, not {type(model).__name__}."
            )
        if getattr(model, "subject", "") is None:
            raise InputError(
                "This holds out and resamples subjects, and subject=None has none. Leave that "
                "option out, and give each row a subject of its own."
            )
        return Steps(estimator[:-1] if piped and len(estimator) > 1 else None, model)

    def setting(self, **options: Any) -> Steps:
        return replace(self, model=clone(self.model).set_params(**options))

    def beside_subjects(self, *, takes_array: bool) -> Steps:
        """For an X to which the column of subjects was added."""
        if self.front is None:
            return self
        front = BesideSubjects(self.front, self.model.subject, takes_array=takes_array)
        return replace(self, front=front)

    def reduced(self, X: pd.DataFrame, y: Series, screen: int | None, pca: int | None) -> Steps:
        """If these or the model's own options ask for it, with a `Reduce` in front."""
        counts: dict[str, Any] = {"screen": screen, "pca": pca}
        if screen is None and pca is None:
            counts = {name: getattr(self.model, name, None) for name in counts}
        if all(count is None for count in counts.values()):
            return self
        if self.front is not None:
            raise InputError("Put Reduce(...) into the Pipeline, in place of screen= or pca=.")
        reduce = Reduce(**counts, **self.column_options)
        columns = reduce.columns(X, y)  # once, and not in every fold
        reduce.set_params(features=columns.features, exclude=None, log=columns.log)
        options: dict[str, Any] = dict.fromkeys(["features", "exclude", "log", *counts])
        if columns.covariates:  # by name, as a glob could match a component
            options["covariates"] = reduce.covariates = [each.name for each in columns.covariates]
        return Steps(reduce, self.setting(**options).model)

    def labelled_rows(self, X: pd.DataFrame, y: PerRow, groups: PerRow | None) -> Rows:
        if getattr(self.model, "ordered", False):
            y = as_ordered(per_row(X, y, "labels"), self.classes)
        return labelled_rows(X, y, groups, self.model.subject, self.classes, self._columns)

    def excluding(self, columns: Sequence[str]) -> Steps:
        """Kept from these columns, but for any that its options name."""
        options = _column_options(self._reader)
        asked = [*as_list(options["features"]), *as_list(options["covariates"])]
        asked += (options.get("probabilities") or {}).values()
        columns = [name for name in columns if not any(fits_pattern(name, a) for a in asked)]
        if not columns:
            return self
        if not hasattr(self._reader, "exclude"):
            drop = FunctionTransformer(partial(pd.DataFrame.drop, columns=columns, errors="ignore"))
            return Steps.of(make_pipeline(drop, *self._all))
        steps = Steps.of(clone(self.estimator))
        steps._reader.set_params(exclude=[*as_list(options["exclude"]), *columns])
        return steps

    @property
    def estimator(self) -> Any:
        return self.model if self.front is None else make_pipeline(*self._all)

    @property
    def _all(self) -> list[Any]:
        front = [] if self.front is None else getattr(self.front, "steps", [("", self.front)])
        return [*(step for _, step in front), self.model]

    @property
    def _reader(self) -> Any:
        return self._all[0]

    def _columns(self, X: pd.DataFrame, y: Series) -> Encoding:
        """Those that the first step reads; no features, if it is no step of ours."""
        if not all(hasattr(self._reader, name) for name in COLUMN_OPTIONS):
            return Encoding(self.model.subject, ())
        return Encoding.fit(X, y, **_column_options(self._reader))

    def cohort(self, table: pd.DataFrame, y: Series) -> PartialCohort:
        """Of rows that `labelled_rows` gave, after any transformers."""
        if isinstance(self.model, JointClassifier):
            return self.model.partial_cohort(table, y, every_row=True)
        options = self.column_options | {"read_coords": False, "every_row": True}
        return PartialCohort.of(table, y, classes=self.classes, **options)

    @property
    def column_options(self) -> dict[str, Any]:
        return _column_options(self.model)

    @property
    def classes(self) -> Sequence[Hashable] | None:
        return getattr(self.model, "classes", None)

    @property
    def independent(self) -> JointClassifier:
        """The paper's BDA, on the same features; beside the paper's model, with its covariates."""
        options = for_one_model(
            self.column_options, with_covariates=isinstance(self.model, JointClassifier)
        )
        return JointClassifier(
            **options, classes=self.classes, kernel="independent", random_state=0
        )


class Given(NamedTuple):
    """The X and `groups` of a function that judges models, as its other code takes them."""

    table: pd.DataFrame  # with a column of subjects
    groups: PerRow | None  # unless they were the subjects
    adapted: Callable[[Steps], Steps]  # to that table

    @staticmethod
    def read(steps: Steps, X: Table, y: PerRow, groups: PerRow | None) -> Given:
        """Beside a table, groups never stand in for its subjects: they may well be sites."""
        table, name = read(X, y, groups), steps.model.subject
        if has_column(table, name):
            return Given(table, groups, lambda steps: steps)
        subjects, groups = (groups, None) if is_array(X) else (None, groups)
        if (found := with_subjects(table, name, subjects)) is None:
            raise InputError(
                "An array does not say whose targets its rows are, so pass each row's subject as "
                "groups=."
                if is_array(X)
                else f"There is no column {name!r}. The columns are {listing(table.columns, 15)}. "
                "Say which holds the subjects (subject=, --subject)."
            )
        return Given(found, groups, partial(Steps.beside_subjects, takes_array=is_array(X)))


def transformed(output: Table, X: pd.DataFrame) -> pd.DataFrame:
    """What the steps of a Pipeline made of X."""
    if is_array(output):
        raise InputError(
            "The Pipeline's steps give an array, and so lose the column of subjects. Move that "
            "into the index of X, or pass it through them under set_output(transform='pandas')."
        )
    return as_table(output, X)


def for_one_model(options: Mapping[str, Any], *, with_covariates: bool) -> dict[str, Any]:
    """Column options for the paper's model, which must not take the stack's others for features."""
    own = {name: options[name] for name in COLUMN_OPTIONS}
    others = [*(options.get("probabilities") or {}).values()]
    if not with_covariates:
        others, own["covariates"] = [*as_list(own["covariates"]), *others], None
    return own | {"exclude": [*as_list(own["exclude"]), *others]} if others else own


def _column_options(reader: Any) -> dict[str, Any]:
    usual = {name: getattr(reader, name, None) for name in COLUMN_OPTIONS}
    return getattr(reader, "column_options", usual)


@dataclass(frozen=True)
class Candidate:
    steps: Steps
    cohort: PartialCohort  # of the whole table: after any transformers it serves for checks alone
    method: str | None  # None for an estimator that has its own way of fitting

    @staticmethod
    def of(steps: Steps, X: pd.DataFrame, y: Series, method: str | None) -> Candidate:
        table = X if steps.front is None else transformed(clone(steps.front).fit_transform(X, y), X)
        cohort = steps.cohort(table, y)
        if not isinstance(steps.model, JointClassifier):
            return Candidate(steps, cohort, None)
        if method is None and steps.model.method == "nuts":
            method = "auto"
        return Candidate(steps, cohort, choose_method(steps.model, cohort, method))

    def has_features_of(self, other: Candidate) -> bool:
        """Whether a baseline would meet the same values in every fold."""
        ours, theirs = self.cohort, other.cohort
        if set(ours.encoding.titles) != set(theirs.encoding.titles):
            return False
        if ours.encoding.covariates != theirs.encoding.covariates:
            return False
        if ours.encoding.probabilities != theirs.encoding.probabilities:
            return False
        if (self.steps.front is None) != (other.steps.front is None):
            return False
        order = [theirs.encoding.titles.index(title) for title in ours.encoding.titles]
        return np.array_equal(ours.features, theirs.features[:, order], equal_nan=True)

    @property
    def is_plain(self) -> bool:
        """Whether a cohort, a specification and a method say all about how it is fitted."""
        model = self.steps.model
        sampled_in_full = self.method == "nuts" and not model.collapse
        is_usual = type(model) is JointClassifier and isinstance(self.cohort, Cohort)
        return self.steps.front is None and is_usual and not sampled_in_full

    @property
    def refits(self) -> bool:
        """Whether leaving out single subjects takes a fit for each."""
        return not (
            self.is_plain
            and self.steps.model.specification().can_subtract(self.method, self.cohort.labelled)
        )


def choose_method(
    model: JointClassifier, cohort: PartialCohort, method: str | None, *, full_bayes: bool = False
) -> str:
    """The method "auto" is the fastest that applies."""
    if method == "auto":
        fastest = model.specification().fastest_method(cohort.labelled)
        return "nuts" if full_bayes and fastest == "empirical" else fastest
    return method or model.method


def variants(
    models: Any, kernels: Sequence[Kernel | str] | str | None, methods: Sequence[str] | str | None
) -> dict[str, tuple[Steps, str | None]]:
    """Each model with each kernel and each method, under a name that says what differs."""
    given = models if isinstance(models, Mapping) else {"": models}
    kernels = PAPER_KERNELS if kernels == "paper" else kernels
    found: dict[str, tuple[Steps, str | None]] = {}
    bases = {name: Steps.of(estimator) for name, estimator in given.items()}
    if (kernels or methods) and not any(
        isinstance(b.model, JointClassifier) for b in bases.values()
    ):
        raise InputError("Only a JointClassifier takes kernels= and methods=.")
    for name, base in bases.items():
        if not isinstance(base.model, JointClassifier):
            found[str(name) or name_of(base.model)] = base, None
            continue
        for kernel in _listed(kernels):
            steps = base if kernel is None else base.setting(kernel=kernel)
            parts = [str(name)] if name != "" else []
            if kernel is not None or not parts:
                parts.append(name_of(steps.model))
            for method in (ways := _listed(methods)):
                suffix = [{"auto": "full"}.get(method, method)] if len(ways) > 1 else []
                found[", ".join(parts + suffix)] = steps, method
    if not found:
        raise InputError("There is no model to cross-validate.")
    return found


def name_of(model: Any) -> str:
    if isinstance(model, JointClassifier):
        return str(model.specification())
    return model.tag if isinstance(model, ConditionalEstimator) else type(model).__name__


def _listed(given: Any) -> list[Any]:
    return [given] if given is None or isinstance(given, str | Kernel) else list(given)


class Rows(NamedTuple):
    X: pd.DataFrame
    labels: Series
    groups: Series | None
    kept: Array  # which of the table's they are


def labelled_rows(
    X: pd.DataFrame,
    y: PerRow,
    groups: PerRow | None,
    subject: str,
    classes: Sequence[Hashable] | None,
    fit_encoding: Callable[[pd.DataFrame, Series], Encoding],
) -> Rows:
    """The distinct targets of the listed classes, their labels or NaN, and their groups.

    The columns of labels and of groups are taken out, so that no step can make them features.
    """
    labels = per_row(X, y, "labels")
    given = None if groups is None else per_row(X, groups, "groups")
    spent = {labels.name, None if given is None else given.name}
    spent |= {*label_columns(X, "label", pd.factorize(labels)[0])}
    X = X.loc[:, ~X.columns.isin(spent - {find(X, subject)})]
    kept, encoding, _, labels = training_rows(X, labels, classes, fit_encoding)
    # Or a fold without the one stage 3a would take the others for numbers.
    X = X.astype({find(X, c.name): "category" for c in encoding.covariates if c.levels is not None})
    return Rows(X[kept], labels, None if given is None else given[kept], kept)


def predict_every_row(model: Any, table: pd.DataFrame, times: Series | None) -> JointPrediction:
    """Rows that are scored have labels, so each is a target, even one without features."""
    model = model.for_every_row() if isinstance(model, Estimator) else model
    joint: JointPrediction = model.predict_joint(
        table, **({} if times is None else {"earlier_only": times})
    )
    return joint
