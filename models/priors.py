"""Priors for a kernel's parameters, as printable values."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import ClassVar

import numpy as np

from ..data.arrays import Array
from ..data.errors import InputError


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
