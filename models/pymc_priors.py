"""The priors as PyMC variables: the kernel's, and eq. 10. Importing this imports PyMC."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ..data.arrays import Array, Tensor
from ..data.cohort import Cohort
from ..data.errors import InputError
from ._ops import invert, shared
from .closed_form import MU, SIGMA, SLOPES, Conjugate, CovariancePrior, log_prior_of_slopes
from .kernels import SCALE_SPREAD, Kernel, typical_distance
from .priors import Prior, Values


def kernel_variables(cohort: Cohort, kernel: Kernel, **given: Tensor) -> Values:
    shapes = kernel.parameters_for(cohort).shapes
    if unknown := set(given) - set(shapes):
        raise InputError(f"The kernel {kernel} has no free parameter {unknown.pop()!r}.")
    return {
        name: pt.as_tensor(given[name]) if name in given else _variable(name, shape, kernel, cohort)
        for name, shape in shapes.items()
    }


def class_variables(cohort: Cohort, prior: CovariancePrior) -> tuple[Tensor, Tensor, Tensor | None]:
    """Create `mu`, `Sigma` and, if there are covariates, `slopes` in the current model."""
    if isinstance(prior, Conjugate):
        mu, sigma = _conjugate(prior, cohort)
    elif callable(prior):
        mu, sigma = prior(cohort)
    else:
        raise InputError(
            "prior must be Conjugate(...), Shrunk(...), LKJ(...) or a function of the cohort, "
            f"not {prior!r}."
        )
    sigma = recorded("Sigma", sigma, SIGMA)
    slopes = _slopes(cohort, sigma) if cohort.n_slopes else None
    if slopes is not None and isinstance(prior, Conjugate) and prior.weight == 0:
        # Still flat, but NUTS now moves the mean where the class's covariates lie.
        mu = mu - (shared(cohort.class_centres)[:, :, None] * slopes).sum(1)
    return recorded("mu", mu, MU), sigma, slopes


def recorded(name: str, value: Tensor, dims: tuple[str, ...] | None) -> Tensor:
    """Recorded among the draws, unless the model has that name already."""
    taken = name in pm.modelcontext(None).named_vars
    return value if taken else pm.Deterministic(name, value, dims=dims)


def variable_of(name: str, prior: Prior, **place: Any) -> Tensor:
    return getattr(pm, type(prior).__name__)(name, **asdict(prior), **place)


def inverse_wishart(name: str, delta: float, root: Array, *, has_scale: bool = True) -> Tensor:
    """Matrices H for which H H' is inverse Wishart(delta, root root'), for a stack of roots."""
    bartlett = bartlett_factors(name, delta, *root.shape[:2], has_scale=has_scale)[0]
    return shared(root) @ invert(bartlett @ bartlett.mT)[1] @ bartlett


def bartlett_factors(
    name: str, delta: float, count: int, m: int, *, has_scale: bool = True
) -> tuple[Tensor, Tensor]:
    """Triangles B for which B B' is Wishart(delta, I), and the squares of their diagonals.

    NUTS finds their entries nearly independent.
    """
    dof = np.tile(delta - np.arange(m), (count, 1))
    if dof.all():
        squares = pm.ChiSquared(f"{name}_squares", pm.Data(f"{name}_dof", dof), shape=dof.shape)
    else:  # the paper's delta makes the last one a chi-square of 0 degrees: improper
        squares = pm.HalfFlat(f"{name}_squares", shape=dof.shape)
        pm.Potential(
            "wishart", ((dof / 2 - 1) * pt.log(squares) - float(has_scale) * squares / 2).sum()
        )
    bartlett = pt.sqrt(squares)[:, :, None] * np.eye(m)
    if m > 1:
        row, column = np.tril_indices(m, -1)
        below = pm.Normal(f"{name}_below", shape=(count, len(row)))
        bartlett = pt.set_subtensor(bartlett[:, row, column], below)
    return bartlett, squares


def _variable(name: str, shape: tuple[int, ...], kernel: Kernel, cohort: Cohort) -> Tensor:
    dims = kernel.dims(name)
    place = {"shape": shape, "dims": dims} if dims else {}
    if (prior := kernel.free[name]) is not None:
        return variable_of(name, prior, **place)
    typical = typical_distance(cohort, by_axis="axis" in dims)
    return pm.LogNormal(
        name, pm.Data(f"log_typical_{name}", np.log(typical)), SCALE_SPREAD, **place
    )


def _conjugate(prior: Conjugate, cohort: Cohort) -> tuple[Tensor, Tensor]:
    n_classes, m = cohort.n_classes, cohort.n_features
    omega = prior.omega_for(cohort)
    has_scale = bool(omega.any())  # with one feature, the paper's Omega is 0
    root = np.linalg.cholesky(omega if has_scale else cohort.class_covariances)
    half = inverse_wishart("bartlett", prior.delta_for(m), root, has_scale=has_scale)
    if prior.weight == 0:
        unit = shared(root / np.sqrt(max(prior.delta_for(m), 1)))
        shift = (unit * pm.Flat("mu_shift", shape=(n_classes, m))[:, None, :]).sum(-1)
        return shared(cohort.class_means) + shift, half @ half.mT
    # Stated on a standard normal, so that the prior can be drawn from.
    noise = pm.Normal("mu_noise", shape=(n_classes, m)) / np.sqrt(prior.weight)
    return prior.mean_for(n_classes, m) + (half * noise[:, None, :]).sum(-1), half @ half.mT


def _slopes(cohort: Cohort, sigma: Tensor) -> Tensor:
    """Flat, in units of their least-squares errors; weakly normal where they are undetermined."""
    design, estimate = cohort.design_sums, cohort.class_slopes
    root = shared(np.linalg.cholesky(cohort.slope_covariances))
    shift = pm.Flat("slopes_shift", shape=estimate.shape) * shared(cohort.residuals.std(0))
    slopes = recorded("slopes", shared(estimate) + root @ shift, SLOPES)
    if design.undetermined.any():
        log_det, precision = invert(sigma)
        pm.Potential("open_slopes", log_prior_of_slopes(design, slopes, log_det, precision).sum())
    return slopes
