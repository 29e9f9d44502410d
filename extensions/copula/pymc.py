"""The copula's exact latent form in PyMC. Importing this module imports PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import ndtr

from ...data.arrays import Array, Tensor, batches_by_size
from ...data.cohort import PartialCohort
from ...data.errors import InputError
from ...models._ops import double_precision
from ...models.pymc_priors import variable_of
from .dependence import SHARE, SHARED, Dependence, Family, unlikeness
from .latent import edges_of, ends_of
from .model import CopulaFit


def latent_model(cohort: PartialCohort, found: CopulaFit) -> Any:
    """Each labelled target's Phi(z) is uniform on its label's interval, times the copula's density.

    A target without a label drops out exactly, as does a z that its class leaves free.
    """
    family, link = found.family, found.copula.ties.link
    if not family.shares:
        raise InputError("This copula has no ties, so there is nothing to sample.")
    intervals = np.where(cohort.labels < 0, -1, link.intervals[:, cohort.labels])
    lower, upper = map(ndtr, ends_of(edges_of(link.shares(found.scores)), intervals))
    latents, rows = np.nonzero((intervals >= 0) & (found.folds >= 0))
    with double_precision(), pm.Model() as model:
        dependence = _dependence(family)
        u = pm.Uniform("u", lower[latents, rows], upper[latents, rows])
        z = pt.sqrt(2) * pt.erfinv(2 * u - 1)
        blocks = np.unique(latents * cohort.n_subjects + cohort.subjects[rows], return_inverse=True)
        terms = [
            _log_density(z[places], is_real, _psi(dependence, cohort, found, rows[places]))
            for places, is_real in _padded(blocks[1])
        ]
        pm.Potential("copula", sum(terms))
    return model


def _dependence(family: Family) -> Dependence:
    shares = {name: variable_of(f"{name}_share", SHARE) for name in family.shares[:-1]}
    half = pm.Beta.dist(SHARED.alpha, SHARED.beta)
    share = pm.Uniform("shared_share", family.lowest_shared, 1)
    pm.Potential("shared_prior", pm.logp(half, (1 + share) / 2))
    scales = {
        name: pt.stack(
            [variable_of(f"{name}_{k}", prior) for k, prior in enumerate(family.scales.priors[at])]
        )
        if family.scales.shapes[name]
        else variable_of(name, family.scales.priors[at.start])
        for name, at in family.scales.places()
    }
    dependence = family.at(shares | {"shared": share}, scales)
    for name in family.shares:
        pm.Deterministic(name, dependence.values[name])
    return dependence


def _padded(blocks: Array) -> list[tuple[Array, Array]]:
    """Places (blocks, size), and which are real. Sizes are powers of two, for a small graph."""
    by_size: dict[int, list[tuple[Array, Array]]] = {}
    for _, places in batches_by_size(blocks):
        if (n := places.shape[1]) > 1:
            padding = (0, 0), (0, (size := 1 << (n - 1).bit_length()) - n)
            padded = np.pad(places, padding, "edge"), np.pad(places >= 0, padding)
            by_size.setdefault(size, []).append(padded)
    return [
        (np.vstack([a for a, _ in own]), np.vstack([b for _, b in own])) for own in by_size.values()
    ]


def _psi(dependence: Dependence, cohort: PartialCohort, found: CopulaFit, rows: Array) -> Tensor:
    coords, sizes = (
        cohort.coords[rows],
        np.bincount(cohort.subjects)[cohort.subjects[rows[:, :1, None]]],
    )
    gaps = dependence.kernel.gaps(coords[:, :, None] - coords[:, None])
    return dependence.between(pt.as_tensor(unlikeness(found.profiles[rows])), gaps, sizes, pt)


def _log_density(z: Tensor, is_real: Array, pairs: Tensor) -> Tensor:
    """Of the copula: that of z under Psi, over that under the identity."""
    identity = np.eye(is_real.shape[1])
    root = pt.linalg.cholesky(
        identity + pairs * (is_real[:, None] * is_real[..., None] * (1 - identity))
    )
    white = pt.linalg.solve_triangular(root, z, lower=True, b_ndim=1)
    return ((z**2 - white**2) / 2 - pt.log((root * identity).sum(-1))).sum()
