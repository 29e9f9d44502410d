"""Kernels: the correlation Psi between the targets of one class in one subject."""

import copy
import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from inspect import get_annotations
from numbers import Real
from types import ModuleType
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from ..data.arrays import Array, Tensor
from ..data.errors import InputError, listing
from .priors import Prior, Uniform

# A number is fixed, a pair is a uniform prior. Inside `correlation` it is an array of values.
Parameter: TypeAlias = Any
Values: TypeAlias = Mapping[str, Tensor]

SMALLEST_NUGGET = 1e-6
KERNELS: dict[str, type["Kernel"]] = {}


def parameter(default: Parameter, *, within: tuple[float, float]) -> Parameter:
    """Declare a kernel's parameter: its default value or prior, and the range that it may take."""
    return field(default=default, metadata={"within": within})


@dataclass(frozen=True)
class Kernel:
    """With `per_class`, each class has its own value of every parameter that is not fixed.

    A kernel of your own is a subclass of `DistanceKernel`, or has the one parameter `rho`, which is
    then the correlation of any two targets.
    """

    per_class: bool = field(default=False, kw_only=True)

    text_name: ClassVar[str] = "kernel"  # in text, and so in a saved model

    def __init_subclass__(cls) -> None:
        cls.text_name = cls.__name__.lower()
        if cls.text_name in KERNELS and not KERNELS[cls.text_name].is_own():
            # A built-in kernel's name always means that kernel.
            cls.text_name = f"own_{cls.text_name}"
        KERNELS[cls.text_name] = cls

    @classmethod
    def is_own(cls) -> bool:
        """Whether the user defined it."""
        return cls.__module__ != __name__

    def __post_init__(self) -> None:
        if self.is_own() or type(self) in (Kernel, DistanceKernel):
            self._check_declarations()
            self._check_parameters()
        for spec in fields(self):
            if "within" in spec.metadata:
                given = getattr(self, spec.name)
                if given is None and spec.name == "scale":
                    continue
                checked = self._checked(spec.name, given, *spec.metadata["within"])
                object.__setattr__(self, spec.name, checked)

    def _check_declarations(self) -> None:
        """Without the decorator, Python ignores what a subclass says of a field."""
        known = {spec.name for spec in fields(self)}
        for kind in type(self).__mro__:
            declared = get_annotations(kind) if "__dataclass_fields__" in vars(kind) else {}
            for name, value in vars(kind).items():
                if name not in declared and (name in known or isinstance(value, Field)):
                    raise InputError(
                        f"The kernel {kind.__name__} would ignore its {name}. Decorate the class "
                        f"with @dataclass(frozen=True), and declare `{name}: float = "
                        "ct.parameter(...)`."
                    )

    def _check_parameters(self) -> None:
        """Refuse a subclass that says something which no computation would read."""
        others = [spec.name for spec in fields(self) if spec.name not in ("per_class", "rho")]
        rho = getattr(self, "rho", None)
        if others or hasattr(self, "correlation") or (rho is None) != isinstance(self, Independent):
            raise InputError(
                f"The kernel {type(self).__name__} does not say how targets correlate. Subclass "
                "DistanceKernel and define correlation(self, r, xp), or subclass Compound for one "
                "correlation, rho, between any two targets."
            )
        if rho is not None:
            is_fixed = isinstance(self._checked("rho", rho, 0, 1), float)
            if not (is_fixed or "rho" in self.free):
                raise InputError(f"To estimate rho, declare it with ct.parameter({rho}, within=).")

    def _checked(self, name: str, given: Parameter, lowest: float, highest: float) -> Parameter:
        if isinstance(given, tuple | list) and len(given) == 2:
            given = Uniform(*map(float, given))
        if not isinstance(given, Real | Prior):
            raise InputError(
                f"{name} must be a number, a pair or a prior, not {given!r}. It holds for every "
                "axis and class; to fix a scale for each axis, divide the coordinates by them."
            )
        lower, upper = given.support if isinstance(given, Prior) else (float(given),) * 2
        # A correlation or nugget of exactly 1, or a scale or exponent of 0, is no model.
        degenerate = lower == 1 if highest == 1 else upper == lowest or math.isinf(lower)
        if degenerate or not (lowest <= lower and upper <= highest):
            raise InputError(
                f"{type(self).__name__}'s {name} must lie between {lowest:g} and {highest:g}, "
                f"not {given}."
            )
        return given if isinstance(given, Prior) else lower

    @property
    def free(self) -> dict[str, Prior | None]:
        """The parameters to estimate, with their priors; None for one that follows the table."""
        given = {f.name: getattr(self, f.name) for f in fields(self) if "within" in f.metadata}
        return {name: prior for name, prior in given.items() if not isinstance(prior, float)}

    def dims(self, name: str) -> tuple[str, ...]:
        return ("class",) if self.per_class else ()

    def at(self, values: Values) -> Self:
        """A copy whose free parameters hold values: arrays, or PyTensor variables."""
        bound = copy.copy(self)
        bound.__dict__.update(values)
        return bound

    def __str__(self) -> str:
        plain = type(self)()
        changed = (f.name for f in fields(self) if getattr(self, f.name) != getattr(plain, f.name))
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in changed)
        return self.text_name + (f"({settings})" if settings else "")


@dataclass(frozen=True)
class Independent(Kernel):
    """Psi = I: no correlation. This is Bayesian quadratic discriminant analysis."""


@dataclass(frozen=True)
class Compound(Kernel):
    """Psi = rho 11' + (1 - rho) I: any two targets are equally correlated (eq. 2)."""

    rho: Parameter = parameter((0, 1), within=(0, 1))


@dataclass(frozen=True)
class DistanceKernel(Kernel):
    """Psi = (1 - nugget) c(distance / scale) off the diagonal, and 1 on it.

    The default prior of `scale` follows the table's own distances. With `anisotropic`, each axis
    has a scale of its own. A subclass states c in `correlation`.
    """

    scale: Parameter = parameter(None, within=(0, math.inf))
    nugget: Parameter = parameter((0, 1), within=(0, 1))
    anisotropic: bool = field(default=False, kw_only=True)

    # Whether c is 0 from r = 1 on.
    compact: ClassVar[bool] = False

    def _check_parameters(self) -> None:
        if type(self).correlation is DistanceKernel.correlation:
            raise InputError(f"{type(self).__name__} must define correlation(self, r, xp).")

    def correlation(self, r: Tensor, xp: ModuleType) -> Tensor:
        """c(r) for r > 0, written with the functions of `xp`: NumPy or PyTensor."""
        raise NotImplementedError

    def dims(self, name: str) -> tuple[str, ...]:
        return super().dims(name) + (("axis",) if self.anisotropic and name == "scale" else ())

    def gaps(self, offsets: Array) -> Array:
        """What `between` needs of the offsets (..., axes) between pairs of targets."""
        return offsets**2 if self.anisotropic else np.sqrt((offsets**2).sum(-1))

    def between(self, gaps: Tensor, values: Values, xp: ModuleType) -> Tensor:
        """The entries of Psi for pairs of targets."""
        bound = self.at(values)
        # The formula never sees r = 0, or r past its range, where its gradient would be NaN.
        if self.anisotropic:
            apart = gaps.sum(-1) > 0
            r = xp.sqrt(xp.where(apart, (gaps / bound.scale**2).sum(-1), 1.0))
        else:
            apart = gaps > 0
            r = xp.where(apart, gaps, 1.0) / bound.scale
        if self.compact:
            c = xp.where(r < 1, bound.correlation(xp.where(r < 1, r, 0.5), xp), 0.0)
        else:
            c = bound.correlation(r, xp)
        nugget = xp.maximum(bound.nugget, SMALLEST_NUGGET) if "nugget" in values else self.nugget
        return (1 - nugget) * xp.where(apart, c, 1.0)


del KERNELS["distancekernel"]


@dataclass(frozen=True)
class Exponential(DistanceKernel):
    """c(r) = exp(-r)."""

    def correlation(self, r: Tensor, xp: ModuleType) -> Tensor:
        return xp.exp(-r)


@dataclass(frozen=True)
class Gaussian(DistanceKernel):
    """c(r) = exp(-r^2)."""

    def correlation(self, r: Tensor, xp: ModuleType) -> Tensor:
        return xp.exp(-(r**2))


@dataclass(frozen=True)
class Power(DistanceKernel):
    """c(r) = exp(-r^exponent), for an exponent up to 2 (eq. 4)."""

    exponent: Parameter = parameter((0, 2), within=(0, 2))

    def correlation(self, r: Tensor, xp: ModuleType) -> Tensor:
        return xp.exp(-(r**self.exponent))


@dataclass(frozen=True)
class Spherical(DistanceKernel):
    """c(r) = 1 - 1.5 r + 0.5 r^3 for r < 1."""

    compact = True

    def correlation(self, r: Tensor, xp: ModuleType) -> Tensor:
        return 1 - 1.5 * r + 0.5 * r**3


@dataclass(frozen=True)
class Circular(DistanceKernel):
    """c(r) = 1 - 2 (r sqrt(1 - r^2) + arcsin r) / pi for r < 1.

    This is eq. 5, which the paper calls spherical. In three dimensions it is not always positive
    definite.
    """

    compact = True

    def correlation(self, r: Tensor, xp: ModuleType) -> Tensor:
        return 1 - 2 / math.pi * (r * xp.sqrt(1 - r**2) + xp.arcsin(r))


@dataclass(frozen=True)
class Matern(DistanceKernel):
    """c(r) = p(s) exp(-s), with s = sqrt(2 smoothness) r.

    p is 1, 1 + s or 1 + s + s^2 / 3 for a smoothness of 0.5, 1.5 or 2.5.
    """

    smoothness: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.smoothness not in (0.5, 1.5, 2.5):
            raise InputError(f"Matern's smoothness is 0.5, 1.5 or 2.5, not {self.smoothness}.")

    def correlation(self, r: Tensor, xp: ModuleType) -> Tensor:
        s = math.sqrt(2 * self.smoothness) * r
        return {0.5: 1, 1.5: 1 + s, 2.5: 1 + s + s**2 / 3}[self.smoothness] * xp.exp(-s)


def common_correlation(kernel: Kernel, values: Values) -> Tensor:
    """The correlation of every pair of targets, under a kernel without distances."""
    if "rho" in values:
        return values["rho"]
    return np.float64(getattr(kernel, "rho", 0.0))


def kernel_named(name: str) -> type[Kernel]:
    if name.lower() not in KERNELS:
        raise InputError(
            f"There is no kernel {name!r}. The kernels are {listing(KERNELS, 20)}; "
            "one of your own must be defined or imported first."
        )
    return KERNELS[name.lower()]
