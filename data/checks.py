"""Whether a cohort can be fitted to, and which of its cells look like slips of the hand."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from .arrays import Array
from .cohort import Cohort
from .columns import CONSTANT_BELOW, Index
from .encoding import Encoding, describes_subjects
from .errors import InputError, is_in_fold, listing, row_listing, warn

COLLINEAR_BELOW = 1e-10  # an eigenvalue of correlations, and so free of units

SHRINK = "shrink the covariances together (covariance_prior='shrunk', --shrink)"

MOST_OUTLYING = 0.3  # of a column, on one side
FEWEST_VALUES = 10
MOST_COLUMNS_NAMED = 6

# An outlying cell lies beyond the normal quantile of this probability, and beyond a gap this many
# times as wide as the whole way from the centre to the gap.
RARER_THAN = 2e-5
LEAST_GAP = 1.0


def check_classes(cohort: Cohort, *, shrunk: bool = False) -> None:
    """A class whose covariance is `shrunk` toward the others' needs only a mean of its own."""
    if cohort.n_classes < 2:
        raise InputError(
            f"Every row has the label {listing(cohort.classes)}; classifying needs two classes."
        )
    for name, subjects in zip(cohort.classes, (cohort.block_sizes > 0).sum(0), strict=True):
        if shrunk and subjects == 1:
            warn(
                f"Class {str(name)!r} occurs in one subject only. Check that it is no misspelling.",
                in_folds=False,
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
            name = cohort.encoding.features[counts.argmin()]
            raise InputError(
                f"Feature {name!r} has {counts.min()} values in class {label!r}, and needs at "
                f"least {least}. Leave it out (exclude=, --exclude)"
                + ("." if shrunk or not counts.min() else f", or {SHRINK}.")
            )


def check_complete(cohort: Cohort) -> None:
    if not cohort.is_complete:
        name = cohort.encoding.features[cohort.missing.any(0).argmax()]
        raise InputError(
            f"This needs whole rows, and {cohort.missing.any(1).sum()} have missing values, as in "
            f"{name!r}. JointClassifier integrates them out, and so does its pymc_model."
        )


def check_spread(cohort: Cohort) -> None:
    """What shrinkage cannot mend: a feature that varies within no class."""
    check_complete(cohort)
    _check_unexplained(cohort, cohort.design_sums.dof.sum(), slice(None), "every class")
    spread, size = np.sqrt((cohort.centred**2).mean(0)), np.abs(cohort.class_means).max(0)
    if (constant := spread <= CONSTANT_BELOW * size).any():
        names = np.array(cohort.encoding.features)
        raise InputError(
            f"Constant within every class: {listing(names[constant])}. "
            "Leave out what does not vary (exclude=, --exclude)."
        )


def check_covariances(cohort: Cohort) -> None:
    """Every class must have a sample covariance of full rank."""
    check_complete(cohort)
    names = np.array(cohort.encoding.features)
    for c, label in enumerate(map(str, cohort.classes)):
        if (dof := cohort.design_sums.dof[c]) < len(names):
            terms = int(cohort.design_sums.rank[c])
            slopes = f" with {terms - 1} slopes each" * (terms > 1)
            raise InputError(
                f"Class {label!r} has {cohort.class_counts[c]} targets, and {len(names)} features"
                f"{slopes} need at least {len(names) + terms}. "
                "Name fewer features (features=, --features), "
                f"list the classes to keep (classes=, --classes), or {SHRINK}."
            )
        _check_unexplained(cohort, dof, cohort.labels == c, f"class {label!r}")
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


def _check_unexplained(cohort: Cohort, dof: float, rows: Array | slice, where: str) -> None:
    """The covariates must leave something of each feature."""
    if not cohort.n_slopes:
        return
    if dof < 1:
        raise InputError(
            f"The covariates have {cohort.n_slopes} slopes in each class, too many for "
            f"{len(cohort.index)} targets. Name fewer, or group their levels."
        )
    left, whole = ((each[rows] ** 2).sum(0) for each in (cohort.residuals, cohort.centred))
    if (explained := left < COLLINEAR_BELOW * whole).any():
        raise InputError(
            f"Within {where}, the covariates leave no variation in "
            f"{listing(np.array(cohort.encoding.features)[explained])}. Leave out the feature "
            "(exclude=, --exclude), or the covariate that it follows from."
        )


def check_variation_within_subjects(cohort: Cohort) -> None:
    """Values that repeat within subjects would be read as a correlation of 1."""
    for name, values in zip(cohort.encoding.features, cohort.features.T, strict=True):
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


def outlying_cells(features: Array, classes: Array, columns: Encoding) -> Array:
    """(targets, features). Skewed features have long tails, so a gap must set the cells apart."""
    outlying = np.zeros(features.shape, dtype=bool)
    rarity = RARER_THAN / max(1, features.shape[1] / 5)  # or every wide table would have some
    for f, name in enumerate(columns.features):
        seen = ~np.isnan(features[:, f])
        values, labels = features[seen, f], classes[seen]
        if len(values) < FEWEST_VALUES:
            continue
        low, high = _beyond_a_gap(values, labels, rarity)
        if name not in columns.log:
            low |= _negative_codes(values)
            if values[~low].min() >= 0 and (positive := values > 0).sum() >= FEWEST_VALUES:
                low[positive], high[positive] = _wrong_sizes(
                    values[positive], labels[positive], rarity
                )
        others = values[~(low | high)]
        outlying[seen, f] = (values < others.min()) | (values > others.max())
    return outlying


def tell_outlying_cells(features: Array, classes: Array, columns: Encoding, index: Index) -> None:
    if is_in_fold():
        return
    outlying, said = outlying_cells(features, classes, columns), []
    affected = np.flatnonzero(outlying.any(0))
    for f in affected[:MOST_COLUMNS_NAMED]:
        name, values = columns.features[f], features[:, f]
        values = np.exp(values) if name in columns.log else values
        others, own = values[~outlying[:, f]], values[outlying[:, f]]
        typed = ", ".join(list(dict.fromkeys(map("{:.6g}".format, own)))[:3])
        said.append(
            f"column {name!r}, {row_listing(index[outlying[:, f]])} ({typed}, where the others "
            f"span {np.nanmin(others):.4g} to {np.nanmax(others):.4g})"
        )
    if said:
        more = len(affected) - len(said)
        warn(
            f"Outlying values in {'; '.join(said)}{f'; and {more} more columns' if more else ''}. "
            "They are used as they stand. Leave a missing value blank, and check the units."
        )


def _negative_codes(values: Array) -> Array:
    """Such as -1 or -999 among measurements that are never negative, however widely they spread."""
    negative = values < 0
    codes, others = np.unique(values[negative]), np.unique(values[~negative])
    few = 0 < len(codes) <= 2 and negative.mean() <= MOST_OUTLYING and len(others) >= FEWEST_VALUES
    # Among whole numbers from 0 up, -1 may be just one less.
    are_codes = few and (codes % 1 == 0).all() and (codes.max() < -2 or (others % 1).any())
    return np.asarray(negative & are_codes)


def _wrong_sizes(values: Array, labels: Array, rarity: float) -> tuple[Array, Array]:
    """Positive values are judged by their logarithms, in which a wrong unit is a shift."""
    small, large = _beyond_a_gap(np.log(values), labels, rarity)
    # The logarithm of a normal feature has a long lower tail, unless it stays well away from 0.
    tenth, median = np.quantile(values[~small], [0.1, 0.5])
    return small & ((tenth > 0.72 * median) | (values < values[~small].min() / 50)), large


def _beyond_a_gap(values: Array, labels: Array, rarity: float) -> tuple[Array, Array]:
    """Which values are too low, and which too high, for their class."""
    residuals = np.zeros(len(values))
    for c in np.flatnonzero(np.bincount(labels) >= 2):
        own = values[labels == c]
        # Of two values, the one that is nearer the other classes is the usual one.
        residuals[labels == c] = own - np.median(own if len(own) > 2 else [*own, np.median(values)])
    if not residuals.any():
        return residuals < 0, residuals > 0
    spread = 1.4826 * np.median(np.abs(residuals[residuals != 0]))
    # The median absolute deviation is worth a little over a third of the values.
    fence = spread * stdtrit(0.37 * np.count_nonzero(residuals) + 2, 1 - rarity)
    return _too_high(-residuals, fence), _too_high(residuals, fence)


def _too_high(residuals: Array, fence: float) -> Array:
    if residuals.max() <= fence:
        return residuals > fence
    top = np.sort(residuals)[-int(MOST_OUTLYING * len(residuals)) - 1 :]
    apart = (top[1:] > fence) & (top[1:] > (1 + LEAST_GAP) * top[:-1])
    return np.asarray(residuals >= top[1:][apart].min(initial=np.inf))
