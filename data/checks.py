"""Whether a cohort can support a covariance for each class and a correlation between targets."""

import numpy as np
import pandas as pd

from .cohort import Cohort
from .default_features import describes_subjects
from .errors import InputError, listing, warn

# Both are free of units: a standard deviation over a mean, and an eigenvalue of correlations.
CONSTANT_BELOW = 1e-14
COLLINEAR_BELOW = 1e-10

SHRINK = "shrink the covariances together (covariance_prior='shrunk', --shrink)"


def check_classes(cohort: Cohort, *, shrunk: bool = False) -> None:
    """A class whose covariance is `shrunk` toward the others' needs only a mean of its own."""
    if cohort.n_classes < 2:
        raise InputError(
            f"Every row has the label {listing(cohort.classes)}; classifying needs two classes."
        )
    for name, subjects in zip(cohort.classes, (cohort.block_sizes > 0).sum(0), strict=True):
        if shrunk and subjects == 1:
            warn(
                f"Class {str(name)!r} occurs in one subject only. Check that it is no misspelling."
            )
        elif subjects < 2:
            raise InputError(
                f"Class {str(name)!r} occurs in {subjects} subject{'' if subjects else 's'}, and "
                "needs at least 2. Correct its label, merge it with another class, or list the "
                "classes to keep (classes=, --classes)."
            )


def check_observed(cohort: Cohort, *, shrunk: bool) -> None:
    """Each class must have enough values of each feature that has missing ones."""
    least = 1 if shrunk else cohort.n_features + 1
    for c, label in enumerate(map(str, cohort.classes)):
        counts = (~cohort.missing[cohort.labels == c]).sum(0)
        if counts.min() < min(least, cohort.class_counts[c]):
            name = cohort.columns.features[counts.argmin()]
            raise InputError(
                f"Feature {name!r} has {counts.min()} values in class {label!r}, and needs at "
                f"least {least}. Leave it out (exclude=, --exclude)"
                + ("." if shrunk or not counts.min() else f", or {SHRINK}.")
            )


def check_complete(cohort: Cohort) -> None:
    if not cohort.is_complete:
        name = cohort.columns.features[cohort.missing.any(0).argmax()]
        raise InputError(
            f"This needs whole rows, and {cohort.missing.any(1).sum()} have missing values, as in "
            f"{name!r}. JointClassifier integrates them out, and so does its pymc_model."
        )


def check_spread(cohort: Cohort) -> None:
    """What shrinkage cannot mend: a feature that varies within no class."""
    check_complete(cohort)
    spread, size = np.sqrt((cohort.centred**2).mean(0)), np.abs(cohort.class_means).max(0)
    if (constant := spread <= CONSTANT_BELOW * size).any():
        raise InputError(
            f"Constant within every class: {listing(np.array(cohort.columns.features)[constant])}. "
            "Leave out what does not vary (exclude=, --exclude)."
        )


def check_covariances(cohort: Cohort) -> None:
    """Every class must have a sample covariance of full rank."""
    check_complete(cohort)
    names = np.array(cohort.columns.features)
    for c, label in enumerate(map(str, cohort.classes)):
        if cohort.class_counts[c] <= len(names):
            raise InputError(
                f"Class {label!r} has {cohort.class_counts[c]} targets, and {len(names)} features "
                f"need at least {len(names) + 1}. Name fewer features (features=, --features), "
                f"list the classes to keep (classes=, --classes), or {SHRINK}."
            )
        covariance = cohort.class_covariances[c]
        spread = np.sqrt(np.diag(covariance))
        if (constant := spread <= CONSTANT_BELOW * np.abs(cohort.class_means[c])).any():
            raise InputError(
                f"Constant within class {label!r}: {listing(names[constant])}. "
                "Leave out what does not vary (exclude=, --exclude)."
            )
        eigenvalues, directions = np.linalg.eigh(covariance / np.outer(spread, spread))
        if (flat := eigenvalues < COLLINEAR_BELOW).any():
            involved = (directions[:, flat] ** 2).sum(1) > 1e-6
            raise InputError(
                f"Collinear within class {label!r}: {listing(names[involved], 12)}. "
                f"{flat.sum()} of them follow{'s' * int(flat.sum() == 1)} from the others; "
                "leave out what is redundant (exclude=, --exclude)."
            )


def check_variation_within_subjects(cohort: Cohort) -> None:
    """Values that repeat within subjects would be read as a correlation of 1."""
    for name, values in zip(cohort.columns.features, cohort.features.T, strict=True):
        if describes_subjects(values, cohort.subjects):
            raise InputError(
                f"Feature {name!r} never varies within a subject, which would drive the "
                "correlation between targets to 1. Leave it out (exclude=, --exclude)."
            )
    if len(np.unique(cohort.features[:, 0])) > 0.8 * len(cohort.index):
        return
    rows = pd.DataFrame(np.column_stack([cohort.blocks, cohort.features]))
    repeated = rows.duplicated().to_numpy() & ~cohort.missing.all(1)
    if repeated.mean() < 0.2:
        return
    # Coarse ratings tie by chance, and then do so between subjects too.
    if rows[~repeated].iloc[:, 1:].duplicated().mean() < 0.05:
        raise InputError(
            f"{repeated.sum()} of {len(rows)} rows repeat an earlier row of their subject (the "
            f"first is row {cohort.index[repeated][0]}), which would drive the correlation "
            "between targets toward 1. Keep one row for each target."
        )
