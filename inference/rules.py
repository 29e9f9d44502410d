"""Weighted points that stand for a posterior, and their compression to a few."""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.optimize import nnls

from ..data.arrays import Array, log_sum_exp
from ..models.priors import Parameters

MOST_GAUSS_NODES = 24
MOST_SUBSET_NODES = 300


class Rule(NamedTuple):
    points: Array  # (count, parameters), on the real line
    log_weights: Array  # (count,), normalised

    @staticmethod
    def of(points: Array, log_weights: Array | None = None) -> "Rule":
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
