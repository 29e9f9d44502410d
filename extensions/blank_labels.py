"""Training targets without a label, for the parts of a model that need every label."""

import numpy as np

from ..data.arrays import Array
from ..data.cohort import Cohort, PartialCohort
from ..data.errors import warn
from ..inference.configurations import Component, Job, Query, plan
from ..inference.label_prior import LabelPrior

EFFORT = 0.002  # for a sampled subject, of which one draw is needed

ASSUMPTION = (
    "This assumes that which targets were verified depended only on what the model reads, and not "
    "on the labels that are missing."
)


def with_drawn_labels(
    cohort: PartialCohort, component: Component, rates: Array, rng: np.random.Generator
) -> Cohort:
    """One draw of each subject's blank labels, given its features and its other labels."""
    if isinstance(cohort, Cohort):
        return cohort
    prior = LabelPrior.at_rates(cohort.classes, rates).knowing(cohort.labels)
    query, labels = Query(cohort, prior, int(rng.integers(2**31)), EFFORT), cohort.labels.copy()
    subjects = np.unique(cohort.subjects[cohort.labels < 0])
    for part in map(Job.run, plan(component, query, subjects)):
        totals = part.weights.cumsum(1)
        chosen = (totals < rng.random((len(totals), 1)) * totals[:, -1:]).sum(1)
        labels[part.batch.rows] = part.labels[chosen]
    return cohort.completed(np.where(cohort.labels < 0, labels, cohort.labels))


def tell_blank_labels(cohort: PartialCohort) -> None:
    if count := int((cohort.labels < 0).sum()):
        warn(
            f"{count} of {len(cohort.labels)} targets have no label, and still take part in the "
            f"fit. {ASSUMPTION}",
            in_folds=False,
        )
