"""Labels as intervals of correlated standard normals, and the probabilities that follow.

Arrays lead with an axis of subjects of one size. `edges` (subjects, targets, intervals + 1) cut
each target's normal z, and `psi` (subjects, targets, targets) is the correlation of a subject's z.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, owens_t

from ...data.arrays import Array

FARTHEST = 8.0  # stands for infinity

# Of expectation propagation.
MOST_SWEEPS = 100
DAMPING = 0.7
TOLERANCE = 1e-3
CORRECTED_FOR = 8  # known labels, the most closely tied to each target

SOBOL_POINTS = 128


@dataclass(frozen=True)
class Link:
    """Which interval of each z a class takes, or -1 where that z does not count for it."""

    intervals: Array  # (latents, classes)

    @staticmethod
    def sticks(order: Array) -> Link:
        """Each z answers "this class, or a later one?" for the targets that got so far."""
        gaps = np.argsort(order) - np.arange(len(order) - 1)[:, None]
        return Link(np.sign(gaps))

    @staticmethod
    def ordered(order: Array) -> Link:
        """One z, with the classes along it."""
        return Link(np.argsort(order)[None])

    @property
    def count(self) -> int:
        """Of the intervals of each z."""
        return int(self.intervals.max()) + 1

    def shares(self, probabilities: Array) -> Array:
        """From (..., classes), the probabilities of the intervals as (latents, ..., intervals)."""
        takes = self.intervals[..., None] == np.arange(self.count)
        shares = np.einsum("...c,lcj->l...j", probabilities, takes.astype(float)) + 1e-300
        return np.asarray(shares / shares.sum(-1, keepdims=True))

    def probabilities(self, shares: Array) -> Array:
        """The reverse of `shares`."""
        padded = np.concatenate([shares, np.ones_like(shares[..., :1])], axis=-1)
        factors = [own[..., j] for own, j in zip(padded, self.intervals, strict=True)]
        return np.asarray(np.prod(factors, axis=0))

    def classes(self, intervals: Array) -> Array:
        """From the interval (latents, ...) that each z fell in."""
        found = np.zeros(intervals.shape[1:], np.int8)
        for c, own in enumerate(self.intervals.T):
            found[(own[own >= 0] == intervals[own >= 0].T).T.all(0)] = c
        return found


def edges_of(shares: Array) -> Array:
    """Where to cut a standard normal so that its intervals have these probabilities."""
    below, above = shares.cumsum(-1)[..., :-1], shares[..., :0:-1].cumsum(-1)[..., ::-1]
    inner = np.where(below < above, ndtri(below.clip(max=1)), -ndtri(above.clip(max=1)))
    end = np.full((*shares.shape[:-1], 1), FARTHEST)
    return np.concatenate([-end, inner.clip(-FARTHEST, FARTHEST), end], axis=-1)


def ends_of(edges: Array, intervals: Array) -> tuple[Array, Array]:
    """Those of each target's interval; the whole line where it is -1."""
    lower, upper = intervals.clip(0), np.where(intervals < 0, -1, intervals + 1)
    ends = np.take_along_axis(edges, np.stack([lower, upper], axis=-1), axis=-1)
    return ends[..., 0], ends[..., 1]


def bivariate(a: Array, b: Array, rho: Array) -> Array:
    """P(z1 < a, z2 < b) for standard normals of correlation rho (Owen 1956)."""
    a, b, rho = np.broadcast_arrays(a, b, rho)
    found = np.asarray(ndtr(np.minimum(a, b)))
    inner = np.maximum(np.abs(a), np.abs(b)) < FARTHEST
    a, b = (np.where(x[inner] == 0, 1e-12, x[inner]) for x in (a, b))
    rho, root = rho[inner], np.sqrt(1 - rho[inner] ** 2)
    owens = owens_t(a, (b / a - rho) / root) + owens_t(b, (a / b - rho) / root)
    found[inner] = (ndtr(a) + ndtr(b) - (a * b < 0)) / 2 - owens
    return found


class Given(NamedTuple):
    """One z of each target, once some targets' intervals are known."""

    shares: Array  # (subjects, targets, intervals); for a known one, given the others alone
    error: Array  # (subjects, targets)
    log_probability: Array  # (subjects,), of the known intervals
    covariance: Array


def given(edges: Array, psi: Array, intervals: Array) -> Given:
    """By expectation propagation (Cunningham et al. 2011). Unknown `intervals` are -1."""
    is_known = intervals >= 0
    known = np.argsort(~is_known, axis=1, kind="stable")[:, : max(is_known.sum(1).max(), 1)]
    each = np.arange(len(psi))[:, None]
    lower, upper = (end[each, known] for end in ends_of(edges, intervals))
    across = psi[each, known]  # (subjects, known, targets)
    among = np.take_along_axis(across, known[:, None], axis=2)
    sites = _Sites.fit(among, lower, upper, is_known[each, known])
    mean = (sites.coefficients[:, None] @ across)[:, 0]
    covariance = psi - across.mT @ sites.inverse @ across
    variance = np.diagonal(covariance, axis1=1, axis2=2).clip(1e-12)
    shares = _between((_open(edges) - mean[..., None]) / np.sqrt(variance)[..., None])
    corrected = _corrected(shares, edges, mean, covariance, known, sites, lower, upper)
    error = np.abs(corrected - shares).max(-1) * (is_known.sum(1, keepdims=True) > 1) * ~is_known
    cuts = (_open(edges[each, known]) - sites.mean[..., None]) / np.sqrt(sites.variance)[..., None]
    is_site = is_known[each, known][..., None]
    corrected[each, known] = np.where(is_site, _between(cuts), corrected[each, known])
    return Given(corrected, error, sites.log_probability, covariance)


class _Sites(NamedTuple):
    """Normal factors that stand for the known intervals, as (subjects, known)."""

    precision: Array
    mean: Array  # of each z without its own factor
    variance: Array
    inverse: Array  # of Psi plus the factors' variances
    coefficients: Array  # that inverse times the factors' means
    log_probability: Array

    @staticmethod
    def fit(psi: Array, lower: Array, upper: Array, is_known: Array) -> _Sites:
        """All factors move at once, and a subject stops when its own have converged."""
        precision, shift = np.zeros((2, *lower.shape))
        mean, variance, log_mass = np.zeros((3, *lower.shape))
        inverse, pending = np.zeros_like(psi), np.arange(len(psi))
        for sweep in range(MOST_SWEEPS):
            own, tau, nu = psi[pending], precision[pending], shift[pending]
            root = np.sqrt(tau)[:, None]
            scale = root * root.mT
            inverse[pending] = scale * np.linalg.inv(np.eye(tau.shape[1]) + scale * own)
            reduced = own @ inverse[pending]
            v = 1 - (reduced * own).sum(-1)
            before = (own @ nu[..., None])[..., 0]
            m = before - (reduced @ before[..., None])[..., 0]
            variance[pending] = spare = 1 / np.maximum(1 / v - tau, 1e-3)
            mean[pending] = centre = spare * (m / v - nu)
            log_mass[pending], m_new, v_new = _truncated(
                centre, spare, lower[pending], upper[pending]
            )
            moves = np.maximum(np.abs(m_new - m) / np.sqrt(v), np.abs(v_new / v - 1))
            moving = (moves * is_known[pending]).max(1) > TOLERANCE
            if not moving.any() or sweep == MOST_SWEEPS - 1:
                break
            step = DAMPING / (1 + sweep // 20) * is_known[pending] * moving[:, None]
            precision[pending] += step * ((1 / v_new - 1 / spare).clip(0) - tau)
            shift[pending] += step * (m_new / v_new - centre / spare - nu)
            pending = pending[moving]
        before = (psi @ shift[..., None])[..., 0]
        coefficients = shift - (inverse @ before[..., None])[..., 0]
        grown, root = 1 + precision * variance, np.sqrt(precision)[:, None]
        squares = (shift**2 * variance + 2 * shift * mean - precision * mean**2) / grown
        terms = is_known * log_mass + (np.log(grown) - squares + before * coefficients) / 2
        log_det = np.linalg.slogdet(np.eye(lower.shape[1]) + root * root.mT * psi)[1]
        return _Sites(precision, mean, variance, inverse, coefficients, terms.sum(1) - log_det / 2)


def _truncated(mean: Array, variance: Array, lower: Array, upper: Array) -> tuple[Array, ...]:
    """A normal's log probability of an interval, and its mean and variance within it."""
    sd = np.sqrt(variance)
    a, b = (_open(lower) - mean) / sd, (_open(upper) - mean) / sd
    near, far = np.where(a + b > 0, -a, b), np.where(a + b > 0, -b, a)  # in the lower tail
    log_mass = log_ndtr(near) + np.log1p(
        -np.exp(log_ndtr(far) - log_ndtr(near)).clip(max=1 - 1e-15)
    )
    at_a, at_b = (np.exp(-(x**2) / 2 - log_mass) / np.sqrt(2 * np.pi) for x in (a, b))
    shrunk = 1 + a * at_a - b * at_b - (at_a - at_b) ** 2
    return log_mass, mean + sd * (at_a - at_b), variance * shrunk.clip(1e-6, 1)


def _corrected(
    shares: Array, edges: Array, mean: Array, covariance: Array, known: Array, sites: _Sites,
    lower: Array, upper: Array,
) -> Array:  # fmt: skip
    """With each factor in turn replaced by the interval it stands for (Opper et al. 2009).

    A z that is cut off leaves its neighbours skewed, which no normal is. With one known label
    this is exact.
    """
    each, variance = np.arange(len(mean))[:, None], np.diagonal(covariance, axis1=1, axis2=2)
    own_mean, own_variance = mean[each, known], variance[each, known].clip(1e-12)
    slopes = covariance[each, known].mT / own_variance[:, None]  # (subjects, targets, known)
    ties = slopes**2 * (own_variance * sites.precision * sites.variance)[:, None]
    count = min(CORRECTED_FOR, known.shape[1])
    closest = np.argpartition(-ties, count - 1, axis=-1)[..., :count]
    slopes, at = np.take_along_axis(slopes, closest, -1), (each[..., None], closest)
    sd_known = np.sqrt(sites.variance[at])
    sd = np.sqrt(variance[..., None] + slopes**2 * (sites.variance - own_variance)[at])
    centre = mean[..., None] + slopes * (sites.mean - own_mean)[at]
    a, b = ((_open(end[at]) - sites.mean[at]) / sd_known for end in (lower, upper))
    side = np.where(a + b > 0, -1, 1)  # into the lower tail, where small probabilities keep digits
    a, b = np.minimum(side * a, side * b)[..., None], np.maximum(side * a, side * b)[..., None]
    rho = (side * slopes * sd_known / sd).clip(-0.999999, 0.999999)[..., None]
    cuts = (_open(edges)[:, :, None] - centre[..., None]) / sd[..., None]
    joint = np.diff(bivariate(b, cuts, rho) - bivariate(a, cuts, rho), axis=-1).clip(0)
    mass, shares = joint.sum(-1, keepdims=True), shares.clip(1e-12)
    ratios = np.where(mass > 1e-10, joint / mass.clip(1e-10) / shares[:, :, None], 1)
    # Gains add and losses multiply, so that neither can run away in a tail.
    found = shares * (1 + (ratios - 1).clip(0).sum(2)) * ratios.clip(max=1).prod(2) + 1e-12
    return np.asarray(found / found.sum(-1, keepdims=True))


def table(edges: Array, psi: Array) -> Array:
    """(subjects, intervals^targets): the probability of each combination, in counting order.

    Each z is drawn within each of its intervals, given those before it (Genz 1992).
    """
    count, n, _ = edges.shape
    root, points = np.linalg.cholesky(psi), _sobol(n)
    means, weights = np.zeros((count, n, 1, 1)), np.ones((count, 1, 1))  # then branches and points
    for i in range(n):
        cuts = (_open(edges)[:, i, None, :, None] - means[:, 0, :, None]) / root[
            :, i, i, None, None, None
        ]
        inner = ndtr(cuts[:, :, 1:-1])
        below = np.concatenate([np.zeros_like(inner[:, :, :1]), inner], axis=2)
        chances = np.diff(below, axis=2, append=1)
        weights = (weights[:, :, None] * chances).reshape(count, -1, chances.shape[-1])
        if i < n - 1:
            z = ndtri(below + points[:, i] * chances).clip(-FARTHEST, FARTHEST)
            means = means[:, 1:, :, None] + root[:, i + 1 :, i, None, None, None] * z[:, None]
            means = means.reshape(count, n - i - 1, -1, len(points))
    return np.asarray(weights.mean(-1))


@cache
def _sobol(dimensions: int) -> Array:
    from scipy.stats.qmc import Sobol

    return np.asarray(Sobol(dimensions, scramble=False).random(SOBOL_POINTS) + 0.5 / SOBOL_POINTS)


def _open(edges: Array) -> Array:
    """With the outer edges beyond the reach of any mean and spread."""
    return np.where(np.abs(edges) < FARTHEST, edges, 100 * edges)


def _between(cuts: Array) -> Array:
    """A standard normal's probabilities between these, each from its nearer tail."""
    is_upper = cuts[..., 1:] + cuts[..., :-1] > 0
    return np.asarray(np.where(is_upper, -np.diff(ndtr(-cuts)), np.diff(ndtr(cuts))))
