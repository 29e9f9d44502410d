"""Whether a study chose which classes each of its subjects has."""

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from .arrays import Array
from .cohort import Cohort

# A kind of subject is lacking if chance would give this many, and the table has under this share.
LEAST_EXPECTED = 2.0
MOST_SHARE = 1 / 20


def composition_by_design(cohort: Cohort) -> str:
    """What the table lacks that chance would have given it, in words; empty if nothing.

    Such a table cannot speak for subjects of that kind.
    """
    counts, rates = cohort.block_sizes, cohort.class_rates
    sizes = counts.sum(1)
    mixed = ((counts > 0).sum(1) > 1).sum(), (1 - (rates ** sizes[:, None]).sum(1)).sum()
    kinds = {
        "differs in its class counts from the others of its size": _unusual_counts(counts, rates),
        "has more than one class": mixed,
    }
    for name, own, rate in zip(cohort.classes, counts.T, rates, strict=True):
        kinds[f"is free of {str(name)!r}"] = (own == 0).sum(), ((1 - rate) ** sizes).sum()
    for kind, (seen, expected) in kinds.items():
        if expected >= LEAST_EXPECTED and seen < MOST_SHARE * expected:
            return f"{'hardly any' if seen else 'no'} subject {kind}"
    return ""


def _unusual_counts(counts: Array, rates: Array) -> tuple[int, float]:
    """Subjects whose counts are not the commonest for their size; at least how many by chance."""
    seen, expected, sizes = 0, 0.0, counts.sum(1)
    for n in np.unique(sizes[sizes > 1]):
        alike = np.unique(counts[sizes == n], axis=0, return_counts=True)[1]
        k = np.floor((n + 1) * rates)  # each class's likeliest count
        ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
        likeliest = np.exp(ways + xlogy(k, rates) + xlog1py(n - k, -rates)).min()
        seen, expected = (
            seen + alike.sum() - alike.max(),
            expected + (alike.sum() - 1) * (1 - likeliest),
        )
    return seen, expected
