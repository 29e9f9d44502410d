"""What a model assumes, which methods can fit it, and `fit`, which takes it to its method."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from math import isqrt
from typing import Any

import numpy as np

from ..data.checks import check_classes, check_observed, check_variation_within_subjects
from ..data.cohort import Cohort
from ..data.errors import InputError, listing, row_listing
from ..extensions.effects.model import MixedModel, check_dense_sizes
from ..extensions.label_models import with_label_model
from ..extensions.shrinkage import Shrunk, with_strength
from ..inference.draws import Sampling
from ..inference.fit import (
    Fit,
    by_empirical_bayes,
    by_nuts,
    by_nuts_under,
    by_quadrature,
    warn_if_uninformed,
    with_slopes,
)
from ..models.closed_form import ClosedForm, Conjugate, ConjugatePrior, CovariancePrior
from ..models.kernels import Kernel

CHOICES = {
    "effects": (None, "subject", "class", "both"),
    "tails": ("normal", "heavy"),
    "label_prior": ("rates", "counts", "neighbours"),
}

# In classes x features^2, to stay within 4 GB, by the number of the kernel's parameters that are
# integrated. The closed form is kept at about 200 nodes for one, and at thousands for more.
MOST_CELLS = (2_000_000, 500_000, 20_000)


@dataclass(frozen=True)
class Method:
    """What a method of fitting is called, and what it can do."""

    title: str
    needs_conjugate_prior: bool
    integrates_effects: bool = True
    most_parameters: int | None = None


METHODS = {
    "nuts": Method("NUTS", needs_conjugate_prior=False),
    "quadrature": Method("quadrature", True, integrates_effects=False, most_parameters=2),
    "empirical": Method("empirical Bayes", needs_conjugate_prior=True),
}


@dataclass(frozen=True)
class Specification:
    """A model of the features, and a prior on the labels."""

    kernel: Kernel
    covariance_prior: CovariancePrior
    effects: str | None = None
    tails: str = "normal"
    label_prior: str = "rates"
    model: Callable[[Cohort, Kernel], Any] | None = None  # builds the user's own, in PyMC

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (given := getattr(self, name)) not in choices:
                allowed = ", ".join(map(repr, choices))
                raise InputError(f"{name} must be one of {allowed}, not {given!r}.")
        is_plain = isinstance(self.covariance_prior, Conjugate) and not any(
            np.any(setting) for setting in astuple(self.covariance_prior)
        )
        if self.model is not None and not (is_plain and self.is_separable):
            raise InputError(
                "A model of your own states its priors and its likelihood itself. Leave out "
                "covariance_prior, effects and tails."
            )
        if self.heavy_tails and not self.kernel.exchangeable:
            raise InputError(
                "Heavy tails go with the compound or the independent kernel, not with a kernel of "
                "distance. The label prior 'neighbours' is another way to use the coordinates."
            )

    def __str__(self) -> str:
        return ", ".join([str(self.kernel), *self.additions])

    @property
    def additions(self) -> list[str]:
        """To the paper's model, in words."""
        effects = {
            "subject": "a subject effect",
            "class": "a class-in-subject effect",
            "both": "subject and class-in-subject effects",
        }
        priors = {"counts": "a prior on class counts", "neighbours": "a prior on neighbours"}
        parts = [
            self.model is not None and "a model of your own",
            self.is_shrunk and "shrunk covariances",
            effects.get(self.effects or ""),
            self.heavy_tails and "heavy tails",
            priors.get(self.label_prior),
        ]
        return [part for part in parts if isinstance(part, str)]

    @property
    def heavy_tails(self) -> bool:
        return self.tails == "heavy"

    @property
    def is_shrunk(self) -> bool:
        return isinstance(self.covariance_prior, Shrunk)

    @property
    def is_conjugate(self) -> bool:
        return isinstance(self.covariance_prior, ConjugatePrior) and self.model is None

    @property
    def is_separable(self) -> bool:
        """Whether complete features follow the paper's likelihood."""
        return self.effects is None and not self.heavy_tails

    @property
    def as_mixed(self) -> MixedModel:
        subject, block = (self.effects in (kind, "both") for kind in ("subject", "class"))
        return MixedModel(self.kernel, self.covariance_prior, subject, block, self.heavy_tails)

    @property
    def needs_coords(self) -> bool:
        return not self.kernel.exchangeable or self.label_prior == "neighbours"

    def follows_the_paper(self, cohort: Cohort) -> bool:
        """Whether the likelihood of the cohort's features is eq. 6."""
        return self.is_separable and cohort.is_complete

    def can_subtract(self, method: str | None, cohort: Cohort) -> bool:
        """Whether a subject can be left out of a fit without fitting again."""
        plain = self.follows_the_paper(cohort) and self.label_prior == "rates"
        unsampled = method == "quadrature" or not self.kernel.free
        conjugate = isinstance(self.covariance_prior, Conjugate) and self.model is None
        return plain and conjugate and unsampled

    def fastest_method(self, cohort: Cohort) -> str:
        """Quadrature, which is NUTS's posterior without sampling, or else the fast estimate."""
        on_grid = self.follows_the_paper(cohort) and not self.is_too_wide("quadrature", cohort)
        method = "quadrature" if on_grid else "empirical"
        return "nuts" if self.obstacle(method, cohort) else method

    def is_too_wide(self, method: str, cohort: Cohort) -> bool:
        return bool(cohort.values.shape[1] > self.most_columns(method, cohort))

    def most_columns(self, method: str, cohort: Cohort) -> int:
        """Of features and covariates."""
        has_nodes = method != "empirical" and self.is_conjugate and self.follows_the_paper(cohort)
        size = self.kernel.parameters_for(cohort).size if has_nodes else 0
        return isqrt(MOST_CELLS[min(size, 2)] // cohort.n_classes)

    def obstacle(self, method: str, cohort: Cohort) -> str | None:
        """Why `method` cannot fit this model to the cohort, or None if it can."""
        if method not in METHODS:
            return f"There is no method {method!r}. The methods are {listing(METHODS)}."
        ability, prior = METHODS[method], self.covariance_prior
        if ability.needs_conjugate_prior and not self.is_conjugate:
            return f"The method {method!r} needs the conjugate prior. Use NUTS (method 'nuts')."
        if not (ability.integrates_effects or self.is_separable):
            return f"The method {method!r} covers no effects or tails. Use 'empirical' or 'nuts'."
        closed = self.follows_the_paper(cohort)
        if method != "nuts" and not closed and isinstance(prior, Conjugate) and prior.weight:
            return (
                "With effects, tails or missing values, a prior on mu needs NUTS (method 'nuts')."
            )
        size = self.kernel.parameters_for(cohort).size
        if ability.most_parameters is not None and size > ability.most_parameters:
            return (
                f"The method {method!r} covers up to {ability.most_parameters} parameters, and the "
                f"kernel {self.kernel} has {size} here. Use NUTS (method 'nuts'), or fix some."
            )
        if self.is_too_wide(method, cohort):
            other = "the method 'empirical'"
            if self.is_too_wide("empirical", cohort):
                other = "the stack (AutoClassifier, or no model option)"
            return (
                f"With {cohort.n_classes} classes and the kernel {self.kernel}, {ability.title} "
                f"takes up to {self.most_columns(method, cohort)} features and columns of "
                f"covariates, and there are {cohort.values.shape[1]}. Take fewer (screen=, pca=; "
                f"--screen, --pca), or use {other}."
            )
        return None

    def check(self, method: str, cohort: Cohort) -> None:
        prior = self.covariance_prior
        if isinstance(prior, type) or not (isinstance(prior, ConjugatePrior) or callable(prior)):
            raise InputError(
                "covariance_prior must be 'shrunk', Shrunk(...), Conjugate(...), LKJ(...) or a "
                f"function of the cohort, not {prior!r}."
            )
        if cohort.n_slopes and not self.is_separable:
            raise InputError(
                "Covariates do not go with effects or heavy tails. Leave out one or the other, or "
                "use the stack (AutoClassifier, or no model option)."
            )
        if (cohort.n_slopes or self.model is not None) and not cohort.is_complete:
            rows = cohort.index[np.flatnonzero(cohort.missing.any(1))]
            raise InputError(
                f"{'A model with covariates' if self.model is None else 'A model of your own'} "
                f"needs every feature in training, and some are missing in {row_listing(rows)}. "
                "Fill in or remove those, or use the stack (AutoClassifier, or no model option)."
            )
        if obstacle := self.obstacle(method, cohort):
            raise InputError(obstacle)
        if self.label_prior == "neighbours" and not cohort.encoding.coords:
            raise InputError(
                "The label prior 'neighbours' needs coordinates. Name 1 to 3 columns (coords=, "
                "--coords)."
            )
        self.kernel.check_sizes(cohort)
        if not self.follows_the_paper(cohort):
            check_dense_sizes(cohort, self.kernel)
        check_classes(cohort, shrunk=self.is_shrunk)
        if not cohort.is_complete:
            check_observed(cohort, shrunk=self.is_shrunk)
        if self.effects is not None or self.kernel.correlates:
            check_variation_within_subjects(cohort)


def fit(
    cohort: Cohort,
    specification: Specification,
    method: str,
    sampling: Sampling,
    rng: np.random.Generator,
    *,
    collapse: bool = True,
) -> Fit:
    """The labels and the features given them share no parameter, so each is fitted on its own."""
    specification.check(method, cohort)
    kernel, prior, nuts = specification.kernel, specification.covariance_prior, method == "nuts"
    warn_if_uninformed(cohort, kernel)
    if specification.model is not None:
        from ..extensions.own_model import build, fit_own  # PyMC is slow to import

        found = fit_own(build(specification.model, cohort, kernel), cohort, kernel, sampling, rng)
    elif not specification.follows_the_paper(cohort):
        from ..extensions.effects.fit import fit_mixed  # numba is slow to import

        mixed = specification.as_mixed
        found = fit_mixed(cohort, mixed, sampling, rng, by_nuts=nuts, collapse=collapse)
    elif not isinstance(prior, ConjugatePrior):
        found = by_nuts_under(prior, cohort, kernel, sampling, rng)
    else:
        form = ClosedForm(cohort, kernel, prior, empirical=method == "empirical")
        if nuts and (kernel.free or not collapse):
            found = by_nuts(form, sampling, rng, collapse=collapse)
        elif method == "quadrature" and kernel.free:
            found = by_quadrature(form, sampling, rng)
        else:
            found = by_empirical_bayes(form, sampling)
        if specification.is_shrunk:
            found = with_strength(found, form.prior)
    found = with_slopes(found)
    if specification.label_prior == "rates":
        return found
    return with_label_model(found, specification.label_prior, sampling, rng, by_nuts=nuts)


def graph(cohort: Cohort, specification: Specification, *, collapse: bool = True) -> Any:
    """The PyMC model of the features that `fit` gives to NUTS."""
    from ..extensions.effects.estimate import estimate
    from ..extensions.effects.fit import graph_around
    from ..extensions.own_model import build
    from ..models.pymc import collapsed_model, full_model

    specification.check("nuts", cohort)
    kernel, prior = specification.kernel, specification.covariance_prior
    if specification.model is not None:
        return build(specification.model, cohort, kernel)
    if not specification.follows_the_paper(cohort):
        mixed = specification.as_mixed
        return graph_around(cohort, mixed, estimate(cohort, mixed), collapse)
    if collapse and isinstance(prior, ConjugatePrior):
        return collapsed_model(cohort, kernel, prior)
    return full_model(cohort, kernel, prior)
