"""A kernel's free parameters, theta, as one vector on the whole real line."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.arrays import Array
from ..data.cohort import Cohort
from ..data.errors import InputError
from .kernels import DistanceKernel, Kernel, Values
from .priors import LogNormal, Prior

# The default prior puts the scale within 19 times the typical distance, either way, at 95%.
SCALE_SPREAD = 1.5

# How far from its prior's centre a coordinate is followed: 1 - rho reaches 1e-11.
REACH = 25.0


@dataclass(frozen=True)
class Parameters:
    """Points (..., size) are log-odds of bounded parameters and logarithms of the others.

    These are PyMC's transforms too, so a point means the same to NUTS and to quadrature.
    """

    shapes: dict[str, tuple[int, ...]]
    priors: tuple[Prior, ...]  # one for each coordinate

    @staticmethod
    def of(kernel: Kernel, cohort: Cohort) -> "Parameters":
        if isinstance(kernel, DistanceKernel) and not cohort.encoding.coords:
            raise InputError(
                f"The {type(kernel).__name__.lower()} kernel needs coordinates. Name 1 to 3 "
                "columns (coords=, --coords), or use the compound kernel."
            )
        lengths = {"class": cohort.n_classes, "axis": len(cohort.encoding.coords)}
        shapes = {name: tuple(lengths[dim] for dim in kernel.dims(name)) for name in kernel.free}
        priors: list[Prior] = []
        for name, prior in kernel.free.items():
            if prior is not None:
                priors += [prior] * math.prod(shapes[name])
                continue
            typical = typical_distance(cohort, by_axis="axis" in kernel.dims(name))
            medians = np.broadcast_to(typical, shapes[name]).ravel()
            priors += [LogNormal(math.log(median), SCALE_SPREAD) for median in medians]
        return Parameters(shapes, tuple(priors))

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


def typical_distance(cohort: Cohort, *, by_axis: bool, by_fold: bool = False) -> Array:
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
