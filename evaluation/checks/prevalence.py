"""Do the class rates depend on a subject's number of targets? The label prior says they do not.

Each subject counts once. The statistic is the largest, over classes, of a trend of the class's
share in the rank of the size. It is studentised, since small subjects have the noisier shares.
"""

import numpy as np
from scipy.stats import rankdata

from ...data.arrays import Array
from ...data.cohort import Cohort
from .finding import Finding
from .resampling import FEWEST_UNITS, Resampler

ADVICE = (
    "Every target gets the same prior, whatever its subject's size. If new subjects are collected "
    "as these were, give each target the rate for subjects of its size (prior=, --prior)."
)


def check_prevalence(cohort: Cohort, resampler: Resampler) -> Finding:
    sizes = cohort.block_sizes.sum(1)
    if np.ptp(sizes) == 0:
        return Finding.untested("All subjects have the same number of targets.")
    if len(sizes) < FEWEST_UNITS:
        return Finding.untested(f"There are fewer than {FEWEST_UNITS} subjects.")
    shares = cohort.block_sizes / sizes[:, None]
    ranks = rankdata(sizes) - (len(sizes) + 1) / 2
    excess = shares - shares.mean(0)
    excess[:, np.ptp(shares, axis=0) == 0] = 0  # or rounding alone would make a trend

    def trends(order: Array) -> Array:
        spread = np.sqrt(ranks[order] ** 2 @ excess**2)
        return np.asarray(np.abs(ranks[order] @ excess) / np.where(spread > 0, spread, 1))

    p_value = resampler.p_value(lambda orders: trends(orders[0]).max(1), [len(sizes)], len(sizes))
    c = int(trends(np.arange(len(sizes))).argmax())
    cut = min(int(np.median(sizes)), sizes[sizes < sizes.max()].max())
    small, large = shares[sizes <= cut, c].mean(), shares[sizes > cut, c].mean()
    figure = (
        f"The share of {str(cohort.classes[c])!r} is {small:.0%} in subjects with at most {cut} "
        f"target{'s' * int(cut > 1)}, and {large:.0%} in larger ones."
    )
    return resampler.finding(p_value, figure, ADVICE)
