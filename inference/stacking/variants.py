"""The variants of the model that `AutoClassifier` stacks. The list is the same for every table."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...models.kernels import Compound, Independent
from ...models.shrinkage import Shrunk
from ...models.specification import Specification
from ..solver import Belief
from .alone import Alone
from .fitter import Fitter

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


@dataclass(frozen=True)
class Variant:
    name: str
    fit: Callable[[Fitter], Alone | Belief]
    most_work: float = np.inf  # targets x features^3, past which its estimate is too slow to try
    is_the_papers: bool = False


ONE_AT_A_TIME = (
    Variant("one at a time", lambda fitter: fitter.alone(PLAIN)),
    Variant(
        f"one at a time, {OWN}",
        lambda fitter: fitter.alone(replace(PLAIN, covariance_prior=Shrunk(OWN_STRENGTH))),
    ),
    Variant("one at a time, heavy tails", lambda fitter: fitter.alone(HEAVY), MOST_HEAVY_WORK),
    Variant("one at a time, clusters within classes", Fitter.clusters),
    Variant("one at a time, logistic regression", Fitter.logistic),
)


def variants_for(fitter: Fitter) -> list[Variant]:
    """Less the label priors, and the correlations, for which the training table gives no reason."""
    cohort, useful = fitter.cohort, ["rates"]
    if cohort.n_subjects == len(cohort.index):
        return list(ONE_AT_A_TIME)
    priors = ("counts", "neighbours")[: 1 + bool(cohort.encoding.coords)]
    for name in () if fitter.any_composition else priors:
        learned = fitter.learned(name)
        assert learned is not None
        if learned.model.log_likelihood(learned.model.statistics(cohort), np) > LEAST_GAIN:
            useful.append(name)
    joint = [s if s.label_prior in useful else replace(s, label_prior="rates") for s in JOINT]
    if fitter.any_composition and (cohort.block_sizes - 1).clip(0).sum() < FEWEST_CLASSMATES:
        joint = [s for s in joint if not (s.kernel.free or s.class_effect)]
    return [*ONE_AT_A_TIME, *(_joint(s) for s in dict.fromkeys(joint) if s != HEAVY)]


def _joint(specification: Specification) -> Variant:
    parts = ["compound correlation"] if specification.kernel.free else []
    parts += [OWN] if specification.covariance_prior == Shrunk(OWN_STRENGTH) else []
    name = ", ".join([*parts, *specification.additions[1:]])  # all covariances are shrunk
    most = MOST_HEAVY_WORK if specification.heavy_tails else MOST_WORK_WITH_EFFECTS
    return Variant(
        name,
        lambda fitter: fitter.belief(specification),
        np.inf if specification.is_separable else most,
        specification == PAPER,
    )
