"""What a model assumes, and which methods can fit it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from ..data.arrays import Tensor
from ..data.checks import check_classes, check_variation_within_subjects
from ..data.cohort import Cohort
from ..data.errors import InputError, listing
from .conjugate import Conjugate
from .kernels import Independent, Kernel
from .parameters import Parameters

CovariancePrior: TypeAlias = Conjugate | Callable[[Cohort], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Method:
    title: str
    needs_closed_form: bool
    most_parameters: int | None = None


METHODS = {
    "nuts": Method("NUTS", needs_closed_form=False),
    "quadrature": Method("quadrature", needs_closed_form=True, most_parameters=2),
    "empirical": Method("empirical Bayes", needs_closed_form=True),
}


@dataclass(frozen=True)
class Specification:
    kernel: Kernel
    covariance_prior: CovariancePrior

    @property
    def has_closed_form(self) -> bool:
        return isinstance(self.covariance_prior, Conjugate)

    def can_subtract(self, method: str | None) -> bool:
        """Whether a subject can be left out of a fit without fitting again."""
        return self.has_closed_form and (method == "quadrature" or not self.kernel.free)

    def obstacle(self, method: str, cohort: Cohort) -> str | None:
        """Why `method` cannot fit this model to the cohort, or None if it can."""
        if method not in METHODS:
            return f"There is no method {method!r}. The methods are {listing(METHODS)}."
        ability = METHODS[method]
        if ability.needs_closed_form and not self.has_closed_form:
            return f"The method {method!r} needs the conjugate prior. Use NUTS (method 'nuts')."
        size = Parameters.of(self.kernel, cohort).size
        if ability.most_parameters is not None and size > ability.most_parameters:
            return (
                f"The method {method!r} covers up to {ability.most_parameters} parameters, and the "
                f"kernel {self.kernel} has {size} here. Use NUTS (method 'nuts'), or fix some."
            )
        return None

    def check(self, method: str, cohort: Cohort) -> None:
        if not (self.has_closed_form or callable(self.covariance_prior)):
            raise InputError(
                "covariance_prior must be Conjugate(...), LKJ(...) or a function of the cohort, "
                f"not {self.covariance_prior!r}."
            )
        if obstacle := self.obstacle(method, cohort):
            raise InputError(obstacle)
        check_classes(cohort)
        if not isinstance(self.kernel, Independent):
            check_variation_within_subjects(cohort)
