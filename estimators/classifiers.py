"""The estimators: scikit-learn's conventions around one stated model, and around the stack."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, check_random_state

from ..data.arrays import Array
from ..data.checks import tell_outlying_cells
from ..data.cohort import Cohort
from ..data.columns import Names, PerRow, per_row
from ..data.errors import InputError, is_in_fold
from ..extensions.missing import WithMissingValues
from ..extensions.shrinkage import Shrunk
from ..inference.draws import Sampling
from ..inference.label_prior import PriorSpec
from ..inference.prediction import JointPrediction
from ..models.closed_form import Conjugate, CovariancePrior
from ..models.kernels import Kernel, as_kernel
from . import storage
from .disclosure import lone_classes, subjects_given_away
from .overconfidence import warn_if_overconfident
from .packing import Settings, as_saved
from .specification import Specification, fit, graph
from .stacking import fit_stack
from .trained import Record, Trained
from .variants import PLAIN, posteriors_of

if TYPE_CHECKING:
    import xarray as xr
from ..data.errors import warn
from ..extensions.composition import composition_by_design
from .disclosure import with_lone_classes_moved


class Estimator(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    subject: str
    features: Names
    exclude: Names
    log: Names
    coords: Names
    classes: Sequence[Hashable] | None
    random_state: Any

    @property
    @abstractmethod
    def _coords_options(self) -> dict[str, bool]: ...

    @abstractmethod
    def fit_cohort(self, cohort: Cohort) -> Self:
        """Fit to arrays that `cohort` has already checked."""

    def fit(self, X: pd.DataFrame, y: PerRow) -> Self:
        """Fit to labelled targets.

        Parameters
        ----------
        X
            A row for each target, with the column of subjects and the features.
        y
            Their labels, or the name of the column that has them.
        """
        return self.fit_cohort(self.cohort(X, y))

    def cohort(self, X: pd.DataFrame, y: PerRow, *, every_row: bool = False) -> Cohort:
        """The checked arrays that `fit` would use, for `collapsed_model` and the like.

        Parameters
        ----------
        X, y
            As for `fit`.
        every_row
            Whether the rows are known to be distinct targets of the classes.
        """
        return Cohort.from_table(
            X,
            y,
            subject=self.subject,
            features=self.features,
            exclude=self.exclude,
            log=self.log,
            coords=self.coords,
            classes=self.classes,
            every_row=every_row,
            **self._coords_options,
        )

    def _keep(self, trained: Trained, summary: pd.DataFrame) -> Self:
        self.trained_, self.summary_ = trained, summary
        self.classes_ = trained.classes.to_numpy()
        self.features_ = list(trained.encoding.features)
        return self

    def predict_joint(
        self,
        X: pd.DataFrame,
        prior: PriorSpec = None,
        known: "PerRow | None" = None,
        *,
        positive: object = None,
        effort: float = 1.0,
    ) -> JointPrediction:
        """The joint posterior of each subject. Every subject is taken to be a new one.

        Parameters
        ----------
        X
            A row for each target. One with no feature and no known label is no target, and gets
            blanks. One that was pasted twice counts once.
        prior
            In place of the training rates: a mapping from classes to rates or, for a prior by
            target, to columns; one bare column, for the `positive` class; or a function that gives
            a configuration's weight. Classes left out, and blanks, share the rest. What a learned
            prior adds to the rates stays. A column is a name in X, or values.
        known
            A column of labels, blank where unknown.
        positive
            The class that a bare column of priors is about.
        effort
            Scales the work for a subject with over 2^20 configurations, which is sampled.
        """
        check_is_fitted(self)
        return self.trained_.predict(X, prior, known, positive, effort)

    def predict_proba(self, X: pd.DataFrame) -> Array:
        """(targets, classes): marginal probabilities, in the row order of X.

        Parameters
        ----------
        X
            As for `predict_joint`.
        """
        return self.predict_joint(X).probabilities.to_numpy(copy=True)

    def predict(self, X: pd.DataFrame) -> Array:
        """Each target's most probable class, which minimises the expected number of errors.

        Parameters
        ----------
        X
            As for `predict_joint`.
        """
        probabilities = self.predict_proba(X)
        likeliest, empty = self.classes_[probabilities.argmax(1)], np.isnan(probabilities[:, 0])
        return np.asarray(np.where(empty, np.array(None), likeliest) if empty.any() else likeliest)

    def score(self, X: pd.DataFrame, y: PerRow, sample_weight: Array | None = None) -> float:
        """The share that is classified rightly. A labelled row counts, even without features.

        Parameters
        ----------
        X, y
            As for `fit`.
        sample_weight
            A weight for each row.
        """
        check_is_fitted(self)
        decided = self.trained_.predict(X, every_row=True).decide().to_numpy()
        return float(np.average(decided == per_row(X, y, "labels"), weights=sample_weight))

    def save(self, path: str | Path, log_likelihood: bool = False) -> None:
        """Write one netCDF file, without training rows or subject ids, for `load`.

        Parameters
        ----------
        path
            The file, which is replaced whole or not at all.
        log_likelihood
            Whether a `JointClassifier` keeps its draws by subject, for ArviZ's `loo`. Subjects'
            rows can be worked out from those, so guard that file as you do the table.
        """
        check_is_fitted(self)
        own, record = self._to_save(log_likelihood=log_likelihood)
        own |= {
            "parameters": self.get_params(deep=False),
            "summary": self.summary_.to_dict("split"),
        }
        storage.save(Path(path).expanduser(), self.trained_, own, record)

    @abstractmethod
    def _to_save(self, *, log_likelihood: bool) -> tuple[Settings, dict[str, "xr.Dataset"]]:
        """Its tag and settings, and any groups for inspection."""


class JointClassifier(Estimator):
    """Classify the targets of each subject together (Wang et al. 2015).

    Parameters
    ----------
    subject
        The column of X that says whose target a row is.
    features, exclude, log
        Names or globs of the columns to use, to leave out, and to take logarithms of. The default
        features are the columns of numbers, less coordinates, row numbers and any that never
        vary within a subject.
    coords
        One to three columns, for a kernel of distance or neighbours; by default those of x, y and
        z that exist.
    classes
        The classes to keep; rows of any other are left out.
    kernel
        The correlation between the targets of one class in one subject: a name or a `Kernel`.
    method
        "nuts", "quadrature" (up to two parameters) or "empirical" (eq. 18 and 19; with effects,
        heavy tails or missing values, a fast estimate of all parameters).
    covariance_prior
        The prior of mu and Sigma: the paper's by default; "shrunk" or `Shrunk(...)`, toward the
        pooled covariance; `Conjugate(...)`; `LKJ(...)`; or a function as for `full_model`. The
        last two are sampled with the full model.
    effects
        "subject" moves all targets of a subject together, "class" those of one class in a
        subject, each with a covariance of its own; or "both".
    tails
        "heavy" lets a few targets be outliers, which move neither the fit nor their neighbours.
    label_prior
        Beyond the class "rates", learn that a subject's class "counts" are clustered or even, or
        that "neighbours" share a class.
    collapse
        Whether NUTS samples the kernel's parameters alone where it can, or mu and Sigma too.
    draws, tune, chains, target_accept
        For NUTS. By default it tunes for 200 steps if there is one parameter and else for 400, and
        a run with divergences is repeated once with smaller steps.
    random_state
        The seed of all draws.

    Attributes
    ----------
    classes_, features_
        In the order of the results.
    summary_
        The posterior of the kernel's parameters, and of any that the options add, as a DataFrame.
    idata_
        A DataTree for ArviZ: `posterior`, `log_likelihood` by subject and NUTS's `sample_stats`.
        An estimate is never repeated as equal draws: it is in `constant_data` or, if nothing at
        all is drawn, it is the one draw of `posterior`.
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
        kernel: Kernel | str = "compound",
        method: str = "nuts",
        covariance_prior: CovariancePrior | str | None = None,
        effects: str | None = None,
        tails: str = "normal",
        label_prior: str = "rates",
        collapse: bool = True,
        draws: int = 1000,
        tune: int | None = None,
        chains: int = 4,
        target_accept: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.subject = subject
        self.features = features
        self.exclude = exclude
        self.log = log
        self.coords = coords
        self.classes = classes
        self.kernel = kernel
        self.method = method
        self.covariance_prior = covariance_prior
        self.effects = effects
        self.tails = tails
        self.label_prior = label_prior
        self.collapse = collapse
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.target_accept = target_accept
        self.random_state = random_state

    def specification(self) -> Specification:
        prior: Any = Conjugate() if self.covariance_prior is None else self.covariance_prior
        prior = Shrunk() if isinstance(prior, str) and prior == "shrunk" else prior
        kernel = as_kernel(self.kernel)
        return Specification(kernel, prior, self.effects, self.tails, self.label_prior)

    def fit(self, X: pd.DataFrame, y: PerRow) -> Self:
        """Fit to labelled targets.

        Where leaving out subjects is cheap it does so, and warns if it is clearly overconfident.

        Parameters
        ----------
        X
            A row for each target, with the column of subjects and the features.
        y
            Their labels, or the name of the column that has them.
        """
        super().fit(X, y)
        if self.record_.fit is not None and not is_in_fold():
            warn_if_overconfident(self.record_.fit)
        return self

    def fit_cohort(self, cohort: Cohort) -> Self:
        sampling = Sampling(self.draws, self.tune, self.chains, self.target_accept)
        seed = as_seed(self.random_state)
        rng = np.random.default_rng(seed)
        tell_outlying_cells(cohort.features, cohort.labels, cohort.encoding, cohort.index)
        fitted = fit(
            cohort, self.specification(), self.method, sampling, rng, collapse=self.collapse
        )
        if fitted.form is None and self.method == "quadrature":
            cohort.tell_missing(
                "They are integrated out, with the kernel at its best estimate in place of "
                "quadrature. NUTS (method 'nuts') integrates over both."
            )
        else:
            cohort.tell_missing()
        given_away = subjects_given_away(cohort, [fitted.posterior])
        if cohort.n_features == 1:  # then the density that `compare` needs tells a lone value
            given_away |= cohort.block_sizes.sum(1) == 1
        trained = replace(
            Trained.of(cohort, WithMissingValues(fitted.posterior), seed),
            given_away=int(given_away.sum()),
            lone_classes=tuple(map(str, cohort.classes[lone_classes(cohort)])),
        )
        return self._restore(trained, fitted.summary, Record(fitted, seed))

    def _restore(self, trained: Trained, summary: pd.DataFrame, record: Record) -> Self:
        self.record_ = record
        return self._keep(trained, summary)

    @property
    def idata_(self) -> "xr.DataTree":
        check_is_fitted(self)
        return self.record_.idata

    def pymc_model(self, X: pd.DataFrame, y: PerRow) -> Any:
        """The `pm.Model` of the features that NUTS would sample, with these settings.

        Parameters
        ----------
        X, y
            As for `fit`.
        """
        return graph(self.cohort(X, y), self.specification(), collapse=self.collapse)

    @property
    def _coords_options(self) -> dict[str, bool]:
        return {"read_coords": self.specification().needs_coords}

    def _to_save(self, *, log_likelihood: bool) -> tuple[Settings, dict[str, "xr.Dataset"]]:
        if log_likelihood:
            return {"estimator": "joint"}, storage.whole_groups(self.record_)
        component: Any = self.trained_.component
        comparable = self.method == "nuts" or self.specification().is_separable
        groups = storage.shareable_groups(
            self.record_, component.posterior, with_criteria=comparable
        )
        return {"estimator": "joint"}, groups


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
        if not isinstance(self.same_design, bool | np.bool_):
            raise InputError(f"same_design is True or False, not {self.same_design!r}.")
        seed, design = as_seed(self.random_state), composition_by_design(cohort)
        any_composition = bool(design) and not self.same_design
        PLAIN.check("empirical", cohort)
        tell_outlying_cells(cohort.features, cohort.labels, cohort.encoding, cohort.index)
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
        posteriors = posteriors_of(stack)
        given_away = int(subjects_given_away(cohort, posteriors).sum())
        trained = Trained.of(cohort, as_saved(stack), seed)
        trained = replace(trained, given_away=given_away, sets_far_apart=True)
        if not any(each and each.label_model.reads_coords for each in posteriors):
            trained = replace(trained, encoding=replace(cohort.encoding, coords=()))
        return self._restore(trained, summary, design)

    def _restore(self, trained: Trained, summary: pd.DataFrame, design: str) -> Self:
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
        stack: Any = trained.component
        joint = stack.weights @ [each is not None for each in posteriors_of(stack)]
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

    def _to_save(self, *, log_likelihood: bool) -> tuple[Settings, dict[str, "xr.Dataset"]]:
        if log_likelihood:
            raise InputError("A stack has no one log likelihood to save. A JointClassifier has.")
        return {"estimator": "auto", "design": self.design_}, {}


def load(path: str | Path) -> JointClassifier | AutoClassifier:
    """A model that `save` or `cotarget fit` wrote."""
    with storage.opened(path) as (settings, trained, record):
        parameters, summary = settings["parameters"], pd.DataFrame(**settings["summary"])
        match settings["estimator"]:
            case "joint":
                model = JointClassifier(**parameters)
                return model._restore(trained, summary.rename_axis("parameter"), record)
            case "auto":
                auto = AutoClassifier(**parameters)
                return auto._restore(trained, summary.rename_axis("variant"), settings["design"])
        raise KeyError(settings["estimator"])


def as_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise InputError(f"The seed must be a whole number from 0 up, not {random_state!r}.")
    return int(random_state)


def _percent(weight: float) -> str:
    return f"{weight:.0%}" if weight >= 0.005 else "under 1%"
