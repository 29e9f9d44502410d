"""How far the rows of a class determine its slopes, if its mean is linear in covariates."""

from typing import NamedTuple

import numpy as np

from .arrays import Array

# For each target, in units of a covariate's range. Less scatter than this is rounding error.
NO_SCATTER = 1e-11


class DesignSums(NamedTuple):
    """Arrays are (..., classes, ...). Without covariates, the rank is 1 and nothing is open."""

    counts: Array
    rank: Array  # of the design matrix X
    # (covariates, covariates): projects slopes on what X leaves open, as it does that of a level
    # which the class lacks. Slopes count by the change that they make over a covariate's range.
    undetermined: Array

    @staticmethod
    def of(gram: Array, ranges: Array) -> DesignSums:
        """From X'X."""
        counts, units = gram[..., 0, 0], np.outer(ranges, ranges)
        scatters, directions = np.linalg.eigh(about_means(gram) / units)
        is_open = scatters <= NO_SCATTER * counts[..., None]
        projection = (directions * is_open[..., None, :]) @ directions.mT
        return DesignSums(counts, gram.shape[-1] - is_open.sum(-1), projection * units)

    @property
    def dof(self) -> Array:
        """Of the residuals."""
        return np.asarray(self.counts - self.rank)


def about_means(gram: Array) -> Array:
    """From the sums of products of [1, columns], those of the columns about their means."""
    total = np.where(gram[..., :1, :1] > 0, gram[..., :1, :1], 1)
    return np.asarray(gram[..., 1:, 1:] - gram[..., 1:, :1] * gram[..., :1, 1:] / total)
