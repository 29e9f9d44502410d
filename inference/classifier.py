"""The estimator: scikit-learn's conventions around fitting and prediction."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, check_random_state

from ..data.arrays import Array
from ..data.cohort import Cohort
from ..data.columns import Names
from ..data.errors import InputError
from ..data.labels import PerRow
from ..models.conjugate import Conjugate
from ..models.kernels import Kernel
from ..models.notation import as_kernel
from ..models.shrinkage import Shrunk
from ..models.specification import CovariancePrior, Specification
from .draws import Sampling
from .joint import JointPrediction
from .label_prior import PriorSpec
from .trained import Trained

if TYPE_CHECKING:
    import xarray as xr

    from .record import Record


class JointClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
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
        One to three columns, for a kernel of distance; by default those of x, y and z that exist.
    classes
        The classes to keep; rows of any other are left out.
    kernel
        The correlation between the targets of one class in one subject: a name or a `Kernel`.
    method
        "nuts", "quadrature" (up to two parameters) or "empirical" (eq. 18 and 19).
    covariance_prior
        The prior of mu and Sigma: the paper's by default, `Conjugate(...)`, `LKJ(...)`, or a
        function as for `full_model`. Any but a conjugate one is sampled with the full model.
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
        The posterior of the kernel's parameters, as a DataFrame.
    idata_
        A DataTree for ArviZ: `posterior`, `log_likelihood` by subject and NUTS's `sample_stats`.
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

    def fit(self, X: pd.DataFrame, y: PerRow) -> Self:
        """Fit to the targets in X. `y` is their labels, or the name of the column that has them."""
        return self.fit_cohort(self.cohort(X, y))

    def cohort(self, X: pd.DataFrame, y: PerRow) -> Cohort:
        """The checked arrays that `fit` would use, for `collapsed_model` and the like."""
        return Cohort.from_table(
            X,
            y,
            subject=self.subject,
            features=self.features,
            exclude=self.exclude,
            log=self.log,
            coords=self.coords,
            classes=self.classes,
            read_coords=self.specification().needs_coords,
        )

    def specification(self) -> Specification:
        prior: Any = Conjugate() if self.covariance_prior is None else self.covariance_prior
        prior = Shrunk() if isinstance(prior, str) and prior == "shrunk" else prior
        kernel = as_kernel(self.kernel)
        return Specification(kernel, prior, self.effects, self.tails, self.label_prior)

    def fit_cohort(self, cohort: Cohort) -> Self:
        from .fitting import fit
        from .record import Fresh

        sampling = Sampling(self.draws, self.tune, self.chains, self.target_accept)
        seed = as_seed(self.random_state)
        rng = np.random.default_rng(seed)
        fitted = fit(
            cohort, self.specification(), self.method, sampling, rng, collapse=self.collapse
        )
        trained = Trained.of(cohort, fitted.belief, seed)
        return self.restore(trained, fitted.summary, Fresh(cohort, fitted, seed))

    def restore(self, trained: Trained, summary: pd.DataFrame, record: "Record") -> Self:
        self.trained_, self.summary_, self.record_ = trained, summary, record
        self.classes_ = trained.classes.to_numpy()
        self.features_ = list(trained.columns.features)
        return self

    @property
    def idata_(self) -> "xr.DataTree":
        check_is_fitted(self)
        return self.record_.idata

    def predict_joint(
        self,
        X: pd.DataFrame,
        prior: PriorSpec = None,
        known: "PerRow | None" = None,
        *,
        positive: object = None,
        effort: float = 1.0,
    ) -> JointPrediction:
        """The joint posterior of each subject in X. Every subject is taken to be a new one.

        `prior` replaces the training rates of the classes. It maps classes to rates or, for a
        prior by target, to columns; classes left out, and blanks, share the rest. A bare column
        is the prior of the `positive` class. A function gives the weight of a configuration.

        `known` is a column of labels, blank where unknown. A column is a name in X, or values.

        A subject with over 2^20 configurations is sampled; `effort` scales the work done for it.
        """
        check_is_fitted(self)
        return self.trained_.predict(X, prior, known, positive, effort)

    def predict_proba(self, X: pd.DataFrame) -> Array:
        """(targets, classes): marginal probabilities, in the row order of X."""
        return self.predict_joint(X).probabilities.to_numpy(copy=True)

    def predict(self, X: pd.DataFrame) -> Array:
        """Each target's most probable class, which minimises the expected number of errors."""
        likeliest = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[likeliest])

    def save(self, path: str | Path) -> None:
        """Write one netCDF file, without training rows or subject ids, for `load`."""
        from .storage import save

        check_is_fitted(self)
        save(self, Path(path).expanduser())


def as_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise InputError(f"The seed must be a whole number from 0 up, not {random_state!r}.")
    return int(random_state)
