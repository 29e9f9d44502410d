"""The posterior of the kernel's parameters by quadrature, far into its tails."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_dilation

from ..data.arrays import Array, log_sum_exp
from ..data.errors import warn
from ..models.closed_form import ClosedForm
from ..models.priors import REACH
from .peak import Peak
from .rules import Rule

# Nodes are evenly spaced within this many standard deviations, and spread out beyond.
STRETCH = 3.0
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Grid:
    """The trapezoid rule in t, where a point is peak + root @ (STRETCH sinh(t / STRETCH)).

    Following the peak finds a posterior however narrow; the sinh reaches its tails in few steps.
    """

    peak: Peak
    step: float
    log_heights: Array  # a line or a square of nodes; NaN where not evaluated

    def positions(self, where: Array) -> Array:
        return np.asarray((np.argwhere(where) - len(where) // 2) * self.step)

    def points(self, t: Array) -> Array:
        return np.asarray(self.peak.point + STRETCH * np.sinh(t / STRETCH) @ self.peak.root.T)

    @property
    def rule(self) -> Rule:
        known = np.isfinite(self.log_heights)
        return Rule.of(self.points(self.positions(known)), self.log_heights[known])

    def levels(self) -> Array:
        """0 for the nodes of the grid with 4 times the step, 1 for twice the step, else 2."""
        index = np.rint(self.positions(np.isfinite(self.log_heights)) / self.step)
        return np.asarray((index % 4 != 0).any(1).astype(int) + (index % 2 != 0).any(1))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Points of equal weight, stratified so that their moments are nearly exact."""
        nodes, weights = self.positions(np.isfinite(self.log_heights)), self.rule.weights
        edges = np.r_[0, np.cumsum(weights)]
        place = np.interp((np.arange(count) + 0.5) / count, edges, np.arange(len(edges)))
        within = rng.random((count, nodes.shape[1]))
        within[:, -1] = place % 1
        t = nodes[place.astype(int)] + (within - 0.5) * self.step
        # Spreading a node's draws over its cell adds step^2 / 12 to the variance (Sheppard).
        mean = weights @ nodes
        variance = weights @ (nodes - mean) ** 2
        t = mean + (t - mean) * np.sqrt(variance / (variance + self.step**2 / 12))
        return self.points(rng.permutation(t))


def integrate(form: ClosedForm, peak: Peak) -> Grid:
    """Halve the step until the mass and the mean stop changing. For one or two parameters."""
    size = len(peak.point)
    narrowest = np.linalg.norm(peak.root, axis=0).min()
    step = 0.5 if size == 1 else 2.0
    half = int(np.ceil(STRETCH * np.arcsinh(2 * REACH / STRETCH / narrowest) / step))
    grid = Grid(peak, step, np.full((2 * half + 1,) * size, np.nan))
    # New subjects can move a wide posterior, so its tails need a finer step than its mass does.
    coarsest, finest = (1 / 8, 1 / 64) if size == 1 else (1 / 4, 1 / 8)
    coarsest *= 2 if peak.widths.max() < 0.05 else 1
    moments = _fill(grid, form, np.isnan(grid.log_heights))
    while True:
        finer = np.full((2 * len(grid.log_heights) - 1,) * size, np.nan)
        finer[(slice(None, None, 2),) * size] = grid.log_heights
        grid, previous = Grid(peak, grid.step / 2, finer), moments
        moments = _fill(grid, form, _frontier(finer, form))
        change = np.abs(moments - previous).max()
        if grid.step <= finest or (grid.step <= coarsest and change < TOLERANCE):
            break
    if change > 100 * TOLERANCE:
        warn(
            f"The posterior of the kernel {form.kernel} is rough: quadrature resolves it only to "
            f"about {change:.0e}. A smoother kernel, such as the exponential, avoids this."
        )
    return grid


def _fill(grid: Grid, form: ClosedForm, wanted: Array) -> Array:
    """Evaluate nodes, spreading outward while they matter; return the log mass and the mean."""
    while wanted.any():
        t = grid.positions(wanted)
        heights = _log_posterior_in_reach(form, grid.points(t))
        grid.log_heights[wanted] = heights + np.log(np.cosh(t / STRETCH)).sum(1)
        wanted = _frontier(grid.log_heights, form)
    known = np.isfinite(grid.log_heights)
    log_mass = log_sum_exp(grid.log_heights[known])
    mean = np.exp(grid.log_heights[known] - log_mass) @ grid.positions(known)
    return np.asarray(np.r_[log_mass + known.ndim * np.log(grid.step), mean])


def _frontier(log_heights: Array, form: ClosedForm) -> Array:
    # The larger a new subject, the farther it can pull. Nodes on a line cost next to nothing.
    largest = form.cohort.by_size[-1].rows.shape[1]
    depth = min(40 + largest, 400) + (200 if log_heights.ndim == 1 else 0)
    matters = log_heights > np.nanmax(log_heights) - depth
    beside = binary_dilation(matters, np.ones((3,) * log_heights.ndim))
    return np.asarray(beside & np.isnan(log_heights))


def importance_sample(form: ClosedForm, draws: Rule, count: int = 4096) -> tuple[Rule, Array]:
    """A grid's stand-in beyond two parameters: Sobol points with heavy tails around the draws.

    Returns the rule, and each point's level as for a grid.
    """
    from scipy import stats

    student = stats.t(df=4)
    z = student.ppf(stats.qmc.Sobol(form.parameters.size, rng=0).random(count))
    points = draws.points.mean(0) + z @ np.linalg.cholesky(np.cov(draws.points.T)).T
    log_weights = _log_posterior_in_reach(form, points) - student.logpdf(z).sum(1)
    levels = np.searchsorted([count // 4, count // 2], np.arange(count), side="right")
    return Rule.of(points, log_weights), levels[log_weights > -np.inf]


def _log_posterior_in_reach(form: ClosedForm, points: Array) -> Array:
    inside = (np.abs(points - form.parameters.centre) <= REACH).all(1)
    heights = np.full(len(points), -np.inf)
    if inside.any():
        heights[inside] = form.log_posterior(points[inside])
    return heights
