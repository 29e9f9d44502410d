"""Which new targets are unlike every class, on their own or beside their subject's others.

The test is the same under every model. A target is explained if, for some class, it lies near that
class, and either near another target that could be of the class too, or where a target of another
class would put it while none is of its own. Each explanation costs a normal score; a target whose
cheapest costs too much is far. How much is set on held-out training subjects.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..data.arrays import Array, chunks, in_threads, log_sum_exp
from ..data.checks import outlying_cells
from ..data.cohort import Cohort, Targets, inner_folds, sampled_subjects
from ..models.closed_form import invert_triangular
from .shrinkage import pooled_covariance
from .students import Students

LEAST_LIMIT = 3.5  # passed by a few in 10,000 normal targets
FAR_IN_TRAINING = 0.005  # the limit rises until at most this share of held-out targets passes it
MOST_TARGETS = 5000
FOLDS = 4
TARGETS_AT_ONCE = 1 << 15
STRENGTH = 10  # with one more for each feature: what a covariance's prior counts for


@dataclass(frozen=True)
class FarTest:
    classes: Students
    log_rates: Array
    # Of the difference between two residuals in a subject: in one class, then in two.
    differences: Students | None
    sizes: Array  # (classes,): each one's variance, relative to the pooled one
    limit: float = LEAST_LIMIT

    @staticmethod
    def of(cohort: Cohort) -> FarTest:
        cohort = cohort.without_slopes()
        cohort = cohort.take_subjects(np.flatnonzero(sampled_subjects(cohort, MOST_TARGETS, 0)))
        outlying = outlying_cells(cohort.features, cohort.labels, cohort.encoding)
        cohort = replace(cohort, features=np.where(outlying, np.nan, cohort.features))
        own, costs = [np.zeros(1)], [np.zeros(3)]
        for training, held_out in inner_folds(cohort, FOLDS):
            test = _estimate(training)
            scores = test._on_its_own(held_out.features)[0]
            own.append(scores[np.arange(len(scores)), held_out.labels])
            costs.append(test.costs(held_out))
        # With many features for its size, a table makes every new target look further out.
        shifted = LEAST_LIMIT + max(0, np.median(np.concatenate(own)) - 0.25)
        highest = np.sort(np.concatenate(costs))[::-1]
        limit = max(shifted, highest[max(2, int(FAR_IN_TRAINING * len(highest)))])
        return replace(_estimate(cohort), limit=float(np.ceil(10 * limit) / 10))

    def far(self, targets: Targets) -> Array:
        return np.asarray(self.costs(targets) > self.limit)

    def is_beyond_chance(self, costs: Array) -> bool:
        """Whether the far targets are more, or farther, than any table so large would have."""
        many = (costs > self.limit).mean() > 2 * FAR_IN_TRAINING
        return bool(many or costs.max() ** 2 > self.limit**2 + 2 * np.log(max(len(costs) / 20, 1)))

    def costs(self, targets: Targets) -> Array:
        """(targets,): each one's cheapest explanation, or any that is within the limit."""
        order = np.argsort(targets.subjects, kind="stable")
        subjects, costs = targets.subjects[order], np.empty(len(order))
        cuts = np.unique(np.searchsorted(subjects, subjects[::TARGETS_AT_ONCE]))[1:]
        runs = np.split(order, cuts)

        def work(rows: Array) -> Array:
            return self._costs(
                targets.features[rows], targets.subjects[rows] - targets.subjects[rows[0]]
            )

        costs[order] = np.concatenate(list(in_threads(work, runs)))
        return costs

    def _costs(self, features: Array, subjects: Array) -> Array:
        scores, log_chances = self._on_its_own(features)
        squares = scores.clip(0) ** 2
        costs = squares.min(1)
        # One that is far on its own, or has gaps, neither judges its neighbours nor is judged.
        rows = np.flatnonzero((costs <= self.limit**2) & ~np.isnan(features).any(1))
        if self.differences is not None and len(rows):
            pairs = _Pairs(self, features[rows], squares[rows], log_chances[rows])
            costs[rows] = pairs.cheapest(subjects[rows])
        return np.asarray(np.sqrt(costs))

    def _on_its_own(self, features: Array) -> tuple[Array, Array]:
        """(targets, classes): normal scores of the distances, and log probabilities."""
        # By column, as NumPy is slow to reduce over a few classes that lie side by side.
        squares, log_dets = map(np.asfortranarray, self.classes.squares(features))
        dof = self.classes.dof
        seen = (~np.isnan(features)).sum(1, keepdims=True).clip(1)
        logs = self.log_rates - (log_dets + (dof + seen) * np.log1p(squares / dof)) / 2
        return _normal_scores(squares, seen, dof), logs - log_sum_exp(logs)[:, None]


class _Pairs:
    """Costs are squared normal scores, to which an improbable class adds -2 log probability."""

    def __init__(self, test: FarTest, features: Array, alone: Array, log_chances: Array) -> None:
        assert test.differences is not None
        self.test, self.alone, self.log_chances = test, alone, log_chances
        self.dof, origin = test.differences.dof, test.classes.mean[0]
        same, other = invert_triangular(np.linalg.cholesky(test.differences.scale)).mT
        self.as_same, self.as_other = (features - origin) @ same, (features - origin) @ other
        self.means = (test.classes.mean - origin) @ other

    def cheapest(self, subjects: Array) -> Array:
        """`subjects` are in rising order."""
        sizes = np.bincount(subjects)
        first, size = (np.cumsum(sizes) - sizes)[subjects], sizes[subjects]
        place = np.arange(len(subjects)) - first
        apart = self._without_classmates(subjects)
        costs = np.where(size > 1, np.inf, self.alone.min(1))
        pending, start, (k, m) = np.flatnonzero(size > 1), 1, self.means.shape
        # Most are explained by the first neighbour tried, so ever more are tried for ever fewer.
        while len(pending):
            steps = np.arange(start, 2 * start)
            for run in chunks(len(pending), cells_each=start * (k * k + m), budget=1 << 18):
                own = pending[run, None]
                turn = (steps - 1) % (size[own] - 1) + 1
                others = first[own] + (place[own] + turn) % size[own]
                found = self._beside(own, others, apart[own]).min(1)
                costs[own[:, 0]] = np.minimum(costs[own[:, 0]], found)
            start *= 2
            pending = pending[(costs[pending] > self.test.limit**2) & (size[pending] > start)]
        return costs

    def _without_classmates(self, subjects: Array) -> Array:
        """(targets, classes): the cost of there being no other target of the class, at least."""
        chances, surest = np.exp(self.log_chances), np.zeros((2, subjects.max() + 1))
        result = np.empty(chances.shape)
        for c, own in enumerate(chances.T):
            surest[:] = 0
            np.maximum.at(surest[0], subjects, own)
            is_surest = own == surest[0, subjects]
            np.maximum.at(surest[1], subjects[~is_surest], own[~is_surest])
            tied = np.bincount(subjects, is_surest) > 1  # then each has the other beside it
            surest[1, tied] = surest[0, tied]
            result[:, c] = surest[is_surest.astype(int), subjects]
        return np.asarray(-2 * np.log1p(-np.minimum(result, 1 - 1e-15)))

    def _beside(self, own: Array, others: Array, apart: Array) -> Array:
        """The cheapest explanation of each target (count, 1) by each of its `others`."""
        (k, m), sizes, alone = self.means.shape, self.test.sizes, self.alone[own]
        theirs = -2 * self.log_chances[others]
        gaps = self.as_same[own] - self.as_same[others]
        squares = np.einsum("...f,...f->...", gaps, gaps)[..., None] / sizes
        beside = _normal_scores(squares, m, self.dof[0]).clip(0) ** 2
        costs = (np.maximum(alone, beside) + theirs).min(-1)

        j, i = np.nonzero(costs > self.test.limit**2)
        gaps = self.as_other[own[j, 0]] - self.as_other[others[j, i]]
        along, between = gaps @ self.means.T, ((self.means[:, None] - self.means) ** 2).sum(-1)
        squares = (
            (gaps**2).sum(1)[:, None, None] - 2 * (along[..., None] - along[:, None]) + between
        )
        squares = squares.clip(0) / ((sizes[:, None] + sizes) / 2)
        beside = _normal_scores(squares, m, self.dof[1]).clip(0) ** 2
        total = np.maximum(alone[j, 0, :, None], beside)
        total += np.maximum(apart[j, 0, :, None], theirs[j, i, None])
        total[:, np.arange(k), np.arange(k)] = np.inf
        costs[j, i] = np.minimum(costs[j, i], total.min((1, 2), initial=np.inf))
        return np.asarray(costs)


def _normal_scores(squares: Array, m: Array | int, dof: Array) -> Array:
    """Of a Student t's squared distances: chi-square by Bartlett, then Wilson and Hilferty."""
    chi_square = (dof + m / 2 - 1) * np.log1p(squares / dof)
    return np.asarray((np.cbrt(chi_square / m) - 1 + 2 / (9 * m)) / np.sqrt(2 / (9 * m)))


def _estimate(cohort: Cohort) -> FarTest:
    whole, (k, m) = np.flatnonzero(~cohort.missing.any(1)), cohort.class_means.shape
    cohort = cohort.filled_by_class()
    pooled, strength, counts = pooled_covariance(cohort), STRENGTH + m, cohort.class_counts
    precision, dof = np.linalg.inv(pooled), counts - 1.0 + strength
    scale = cohort.class_covariances * (counts - 1)[:, None, None] + strength * pooled
    scale /= dof[:, None, None]
    # Winsorised, so that these are not one more linear equation in the subjects' values.
    reach = 1.5 * np.sqrt(np.diagonal(scale, axis1=1, axis2=2))[cohort.labels]
    shifts = np.eye(k)[cohort.labels].T @ cohort.centred.clip(-reach, reach) / counts[:, None]
    classes = Students(cohort.class_means + shifts, scale * (1 + 1 / counts[:, None, None]), dof)

    scatters, freedoms = _differences(cohort, whole)
    shares = (np.einsum("fg,kfg->k", precision, scatters) / m + 2) / (freedoms + 1)
    scatters += strength * shares[:, None, None] * pooled
    dof = freedoms + strength
    differences = Students(np.zeros((2, m)), scatters / dof[:, None, None], dof)
    sizes = np.einsum("fg,kfg->k", precision, scale) / m
    return FarTest(classes, np.log(cohort.class_rates), differences, sizes)


def _differences(cohort: Cohort, rows: Array) -> tuple[Array, Array]:
    """Their scatter and its degrees of freedom, for pairs of one class and for pairs of two."""
    subjects, blocks, residuals = cohort.subjects[rows], cohort.blocks[rows], cohort.centred[rows]

    def scatter(groups: Array, weights: Array) -> Array:
        means = np.array([np.bincount(groups, column) for column in residuals.T]).T
        centred = residuals - means[groups] / np.bincount(groups)[groups, None]
        return np.asarray((centred.T * weights) @ centred)

    sizes = np.bincount(blocks, minlength=cohort.block_sizes.size).reshape(cohort.n_subjects, -1)
    n, spare = sizes.sum(1), ((sizes > 0).sum(1) - 1).clip(0)
    # A subject's pairs of two classes are all its pairs less those of one, and count as `spare`.
    each = (2 * spare / np.maximum(n**2 - (sizes**2).sum(1), 1))[subjects]
    other = scatter(subjects, each * n[subjects]) - scatter(blocks, each * sizes.ravel()[blocks])
    same = scatter(blocks, np.full(len(blocks), 2.0))
    return np.array([same, other]), np.array([(sizes - 1).clip(0).sum(), spare.sum()], float)
