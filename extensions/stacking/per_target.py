"""Models that take a subject's targets one at a time, and can therefore be calibrated exactly."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...data.arrays import Array, Batch, log_sum_exp
from ...data.cohort import Cohort
from ...inference._subsets import sum_over_targets
from ...inference.configurations import Configurations, Query
from ...inference.predictive import Predictive, Student
from ..effects.predictive import Mixed
from ..shrinkage import pooled_covariance
from ..students import Students

DRAWS = 2048
RUNNERS_UP = 39

MOST_CLUSTERS = 8
CLUSTER_DOF = 10.0
NORMAL_DOF = 1e7
# A cluster's centre is saved, so it must be worth this many subjects of equal weight.
FEWEST_SUBJECTS = 2.5


@dataclass(frozen=True)
class PerTarget:
    """Each class is a mixture of Student t's, whose density is raised to a `power`."""

    students: Students
    log_shares: Array  # (classes, students)
    power: float = 1.0

    def log_density(self, features: Array) -> Array:
        """(targets, classes)"""
        each = self.students.log_density(features)
        by_class = [log_sum_exp((each + shares)[:, shares > -np.inf]) for shares in self.log_shares]
        return np.asarray(self.power * np.column_stack(by_class))

    def can_enumerate(self, query: Query, batch: Batch) -> bool:
        return query.can_list(batch)

    def configurations(self, query: Query, batch: Batch) -> Configurations:
        (count, n), k = batch.rows.shape, len(query.prior.classes)
        densities = self.log_density(query.targets.features[batch.rows.ravel()]).reshape(-1, n, k)
        if not query.can_list(batch):
            return self._sample(query, batch, densities[0] + query.prior.of_targets(batch.rows[0]))
        joint = sum_over_targets(densities.transpose(1, 2, 0)) + query.log_prior(batch)
        weights = np.exp(joint - (evidence := log_sum_exp(joint, axis=0)))
        return Configurations.enumerated(batch, k, weights, evidence, np.zeros(count))

    def _sample(self, query: Query, batch: Batch, factors: Array) -> Configurations:
        """Independent draws. Only a prior function keeps the marginals from being exact."""
        totals, each = log_sum_exp(factors), np.arange(len(factors))
        logs = factors - totals[:, None]
        marginals, error, evidence = np.exp(logs), np.zeros(len(logs)), totals.sum()
        chances = np.random.default_rng(query.seed).random((DRAWS, len(logs), 1))
        labels = (chances >= marginals.cumsum(1)[:, :-1]).sum(-1, dtype=np.int8)
        weights = np.full(DRAWS, 1 / DRAWS)
        if query.prior.function is not None:
            log_weights = query.prior.of_function(labels) - np.log(DRAWS)
            if (log_ratio := log_sum_exp(log_weights)) == -np.inf:
                raise query.no_support(batch)
            weights, evidence = np.exp(log_weights - log_ratio), evidence + log_ratio
            marginals = np.column_stack([weights @ (labels == c) for c in range(logs.shape[1])])
            error += 0.5 * np.linalg.norm(weights)

        def probabilities(labels: Array) -> Array:
            log_joint = factors[each, labels].sum(1) + query.prior.of_function(labels)
            return np.asarray(np.exp(log_joint - evidence))

        def top() -> tuple[Array, Array]:
            """The best configuration, and the best that differ from it in one target."""
            best = logs.argmax(1)
            costs = np.where(np.eye(logs.shape[1])[best], np.inf, logs.max(1)[:, None] - logs)
            targets, classes = np.unravel_index(np.argsort(costs, None)[:RUNNERS_UP], costs.shape)
            near = np.where(each == targets[:, None], classes[:, None], best)
            found = np.unique(np.vstack([best, near, labels[:RUNNERS_UP]]).astype(np.int8), axis=0)
            return found, probabilities(found)[None]

        return Configurations(
            batch,
            labels,
            exact=False,
            weights=weights[None],
            marginals=marginals[None],
            error=error[None],
            log_evidence=np.array([evidence]),
            coverage=min(float(probabilities(np.unique(labels, axis=0)).sum()), 1.0),
            find_top=top,
        )


def from_nodes(nodes: Predictive) -> PerTarget:
    """From the estimate of a model without correlation: the closed form, or heavy tails."""
    k = nodes.mean.shape[2]
    own = np.where(np.eye(k), 0, -np.inf)
    if isinstance(nodes, Student):
        return PerTarget(Students.of(nodes), own)
    assert isinstance(nodes, Mixed)
    assert nodes.outliers is not None
    normal, rate = replace(nodes.per_target(), dof=np.full(k, NORMAL_DOF)), nodes.outlier_rate[0, 0]
    both = Students.joined([normal, nodes.outliers])
    return PerTarget(both, np.hstack([own + np.log1p(-rate), own + np.log(rate)]))


def from_logistic_regression(cohort: Cohort) -> PerTarget:
    """One covariance, with the means that logistic regression implies for it.

    For whole rows that is logistic regression; the normal density integrates missing values.
    """
    from sklearn.linear_model import LogisticRegression

    cohort, k = cohort.filled(np.nanmean(cohort.features, 0)), cohort.n_classes
    centre, unit = cohort.features.mean(0), cohort.features.std(0)
    found = LogisticRegression(solver="newton-cholesky", tol=1e-6)
    found.fit((cohort.features - centre) / unit, cohort.labels)
    slopes, intercepts = found.coef_ / unit, found.intercept_
    if k == 2:
        slopes, intercepts = np.vstack([-slopes, slopes]) / 2, np.r_[-intercepts, intercepts] / 2
    pooled = pooled_covariance(cohort)
    shifts = slopes @ pooled
    intercepts = intercepts + (shifts * slopes).sum(1) / 2 - np.log(cohort.class_rates)
    normals = Students(centre + shifts, np.tile(pooled, (k, 1, 1)), np.full(k, NORMAL_DOF))
    return PerTarget(normals, np.where(np.eye(k), intercepts, -np.inf))


def from_clusters(cohort: Cohort) -> PerTarget:
    """For classes that are far from normal: as many clusters as their targets can support."""
    cohort = cohort.filled_by_class()
    unit, parts, shares = np.sqrt((cohort.centred**2).mean(0)), [], []
    for c, centre in enumerate(cohort.class_means):
        rows = cohort.centred[cohort.labels == c] / unit
        found = _mixture(rows, cohort.subjects[cohort.labels == c])
        count = found.n_components
        scale = found.covariances_ * np.outer(unit, unit)
        parts.append(Students(centre + unit * found.means_, scale, np.full(count, CLUSTER_DOF)))
        own = np.arange(cohort.n_classes)[:, None] == c
        shares.append(np.where(own, np.log(found.weights_), -np.inf))
    return PerTarget(Students.joined(parts), np.hstack(shares))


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
