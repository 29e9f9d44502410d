"""The variants of the model that `AutoClassifier` stacks. The list is the same for every table."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...data.cohort import Cohort
from ...models.kernels import Compound, Independent
from ...models.label_models import label_model_for
from ...models.shrinkage import Shrunk, pooled_covariance
from ...models.specification import Specification
from ...models.students import Students
from ..draws import Sampling
from ..fitting import fit
from ..label_fitting import estimate_label_model
from ..learned_prior import Learned
from ..mixed.predictive import Mixed
from ..posterior import Posterior
from ..separable import Student
from ..solver import Belief
from .alone import Alone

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

MOST_HEAVY_WORK = 1e7
MOST_WORK_WITH_EFFECTS = 2e8

MOST_CLUSTERS = 8
CLUSTER_DOF = 10.0
NORMAL_DOF = 1e7


class Fitter:
    """Fits variants to one cohort; those that differ only in their label prior share a fit."""

    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort
        self._posteriors: dict[Specification, Posterior] = {}

    def posterior(self, specification: Specification) -> Posterior:
        key = replace(specification, label_prior="rates")
        if key not in self._posteriors:
            method, unused = key.fastest_method(self.cohort), Sampling(draws=10, chains=1)
            found = fit(self.cohort, key, method, unused, np.random.default_rng(0))
            self._posteriors[key] = found.posterior
        return self._posteriors[key]

    def learned(self, label_prior: str) -> Learned | None:
        if label_prior == "rates":
            return None
        kind = label_model_for(label_prior, self.cohort)
        values, statistics = estimate_label_model(self.cohort, kind), kind.statistics(self.cohort)
        return Learned(self.cohort.class_rates, kind.of(values, statistics))

    def belief(self, specification: Specification) -> Belief:
        return Belief(self.posterior(specification), self.learned(specification.label_prior))

    def alone(self, specification: Specification) -> Alone:
        nodes, k = self.posterior(specification).nodes, self.cohort.n_classes
        own = np.where(np.eye(k), 0, -np.inf)
        if isinstance(nodes, Student):
            return Alone(nodes.alone(), own)
        assert isinstance(nodes, Mixed)
        assert nodes.strays is not None
        normal, rate = replace(nodes.alone(), dof=np.full(k, NORMAL_DOF)), nodes.stray_rate[0, 0]
        both = Students.joined([normal, nodes.strays])
        return Alone(both, np.hstack([own + np.log1p(-rate), own + np.log(rate)]))

    def logistic(self) -> Alone:
        """One covariance, with the means that logistic regression implies for it.

        For whole rows that is logistic regression; the normal density integrates missing values.
        """
        from sklearn.linear_model import LogisticRegression

        cohort, k = self.cohort.filled(np.nanmean(self.cohort.features, 0)), self.cohort.n_classes
        centre, unit = cohort.features.mean(0), cohort.features.std(0)
        found = LogisticRegression(solver="newton-cholesky", tol=1e-6)
        found.fit((cohort.features - centre) / unit, cohort.labels)
        slopes, heights = found.coef_ / unit, found.intercept_
        if k == 2:
            slopes, heights = np.vstack([-slopes, slopes]) / 2, np.r_[-heights, heights] / 2
        pooled = pooled_covariance(cohort)
        shifts = slopes @ pooled
        heights = heights + (shifts * slopes).sum(1) / 2 - np.log(cohort.class_rates)
        normals = Students(centre + shifts, np.tile(pooled, (k, 1, 1)), np.full(k, NORMAL_DOF))
        return Alone(normals, np.where(np.eye(k), heights, -np.inf))

    def clusters(self) -> Alone:
        """For classes that are far from normal: as many clusters as their targets can support."""
        from sklearn.mixture import GaussianMixture

        cohort = self.cohort.filled(self.cohort.class_means[self.cohort.labels])
        unit, parts, shares = np.sqrt((cohort.centred**2).mean(0)), [], []
        for c, centre in enumerate(cohort.class_means):
            rows = cohort.centred[cohort.labels == c] / unit
            count = int(np.clip(np.sqrt(len(rows) / (2 * cohort.n_features)), 1, MOST_CLUSTERS))
            # Sorted, so that the order of the table does not matter; twice, to allow a single row.
            rows = rows[np.lexsort(rows.T)].repeat(1 + (len(rows) == 1), axis=0)
            blur = min(1.0, 2 * cohort.n_features * count / len(rows))
            found = GaussianMixture(count, reg_covar=blur**2 + 0.02, tol=0.01, random_state=0).fit(
                rows
            )
            scale = found.covariances_ * np.outer(unit, unit)
            parts.append(Students(centre + unit * found.means_, scale, np.full(count, CLUSTER_DOF)))
            shares.append(
                np.where(np.eye(cohort.n_classes)[c, :, None], np.log(found.weights_), -np.inf)
            )
        return Alone(Students.joined(parts), np.hstack(shares))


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
    """Less the label priors for which the training labels give no reason."""
    cohort, useful = fitter.cohort, ["rates"]
    if cohort.n_subjects == len(cohort.index):
        return list(ONE_AT_A_TIME)
    for name in ("counts", "neighbours")[: 1 + bool(cohort.columns.coords)]:
        learned = fitter.learned(name)
        assert learned is not None
        if learned.model.log_likelihood(learned.model.statistics(cohort), np) > LEAST_GAIN:
            useful.append(name)
    joint = [s if s.label_prior in useful else replace(s, label_prior="rates") for s in JOINT]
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
