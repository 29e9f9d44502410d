"""The variants of the paper's model that the stack tries. The list is the same for every table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data.cohort import Cohort, PartialCohort
from ..extensions.composition import AnyComposition
from ..extensions.label_models import estimate_label_model
from ..extensions.missing import WithMissingValues
from ..extensions.shrinkage import Shrunk
from ..extensions.stacking.apart import Apart
from ..extensions.stacking.stack import Stack
from ..inference.draws import Sampling
from ..inference.fit import Fit
from ..inference.label_prior import LabelModel
from ..inference.posterior import Posterior
from ..models.kernels import Compound, Independent
from .specification import Specification, fit

PLAIN = Specification(Independent(), Shrunk())
OWN = "each class its own covariance"
OWN_STRENGTH = 10.0  # enough for a small class, and little beside a large one
PAPER = Specification(Compound(), Shrunk(OWN_STRENGTH))

# The later ones are slow, and are tried only where one of the first has earned a weight.
FIRST = (PAPER, replace(PLAIN, effects="subject", label_prior="counts"))
LATER = (
    replace(PLAIN, kernel=Compound(), label_prior="counts"),
    replace(PLAIN, effects="subject"),
    replace(PLAIN, effects="subject", tails="heavy", label_prior="counts"),
    replace(PLAIN, effects="both", tails="heavy"),
)

# A learned prior is tried if it adds this much to the log probability of the training labels.
LEAST_GAIN = 2.0

# With fewer targets that share their subject and class with an earlier one, a correlation within
# classes would be the prior's guess, which no held-out subject could put to the test.
FEWEST_CLASSMATES = 8

# In targets x features^3.
MOST_HEAVY_WORK = 1e7
MOST_WORK_WITH_EFFECTS = 2e8
MOST_WORK_IN_CLASSES = 5e6  # targets x classes^2
LARGEST_SUBJECT = 1000


class Fitter:
    """Fits variants to one cohort; those that differ only in their label prior share a fit.

    With `any_composition`, new subjects need not have their classes as the cohort's subjects do.
    """

    def __init__(self, cohort: Cohort, *, any_composition: bool = False) -> None:
        self.cohort, self.any_composition = cohort, any_composition
        self._posteriors: dict[Specification, Posterior] = {}

    def posterior(self, specification: Specification) -> Posterior:
        key = replace(specification, label_prior="rates")
        if key not in self._posteriors:
            method, unused = key.fastest_method(self.cohort), Sampling(draws=10, chains=1)
            found = fit(self.cohort, key, method, unused, np.random.default_rng(0))
            self._posteriors[key] = _at_mean(found)
        return self._posteriors[key]

    def label_model(self, name: str) -> LabelModel:
        if self.any_composition:
            return AnyComposition.for_cohort(self.cohort)
        return LabelModel() if name == "rates" else estimate_label_model(self.cohort, name)

    def joint(self, specification: Specification) -> WithMissingValues:
        posterior = self.posterior(specification)
        labels = self.label_model(specification.label_prior)
        return WithMissingValues(replace(posterior, label_model=labels))


@dataclass(frozen=True)
class Variant:
    specification: Specification

    @property
    def name(self) -> str:
        own = self.specification
        parts = ["compound correlation"] if own.kernel.free else []
        parts += [OWN] if own.covariance_prior == Shrunk(OWN_STRENGTH) else []
        return ", ".join([*parts, *own.additions[1:]])  # all covariances are shrunk

    def is_too_slow(self, targets: int, cohort: PartialCohort) -> bool:
        """To judge on so many of the cohort's targets."""
        is_large = np.bincount(cohort.subjects).max() > LARGEST_SUBJECT
        if is_large or targets * cohort.n_classes**2 > MOST_WORK_IN_CLASSES:
            return True
        most = MOST_HEAVY_WORK if self.specification.heavy_tails else MOST_WORK_WITH_EFFECTS
        return not self.specification.is_separable and targets * cohort.n_features**3 > most


def variants_for(fitter: Fitter, specifications: Sequence[Specification]) -> list[Variant]:
    """Less the label prior, and the correlations, for which the training table gives no reason."""
    cohort, joint = fitter.cohort, list(specifications)
    if cohort.n_subjects == len(cohort.index) or not cohort.n_features:
        return []
    joint = [each for each in joint if not each.is_too_wide("empirical", cohort)]
    counts = estimate_label_model(cohort, "counts")
    if fitter.any_composition or counts.log_likelihood(counts.statistics(cohort), np) <= LEAST_GAIN:
        joint = [replace(each, label_prior="rates") for each in joint]
    if fitter.any_composition and (cohort.block_sizes - 1).clip(0).sum() < FEWEST_CLASSMATES:
        joint = [each for each in joint if not (each.kernel.free or each.effects == "both")]
    return list(map(Variant, dict.fromkeys(joint)))


def _at_mean(found: Fit) -> Posterior:
    """With rho at its posterior mean: class means at many values would tell of single subjects."""
    if found.form is None or not found.form.kernel.free:
        return found.posterior
    point = found.form.parameters.unconstrain(found.summary["mean"].to_numpy()[:1])
    return Posterior.at_point(found.form, point)


def posteriors_of(stack: Stack) -> list[Posterior]:
    """Those of its variants that are the paper's model."""
    inner = (variant.component for variant in stack.variants if isinstance(variant, Apart))
    return [each.posterior for each in inner if isinstance(each, WithMissingValues)]
