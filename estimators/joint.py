"""The classifier of one stated model: the paper's, with any additions."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ..data.checks import tell_outlying_cells
from ..data.cohort import Cohort, PartialCohort
from ..data.columns import Names, PerRow
from ..data.errors import InputError, is_in_fold
from ..data.frames import Table
from ..extensions.blank_labels import tell_blank_labels
from ..extensions.missing import WithMissingValues
from ..extensions.shrinkage import Shrunk
from ..inference.draws import Draws, Sampling
from ..models.closed_form import Conjugate, CovariancePrior
from ..models.kernels import Kernel, as_kernel
from . import storage
from .base import Estimator, as_seed
from .disclosure import lone_classes, lone_slopes, subjects_given_away
from .imputation import fit_by_imputation
from .overconfidence import warn_if_overconfident
from .packing import Settings
from .specification import Specification, fit, graph
from .trained import Record, Trained
from .uncertainty import HalfSamples

if TYPE_CHECKING:
    import xarray as xr


class JointClassifier(Estimator):
    """Classify the targets of each subject together (Wang et al. 2015).

    Parameters
    ----------
    subject
        The column of X, or the level of its index, that says whose target a row is. None says that
        the rows are unrelated.
    features, exclude, log
        Names or globs of the columns to use, to leave out, and to take logarithms of. The default
        features are the columns of numbers, less coordinates, row numbers and any that never
        vary within a subject.
    coords
        One to three columns, for a kernel of distance or neighbours; by default those of x, y and
        z that exist.
    classes
        The classes to keep; rows of any other are left out.
    ordered
        Whether `classes` run from the mildest to the worst, as labels of an ordered category do.
        Results then keep that order, but for `classes_` and `predict_proba`, which are sorted.
    screen, pca
        Reduce the features to so many, as `Reduce` does. That is saved with the model.
    covariates
        Names or globs of numbers and categories, such as age, site or zone. Each class's mean is
        linear in them, with slopes of its own.
    kernel
        The correlation between the targets of one class in one subject: a name or a `Kernel`.
    method
        "nuts", "quadrature" (up to two parameters) or "empirical" (eq. 18 and 19; with effects,
        heavy tails or missing values, a fast estimate of all parameters).
    covariance_prior
        The prior of mu and Sigma: the paper's by default; "shrunk" or `Shrunk(...)`, toward the
        pooled covariance; `Conjugate(...)`; `LKJ(...)`; or a function as for `full_model`. The
        last two are sampled with the full model.
    model
        In place of the paper's priors: your own `model(cohort, kernel)`, which returns a `pm.Model`
        that observes a `SeparableNormal`. Its mean may be linear in the `covariates`.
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
        The sorted classes, and the features in the order of the results.
    n_features_in_, feature_names_in_
        The number of all the columns of X and, unless it was an array, their names.
    selection_
        After screening: for each feature, the share of ten folds of the table that chose it.
    summary_
        The posterior of the kernel's parameters, of any slopes, and of what the options add.
    idata_
        A DataTree for ArviZ, made on first use: `posterior`, `log_likelihood` by subject,
        `log_prior`, `observed_data`, `posterior_predictive` and NUTS's `sample_stats`.
        An estimate is never repeated as equal draws: it is in `constant_data` or, if nothing at
        all is drawn, it is the one draw of `posterior`.
    """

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
        kernel: Kernel | str = "compound",
        method: str = "nuts",
        covariance_prior: CovariancePrior | str | None = None,
        model: Callable[[Cohort, Kernel], Any] | None = None,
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
        self.ordered = ordered
        self.screen = screen
        self.pca = pca
        self.covariates = covariates
        self.kernel = kernel
        self.method = method
        self.covariance_prior = covariance_prior
        self.model = model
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
        return Specification(kernel, prior, self.effects, self.tails, self.label_prior, self.model)

    def fit(self, X: Table, y: PerRow, groups: PerRow | None = None) -> Self:
        """Fit to labelled targets.

        Where leaving out subjects is cheap it does so, and warns if it is clearly overconfident.

        Parameters
        ----------
        X
            A row for each target: a table of pandas, polars or Arrow, or an array, whose columns
            are called x0, x1, ...
        y
            Their labels, or the name of the column that has them. A target that was not verified
            has a blank, and still takes part.
        groups
            Each row's subject, unless X has those as a column or in its index.
        """
        super().fit(X, y, groups)
        if self.record_.fit is not None and not is_in_fold():
            warn_if_overconfident(self.record_.fit)
        return self

    def fit_cohort(self, cohort: PartialCohort) -> Self:
        sampling = Sampling(self.draws, self.tune, self.chains, self.target_accept)
        seed = as_seed(self.random_state)
        rng = np.random.default_rng(seed)
        seen = cohort.labelled
        tell_outlying_cells(seen.features, seen.labels, seen.encoding, seen.index)
        fit_to = partial(
            fit, method=self.method, sampling=sampling, rng=rng, collapse=self.collapse
        )
        specification = self.specification()
        if seen is not cohort and (obstacle := specification.obstacle(self.method, seen)):
            raise InputError(obstacle)  # now, and not once the labels have been imputed
        fitted, rates = fit_by_imputation(cohort, specification, fit_to, rng)
        tell_blank_labels(cohort)
        whole = fitted.cohort
        if fitted.form is None and self.method == "quadrature":
            cohort.tell_missing(
                "They are integrated out, with the kernel at its best estimate in place of "
                "quadrature. NUTS (method 'nuts') integrates over both."
            )
        else:
            cohort.tell_missing()
        given_away = subjects_given_away(whole, [fitted.posterior])
        if cohort.n_features == 1:  # then the density that `compare` needs tells a lone value
            given_away |= whole.block_sizes.sum(1) == 1
        trained = replace(
            Trained.of(whole, WithMissingValues(fitted.posterior), seed).counting(cohort, rates),
            given_away=int(given_away.sum()),
            lone_classes=tuple(map(str, cohort.classes[lone_classes(seen)])),
            lone_slopes=lone_slopes(seen, shared=_shares_slopes(fitted.draws)),
            halves=HalfSamples(self._unfitted(), cohort, seed),
        )
        return self._restore(trained, fitted.summary, Record(fitted, seed))

    def _restore(self, trained: Trained, summary: pd.DataFrame, record: Record) -> Self:
        self.record_ = record
        return self._keep(trained, summary)

    @property
    def idata_(self) -> xr.DataTree:
        check_is_fitted(self)
        return self.record_.idata

    def pymc_model(self, X: Table, y: PerRow, groups: PerRow | None = None) -> Any:
        """The `pm.Model` of the features that NUTS would sample, with these settings.

        Parameters
        ----------
        X, y, groups
            As for `fit`.
        """
        return graph(self.cohort(X, y, groups), self.specification(), collapse=self.collapse)

    @property
    def _cohort_options(self) -> dict[str, bool]:
        return {"read_coords": self.specification().needs_coords, "with_slopes": True}

    def _to_save(self, *, log_likelihood: bool) -> tuple[Settings, dict[str, xr.Dataset]]:
        if log_likelihood and self.trained_.n_unlabelled:
            raise InputError("With blank labels, the features have no log likelihood to save.")
        if log_likelihood:
            return {"estimator": "joint"}, storage.whole_groups(self.record_)
        component: Any = self.trained_.component
        comparable = self.method == "nuts" or self.specification().is_separable
        comparable &= not self.trained_.n_unlabelled
        groups = storage.shareable_groups(
            self.record_, component.posterior, with_criteria=comparable
        )
        return {"estimator": "joint"}, groups


def _shares_slopes(draws: Draws) -> bool:
    """Whether every class has the same, as in a model of the user's own."""
    slopes = draws.variables.get("slopes")
    return slopes is not None and bool(
        (np.ptp(slopes, axis=2) <= 1e-6 * slopes.std((0, 1, 2))).all()
    )
