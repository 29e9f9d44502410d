"""Priors for a kernel's parameters, and those parameters as one vector on the real line."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from ..data.arrays import Array, Tensor
from ..data.errors import InputError

type Values = Mapping[str, Tensor]  # of parameters, by name

# How far from its prior's centre a coordinate is followed: 1 - rho reaches 1e-11.
REACH = 25.0


@dataclass(frozen=True)
class Prior(ABC):
    """A distribution on one number. Its class and fields are named as in PyMC."""

    _may_be_negative: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not math.isfinite(value) or (value <= 0 and name not in self._may_be_negative):
                raise InputError(f"{self} is no distribution: {name} cannot be {value}.")
            object.__setattr__(self, name, float(value))
        if self.support[0] >= self.support[1]:
            raise InputError(f"{self} is no distribution: lower must be below upper.")

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, math.inf

    @property
    @abstractmethod
    def typical(self) -> float:
        """A central value, where searches start."""

    @abstractmethod
    def log_density(self, x: Array) -> Array: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array: ...


@dataclass(frozen=True)
class Uniform(Prior):
    lower: float
    upper: float
    _may_be_negative = ("lower", "upper")

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    @property
    def typical(self) -> float:
        return (self.lower + self.upper) / 2

    def log_density(self, x: Array) -> Array:
        return np.full_like(x, -math.log(self.upper - self.lower))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.uniform(self.lower, self.upper, size)


@dataclass(frozen=True)
class Beta(Prior):
    alpha: float
    beta: float

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def typical(self) -> float:
        return self.alpha / (self.alpha + self.beta)

    def log_density(self, x: Array) -> Array:
        a, b = self.alpha, self.beta
        log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
        return (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - log_beta

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.beta(self.alpha, self.beta, size)


@dataclass(frozen=True)
class LogNormal(Prior):
    """The logarithm is normal, with mean `mu` and standard deviation `sigma`."""

    mu: float
    sigma: float
    _may_be_negative = ("mu",)

    @property
    def typical(self) -> float:
        return math.exp(self.mu)

    def log_density(self, x: Array) -> Array:
        z = (np.log(x) - self.mu) / self.sigma
        return -(z**2) / 2 - np.log(x * self.sigma * math.sqrt(2 * math.pi))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.lognormal(self.mu, self.sigma, size)


@dataclass(frozen=True)
class Gamma(Prior):
    """Shape `alpha` and rate `beta`."""

    alpha: float
    beta: float

    @property
    def typical(self) -> float:
        return self.alpha / self.beta

    def log_density(self, x: Array) -> Array:
        a, b = self.alpha, self.beta
        return (a - 1) * np.log(x) - b * x + a * math.log(b) - math.lgamma(a)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.gamma(self.alpha, 1 / self.beta, size)


PRIORS: dict[str, type[Prior]] = {kind.__name__: kind for kind in (Uniform, Beta, LogNormal, Gamma)}


@dataclass(frozen=True)
class Parameters:
    """The free parameters, theta, as points (..., size): log-odds if bounded, and else logarithms.

    These are PyMC's transforms too, so a point means the same to NUTS and to quadrature.
    """

    shapes: dict[str, tuple[int, ...]]
    priors: tuple[Prior, ...]  # one for each coordinate

    @property
    def size(self) -> int:
        return len(self.priors)

    @cached_property
    def centre(self) -> Array:
        return self.unconstrain(np.array([prior.typical for prior in self.priors]))

    @cached_property
    def bounded(self) -> Array:
        return np.asarray(self._support[1] < np.inf)

    def values(self, points: Array) -> dict[str, Array]:
        natural = self.constrain(points)
        return {
            name: natural[..., where].reshape(points.shape[:-1] + self.shapes[name])
            for name, where in self.places()
        }

    def points(self, values: Values, count: int) -> Array:
        natural = np.empty((count, self.size))
        for name, where in self.places():
            natural[:, where] = np.reshape(values[name], (count, -1))
        return self.unconstrain(natural)

    def places(self) -> Iterator[tuple[str, slice]]:
        start = 0
        for name, shape in self.shapes.items():
            yield name, slice(start, start := start + math.prod(shape))

    def log_prior(self, points: Array) -> Array:
        """The density of the points, so with the Jacobian of the transforms."""
        lower, upper = self._support
        jacobian = np.log(upper - lower) - np.logaddexp(0, points) - np.logaddexp(0, -points)
        total = np.where(self.bounded, jacobian, points).sum(-1)
        for prior, x in zip(self.priors, np.moveaxis(self.constrain(points), -1, 0), strict=True):
            total += prior.log_density(x)
        return np.asarray(total)

    def log_densities(self, values: Values, count: int) -> dict[str, Array]:
        """The prior of each parameter itself, at `count` values."""
        terms = {}
        for name, where in self.places():
            pairs = zip(self.priors[where], np.reshape(values[name], (count, -1)).T, strict=True)
            terms[name] = np.sum([prior.log_density(x) for prior, x in pairs], axis=0)
        return terms

    def constrain(self, points: Array) -> Array:
        lower, upper = self._support
        width = np.where(self.bounded, upper - lower, 1.0)
        return np.where(self.bounded, lower + width / (1 + np.exp(-points)), np.exp(points))

    def unconstrain(self, natural: Array) -> Array:
        lower, upper = self._support
        with np.errstate(divide="ignore"):
            return np.asarray(
                np.log((natural - lower) / np.where(self.bounded, upper - natural, 1))
            )

    @cached_property
    def _support(self) -> Array:
        return np.array([prior.support for prior in self.priors]).reshape(-1, 2).T
