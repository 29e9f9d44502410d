"""Posterior draws of equal weight, and the settings that say how many."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from ..data.arrays import Array
from ..data.errors import InputError


@dataclass(frozen=True)
class Sampling:
    draws: int = 1000
    tune: int | None = None
    chains: int = 4
    target_accept: float | None = None

    def __post_init__(self) -> None:
        for name, least in (("draws", 10), ("tune", 10), ("chains", 1)):
            given = getattr(self, name)
            if given is None and name == "tune":
                continue
            if not isinstance(given, Integral) or int(given) < least:
                raise InputError(f"{name} must be a whole number from {least} up, not {given!r}.")
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise InputError(f"target_accept must lie between 0 and 1, not {self.target_accept}.")


@dataclass(frozen=True)
class Draws:
    shape: tuple[int, ...]  # chains, draws
    variables: dict[str, Array]  # each (chains, draws, ...)
    statistics: dict[str, Array] = field(default_factory=dict)  # the sampler's, if there was one
    spacing: int = 1  # these are every so many of the original draws

    @staticmethod
    def constant(sampling: Sampling, values: Mapping[str, Any]) -> "Draws":
        """Of an estimate."""
        shape = sampling.chains, sampling.draws
        return Draws(shape, {k: np.broadcast_to(v, shape + np.shape(v)) for k, v in values.items()})

    @property
    def is_constant(self) -> bool:
        return all((value == value[0, 0]).all() for value in self.variables.values())

    def only(self, names: Iterable[str]) -> "Draws":
        return replace(self, variables={name: self.variables[name] for name in names})

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def flat(self) -> dict[str, Array]:
        return {name: v.reshape(self.count, *v.shape[2:]) for name, v in self.variables.items()}

    def thinned(self, most: int) -> "Draws":
        """Every so many draws of each chain, to leave at most about `most` in all."""
        every = -(-self.count // max(most, self.shape[0]))
        variables, statistics = (
            {name: values[:, ::every] for name, values in group.items()}
            for group in (self.variables, self.statistics)
        )
        return Draws(
            (self.shape[0], -(-self.shape[1] // every)), variables, statistics, self.spacing * every
        )
