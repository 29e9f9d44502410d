"""Tests of the model's three assumptions about a subject, by resampling without replacement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from ...data.arrays import Array, chunks
from ...data.cohort import Cohort
from .correlations import DIFFERENT, SAME, Table1
from .finding import Finding
from .residuals import ClassResiduals, directions

# With fewer units than these, no p-value could fall below 0.01.
FEWEST_UNITS = 5

# What to try if a check is flagged.
ON_SEPARABILITY = (
    "The model gives all features one correlation, so it overstates some and understates others. "
    "A class-in-subject effect gives each its own (effects='class', --effects class). See whether "
    "that helps on held-out subjects (cross_validate, cotarget cv)."
)
ON_CLASSES = (
    "Something moves all of a subject's targets together, and the model may read it as evidence of "
    "a class. Add a subject effect (effects='subject', --effects subject), and compare held-out "
    "log losses (cross_validate, cotarget cv)."
)
ON_PREVALENCE = (
    "Every target gets the same prior, whatever its subject's size. If new subjects are collected "
    "as these were, give each target the rate for subjects of its size (prior=, --prior)."
)


@dataclass(frozen=True)
class Resampler:
    level: float
    resamples: int
    rng: np.random.Generator

    def p_value(
        self, statistic: Callable[[list[Array]], Array], sizes: Sequence[int], cells_each: int
    ) -> float:
        """How often the statistic is as large as observed, when each stratum is shuffled.

        `statistic` takes orders (resamples, size) for each stratum, and gives one value a resample.
        """
        observed = statistic([np.arange(size)[None] for size in sizes])[0]
        as_large = 0
        for run in chunks(self.resamples, cells_each=cells_each, budget=1 << 20):
            unshuffled = (np.tile(np.arange(size), (run.stop - run.start, 1)) for size in sizes)
            values = statistic([self.rng.permuted(order, axis=1) for order in unshuffled])
            as_large += int((values >= observed * (1 - 1e-9)).sum())  # ties survive rounding
        return (1 + as_large) / (1 + self.resamples)

    def finding(self, p_value: float, figure: str, advice: str) -> Finding:
        return Finding.of(p_value <= self.level, figure, advice, p_value)


def check_separability(
    residuals: list[ClassResiduals], table: Table1, resampler: Resampler
) -> Finding:
    """Is the correlation between targets the same for every feature (the paper's section 7)?

    If it is, a class's rotated residuals all have one distribution, whatever their eigenvalue of
    Psi. If some features are more correlated than others, the residuals of large eigenvalues lean
    toward them. The statistic is the score for that alternative, on the residuals' directions. Its
    null distribution comes from a residual bootstrap, without replacement, in which the residuals
    of a class change places. Subjects of any size take part, and no two need be alike.
    """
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
    return resampler.finding(p_value, figure, ON_SEPARABILITY)


def check_classes_independent(
    cohort: Cohort, residuals: list[ClassResiduals], table: Table1, resampler: Resampler
) -> Finding:
    """Are a subject's classes independent of one another, as eq. 1 assumes?

    The statistic is the size of the cross-covariance between a subject's block means. Under the
    model it makes no difference which subject a block belongs to, so each class's blocks are dealt
    out anew.
    """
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
    return resampler.finding(p_value, figure, ON_CLASSES)


def check_prevalence(cohort: Cohort, resampler: Resampler) -> Finding:
    """Do the class rates depend on a subject's number of targets? The label prior says they do not.

    Each subject counts once. The statistic is the largest, over classes, of a trend of the class's
    share in the rank of the size. It is studentised, since small subjects have the noisier shares.
    """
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
    return resampler.finding(p_value, figure, ON_PREVALENCE)


def _scores(eigenvalues: Array) -> Array:
    """How each log eigenvalue moves when all correlations are scaled alike, less the mean."""
    slopes = 1 - 1 / eigenvalues
    return np.asarray(slopes - slopes.mean())
