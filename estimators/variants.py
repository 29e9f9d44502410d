"""The variants of the model that `AutoClassifier` stacks. The list is the same for every table."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..data.cohort import Cohort
from ..extensions.composition import AnyComposition
from ..extensions.label_models import estimate_label_model
from ..extensions.missing import WithMissingValues
from ..extensions.shrinkage import Shrunk
from ..extensions.stacking.per_target import (
    PerTarget,
    from_clusters,
    from_logistic_regression,
    from_nodes,
)
from ..extensions.stacking.stack import Stack
from ..inference.configurations import Component
from ..inference.draws import Sampling
from ..inference.fit import Fit
from ..inference.label_prior import LabelModel
from ..inference.posterior import Posterior
from ..models.kernels import Compound, Independent
from .specification import Specification, fit

PLAIN = Specification(Independent(), Shrunk())
HEAVY = replace(PLAIN, tails="heavy")
OWN = "each class its own covariance"
OWN_STRENGTH = 10.0  # enough for a small class, and little beside a large one
PAPER = Specification(Compound(), Shrunk(OWN_STRENGTH))
JOINT = (
    PAPER,
    replace(PLAIN, kernel=Compound(), label_prior="counts"),
    replace(PLAIN, effects="subject"),
    replace(PLAIN, effects="subject", label_prior="counts"),
    replace(HEAVY, effects="subject", label_prior="counts"),
    replace(HEAVY, effects="both"),
    replace(HEAVY, label_prior="neighbours"),
)

# A learned prior is tried if it adds this much to the log probability of the training labels.
LEAST_GAIN = 2.0

# With fewer targets that share their subject and class with an earlier one, a correlation within
# classes would be the prior's guess, which no held-out subject could put to the test.
FEWEST_CLASSMATES = 8

MOST_HEAVY_WORK = 1e7
MOST_WORK_WITH_EFFECTS = 2e8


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

    def per_target(self, specification: Specification) -> PerTarget:
        return from_nodes(self.posterior(specification).nodes)


@dataclass(frozen=True)
class Variant:
    name: str
    fit: Callable[[Fitter], Component]
    most_work: float = np.inf  # targets x features^3, past which its estimate is too slow to try
    is_the_papers: bool = False


ONE_AT_A_TIME = (
    Variant("one at a time", lambda fitter: fitter.per_target(PLAIN)),
    Variant(
        f"one at a time, {OWN}",
        lambda fitter: fitter.per_target(replace(PLAIN, covariance_prior=Shrunk(OWN_STRENGTH))),
    ),
    Variant("one at a time, heavy tails", lambda fitter: fitter.per_target(HEAVY), MOST_HEAVY_WORK),
    Variant("one at a time, clusters within classes", lambda fitter: from_clusters(fitter.cohort)),
    Variant(
        "one at a time, logistic regression", lambda fitter: from_logistic_regression(fitter.cohort)
    ),
)


def variants_for(fitter: Fitter) -> list[Variant]:
    """Less the label priors, and the correlations, for which the training table gives no reason."""
    cohort, useful = fitter.cohort, ["rates"]
    if cohort.n_subjects == len(cohort.index):
        return list(ONE_AT_A_TIME)
    priors = ("counts", "neighbours")[: 1 + bool(cohort.encoding.coords)]
    for name in () if fitter.any_composition else priors:
        learned = estimate_label_model(cohort, name)
        if learned.log_likelihood(learned.statistics(cohort), np) > LEAST_GAIN:
            useful.append(name)
    joint = [s if s.label_prior in useful else replace(s, label_prior="rates") for s in JOINT]
    if fitter.any_composition and (cohort.block_sizes - 1).clip(0).sum() < FEWEST_CLASSMATES:
        joint = [s for s in joint if not (s.kernel.free or s.as_mixed.class_effect)]
    return [*ONE_AT_A_TIME, *(_joint(s) for s in dict.fromkeys(joint) if s != HEAVY)]


def _joint(specification: Specification) -> Variant:
    parts = ["compound correlation"] if specification.kernel.free else []
    parts += [OWN] if specification.covariance_prior == Shrunk(OWN_STRENGTH) else []
    name = ", ".join([*parts, *specification.additions[1:]])  # all covariances are shrunk
    most = MOST_HEAVY_WORK if specification.heavy_tails else MOST_WORK_WITH_EFFECTS
    return Variant(
        name,
        lambda fitter: fitter.joint(specification),
        np.inf if specification.is_separable else most,
        specification == PAPER,
    )


def _at_mean(found: Fit) -> Posterior:
    """With rho at its posterior mean: class means at many values would tell of single subjects."""
    if found.form is None or not found.form.kernel.free:
        return found.posterior
    point = found.form.parameters.unconstrain(found.summary["mean"].to_numpy()[:1])
    return Posterior.at_point(found.form, point)


def posteriors_of(stack: Stack) -> list[Posterior | None]:
    """For each variant; None for one that takes targets one at a time."""
    return [v.posterior if isinstance(v, WithMissingValues) else None for v in stack.variants]
