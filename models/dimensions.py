"""The names of a posterior's dimensions, shared by the PyMC models and by what reads draws."""

from typing import Any

from ..data.cohort import Cohort

MU = ("class", "feature")
SIGMA = ("class", "feature", "other_feature")
EFFECT = ("feature", "other_feature")
OF_VARIABLE = {"mu": MU, "Sigma": SIGMA, "subject_covariance": EFFECT, "class_covariance": EFFECT}


def coordinates(cohort: Cohort) -> dict[str, list[Any]]:
    """The `coords` of a PyMC model of this cohort."""
    features, axes = list(cohort.encoding.features), list(cohort.encoding.coords)
    coords = {"class": cohort.classes.tolist(), "feature": features, "other_feature": features}
    return coords | ({"axis": axes} if axes else {})
