"""The estimator of one model: the paper's, or a richer one."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ..data.checks import tell_wild_cells
from ..data.cohort import Cohort
from ..data.columns import Names, PerRow
from ..data.errors import is_in_fold
from ..models.closed_form import Conjugate, CovariancePrior
from ..models.kernels import Kernel, as_kernel
from ..models.shrinkage import Shrunk
from ..models.specification import Specification
from .disclosure import lone_classes, subjects_given_away
from .draws import Sampling
from .estimator import Estimator, as_seed
from .trained import Trained

if TYPE_CHECKING:
    import xarray as xr

    from .record import Record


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
        "heavy" lets a few targets be strays, which move neither the fit nor their neighbours.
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
        """Fit to the targets in X. `y` is their labels, or the name of the column that has them.

        Where leaving out subjects is cheap it does so, and warns if it is clearly overconfident.
        """
        from .overconfidence import warn_if_overconfident
        from .record import Fresh

        super().fit(X, y)
        if isinstance(self.record_, Fresh) and not is_in_fold():
            warn_if_overconfident(self.record_.fit)
        return self

    def fit_cohort(self, cohort: Cohort) -> Self:
        from .fitting import fit
        from .record import Fresh

        sampling = Sampling(self.draws, self.tune, self.chains, self.target_accept)
        seed = as_seed(self.random_state)
        rng = np.random.default_rng(seed)
        tell_wild_cells(cohort.features, cohort.labels, cohort.encoding, cohort.index)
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
        given_away = subjects_given_away(cohort, [fitted.posterior.nodes])
        if cohort.n_features == 1:  # then the density that `compare` needs tells a lone value
            given_away |= cohort.block_sizes.sum(1) == 1
        trained = replace(
            Trained.of(cohort, fitted.belief, seed),
            given_away=int(given_away.sum()),
            lone_classes=tuple(map(str, cohort.classes[lone_classes(cohort)])),
        )
        return self.restore(trained, fitted.summary, Fresh(cohort, fitted, seed))

    def restore(self, trained: Trained, summary: pd.DataFrame, record: "Record") -> Self:
        self.record_ = record
        return self._keep(trained, summary)

    @property
    def idata_(self) -> "xr.DataTree":
        check_is_fitted(self)
        return self.record_.idata

    def pymc_model(self, X: pd.DataFrame, y: PerRow) -> Any:
        """The `pm.Model` of the features that NUTS would sample, with these settings."""
        from .fitting import graph

        return graph(self.cohort(X, y), self.specification(), collapse=self.collapse)

    @property
    def _coords_options(self) -> dict[str, bool]:
        return {"read_coords": self.specification().needs_coords}
