"""Psi, the correlation of a subject's latent normals, and its estimate by pairwise likelihood.

    Psi_ij = shared + likeness exp(-(|x_i - x_j| / bandwidth)^2) + nearness kernel(distance_ij)

off the diagonal, where x is a target's `profile`. The rest of the variance is a nugget.
"""

import math
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from ...data.arrays import Array, Tensor, batches_by_size
from ...data.cohort import PartialCohort
from ...data.encoding import Encoding
from ...data.errors import InputError
from ...models.kernels import Compound, Exponential, Independent, Kernel
from ...models.priors import Beta, LogNormal, Parameters, Prior, Values
from .latent import FARTHEST, Link, bivariate, edges_of, ends_of

# Of the variance that earlier terms have left, the share of each. That of `shared` runs from -1 to
# 1, and is Beta on that range. All have their mode at 0.
SHARE = Beta(1, 3)
SHARED = Beta(3, 3)
LEAST_NUGGET = 0.005

MOST_PAIRS = 12_000
NEAREST = 1  # others that each target of a large subject is paired with, by likeness and by place
AT_RANDOM = 4


@dataclass(frozen=True)
class Dependence:
    kernel: Kernel
    values: Values  # the weights, the bandwidth and the kernel's free parameters

    def between(self, unlikeness: Tensor, gaps: Tensor, n: Tensor, xp: ModuleType = np) -> Tensor:
        """Entries of Psi for subjects of n targets, from |x_i - x_j|^2 and the kernel's gaps."""
        v = {"shared": 0.0, "likeness": 0.0, "nearness": 0.0, **self.values}
        # Below this, so many targets could not all differ from one another.
        lowest = -0.95 * (1 - v["likeness"] - v["nearness"]) / xp.maximum(n - 1, 1)
        total = xp.maximum(v["shared"], lowest) + 0 * unlikeness
        if "bandwidth" in v:
            total = total + v["likeness"] * xp.exp(-unlikeness / v["bandwidth"] ** 2)
        if not self.kernel.exchangeable:
            own = {name: v[name] for name in self.kernel.free}
            total = total + v["nearness"] * self.kernel.between(gaps, own, xp)
        return total

    def matrices(self, x: Array, coords: Array) -> Array:
        """Psi, from columns and coordinates (subjects, targets, ...)."""
        n = x.shape[1]
        gaps = self.kernel.gaps(coords[:, :, None] - coords[:, None])
        return np.where(np.eye(n), 1.0, self.between(unlikeness(x), gaps, n))

    def summary(self, encoding: Encoding) -> pd.DataFrame:
        rows: dict[str, float] = {}
        for name, value in self.values.items():
            axes = [f"{name}[{axis}]" for axis in encoding.coords] if np.ndim(value) else [name]
            rows |= dict(zip(axes, np.ravel(value).tolist(), strict=True))
        return pd.Series(rows, dtype=float).to_frame("mean").rename_axis("parameter")


def profile(columns: Array, scores: Array, score_unit: float) -> Array:
    """What makes targets alike: their transformed columns, and their centred log scores."""
    logs = np.log(scores + 1e-3)
    return np.hstack([columns, (logs - logs.mean(1, keepdims=True)) / score_unit])


def score_unit(columns: Array, scores: Array) -> float:
    """In which the scores vary as much as all the columns."""
    variance = profile(columns[:, :0], scores, 1.0).var(0).sum()
    return float(np.sqrt(max(variance, 0.1) / max(columns.var(0).sum(), 1)))


def unlikeness(x: Array) -> Array:
    """Squared distances (subjects, targets, targets)."""
    squares = (x**2).sum(-1)
    return np.asarray((squares[:, :, None] + squares[:, None] - 2 * x @ x.mT).clip(0))


def usable_kernel(kernel: Kernel | None, cohort: PartialCohort) -> Kernel:
    """By default exponential, given coordinates. Its nugget and rho are the weights' work."""
    kernel = kernel or (Exponential() if cohort.encoding.coords else Compound())
    given: Any = kernel
    is_usual = getattr(kernel, "rho", None) in (None, Compound().rho) and getattr(
        kernel, "nugget", 0
    ) in (0, Exponential().nugget)
    if kernel.per_class or not is_usual:
        raise InputError(
            f"The copula estimates its own weights, the same for every class, so the kernel "
            f"{kernel} cannot state rho, a nugget or per_class."
        )
    return kernel if kernel.exchangeable else replace(given, nugget=0.0)


class Pairs(NamedTuple):
    """Of labelled targets in one subject. Those of a subject with n labels weigh n / 2 in all."""

    rows: Array  # (2, pairs)
    weights: Array
    unlikeness: Array
    gaps: Array
    sizes: Array  # of their subjects

    @staticmethod
    def of(cohort: PartialCohort, rows: Array, x: Array, kernel: Kernel, seed: int) -> Pairs:
        """Among `rows`: all pairs of a small subject, and of a large one the closest and a few."""
        rng, found, weights = np.random.default_rng(seed), [], []
        for _, places in batches_by_size(pd.factorize(cohort.subjects[rows])[0]):
            own, n = rows[places], places.shape[1]
            if n <= 2 * (2 * NEAREST + AT_RANDOM):
                pairs = own[:, np.triu_indices(n, 1)].swapaxes(0, 1)
            else:
                others = [(np.arange(n)[:, None] + rng.integers(1, n, (*own.shape, AT_RANDOM))) % n]
                for values in (x[own], cohort.coords[own] - cohort.coords[own[:, :1]]):
                    if values.shape[-1]:
                        gaps = unlikeness(values).astype(np.float32) + np.diag([np.inf] * n)
                        others.append(np.argsort(gaps, axis=-1, kind="stable")[..., :NEAREST])
                second = own[np.arange(len(own))[:, None, None], np.concatenate(others, axis=-1)]
                pairs = np.array(np.broadcast_arrays(own[..., None], second))
            found.append(pairs.reshape(2, -1))
            weights.append(np.full(found[-1].shape[1], own.size / max(pairs.size, 1)))
        every = max(1, -(-sum(map(len, weights)) // MOST_PAIRS))
        chosen = np.sort(rng.permutation(sum(map(len, weights)))[::every])
        a, b = both = np.hstack(found)[:, chosen]
        return Pairs(
            both,
            np.concatenate(weights)[chosen] * every,
            ((x[a] - x[b]) ** 2).sum(1),
            kernel.gaps(cohort.coords[a] - cohort.coords[b]),
            np.bincount(cohort.subjects)[cohort.subjects[a]],
        )


@dataclass(frozen=True)
class Family:
    """The values of a `Dependence` that are free, and their priors."""

    kernel: Kernel
    shares: tuple[str, ...]  # of "likeness", "nearness" and "shared", in that order
    scales: Parameters  # the bandwidth and the kernel's
    lowest_shared: float

    @staticmethod
    def of(cohort: PartialCohort, pairs: Pairs, kernel: Kernel, *, negative: bool) -> Family:
        if not (kernel.correlates and len(pairs.weights)):
            return Family(Independent(), (), Parameters({}, ()), 0.0)
        shares, shapes, priors = ["shared"], dict[str, tuple[int, ...]](), tuple[Prior, ...]()
        if not kernel.exchangeable:
            own = kernel.parameters_for(cohort)
            shares, shapes, priors = ["nearness", *shares], own.shapes, own.priors
        if pairs.unlikeness.any():
            typical = LogNormal(math.log(pairs.unlikeness.mean()) / 2, 1.0)
            shares, shapes, priors = (
                ["likeness", *shares],
                shapes | {"bandwidth": ()},
                (*priors, typical),
            )
        return Family(kernel, tuple(shares), Parameters(shapes, priors), -1.0 * negative)

    def at(self, shares: Values, scales: Values) -> Dependence:
        weights, rest = {}, 1 - LEAST_NUGGET
        for name in self.shares:
            weights[name] = rest * shares[name]
            rest = rest - weights[name]
        return Dependence(self.kernel, {**weights, **scales})

    def estimate(
        self, pairs: Pairs, link: Link, p: Array, labels: Array
    ) -> tuple[Dependence, float]:
        """At the mode of prior x pairwise likelihood, with the log of that."""
        if not self.shares:
            return self.at({}, {}), 0.0
        likelihood, count = _PairLikelihood(pairs, link, p, labels), len(self.shares)

        def at(point: Array) -> Dependence:
            shares = dict(zip(self.shares, point[:count], strict=True))
            return self.at(shares, self.scales.values(point[count:]))

        def terms(point: Array) -> tuple[Array, float]:
            prior = SHARE.log_density(point[: count - 1].clip(1e-12)).sum()
            prior += SHARED.log_density((1 + point[count - 1]) / 2)
            rho = at(point).between(pairs.unlikeness, pairs.gaps, pairs.sizes)
            return rho, prior + self.scales.log_prior(point[count:])

        def objective(point: Array) -> tuple[float, Array]:
            rho, prior = terms(point)
            value, slopes = likelihood(rho)
            moved = (terms(point + 1e-6 * step) for step in np.eye(len(point)))
            gradient = [(slopes @ (r - rho) + other - prior) / 1e-6 for r, other in moved]
            return -(value + prior) / scale, -np.array(gradient) / scale

        scale, centre = 1 + pairs.weights.sum() / 10, self.scales.centre
        bounds = [(0, 0.999)] * (count - 1) + [(0.999 * self.lowest_shared, 0.999)]
        bounds += [(each - 10, each + 10) for each in centre]
        start = np.r_[np.full(count, 0.2), centre]
        best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7)
        return at(best.x), -best.fun * scale


class _PairLikelihood:
    """The log probability of the pairs' labels, and its derivative in each pair's correlation."""

    def __init__(self, pairs: Pairs, link: Link, p: Array, labels: Array) -> None:
        intervals = link.intervals[:, labels[pairs.rows]]  # (latents, 2, pairs)
        lower, upper = ends_of(edges_of(link.shares(p[pairs.rows])), intervals)
        side = np.where(lower + upper > 0, -1, 1)  # into the lower tail
        ends = np.sort([side * lower, side * upper], axis=0)
        counts = intervals.min(1) >= 0
        self.pair, self.side = counts.nonzero()[1], side.prod(1)[counts]
        self.weights, self.count = pairs.weights[self.pair], len(pairs.weights)
        self.a, self.b = ends[:, None, :, 0][..., counts], ends[None, :, :, 1][..., counts]
        self.apart = np.log(self._corners(bivariate(self.a, self.b, np.zeros(1))) + 1e-14)

    def __call__(self, rho: Array) -> tuple[float, Array]:
        """Less that without correlation, so that links can be compared."""
        a, b, rho = self.a, self.b, self.side * rho[self.pair]
        mass, rest = self._corners(bivariate(a, b, rho)).clip(0) + 1e-14, 1 - rho**2
        density = np.exp((2 * rho * a * b - a**2 - b**2) / (2 * rest)) / (2 * np.pi * np.sqrt(rest))
        density *= np.maximum(np.abs(a), np.abs(b)) < FARTHEST
        slopes = self.weights * self.side * self._corners(density) / mass
        value = self.weights @ (np.log(mass) - self.apart)
        return float(value), np.bincount(self.pair, slopes, self.count)

    @staticmethod
    def _corners(values: Array) -> Array:
        return np.asarray(values[1, 1] - values[0, 1] - values[1, 0] + values[0, 0])


def links_to_try(p: Array, labels: Array) -> list[Link]:
    """Sticks from the commonest class or the rarest; and one z, if the classes have an order.

    That order is the one in which the scores `p` confuse them, by correspondence analysis.
    """
    by_count = np.argsort(-np.bincount(labels, minlength=p.shape[1]), kind="stable")
    if p.shape[1] == 2:
        return [Link.sticks(by_count)]
    overlap, root = p.T @ p, np.sqrt(p.sum(0))
    axis = np.linalg.eigh(overlap / np.outer(root, root))[1][:, -2] / root
    along = np.argsort(axis * np.sign(axis[np.abs(axis).argmax()]))
    return [Link.sticks(by_count), Link.sticks(by_count[::-1]), Link.ordered(along)]
