"""The paper's model (eq. 1 and 6) in PyMC: collapsed, and full. Importing this imports PyMC."""

from dataclasses import asdict
from typing import Any, TypeVar, cast

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ..data.arrays import Array, Tensor
from ..data.cohort import Cohort, coordinates
from ..data.errors import InputError
from ._ops import invert
from .closed_form import (
    MU,
    SIGMA,
    Conjugate,
    ConjugatePrior,
    CovariancePrior,
    PriorSums,
    log_evidence,
)
from .kernels import SCALE_SPREAD, Kernel, as_kernel, typical_distance
from .priors import Prior, Values
from .sums import Blocks, Sums, blocks_of, log_likelihood

Bundle = TypeVar("Bundle", bound=Blocks | PriorSums)


def collapsed_model(
    cohort: Cohort,
    kernel: Kernel | str = "compound",
    prior: ConjugatePrior = Conjugate(),
) -> Any:
    """The `pm.Model` of the kernel's parameters alone, with mu and Sigma integrated out.

    Its potential, `evidence`, is eq. 12 up to a constant.

    Parameters
    ----------
    cohort
        From `Cohort.from_table`, or an estimator's `cohort`.
    kernel
        A name or a `Kernel`.
    prior
        Of mu and Sigma: `Conjugate(...)` or `Shrunk(...)`.
    """
    with pm.Model(coords=coordinates(cohort)) as model:
        conjugate = prior.as_conjugate(cohort, as_kernel(kernel))
        add_evidence(cohort, kernel_sums(cohort, kernel), conjugate)
    return model


def full_model(
    cohort: Cohort, kernel: Kernel | str = "compound", prior: CovariancePrior = Conjugate()
) -> Any:
    """The `pm.Model` of mu, Sigma and the kernel's parameters.

    Parameters
    ----------
    cohort, kernel
        As for `collapsed_model`.
    prior
        `Conjugate(...)`, `Shrunk(...)`, `LKJ(...)`, or a function of the cohort that creates PyMC
        variables and returns mu (class, feature) and Sigma (class, feature, other_feature).
    """
    if isinstance(prior, ConjugatePrior):
        prior = prior.as_conjugate(cohort, as_kernel(kernel))
    with pm.Model(coords=coordinates(cohort)) as model:
        separable_likelihood(cohort, kernel, *means_and_covariances(cohort, prior))
    return model


def separable_likelihood(
    cohort: Cohort, kernel: Kernel | str, mu: Tensor, sigma: Tensor, **given: Tensor
) -> Tensor:
    """Add eq. 6 to the current PyMC model, as the potential `likelihood`.

    Parameters
    ----------
    cohort, kernel
        As for `collapsed_model`.
    mu, sigma
        Your variables, as (class, feature) and (class, feature, other_feature).
    **given
        Your variables for any of the kernel's free parameters, as in `rho=...`. The others get the
        kernel's priors.
    """
    return add_likelihood(cohort, kernel_sums(cohort, kernel, **given), mu, sigma)


def add_evidence(cohort: Cohort, sums: Sums, prior: Conjugate) -> None:
    pseudo_data = prior.sums(prior.omega_for(cohort), cohort.class_counts, cohort.class_means)
    m = pm.Data("n_features", float(cohort.n_features))
    terms = log_evidence(sums, as_data("prior", pseudo_data), m, pt, lambda a: invert(a)[0])
    pm.Potential("evidence", terms.sum())


def add_likelihood(cohort: Cohort, sums: Sums, mu: Tensor, sigma: Tensor) -> Tensor:
    log_det_sigma, precision = invert(sigma)
    offset = mu - pm.Data("class_means", cohort.class_means)
    weight, total = sums.gram[:, 0, 0][:, None, None], sums.gram[:, 1:, 0][:, :, None]
    column, row = offset[:, :, None], offset[:, None, :]
    scatter = sums.gram[:, 1:, 1:] - total * row - column * total.mT + weight * column * row
    counts = pm.Data("class_counts", cohort.class_counts.astype(float))
    trace = (precision * scatter).sum((1, 2))
    terms = log_likelihood(counts, cohort.n_features, sums.log_det, log_det_sigma, trace)
    return pm.Potential("likelihood", terms.sum())


def means_and_covariances(cohort: Cohort, prior: CovariancePrior) -> tuple[Tensor, Tensor]:
    """Create `mu` and `Sigma` in the current model."""
    if isinstance(prior, Conjugate):
        mu, sigma = _conjugate(prior, cohort)
    elif callable(prior):
        mu, sigma = prior(cohort)
    else:
        raise InputError(
            "prior must be Conjugate(...), Shrunk(...), LKJ(...) or a function of the cohort, "
            f"not {prior!r}."
        )
    named = pm.modelcontext(None).named_vars
    mu = mu if "mu" in named else pm.Deterministic("mu", mu, dims=MU)
    return mu, sigma if "Sigma" in named else pm.Deterministic("Sigma", sigma, dims=SIGMA)


def kernel_sums(cohort: Cohort, kernel: Kernel | str, **given: Tensor) -> Sums:
    """Create the kernel's parameters in the current model, and the sums that they imply."""
    kernel = as_kernel(kernel)
    values = kernel_variables(cohort, kernel, **given)
    return as_data("blocks", blocks_of(cohort, kernel)).sums(values, pt)


def kernel_variables(cohort: Cohort, kernel: Kernel, **given: Tensor) -> Values:
    shapes = kernel.parameters_for(cohort).shapes
    if unknown := set(given) - set(shapes):
        raise InputError(f"The kernel {kernel} has no free parameter {unknown.pop()!r}.")
    return {
        name: pt.as_tensor(given[name]) if name in given else _variable(name, shape, kernel, cohort)
        for name, shape in shapes.items()
    }


def variable_of(name: str, prior: Prior, **place: Any) -> Tensor:
    return getattr(pm, type(prior).__name__)(name, **asdict(prior), **place)


def inverse_wishart(name: str, delta: float, root: Array, *, has_scale: bool = True) -> Tensor:
    """Matrices H for which H H' is inverse Wishart(delta, root root'), for a stack of roots.

    This is Bartlett's decomposition of the inverse, whose entries NUTS finds nearly independent.
    """
    count, m, _ = root.shape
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
    return pm.Data(f"{name}_root", root) @ invert(bartlett @ bartlett.mT)[1] @ bartlett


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
        unit = pm.Data("mu_unit", root / np.sqrt(max(prior.delta_for(m), 1)))
        shift = (unit * pm.Flat("mu_shift", shape=(n_classes, m))[:, None, :]).sum(-1)
        return pm.Data("mu_centre", cohort.class_means) + shift, half @ half.mT
    # Stated on a standard normal, so that the prior can be drawn from.
    noise = pm.Normal("mu_noise", shape=(n_classes, m)) / np.sqrt(prior.weight)
    return prior.mean_for(n_classes, m) + (half * noise[:, None, :]).sum(-1), half @ half.mT


def as_data(prefix: str, arrays: Bundle) -> Bundle:
    """Arrays as `pm.Data`, so that one compiled graph serves every table."""
    named = {name: v for name, v in arrays._asdict().items() if isinstance(v, np.ndarray)}
    data = {name: pm.Data(f"{prefix}_{name}", value) for name, value in named.items()}
    return cast(Bundle, arrays._replace(**data))
