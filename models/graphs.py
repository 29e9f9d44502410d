"""The two PyMC models: collapsed, and full. Importing this module imports PyMC."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ..data.arrays import Tensor
from ..data.cohort import Cohort
from ..data.errors import InputError
from .closed_form import log_evidence
from .conjugate import Conjugate, PriorSums
from .dimensions import MU, SIGMA, coordinates
from .kernels import Kernel, common_correlation
from .likelihood import log_likelihood
from .notation import as_kernel
from .ops import BlockSums, Invert
from .parameters import SCALE_SPREAD, Parameters, typical_distance
from .sums import Blocks, PooledBlocks, Sums, blocks_of

Arrays = TypeVar("Arrays", bound=Blocks | PriorSums)


def collapsed_model(
    cohort: Cohort,
    kernel: Kernel | str = "compound",
    prior: Conjugate = Conjugate(),
) -> Any:
    """The `pm.Model` of the kernel's parameters alone, with mu and Sigma integrated out.

    Its potential, `evidence`, is eq. 12 up to a constant.
    """
    with pm.Model(coords=coordinates(cohort)) as model:
        sums = kernel_sums(cohort, kernel)
        pseudo_data = prior.sums(prior.omega_for(cohort), cohort.class_counts, cohort.class_means)
        m = pm.Data("n_features", float(cohort.n_features))
        terms = log_evidence(sums, _as_data("prior", pseudo_data), m, pt, lambda a: Invert()(a)[0])
        pm.Potential("evidence", terms.sum())
    return model


def full_model(
    cohort: Cohort,
    kernel: Kernel | str = "compound",
    prior: Conjugate | Callable[[Cohort], tuple[Tensor, Tensor]] = Conjugate(),
) -> Any:
    """The `pm.Model` of mu, Sigma and the kernel's parameters.

    `prior` is `Conjugate(...)`, `LKJ(...)`, or a function of the cohort that creates PyMC
    variables and returns mu (class, feature) and Sigma (class, feature, other_feature).
    """
    with pm.Model(coords=coordinates(cohort)) as model:
        mu, sigma = _conjugate(prior, cohort) if isinstance(prior, Conjugate) else prior(cohort)
        mu = mu if "mu" in model.named_vars else pm.Deterministic("mu", mu, dims=MU)
        if "Sigma" not in model.named_vars:
            sigma = pm.Deterministic("Sigma", sigma, dims=SIGMA)
        separable_likelihood(cohort, kernel, mu, sigma)
    return model


def separable_likelihood(
    cohort: Cohort, kernel: Kernel | str, mu: Tensor, sigma: Tensor, **given: Tensor
) -> Tensor:
    """Add eq. 6 to the current PyMC model, as the potential `likelihood`.

    The kernel's free parameters get its priors, unless they are given: `rho=your_variable`.
    """
    sums = kernel_sums(cohort, kernel, **given)
    log_det_sigma, precision = Invert()(sigma)
    offset = mu - pm.Data("class_means", cohort.class_means)
    weight, total = sums.gram[:, 0, 0][:, None, None], sums.gram[:, 1:, 0][:, :, None]
    column, row = offset[:, :, None], offset[:, None, :]
    scatter = sums.gram[:, 1:, 1:] - total * row - column * total.mT + weight * column * row
    counts = pm.Data("class_counts", cohort.class_counts.astype(float))
    trace = (precision * scatter).sum((1, 2))
    terms = log_likelihood(counts, cohort.n_features, sums.log_det, log_det_sigma, trace)
    return pm.Potential("likelihood", terms.sum())


def kernel_sums(cohort: Cohort, kernel: Kernel | str, **given: Tensor) -> Sums:
    """Create the kernel's parameters in the current model, and the sums that they imply."""
    kernel = as_kernel(kernel)
    shapes = Parameters.of(kernel, cohort).shapes
    if unknown := set(given) - set(shapes):
        raise InputError(f"The kernel {kernel} has no free parameter {unknown.pop()!r}.")
    values = {
        name: given[name] if name in given else _variable(name, shape, kernel, cohort)
        for name, shape in shapes.items()
    }
    blocks = _as_data("blocks", blocks_of(cohort, kernel))
    if isinstance(blocks, PooledBlocks):
        rho = pt.as_tensor(common_correlation(kernel, values))
        return blocks.sums(rho[:, None] if rho.ndim else rho, pt)
    pairs = blocks.correlations(kernel, values, pt)
    return Sums(*BlockSums()(pairs, blocks.rows, blocks.sizes, blocks.owners, blocks.counts))


def _variable(name: str, shape: tuple[int, ...], kernel: Kernel, cohort: Cohort) -> Tensor:
    dims = kernel.dims(name)
    place = {"shape": shape, "dims": dims} if dims else {}
    if (prior := kernel.free[name]) is not None:
        return getattr(pm, type(prior).__name__)(name, **asdict(prior), **place)
    typical = typical_distance(cohort, by_axis="axis" in dims)
    return pm.LogNormal(
        name, pm.Data(f"log_typical_{name}", np.log(typical)), SCALE_SPREAD, **place
    )


def _conjugate(prior: Conjugate, cohort: Cohort) -> tuple[Tensor, Tensor]:
    """Bartlett's decomposition of Sigma's inverse, whose entries NUTS finds nearly independent."""
    n_classes, m = cohort.n_classes, cohort.n_features
    delta, omega = prior.delta_for(m), prior.omega_for(cohort)
    dof = np.tile(delta - np.arange(m), (n_classes, 1))
    has_scale = float(omega.any())  # with one feature, the paper's Omega is 0
    if dof.all():
        squares = pm.ChiSquared("bartlett_squares", dof)
    else:  # the paper's delta makes the last one a chi-square of 0 degrees: improper
        squares = pm.HalfFlat("bartlett_squares", shape=dof.shape)
        pm.Potential("wishart", ((dof / 2 - 1) * pt.log(squares) - has_scale * squares / 2).sum())
    bartlett = pt.sqrt(squares)[:, :, None] * np.eye(m)
    if m > 1:
        row, column = np.tril_indices(m, -1)
        below = pm.Normal("bartlett_below", shape=(n_classes, len(row)))
        bartlett = pt.set_subtensor(bartlett[:, row, column], below)

    root = pm.Data(
        "omega_root", np.linalg.cholesky(omega if has_scale else cohort.class_covariances)
    )
    whitened = Invert()(bartlett @ bartlett.mT)[1]
    sigma = root @ whitened @ root.mT

    if prior.weight == 0:
        centre = pm.Data("mu_centre", cohort.class_means)
        shift = pm.Flat("mu_shift", shape=(n_classes, m))
        return centre + (root * shift[:, None, :]).sum(-1), sigma
    # Stated on a standard normal, so that the prior can be drawn from: Sigma = half half'.
    half = root @ whitened @ bartlett / np.sqrt(prior.weight)
    noise = pm.Normal("mu_noise", shape=(n_classes, m))
    return prior.mean_for(n_classes, m) + (half * noise[:, None, :]).sum(-1), sigma


def _as_data(prefix: str, arrays: Arrays) -> Arrays:
    """Arrays as `pm.Data`, so that one compiled graph serves every table."""
    named = arrays._asdict().items()
    return type(arrays)(*(pm.Data(f"{prefix}_{name}", value) for name, value in named))
