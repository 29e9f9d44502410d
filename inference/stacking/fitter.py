"""The fast estimates of the variants."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...data.arrays import Array
from ...data.cohort import Cohort
from ...models.label_models import AnyComposition, label_model_for
from ...models.shrinkage import correlation_within_blocks, pooled_covariance
from ...models.specification import Specification
from ...models.students import Students
from ..draws import Sampling
from ..fitted import Fit
from ..fitting import fit
from ..label_fitting import estimate_label_model
from ..learned_prior import Learned
from ..mixed.predictive import Mixed
from ..posterior import Posterior
from ..separable import Student
from ..solver import Belief
from .alone import Alone

MOST_CLUSTERS = 8
CLUSTER_DOF = 10.0
NORMAL_DOF = 1e7

# A cluster's centre is saved, so it must be worth this many subjects of equal weight.
FEWEST_SUBJECTS = 2.5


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

    def learned(self, label_prior: str) -> Learned | None:
        if self.any_composition:
            whole = self.cohort.filled_by_class()
            return Learned(whole.class_rates, AnyComposition(correlation_within_blocks(whole)))
        if label_prior == "rates":
            return None
        kind = label_model_for(label_prior, self.cohort)
        statistics = kind.statistics(self.cohort)
        values = estimate_label_model(kind, statistics)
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
        cohort = self.cohort.filled_by_class()
        unit, parts, shares = np.sqrt((cohort.centred**2).mean(0)), [], []
        for c, centre in enumerate(cohort.class_means):
            rows = cohort.centred[cohort.labels == c] / unit
            found = _mixture(rows, cohort.subjects[cohort.labels == c])
            count = found.n_components
            scale = found.covariances_ * np.outer(unit, unit)
            parts.append(Students(centre + unit * found.means_, scale, np.full(count, CLUSTER_DOF)))
            own = np.arange(cohort.n_classes)[:, None] == c
            shares.append(np.where(own, np.log(found.weights_), -np.inf))
        return Alone(Students.joined(parts), np.hstack(shares))


def _at_mean(found: Fit) -> Posterior:
    """With rho at its posterior mean: class means at many values would tell of single subjects."""
    if found.form is None or not found.form.kernel.free:
        return found.posterior
    point = found.form.parameters.unconstrain(found.summary["mean"].to_numpy()[:1])
    return Posterior.at_point(found.form, point)


def _mixture(rows: Array, subjects: Array) -> Any:
    """Normal clusters, fitted again without any that belongs to a subject or two."""
    from sklearn.mixture import GaussianMixture

    # Sorted, so that the order of the table does not matter; twice, to allow a single row.
    order = np.lexsort(rows.T).repeat(1 + (len(rows) == 1))
    (n, m), rows, subjects = rows.shape, rows[order], subjects[order]
    count = int(np.clip(np.sqrt(n / (2 * m)), 1, min(MOST_CLUSTERS, len(np.unique(rows, axis=0)))))
    blur, means = min(1.0, 2 * m * count / len(rows)), None
    while True:
        found = GaussianMixture(
            count, reg_covar=blur**2 + 0.02, tol=0.01, means_init=means, random_state=0
        )
        shares = np.array(
            [np.bincount(subjects, own) for own in found.fit(rows).predict_proba(rows).T]
        )
        shared = shares.sum(1) ** 2 > FEWEST_SUBJECTS * (shares**2).sum(1)
        if count == 1 or shared.all():
            return found
        if shared.any():  # the dropped clusters' rows would only claim others
            kept = shared[found.predict(rows)]
            rows, subjects = rows[kept], subjects[kept]
        count, means = max(shared.sum(), 1), found.means_[shared] if shared.any() else None
