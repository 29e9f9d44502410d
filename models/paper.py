"""The equations of Wang et al. (2015) as they are printed, from the model to the decision.

Read this beside the paper. It is written to be followed, and is slow: every subject and every
configuration is worked out afresh. The rest of cotarget computes the same things faster.
There is one correction, in `log_predictive`, by which rho is weighted by its posterior.

A block holds the targets of one class in one subject, a row each: the paper's Y, transposed.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.linalg import inv, slogdet
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, multigammaln, softmax

from ..data.arrays import Array

# c(d; rho), the correlation of two targets of one class at the distance d.
type Correlation = Callable[[Array, float], Array]
type Configuration = tuple[int, ...]  # a class for each target of a subject


class Block(NamedTuple):
    y: Array  # (targets, features)
    coords: Array  # (targets, axes)


type Training = Sequence[Sequence[Block]]  # each class's blocks


def compound(d: Array, rho: float) -> Array:
    """Eq. 2: the distance does not matter."""
    return np.full(d.shape, rho)


def power(d: Array, phi: float, p: float = 1.0) -> Array:
    """Eq. 4: exponential for p = 1, and Gaussian for p = 2."""
    return np.asarray(np.exp(-((d / phi) ** p)))


def spherical(d: Array, phi: float) -> Array:
    """Eq. 5. Geostatisticians know it as the circular function, and so does `ct.Circular`."""
    r = np.minimum(d / phi, 1)
    return np.asarray(1 - 2 / np.pi * (r * np.sqrt(1 - r**2) + np.arcsin(r)))


def psi(block: Block, c: Correlation, rho: float) -> Array:
    """Eq. 3: the correlation matrix of a block's targets."""
    return np.where(np.eye(len(block.y)), 1.0, c(cdist(block.coords, block.coords), rho))


def log_likelihood(block: Block, mu: Array, sigma: Array, c: Correlation, rho: float) -> float:
    """Eq. 1. Blocks are independent, so the sum of this over all of them is eq. 6."""
    mean, covariance = np.tile(mu, len(block.y)), np.kron(psi(block, c, rho), sigma)
    return float(stats.multivariate_normal.logpdf(block.y.ravel(), mean, covariance))


def weighted_sums(
    blocks: Sequence[Block], c: Correlation, rho: float
) -> tuple[float, Array, Array]:
    """For one class: the sum of the weights r, the weighted mean and the weighted scatter."""
    pairs = [(block.y, inv(psi(block, c, rho))) for block in blocks]
    r = sum(w.sum() for _, w in pairs)
    mean = np.sum([w.sum(0) @ y for y, w in pairs], axis=0) / r  # eq. 7
    scatter = np.sum([(y - mean).T @ w @ (y - mean) for y, w in pairs], axis=0)  # eq. 8
    return r, mean, scatter


def log_h(delta: float, omega: Array) -> float:
    """Eq. 11: the constant of the inverse Wishart prior of eq. 10."""
    m = len(omega)
    return float(delta / 2 * (slogdet(omega)[1] - m * np.log(2)) - multigammaln(delta / 2, m))


def log_evidence(blocks: Sequence[Block], omega: Array, c: Correlation, rho: float) -> float:
    """Eq. 12 for one class: the density of its blocks, with mu and Sigma integrated out.

    At the paper's delta = m - 1 the prior is improper, so of its h only |Omega| is kept.
    """
    n, m = sum(len(block.y) for block in blocks), len(omega)
    delta, (r, _, scatter) = m - 1, weighted_sums(blocks, c, rho)
    log_psi = sum(slogdet(psi(block, c, rho))[1] for block in blocks)
    log_prior_h = delta / 2 * slogdet(omega)[1] if delta else 0.0
    posterior_h = log_h(n - 1 + delta, omega + scatter)
    return float(-m / 2 * (np.log(r) + log_psi) + log_prior_h - posterior_h)


def draw_mu_and_sigma(
    blocks: Sequence[Block], omega: Array, c: Correlation, rho: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Eq. 13: given rho, Sigma is inverse Wishart, and mu is normal given Sigma."""
    n, m = sum(len(block.y) for block in blocks), len(omega)
    r, mean, scatter = weighted_sums(blocks, c, rho)
    sigma = np.atleast_2d(stats.invwishart.rvs(n - 1 + m - 1, omega + scatter, random_state=rng))
    return rng.multivariate_normal(mean, sigma / r), sigma


def empirical_omega(blocks: Sequence[Block], c: Correlation, rho: float) -> Array:
    """Eq. 18. Full Bayes takes it without correlation: delta times the sample covariance."""
    n, m = sum(len(block.y) for block in blocks), blocks[0].y.shape[1]
    return np.asarray((m - 1) / (n - 1) * weighted_sums(blocks, c, rho)[2])


def empirical_rho(training: Training, c: Correlation, grid: Array) -> float:
    """Eq. 19: the value with the most evidence, each under its own Omega."""
    evidence = [
        sum(log_evidence(blocks, empirical_omega(blocks, c, rho), c, rho) for blocks in training)
        for rho in grid
    ]
    return float(grid[np.argmax(evidence)])


def log_predictive(
    training: Training,
    omegas: Sequence[Array],
    new: Block,
    z: Configuration,
    c: Correlation,
    rho: float,
) -> float:
    """Eq. 14: the evidence once the new subject's targets have joined their classes.

    That is the density of the new subject given the training data, times the evidence of those.
    As printed, eq. 14 drops the training blocks' |Psi|, though it depends on rho.
    """
    total = 0.0
    for label, (blocks, omega) in enumerate(zip(training, omegas, strict=True)):
        own = np.equal(z, label)
        added = [Block(new.y[own], new.coords[own])] if own.any() else []
        total += log_evidence([*blocks, *added], omega, c, rho)
    return total


def configuration_probabilities(
    training: Training,
    omegas: Sequence[Array],
    new: Block,
    c: Correlation,
    grid: Array,
    prior: Array,
) -> dict[Configuration, float]:
    """Eq. 20, for a `prior` weight on each value of rho in a `grid`; empirical Bayes has one value.

    Eq. 14 here keeps the training data's evidence, which turns those weights into the posterior's.
    """
    counts = np.array([sum(len(block.y) for block in blocks) for blocks in training])
    configurations = list(product(range(len(training)), repeat=len(new.y)))
    scores = []
    for z in configurations:
        densities = [log_predictive(training, omegas, new, z, c, rho) for rho in grid]
        log_prior = np.log(counts / counts.sum())[list(z)].sum()
        scores.append(log_prior + logsumexp(densities, b=prior))  # eq. 15, as the sum of eq. 16
    return dict(zip(configurations, softmax(scores).tolist(), strict=True))


def loss(truth: Configuration, decision: Configuration, alpha: float) -> float:
    """Eq. 22: missing a target of class 1 costs alpha, and a false alarm 1 - alpha."""
    pairs = list(zip(truth, decision, strict=True))
    return alpha * pairs.count((1, 0)) + (1 - alpha) * pairs.count((0, 1))


def decide(probabilities: dict[Configuration, float], alpha: float) -> Configuration:
    """Eq. 21: the configuration with the least expected loss."""

    def risk(decision: Configuration) -> float:
        return sum(p * loss(truth, decision, alpha) for truth, p in probabilities.items())

    return min(probabilities, key=risk)
