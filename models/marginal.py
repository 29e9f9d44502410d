"""The likelihood of a cohort with its effects and missing values integrated out, and its slopes."""

import numpy as np

from ..data.arrays import Array, chunks
from ..data.cohort import Cohort
from .dense_solver import Dense
from .effects import Point
from .kernels import Kernel
from .pooled_solver import Pooled
from .slopes import Slopes


class Marginal:
    """A cohort in parts that fit in memory."""

    def __init__(self, cohort: Cohort, kernel: Kernel) -> None:
        self.kernel, sizes = kernel, np.bincount(cohort.subjects)
        self.solver = Pooled if kernel.exchangeable else Dense
        each = (sizes ** (1 + (self.solver is Dense)) + cohort.n_classes).mean()
        cells = int(each * cohort.n_features**2)
        runs = chunks(cohort.n_subjects, cells_each=cells, budget=1 << 20)
        order, ends = np.argsort(cohort.subjects, kind="stable"), np.r_[0, sizes.cumsum()]
        self.parts = [
            (
                cohort.take_subjects(np.arange(run.start, run.stop)),
                np.sort(order[ends[run.start] : ends[run.stop]]),
            )
            for run in runs
        ]

    def slopes(self, point: Point, weights: Array) -> tuple[Slopes, float]:
        """With the log likelihood."""
        solved = (self.solver(part, self.kernel, point, weights[rows]) for part, rows in self.parts)
        found = [(part.slopes(), part.log_likelihood) for part in solved]
        scores, *others = zip(*(slopes for slopes, _ in found), strict=True)
        total = sum(each.sum() for _, each in found)
        return Slopes(np.concatenate(scores), *(np.sum(each, 0) for each in others)), total

    def given_the_others(self, point: Point, weights: Array) -> Array:
        densities = np.empty(len(weights))
        for part, rows in self.parts:
            densities[rows] = Pooled(part, self.kernel, point, weights[rows]).given_the_others()
        return densities
