"""Posterior draws: how many to take, the draws themselves, and whether they can be trusted."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from ..data.arrays import Array
from ..data.errors import InputError, warn

LARGEST_R_HAT = 1.01
FEWEST_EFFECTIVE_DRAWS = 400


@dataclass(frozen=True)
class Sampling:
    """The options of NUTS, as in `pm.sample`."""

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
    """Draws of equal weight."""

    shape: tuple[int, ...]  # chains, draws
    variables: dict[str, Array]  # each (chains, draws, ...)
    statistics: dict[str, Array] = field(default_factory=dict)  # the sampler's, if there was one
    spacing: int = 1  # these are every so many of the original draws
    log_priors: dict[str, Array] = field(default_factory=dict)  # where only PyMC knows the prior

    @staticmethod
    def constant(sampling: Sampling, values: Mapping[str, Any]) -> Draws:
        """An estimate in the shape of draws: each is the same."""
        shape = sampling.chains, sampling.draws
        return Draws(shape, {k: np.broadcast_to(v, shape + np.shape(v)) for k, v in values.items()})

    @property
    def is_constant(self) -> bool:
        return all((value == value[0, 0]).all() for value in self.variables.values())

    def only(self, names: Iterable[str]) -> Draws:
        return replace(self, variables={name: self.variables[name] for name in names})

    def with_flat(self, flat: Mapping[str, Array]) -> Draws:
        """With more variables, each (draws in all, ...)."""
        shaped = {name: value.reshape(self.shape + value.shape[1:]) for name, value in flat.items()}
        return replace(self, variables=self.variables | shaped)

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def flat(self) -> dict[str, Array]:
        return {name: v.reshape(self.count, *v.shape[2:]) for name, v in self.variables.items()}

    def thinned(self, most: int) -> Draws:
        """Every so many draws of each chain, to leave at most about `most` in all."""
        every = -(-self.count // max(most, self.shape[0]))
        variables, statistics, log_priors = (
            {name: values[:, ::every] for name, values in group.items()}
            for group in (self.variables, self.statistics, self.log_priors)
        )
        shape = self.shape[0], -(-self.shape[1] // every)
        return Draws(shape, variables, statistics, self.spacing * every, log_priors)


def convergence(values: Array) -> tuple[Array, Array]:
    """Bulk effective sample size and rank-normalised R-hat of draws (chains, draws, ...)."""
    from arviz_stats.base import array_stats

    # R-hat compares chains, so a single one is compared with itself, half against half.
    half = values.shape[1] // 2
    chains = values if len(values) > 1 else np.stack([values[0, :half], values[0, -half:]])
    with np.errstate(divide="ignore", invalid="ignore"):
        ess = array_stats.ess(values, chain_axis=0, draw_axis=1, method="bulk")
        r_hat = array_stats.rhat(chains, chain_axis=0, draw_axis=1)
    fixed = np.ptp(values, axis=(0, 1)) == 0  # such as the zeros of a diagonal Sigma
    return np.where(fixed, len(values) * values.shape[1], ess), np.where(fixed, 1, r_hat)


def check_draws(draws: Draws) -> dict[str, tuple[Array, Array]]:
    """Warn of whatever is poor; return each variable's `convergence`."""
    measured = {name: convergence(values) for name, values in draws.variables.items()}
    problems = []
    if divergences := int(np.sum(draws.statistics.get("diverging", 0))):
        problems.append(
            f"{divergences} of {draws.count} steps diverged, so part of the posterior may have "
            "been missed (raise target_accept)"
        )
    # A chain that never moved has no R-hat, and counts as the worst.
    r_hats = {name: np.nan_to_num(r, nan=np.inf).max() for name, (_, r) in measured.items()}
    if r_hats and r_hats[worst := max(r_hats, key=r_hats.__getitem__)] > LARGEST_R_HAT:
        problems.append(
            f"the chains disagree about {worst}: R-hat is {r_hats[worst]:.3f} and should be at "
            f"most {LARGEST_R_HAT} (raise tune and draws)"
        )
    sizes = {name: np.nan_to_num(ess).min() for name, (ess, _) in measured.items()}
    if sizes and sizes[worst := min(sizes, key=sizes.__getitem__)] < FEWEST_EFFECTIVE_DRAWS:
        problems.append(
            f"the draws of {worst} are worth only {sizes[worst]:.0f} independent ones, where "
            f"{FEWEST_EFFECTIVE_DRAWS} are wanted (raise draws)"
        )
    if problems:
        warn(f"NUTS did not sample well: {'; '.join(problems)}.")
    return measured
