"""What a model assumes, and which methods can fit it."""

from dataclasses import dataclass

from ..data.arrays import Array
from ..data.checks import check_classes, check_observed, check_variation_within_subjects
from ..data.cohort import Cohort, Targets
from ..data.errors import InputError, listing
from .closed_form import Conjugate, ConjugatePrior, CovariancePrior
from .kernels import Kernel
from .shrinkage import Shrunk

CHOICES = {
    "effects": (None, "subject", "class", "both"),
    "tails": ("normal", "heavy"),
    "label_prior": ("rates", "counts", "neighbours"),
}

MOST_DENSE_VALUES = 300


@dataclass(frozen=True)
class Method:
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
    kernel: Kernel
    covariance_prior: CovariancePrior
    effects: str | None = None
    tails: str = "normal"
    label_prior: str = "rates"

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (given := getattr(self, name)) not in choices:
                allowed = ", ".join(map(repr, choices))
                raise InputError(f"{name} must be one of {allowed}, not {given!r}.")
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
            self.is_shrunk and "shrunk covariances",
            effects.get(self.effects or ""),
            self.heavy_tails and "heavy tails",
            priors.get(self.label_prior),
        ]
        return [part for part in parts if isinstance(part, str)]

    @property
    def subject_effect(self) -> bool:
        return self.effects in ("subject", "both")

    @property
    def class_effect(self) -> bool:
        return self.effects in ("class", "both")

    @property
    def heavy_tails(self) -> bool:
        return self.tails == "heavy"

    @property
    def is_shrunk(self) -> bool:
        return isinstance(self.covariance_prior, Shrunk)

    @property
    def is_conjugate(self) -> bool:
        return isinstance(self.covariance_prior, ConjugatePrior)

    @property
    def is_separable(self) -> bool:
        """Whether complete features follow the paper's likelihood."""
        return self.effects is None and not self.heavy_tails

    @property
    def needs_coords(self) -> bool:
        return not self.kernel.exchangeable or self.label_prior == "neighbours"

    def can_subtract(self, method: str | None, cohort: Cohort) -> bool:
        """Whether a subject can be left out of a fit without fitting again."""
        plain = self.is_separable and self.label_prior == "rates" and cohort.is_complete
        unsampled = method == "quadrature" or not self.kernel.free
        return plain and isinstance(self.covariance_prior, Conjugate) and unsampled

    def fastest_method(self, cohort: Cohort) -> str:
        """Quadrature, which is NUTS's posterior without sampling, or else the fast estimate."""
        closed = self.is_separable and cohort.is_complete
        method = "quadrature" if closed else "empirical"
        return "nuts" if self.obstacle(method, cohort) else method

    def obstacle(self, method: str, cohort: Cohort) -> str | None:
        """Why `method` cannot fit this model to the cohort, or None if it can."""
        if method not in METHODS:
            return f"There is no method {method!r}. The methods are {listing(METHODS)}."
        ability, prior = METHODS[method], self.covariance_prior
        if ability.needs_conjugate_prior and not self.is_conjugate:
            return f"The method {method!r} needs the conjugate prior. Use NUTS (method 'nuts')."
        if not (ability.integrates_effects or self.is_separable):
            return f"The method {method!r} covers no effects or tails. Use 'empirical' or 'nuts'."
        closed = self.is_separable and cohort.is_complete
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
        return None

    def check(self, method: str, cohort: Cohort) -> None:
        prior = self.covariance_prior
        if isinstance(prior, type) or not (self.is_conjugate or callable(prior)):
            raise InputError(
                "covariance_prior must be 'shrunk', Shrunk(...), Conjugate(...), LKJ(...) or a "
                f"function of the cohort, not {prior!r}."
            )
        if obstacle := self.obstacle(method, cohort):
            raise InputError(obstacle)
        if self.label_prior == "neighbours" and not cohort.encoding.coords:
            raise InputError(
                "The label prior 'neighbours' needs coordinates. Name 1 to 3 columns (coords=, "
                "--coords)."
            )
        check_sizes(cohort, self.kernel, dense=not (self.is_separable and cohort.is_complete))
        check_classes(cohort, shrunk=self.is_shrunk)
        if not cohort.is_complete:
            check_observed(cohort, shrunk=self.is_shrunk)
        if self.effects is not None or self.kernel.correlates:
            check_variation_within_subjects(cohort)


def check_sizes(
    targets: Targets, kernel: Kernel, *, dense: bool, among: Array | slice = slice(None)
) -> None:
    kernel.check_sizes(targets, among)
    if dense and not kernel.exchangeable:
        targets.require_at_most(
            max(MOST_DENSE_VALUES // targets.n_features, 1),
            f" in {targets.n_features} features for a kernel of distance with effects or gaps",
            "Use the compound kernel, perhaps with the label prior 'neighbours'.",
            among=among,
        )
