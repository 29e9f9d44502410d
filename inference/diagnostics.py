"""Whether a sampler's draws can be trusted, in plain words."""

import numpy as np

from ..data.arrays import Array
from ..data.errors import warn
from .draws import Draws

LARGEST_R_HAT = 1.01
FEWEST_EFFECTIVE_DRAWS = 400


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
