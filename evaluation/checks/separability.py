"""Is the correlation between targets the same for every feature (the paper's section 7)?

If it is, a class's rotated residuals all have one distribution, whatever their eigenvalue of Psi.
If some features are more correlated than others, the residuals of large eigenvalues lean toward
them. The statistic is the score for that alternative, on the residuals' directions. Its null
distribution comes from a residual bootstrap, without replacement, in which the residuals of a
class change places. Subjects of any size take part, and no two need be alike.
"""

import numpy as np

from ...data.arrays import Array
from .correlations import SAME, Table1
from .finding import Finding
from .resampling import FEWEST_UNITS, Resampler, directions
from .residuals import ClassResiduals

ADVICE = (
    "The model gives all features one correlation, so it overstates some and understates others. "
    "A class-in-subject effect gives each its own (effects='class', --effects class). See whether "
    "that helps on held-out subjects (cross_validate, cotarget cv)."
)


def check_separability(
    residuals: list[ClassResiduals], table: Table1, resampler: Resampler
) -> Finding:
    m = residuals[0].rotated.shape[1]
    if m == 1:
        return Finding.untested("With one feature every covariance is separable.")
    if not table.pairs[SAME]:
        return Finding.untested("No subject has two targets of one class.")
    figure = f"Two targets of one class correlate by {table.span(SAME)}."
    correlated = [part for part in residuals if np.ptp(part.eigenvalues) > 1e-9]
    if not correlated:
        return Finding.untested(f"The kernel assumes no correlation at all. {figure}")
    usable = [part for part in correlated if len(part.targets) >= max(m + 2, FEWEST_UNITS)]
    if not usable:
        return Finding.untested(f"No class has enough targets for {m} features.")

    # A class's mean was fitted to these rows, which shrinks them but leaves their directions.
    strata = [(directions(part.rotated), _scores(part.eigenvalues)) for part in usable]

    def statistic(orders: list[Array]) -> Array:
        leanings = (
            (signs.T * scores[order][:, None]) @ signs
            for (signs, scores), order in zip(strata, orders, strict=True)
        )
        return np.asarray(sum((leaning**2).sum((1, 2)) for leaning in leanings))

    sizes = [len(part.targets) for part in usable]
    p_value = resampler.p_value(statistic, sizes, cells_each=m * sum(sizes))
    return resampler.finding(p_value, figure, ADVICE)


def _scores(eigenvalues: Array) -> Array:
    """How each log eigenvalue moves when all correlations are scaled alike, less the mean."""
    slopes = 1 - 1 / eigenvalues
    return np.asarray(slopes - slopes.mean())
