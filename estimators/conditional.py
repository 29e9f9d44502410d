"""The estimators of labels given features: the copula, and the stack that is built around it."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import entr
from sklearn.utils.validation import check_is_fitted

from ..data.checks import check_classes, check_observed, check_spread, tell_outlying_cells
from ..data.cohort import Cohort, PartialCohort
from ..data.columns import Names, PerRow
from ..data.encoding import ProbabilityColumns
from ..data.errors import InputError, listing, warn
from ..data.frames import Table
from ..extensions.blank_labels import ASSUMPTION, tell_blank_labels, with_drawn_labels
from ..extensions.composition import Design, composition_by_design
from ..extensions.copula.model import CopulaFit, fit_copula
from ..inference.configurations import Component
from ..inference.posterior import Posterior
from ..models.kernels import Kernel, as_kernel
from .base import Estimator, as_seed
from .disclosure import subjects_given_away, with_lone_classes_moved
from .packing import Settings, as_saved
from .stacking import COPULA, fit_stack
from .trained import Trained
from .uncertainty import HalfSamples
from .variants import posteriors_of

if TYPE_CHECKING:
    import xarray as xr


class _FirstStep(NamedTuple):
    given: PartialCohort
    cohort: PartialCohort
    completed: Cohort  # with labels from the copula in place of the blank ones
    found: CopulaFit
    design: Design | None
    seed: int


class ConditionalEstimator(Estimator):
    """What the two share. Both begin by fitting the copula."""

    probabilities: ProbabilityColumns
    estimator: Any
    same_design: bool
    tag: str  # in a saved model

    @property
    def column_options(self) -> dict[str, Any]:
        return super().column_options | {"probabilities": self.probabilities}

    @property
    def _cohort_options(self) -> dict[str, bool]:
        """Columns x, y and z that nobody asked for are passed over if they cannot be read."""
        return {"require_coords": self.coords is not None}

    @abstractmethod
    def describe(self) -> str:
        """The method, as a paragraph for a paper."""

    def _fit_copula(self, cohort: PartialCohort, **options: Any) -> _FirstStep:
        if not isinstance(self.same_design, bool | np.bool_):
            raise InputError(f"same_design is True or False, not {self.same_design!r}.")
        seed, given, seen = as_seed(self.random_state), cohort, cohort.labelled
        check_classes(seen, shrunk=True)
        if cohort.n_features:
            check_observed(seen, shrunk=True)
            check_spread(seen.filled_by_class())
        tell_outlying_cells(seen.features, seen.labels, seen.encoding, seen.index)
        design, cohort = composition_by_design(seen), with_lone_classes_moved(cohort)
        avoided = None if self.same_design else design
        cohort.tell_missing("They are estimated from the target's other columns.")
        cohort = cohort.for_drawing()
        found = fit_copula(cohort, seed, design=avoided, estimator=self.estimator, **options)
        weight, loss = found.sources.iloc[0]  # of any given probabilities
        if cohort.encoding.probabilities and weight < 0.05 and loss > entr(seen.class_rates).sum():
            warn(
                "The given probabilities tell nothing of these labels, and get no weight. Check "
                "that each column is given for the right class."
            )
        tell_blank_labels(cohort)
        if avoided:
            warn(
                f"The subjects' classes look chosen by design: {avoided.description}. The model "
                "does not count on that in new subjects, unless you vouch for it "
                "(same_design=True, --same-design).",
                in_folds=False,
            )
        rates, rng = found.copula.ties.rates, np.random.default_rng([seed, 3])
        completed = with_drawn_labels(cohort, found.held_out, rates, rng)
        return _FirstStep(given, cohort, completed, found, design, seed)

    def _finish(
        self,
        first: _FirstStep,
        component: Component,
        posteriors: list[Posterior],
        summary: pd.DataFrame,
    ) -> Self:
        cohort, completed, found = first.cohort, first.completed, first.found
        ties = found.copula.ties
        if self.estimator is None:
            component = as_saved(component, ties.rates)
        given_away = subjects_given_away(completed, posteriors, with_plain=True)
        trained = replace(
            Trained.of(completed, component, first.seed).counting(cohort, ties.rates),
            given_away=int(given_away.sum()) if cohort.n_features else 0,
            sets_far_apart=True,
            halves=HalfSamples(self._unfitted(), first.given, first.seed),
        )
        design = first.design.description if first.design else ""
        return self._restore(trained, summary, design, found.sources)

    def _restore(
        self, trained: Trained, summary: pd.DataFrame, design: str, sources: pd.DataFrame
    ) -> Self:
        self.design_, self.sources_ = design, sources
        return self._keep(trained, summary)

    def _to_save(self, *, log_likelihood: bool) -> tuple[Settings, dict[str, xr.Dataset]]:
        if log_likelihood:
            raise InputError("This model has no one log likelihood to save. A JointClassifier has.")
        sources = self.sources_.to_dict("split")
        return {"estimator": self.tag, "design": self.design_, "sources_table": sources}, {}

    def _describe_training(self) -> str:
        trained = self.trained_
        said = (
            f"It was trained on {trained.class_counts.sum():,} labelled targets in "
            f"{trained.n_subjects:,} subjects."
        )
        if trained.n_unlabelled:
            said += f" Another {trained.n_unlabelled:,} had no label. {ASSUMPTION}"
        if names := [each.name for each in trained.encoding.covariates]:
            said += f" The covariates were {listing(names, 30)}."
        if trained.recalibration:
            said += f" It was recalibrated on {trained.recalibration.n_subjects:,} other subjects."
        if self.design_:
            said += (
                f" In the training data {self.design_}, which was taken to be by design. New "
                f"subjects were {'' if self.same_design else 'not '}assumed to follow that design."
            )
        return said

    def _describe_copula(self) -> str:
        used = self.sources_.index[self.sources_["weight"] > 0].str.removesuffix(", in context")
        component: Any = self.trained_.component
        copula = getattr(component, "variants", [component])[0]
        ties = "takes the labels of a subject to be independent given those"
        if copula.ties.dependence.values:
            ties = (
                "ties the labels of a subject by a Gaussian copula, fitted by pairwise likelihood"
            )
        return (
            "The copula takes each target's probabilities from a pool of "
            f"{', '.join(used.unique()) or 'the class rates alone'}, calibrated on held-out "
            f"subjects, and {ties}."
        )


class CopulaClassifier(ConditionalEstimator):
    """Calibrated probabilities for each target, tied within a subject by a Gaussian copula.

    Without known labels its probabilities are those scores. The ties serve known labels, what to
    verify next, and all questions about a whole subject.

    Parameters
    ----------
    subject, features, exclude, log, coords, classes, ordered, screen, pca, random_state
        As for `JointClassifier`. Skewed features need no `log`. Given `probabilities` and no
        `estimator`, there are no features unless they are named.
    covariates
        Names or globs of numbers and categories, of the subject or of the target.
    probabilities
        For a class or several, the column with each target's probability of it, from a network or
        a reader that did not see these labels. They are recalibrated.
    estimator
        Any of scikit-learn's classifiers, in place of the usual learners. It gets a DataFrame of
        the features and covariates. Such a model cannot be saved.
    kernel
        How the ties fall with distance: by default "exponential", if there are coordinates.
        "compound" ignores distance, and "independent" ties nothing.
    same_design
        As for `AutoClassifier`.

    Attributes
    ----------
    classes_, features_, n_features_in_, feature_names_in_, selection_, design_
        As for `AutoClassifier`.
    summary_
        The estimates of the weights and scales of the ties.
    sources_
        For each source of the scores, its `weight` in the pool and its own held-out `log_loss`.
    """

    tag = "copula"

    def __init__(
        self,
        *,
        subject: str | None = "subject",
        features: Names = None,
        exclude: Names = None,
        log: Names = None,
        coords: Names = None,
        classes: Sequence[Hashable] | None = None,
        ordered: bool = False,
        screen: int | None = None,
        pca: int | None = None,
        covariates: Names = None,
        probabilities: ProbabilityColumns = None,
        estimator: Any = None,
        kernel: Kernel | str | None = None,
        same_design: bool = False,
        random_state: Any = None,
    ) -> None:
        self.subject = subject
        self.features = features
        self.exclude = exclude
        self.log = log
        self.coords = coords
        self.classes = classes
        self.ordered = ordered
        self.screen = screen
        self.pca = pca
        self.covariates = covariates
        self.probabilities = probabilities
        self.estimator = estimator
        self.kernel = kernel
        self.same_design = same_design
        self.random_state = random_state

    @property
    def column_options(self) -> dict[str, Any]:
        needs_none = self.probabilities and self.estimator is None and self.features is None
        return super().column_options | ({"features": ()} if needs_none else {})

    def fit_cohort(self, cohort: PartialCohort) -> Self:
        first = self._first_step(cohort)
        dependence = first.found.copula.ties.dependence
        return self._finish(first, first.found.copula, [], dependence.summary(cohort.encoding))

    def pymc_model(self, X: Table, y: PerRow, groups: PerRow | None = None) -> Any:
        """The `pm.Model` of the latent normals, given the held-out scores, for `pm.sample`.

        Its likelihood is exact, where `fit` takes targets in pairs.

        Parameters
        ----------
        X, y, groups
            As for `fit`.
        """
        from ..extensions.copula.pymc import latent_model  # PyMC is slow to import

        first = self._first_step(self.partial_cohort(X, y, groups))
        return latent_model(first.cohort, first.found)

    def describe(self) -> str:
        """The method, as a paragraph for a paper."""
        check_is_fitted(self)
        return f"{self._describe_copula()} {self._describe_training()}"

    def _first_step(self, cohort: PartialCohort) -> _FirstStep:
        kernel = None if self.kernel is None else as_kernel(self.kernel)
        return self._fit_copula(cohort, kernel=kernel, with_learners=self.estimator is None)

    @property
    def _cohort_options(self) -> dict[str, bool]:
        if self.kernel is None:
            return super()._cohort_options
        return {"read_coords": not as_kernel(self.kernel).exchangeable}


class AutoClassifier(ConditionalEstimator):
    """Stack the copula and variants of the paper's model, by their log loss on held-out subjects.

    The result is one joint posterior, a weighted mixture of theirs, so it answers all that a
    `JointClassifier` does.

    Parameters
    ----------
    subject, features, exclude, log, coords, classes, ordered, screen, pca, random_state
        As for `JointClassifier`. Skewed features need no `log`.
    covariates, probabilities, estimator
        As for `CopulaClassifier`. The last two are pooled with the usual learners.
    same_design
        Vouch that new subjects have their classes as the training subjects do, where a study chose
        those: one tumour and one normal region in each, say. Only then is that design exploited.

    Attributes
    ----------
    classes_, features_, n_features_in_, feature_names_in_, selection_
        As for `JointClassifier`.
    summary_
        For the copula and each variant: its `weight`, its own held-out `log_loss`, and a `remark`
        if it was left out early. `describe` says it in words.
    sources_
        As for `CopulaClassifier`.
    design_
        What shows that the training subjects' classes were chosen by design; empty if nothing does.
    """

    tag = "auto"

    def __init__(
        self,
        *,
        subject: str | None = "subject",
        features: Names = None,
        exclude: Names = None,
        log: Names = None,
        coords: Names = None,
        classes: Sequence[Hashable] | None = None,
        ordered: bool = False,
        screen: int | None = None,
        pca: int | None = None,
        covariates: Names = None,
        probabilities: ProbabilityColumns = None,
        estimator: Any = None,
        same_design: bool = False,
        random_state: Any = None,
    ) -> None:
        self.subject = subject
        self.features = features
        self.exclude = exclude
        self.log = log
        self.coords = coords
        self.classes = classes
        self.ordered = ordered
        self.screen = screen
        self.pca = pca
        self.covariates = covariates
        self.probabilities = probabilities
        self.estimator = estimator
        self.same_design = same_design
        self.random_state = random_state

    def fit_cohort(self, cohort: PartialCohort) -> Self:
        first = self._fit_copula(cohort)
        any_composition = first.design is not None and not self.same_design
        stack, summary = fit_stack(
            first.cohort, first.completed, first.found, first.seed, any_composition=any_composition
        )
        return self._finish(first, stack, posteriors_of(stack), summary)

    def describe(self) -> str:
        """The method and the weights, as a paragraph for a paper."""
        check_is_fitted(self)
        used = self.summary_.loc[self.summary_["weight"] > 0, "weight"]
        weights = "; ".join(f'{_percent(weight)} for "{name}"' for name, weight in used.items())
        has_copula = COPULA in used  # a stack of format 2 has none
        parts = [
            f"Targets were classified by a stack that weighs {'a copula and ' * has_copula}"
            "variants of the model of Wang et al. (2015), with class covariances shrunk toward the "
            "pooled one.",
            self._describe_training(),
            "Weights were chosen to minimise the log loss of held-out subjects, by "
            f"cross-validation within the training data. The weights were {weights}.",
        ]
        return " ".join([*parts, self._describe_copula()] if has_copula else parts)


def _percent(weight: float) -> str:
    return f"{weight:.0%}" if weight >= 0.005 else "under 1%"
