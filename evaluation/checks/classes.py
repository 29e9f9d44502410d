"""Are a subject's classes independent of one another, as eq. 1 assumes?

The statistic is the size of the cross-covariance between a subject's block means. Under the model
it makes no difference which subject a block belongs to, so each class's blocks are dealt out anew.
"""

import numpy as np

from ...data.arrays import Array
from ...data.cohort import Cohort
from .correlations import DIFFERENT, Table1
from .finding import Finding
from .resampling import FEWEST_UNITS, Resampler, directions
from .residuals import ClassResiduals

ADVICE = (
    "Something moves all of a subject's targets together, and the model may read it as evidence of "
    "a class. Add a subject effect (effects='subject', --effects subject), and compare held-out "
    "log losses (cross_validate, cotarget cv)."
)


def check_classes_independent(
    cohort: Cohort, residuals: list[ClassResiduals], table: Table1, resampler: Resampler
) -> Finding:
    if ((cohort.block_sizes > 0).sum(1) > 1).sum() < FEWEST_UNITS:
        return Finding.untested(f"Fewer than {FEWEST_UNITS} subjects have more than one class.")
    blocks = [part.block_means() for part in residuals]
    sizes = [len(block.subjects) for block in blocks]
    pooled = directions(np.vstack([block.residuals for block in blocks]))
    by_class, own = np.split(pooled, np.cumsum(sizes)[:-1]), pooled.T @ pooled
    shape = cohort.n_subjects, pooled.shape[1]

    def statistic(orders: list[Array]) -> Array:
        totals = np.zeros((len(orders[0]), *shape))
        for block, signs, order in zip(blocks, by_class, orders, strict=True):
            totals[:, block.subjects] += signs[order]
        # The square of a subject's total, less each block's own, leaves the pairs of classes.
        return np.asarray(((totals.mT @ totals - own) ** 2).sum((1, 2)))

    p_value = resampler.p_value(statistic, sizes, cells_each=shape[0] * shape[1])
    figure = f"Two targets of different classes in a subject correlate by {table.span(DIFFERENT)}."
    return resampler.finding(p_value, figure, ADVICE)
