"""The density of a new subject's features under each configuration, at weighted nodes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..data.arrays import Array, Batch
from ..data.cohort import Targets
from ..models.kernels import Kernel
from ..models.priors import Values
from .learned_prior import Ties

if TYPE_CHECKING:
    from .sampler.updates import Updates

MOST_CONFIGURATIONS = 1 << 20


@dataclass(frozen=True)
class Predictive(ABC):
    """A mixture over nodes: values of the parameters, with their posterior weights.

    Arrays are (subjects, nodes, ...). Their first axis has length 1 when one posterior serves all
    subjects; in cross-validation each subject has its own.
    """

    log_weights: Array
    kernel: Kernel
    values: Values  # the kernel's free parameters, each (nodes, ...)
    mean: Array  # (subjects, nodes, classes, features)

    @property
    def n_nodes(self) -> int:
        return int(self.log_weights.shape[1])

    @abstractmethod
    def log_densities(self, targets: Targets, batch: Batch) -> Array:
        """(configurations, nodes, subjects), for every configuration in counting order."""

    @abstractmethod
    def updates(self, targets: Targets, rows: Array, ties: Ties) -> "Updates":
        """The same density for one subject, in a form that can change one target at a time."""

    def cells_each(self, n: int) -> int:
        """The memory that `log_densities` takes for each node and subject, beyond its result."""
        return int(max(2 << n, 2 * n * self.mean.shape[-1]))

    def can_enumerate(self, n: int, effort: float) -> bool:
        return bool(self.mean.shape[2] ** n <= MOST_CONFIGURATIONS)

    def take(
        self, subjects: Array | slice = slice(None), nodes: Array | slice = slice(None)
    ) -> Self:
        arrays = {f.name: getattr(self, f.name) for f in fields(self)}
        parts: dict[str, Any] = {
            name: (array if len(array) == 1 else array[subjects])[:, nodes]
            for name, array in arrays.items()
            if isinstance(array, np.ndarray)
        }
        values = {name: value[nodes] for name, value in self.values.items()}
        return replace(self, values=values, **parts)

    @property
    def rho(self) -> Array:
        """(classes or 1, nodes, 1)"""
        return self.kernel.class_correlations(self.values, self.n_nodes).T[..., None]
