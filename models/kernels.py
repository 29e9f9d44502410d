"""Kernels: the correlation Psi between the targets of one class in one subject (eq. 3).

The paper's are `Compound` (eq. 2), `Power` (eq. 4) and `Circular` (eq. 5). After the kernels comes
how they are read from text and checked.
"""

import ast
import copy
import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from inspect import get_annotations
from numbers import Real
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np

from ..data.arrays import Array, Tensor
from ..data.cohort import PartialCohort, Targets
from ..data.errors import InputError, listing
from .priors import PRIORS, LogNormal, Parameters, Prior, Uniform, Values

# A number is fixed, a pair is a uniform prior. Inside `correlation` it is an array of values.
type Parameter = Any

# The default prior puts the scale within 19 times the typical distance, either way, at 95%.
SCALE_SPREAD = 1.5

SMALLEST_NUGGET = 1e-6
MOST_TARGETS_BY_DISTANCE = 1500  # of a subject
KERNELS: dict[str, type[Kernel]] = {}


def parameter(default: Parameter, *, within: tuple[float, float]) -> Parameter:
    """Declare a kernel's parameter: its default value or prior, and the range that it may take."""
    return field(default=default, metadata={"within": within})


@dataclass(frozen=True)
class Kernel:
    """A family of correlation matrices. Each parameter is fixed, or has a prior and is free.

    With `per_class`, each class has its own value of every free parameter. A kernel of your own is
    a subclass of `DistanceKernel`, or has the one parameter `rho`, which is then the correlation of
    any two targets.
    """

    per_class: bool = field(default=False, kw_only=True)

    exchangeable: ClassVar[bool] = True  # all pairs have one correlation, wherever they lie
    correlates: ClassVar[bool] = True  # Psi may differ from the identity
    text_name: ClassVar[str] = "kernel"  # in text, and so in a saved model

    def correlation_matrices(self, values: Values, coords: Array) -> Array:
        """Eq. 3: Psi for blocks at `coords` (blocks, targets, axes), or one that serves all."""
        return np.where(np.eye(coords.shape[1]), 1.0, self.common_correlation(values))

    def common_correlation(self, values: Values) -> Tensor:
        """The correlation of every pair of targets, under an exchangeable kernel."""
        return values["rho"] if "rho" in values else np.float64(getattr(self, "rho", 0.0))

    def class_correlations(self, values: Values, count: int) -> Array:
        """The same at `count` values of the parameters, as (count, classes or 1)."""
        rho = self.common_correlation(values)
        return np.reshape(rho, (count, -1)) if values else np.full((count, 1), rho)

    def gaps(self, offsets: Array) -> Array:
        """What `between` needs of the offsets (..., axes) between pairs of targets."""
        return np.zeros(offsets.shape[:-1])

    def between(self, gaps: Tensor, values: Values, xp: ModuleType) -> Tensor:
        """The entries of Psi for pairs of targets."""
        return self.common_correlation(values)

    def check_sizes(self, targets: Targets, among: Array | slice = slice(None)) -> None:
        """Refuse subjects that have too many targets for this kernel."""

    @property
    def free(self) -> dict[str, Prior | None]:
        """The parameters to estimate, with their priors; None for one that follows the table."""
        given = {f.name: getattr(self, f.name) for f in fields(self) if "within" in f.metadata}
        return {name: prior for name, prior in given.items() if not isinstance(prior, float)}

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {spec.name: getattr(self, spec.name) for spec in fields(self)}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Another kernel of this kind, checked as a new one is."""
        if unknown := [name for name in settings if name not in self.settings]:
            raise InputError(
                f"The kernel {self} has no setting {listing(unknown)}. "
                f"It has {listing(self.settings)}."
            )
        return replace(self, **settings)

    def dims(self, name: str) -> tuple[str, ...]:
        """The dimensions of a free parameter."""
        return ("class",) if self.per_class else ()

    def parameters_for(self, cohort: PartialCohort) -> Parameters:
        """The free parameters, with their shapes and priors for this cohort."""
        if not (self.exchangeable or cohort.encoding.coords):
            raise InputError(
                f"The {type(self).__name__.lower()} kernel needs coordinates. Name 1 to 3 "
                "columns (coords=, --coords), or use the compound kernel."
            )
        lengths = {"class": cohort.n_classes, "axis": len(cohort.encoding.coords)}
        shapes = {name: tuple(lengths[dim] for dim in self.dims(name)) for name in self.free}
        priors: list[Prior] = []
        for name, prior in self.free.items():
            if prior is not None:
                priors += [prior] * math.prod(shapes[name])
                continue
            typical = typical_distance(cohort, by_axis="axis" in self.dims(name))
            medians = np.broadcast_to(typical, shapes[name]).ravel()
            priors += [LogNormal(math.log(median), SCALE_SPREAD) for median in medians]
        return Parameters(shapes, tuple(priors))

    def at(self, values: Values) -> Self:
        """A copy whose free parameters hold values: arrays, or PyTensor variables."""
        bound = copy.copy(self)
        bound.__dict__.update(values)
        return bound

    def probe_values(self) -> list[float]:
        """A few numbers by which a user's kernel is told from another of the same name."""
        return [float(self.common_correlation(self._typical_values))]

    @property
    def _typical_values(self) -> Values:
        return {name: prior.typical if prior else 1.0 for name, prior in self.free.items()}

    def __str__(self) -> str:
        plain = type(self)()
        changed = (f.name for f in fields(self) if getattr(self, f.name) != getattr(plain, f.name))
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in changed)
        return self.text_name + (f"({settings})" if settings else "")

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
            _check_subclass(self)
        for spec in fields(self):
            given = getattr(self, spec.name)
            if "within" in spec.metadata and not (given is None and spec.name == "scale"):
                checked = _checked(self, spec.name, *spec.metadata["within"])
                object.__setattr__(self, spec.name, checked)


@dataclass(frozen=True)
class Independent(Kernel):
    """Psi = I: no correlation. This is Bayesian quadratic discriminant analysis."""

    correlates = False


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

    exchangeable = False
    compact: ClassVar[bool] = False  # whether c is 0 from r = 1 on

    def correlation(self, r: Tensor, xp: ModuleType) -> Tensor:
        """c(r) for r > 0, written with the functions of `xp`: NumPy or PyTensor."""
        raise NotImplementedError

    def dims(self, name: str) -> tuple[str, ...]:
        return super().dims(name) + (("axis",) if self.anisotropic and name == "scale" else ())

    def correlation_matrices(self, values: Values, coords: Array) -> Array:
        pairs = self.between(self.gaps(coords[:, :, None] - coords[:, None]), values, np)
        return np.where(np.eye(coords.shape[1]), 1.0, pairs)

    def gaps(self, offsets: Array) -> Array:
        return offsets**2 if self.anisotropic else np.sqrt((offsets**2).sum(-1))

    def between(self, gaps: Tensor, values: Values, xp: ModuleType) -> Tensor:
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

    def check_sizes(self, targets: Targets, among: Array | slice = slice(None)) -> None:
        targets.require_at_most(MOST_TARGETS_BY_DISTANCE, " for a kernel of distance", among=among)

    def probe_values(self) -> list[float]:
        bound = self.at(self._typical_values)
        distances = np.array([0.03, 0.3, 0.9] if self.compact else [0.03, 0.9, 3.0])
        return [bound.scale, bound.nugget, *bound.correlation(distances, np).tolist()]


del KERNELS["distancekernel"]  # only its subclasses can be named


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


def typical_distance(cohort: Targets, *, by_axis: bool, by_fold: bool = False) -> Array:
    """The root mean square distance between two targets of a subject, each subject counting once.

    By axis, it is what that distance would be if every axis were as spread out as this one.
    By fold, there is a leading axis for the subject that is left out.
    """
    spreads = np.zeros((cohort.n_subjects, cohort.coords.shape[1]))
    has_pairs = (np.bincount(cohort.subjects) > 1)[:, None]
    for subjects, rows in cohort.by_size:
        if rows.shape[1] > 1:
            spreads[subjects] = (cohort.coords[rows] - cohort.coords[rows[:, :1]]).var(1, ddof=1)
    total, count = spreads.sum(0), has_pairs.sum(0)
    if by_fold:
        total, count = total - spreads, count - has_pairs
    squares = 2 * np.where(count > 0, total / np.maximum(count, 1), cohort.coords.var(0))
    squares = squares * squares.shape[-1] if by_axis else squares.sum(-1)
    return np.sqrt(np.where(squares > 0, squares, 1.0))


def as_kernel(kernel: Kernel | str) -> Kernel:
    """A kernel, from itself or from text: `exponential(nugget=0)`. The text is never executed."""
    if isinstance(kernel, Kernel):
        return kernel
    if not isinstance(kernel, str):
        raise InputError(f"A kernel is a name or a value such as Compound(), not {kernel!r}.")
    try:
        match ast.parse(kernel.strip(), mode="eval").body:
            case ast.Name(name):
                return _kernel_named(name)()
            case ast.Call(ast.Name(name)) as call:
                built: Kernel = _build(_kernel_named(name), call)
                return built
        reason = "it is not a name, or a name with settings"
    except InputError:
        raise
    except (SyntaxError, TypeError, ValueError) as error:
        reason = str(error)
    raise InputError(
        f"Cannot read the kernel {kernel!r}: {reason}. "
        "Write it like 'compound' or 'exponential(scale=(0, 120), nugget=0)'."
    )


def _kernel_named(name: str) -> type[Kernel]:
    if name.lower() not in KERNELS:
        raise InputError(
            f"There is no kernel {name!r}. The kernels are {listing(KERNELS, 20)}; "
            "one of your own must be defined or imported first."
        )
    return KERNELS[name.lower()]


def _build(kind: type[Any], call: ast.Call) -> Any:
    return kind(*map(_value, call.args), **{str(k.arg): _value(k.value) for k in call.keywords})


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(ast.Name(name)):
            priors = {known.lower(): kind for known, kind in PRIORS.items()}
            if name.lower() not in priors:
                raise InputError(f"There is no prior {name!r}. The priors are {listing(PRIORS)}.")
            return _build(priors[name.lower()], node)
        case ast.Name("true" | "false" as word):
            return word == "true"
    return ast.literal_eval(node)


def _checked(kernel: Kernel, name: str, lowest: float, highest: float) -> Parameter:
    """A parameter as a float or a prior."""
    given = getattr(kernel, name)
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
            f"{type(kernel).__name__}'s {name} must lie between {lowest:g} and {highest:g}, "
            f"not {given}."
        )
    return given if isinstance(given, Prior) else lower


def _check_subclass(kernel: Kernel) -> None:
    """Refuse a user's kernel that says something which no computation would read."""
    title, known = type(kernel).__name__, {spec.name for spec in fields(kernel)}
    # Without the decorator, Python ignores what a subclass says of a field.
    for kind in type(kernel).__mro__:
        declared = get_annotations(kind) if "__dataclass_fields__" in vars(kind) else {}
        for name, value in vars(kind).items():
            if name not in declared and (name in known or isinstance(value, Field)):
                raise InputError(
                    f"The kernel {kind.__name__} would ignore its {name}. Decorate the class "
                    f"with @dataclass(frozen=True), and declare `{name}: float = "
                    "ct.parameter(...)`."
                )
    formula, rho = getattr(type(kernel), "correlation", None), getattr(kernel, "rho", None)
    if not kernel.exchangeable:
        if formula is DistanceKernel.correlation:
            raise InputError(f"{title} must define correlation(self, r, xp).")
    elif known - {"per_class", "rho"} or formula or (rho is None) == kernel.correlates:
        raise InputError(
            f"The kernel {title} does not say how targets correlate. Subclass DistanceKernel and "
            "define correlation(self, r, xp), or subclass Compound for one correlation, rho, "
            "between any two targets."
        )
    elif rho is not None:
        is_fixed = isinstance(_checked(kernel, "rho", 0, 1), float)
        if not (is_fixed or "rho" in kernel.free):
            raise InputError(f"To estimate rho, declare it with ct.parameter({rho}, within=).")
