"""Weighted points for the integral of eq. 15, which eq. 16 takes on an even grid.

`integrate` lays a grid far into the posterior's tails. `compress` reduces that grid, or thousands
of NUTS's draws, to the few nodes that most new subjects need.
"""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.ndimage import binary_dilation
from scipy.optimize import nnls

from ..data.arrays import Array, log_sum_exp
from ..data.errors import warn
from ..models.closed_form import ClosedForm
from ..models.priors import REACH, Parameters
from .empirical import Laplace

# Nodes are evenly spaced within this many standard deviations, and spread out beyond.
STRETCH = 3.0
TOLERANCE = 1e-4

MOST_GAUSS_NODES = 24
MOST_SUBSET_NODES = 300


class Rule(NamedTuple):
    """Weighted points that stand for a posterior."""

    points: Array  # (count, parameters), on the real line
    log_weights: Array  # (count,), normalised

    @staticmethod
    def of(points: Array, log_weights: Array | None = None) -> Rule:
        log_weights = np.zeros(len(points)) if log_weights is None else log_weights
        kept = log_weights > -np.inf
        return Rule(points[kept], log_weights[kept] - log_sum_exp(log_weights))

    @property
    def weights(self) -> Array:
        return np.exp(self.log_weights)

    def standardise(self, x: Array) -> Array:
        """Coordinates (count, size) of these points, made uncorrelated with unit variance."""
        x = x - self.weights @ x
        variances, directions = np.linalg.eigh((x.T * self.weights) @ x)
        return np.asarray(x @ directions / np.sqrt(np.maximum(variances, 1e-30)))


@dataclass(frozen=True)
class Grid:
    """The trapezoid rule in t, where a point is mode + root @ (STRETCH sinh(t / STRETCH)).

    Following the mode finds a posterior however narrow; the sinh reaches its tails in few steps.
    """

    laplace: Laplace
    step: float
    log_densities: Array  # a line or a square of nodes; NaN where not evaluated

    def positions(self, where: Array) -> Array:
        return np.asarray((np.argwhere(where) - len(where) // 2) * self.step)

    def points(self, t: Array) -> Array:
        return np.asarray(self.laplace.mode + STRETCH * np.sinh(t / STRETCH) @ self.laplace.root.T)

    @property
    def rule(self) -> Rule:
        known = np.isfinite(self.log_densities)
        return Rule.of(self.points(self.positions(known)), self.log_densities[known])

    def levels(self) -> Array:
        """0 for the nodes of the grid with 4 times the step, 1 for twice the step, else 2."""
        index = np.rint(self.positions(np.isfinite(self.log_densities)) / self.step)
        return np.asarray((index % 4 != 0).any(1).astype(int) + (index % 2 != 0).any(1))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Points of equal weight, stratified so that their moments are nearly exact."""
        nodes, weights = self.positions(np.isfinite(self.log_densities)), self.rule.weights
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


def integrate(form: ClosedForm, laplace: Laplace) -> Grid:
    """Halve the step until the mass and the mean stop changing. For one or two parameters."""
    size = len(laplace.mode)
    narrowest = np.linalg.norm(laplace.root, axis=0).min()
    step = 0.5 if size == 1 else 2.0
    half = int(np.ceil(STRETCH * np.arcsinh(2 * REACH / STRETCH / narrowest) / step))
    grid = Grid(laplace, step, np.full((2 * half + 1,) * size, np.nan))
    # New subjects can move a wide posterior, so its tails need a finer step than its mass does.
    coarsest, finest = (1 / 8, 1 / 64) if size == 1 else (1 / 4, 1 / 8)
    coarsest *= 2 if laplace.widths.max() < 0.05 else 1
    moments = _fill(grid, form, np.isnan(grid.log_densities))
    while True:
        finer = np.full((2 * len(grid.log_densities) - 1,) * size, np.nan)
        finer[(slice(None, None, 2),) * size] = grid.log_densities
        grid, previous = Grid(laplace, grid.step / 2, finer), moments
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
        densities = _log_posterior_in_reach(form, grid.points(t))
        grid.log_densities[wanted] = densities + np.log(np.cosh(t / STRETCH)).sum(1)
        wanted = _frontier(grid.log_densities, form)
    known = np.isfinite(grid.log_densities)
    log_mass = log_sum_exp(grid.log_densities[known])
    mean = np.exp(grid.log_densities[known] - log_mass) @ grid.positions(known)
    return np.asarray(np.r_[log_mass + known.ndim * np.log(grid.step), mean])


def _frontier(log_densities: Array, form: ClosedForm) -> Array:
    # The larger a new subject, the farther it can move the posterior. A line of nodes is cheap.
    largest = form.cohort.by_size[-1].rows.shape[1]
    largest_drop = min(40 + largest, 400) + (200 if log_densities.ndim == 1 else 0)
    matters = log_densities > np.nanmax(log_densities) - largest_drop
    beside = binary_dilation(matters, np.ones((3,) * log_densities.ndim))
    return np.asarray(beside & np.isnan(log_densities))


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
    densities = np.full(len(points), -np.inf)
    if inside.any():
        densities[inside] = form.log_posterior(points[inside])
    return densities


def with_tails(draws: Rule, exact: Rule) -> Rule:
    """The draws, continued past their range by an exact rule.

    The tails weigh almost nothing, but a subject that only they can explain now shows it.
    """
    axes = np.linalg.eigh(np.atleast_2d(np.cov(draws.points.T))).eigenvectors
    drawn, nodes = draws.points @ axes, exact.points @ axes
    beyond = ((nodes < drawn.min(0)) | (nodes > drawn.max(0))).any(1)
    inner = draws.log_weights + log_sum_exp(np.where(beyond, -np.inf, exact.log_weights))
    return Rule.of(
        np.vstack([draws.points, exact.points[beyond]]), np.r_[inner, exact.log_weights[beyond]]
    )


def compress(rule: Rule, parameters: Parameters) -> list[Rule]:
    """Ever larger rules that share the moments of `rule`, each to about twice the degree."""
    rule = Rule.of(rule.points, np.where(rule.log_weights > -25, rule.log_weights, -np.inf))
    spread = np.sqrt(rule.weights @ (rule.points - rule.weights @ rule.points) ** 2).max()
    # Over a narrow posterior a subject's density is nearly linear, and one node nearly enough.
    first = 1 if spread < 0.05 else 2 if spread < 0.15 else 3
    # Polynomials in the log-odds would converge slowly for a posterior that reaches its bound.
    smooth = np.where(parameters.bounded, parameters.constrain(rule.points), rule.points)
    size = parameters.size
    if size == 1:
        counts = [first << k for k in range(5) if first << k <= MOST_GAUSS_NODES]
        return [
            Rule.of(parameters.unconstrain(x) if parameters.bounded[0] else x, log_weights)
            for x, log_weights in _gauss(smooth[:, 0], rule.weights, counts)
        ]
    degrees = (3, 5, 9, 15)[first > 1 :] if size == 2 else (2, 3, 5, 7)
    standard = rule.standardise(smooth)
    return [
        _subset(rule, standard, degree)
        for degree in degrees
        if math.comb(degree + size, size) <= MOST_SUBSET_NODES
    ]


def _gauss(x: Array, weights: Array, counts: list[int]) -> list[tuple[Array, Array]]:
    """Gauss rules of a discrete distribution: Lanczos's recurrence, then Golub and Welsch."""
    mean = weights @ x
    basis = np.sqrt(weights)[None]
    diagonal, beside = [], []
    for _ in range(min(counts[-1], len(np.unique(x)))):
        following = (x - mean) * basis[-1]
        diagonal.append(following @ basis[-1])
        for _ in range(2):  # twice, or rounding undoes the orthogonality
            following -= (basis @ following) @ basis
        beside.append(max(np.linalg.norm(following), 1e-300))
        basis = np.vstack([basis, following / beside[-1]])
    rules = []
    for count in (min(count, len(diagonal)) for count in counts):
        nodes, vectors = eigh_tridiagonal(diagonal[:count], beside[: count - 1])
        nodes = np.clip(mean + nodes, x.min(), x.max())
        rules.append((nodes[:, None], np.log(vectors[0] ** 2 + 1e-300)))
    return rules


def _subset(rule: Rule, x: Array, degree: int) -> Rule:
    """A few of the points, reweighted to keep every moment up to `degree` (Tchakaloff)."""
    size = x.shape[1]
    hermite = np.polynomial.hermite_e.hermevander(x.T, degree)  # (size, points, degree + 1)
    powers = [
        np.bincount(term, minlength=size + 1)[:size]
        for term in combinations_with_replacement(range(size + 1), degree)
    ]
    root = np.sqrt(rule.weights)
    polynomials = np.array([hermite[np.arange(size), :, power].prod(0) for power in powers]) * root
    basis = np.linalg.qr(polynomials.T).Q.T
    # Left unscaled, the solver favours the far tails, where the polynomials are largest.
    lengths = np.linalg.norm(basis, axis=0)
    solution = nnls(basis / lengths, basis @ root, maxiter=50 * len(root))[0] * root / lengths
    return Rule.of(rule.points[solution > 0], np.log(solution[solution > 0]))
