"""Training cells that lie far beyond the rest of their column, as -999 or a wrong unit does."""

import numpy as np
from scipy.special import stdtrit

from .arrays import Array
from .columns import Columns
from .errors import is_in_fold, row_listing, warn
from .labels import Index

MOST_WILD = 0.3  # of a column, on one side
FEWEST_VALUES = 10
MOST_COLUMNS_NAMED = 6

# A wild cell lies beyond the normal quantile of this probability, and beyond a gap this many times
# as wide as the whole way from the centre to the gap.
RARER_THAN = 2e-5
LEAST_GAP = 1.0


def wild_cells(features: Array, classes: Array, columns: Columns) -> Array:
    """(targets, features). Skewed features have long tails, so a gap must set the cells apart."""
    wild = np.zeros(features.shape, dtype=bool)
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
        wild[seen, f] = (values < others.min()) | (values > others.max())
    return wild


def tell_wild_cells(features: Array, classes: Array, columns: Columns, index: Index) -> None:
    if is_in_fold():
        return
    wild, said = wild_cells(features, classes, columns), []
    affected = np.flatnonzero(wild.any(0))
    for f in affected[:MOST_COLUMNS_NAMED]:
        name, values = columns.features[f], features[:, f]
        values = np.exp(values) if name in columns.log else values
        others, own = values[~wild[:, f]], values[wild[:, f]]
        typed = ", ".join(list(dict.fromkeys(map("{:.6g}".format, own)))[:3])
        said.append(
            f"column {name!r}, {row_listing(index[wild[:, f]])} ({typed}, where the others "
            f"span {np.nanmin(others):.4g} to {np.nanmax(others):.4g})"
        )
    if said:
        more = len(affected) - len(said)
        warn(
            f"Wild values in {'; '.join(said)}{f'; and {more} more columns' if more else ''}. They "
            "are used as they stand. Leave a missing value blank, and check the units."
        )


def _negative_codes(values: Array) -> Array:
    """Such as -1 or -999 among measurements that are never negative, however widely they spread."""
    negative = values < 0
    codes, others = np.unique(values[negative]), np.unique(values[~negative])
    few = 0 < len(codes) <= 2 and negative.mean() <= MOST_WILD and len(others) >= FEWEST_VALUES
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
    top = np.sort(residuals)[-int(MOST_WILD * len(residuals)) - 1 :]
    apart = (top[1:] > fence) & (top[1:] > (1 + LEAST_GAP) * top[:-1])
    return np.asarray(residuals >= top[1:][apart].min(initial=np.inf))
