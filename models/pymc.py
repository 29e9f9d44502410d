"""The paper's model (eq. 1 and 6) in PyMC: collapsed, and full. Importing this imports PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ..data.arrays import Tensor
from ..data.cohort import Cohort, coordinates
from ..data.errors import InputError, listing
from ._ops import as_shared, double_precision, invert, shape_of, shared
from .closed_form import (
    Conjugate,
    ConjugatePrior,
    CovariancePrior,
    log_evidence,
)
from .kernels import Kernel, as_kernel
from .pymc_priors import class_variables, kernel_variables, recorded
from .separable_normal import SeparableNormal
from .sums import Sums, blocks_of


@double_precision()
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
        conjugate = prior.as_conjugate(cohort, kernel := as_kernel(kernel))
        sums = as_shared(blocks_of(cohort, kernel)).sums(kernel_variables(cohort, kernel), pt)
        add_evidence(cohort, sums, conjugate)
    return model


@double_precision()
def full_model(
    cohort: Cohort, kernel: Kernel | str = "compound", prior: CovariancePrior = Conjugate()
) -> Any:
    """The `pm.Model` of mu, Sigma, any slopes and the kernel's parameters, observing `features`.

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
        separable_likelihood(cohort, kernel, *class_variables(cohort, prior))
    return model


def separable_likelihood(
    cohort: Cohort,
    kernel: Kernel | str,
    mu: Tensor,
    sigma: Tensor,
    slopes: Tensor | None = None,
    **given: Tensor,
) -> Tensor:
    """Observe the cohort in the current PyMC model, as the `SeparableNormal` `features`.

    Parameters
    ----------
    cohort, kernel
        As for `collapsed_model`.
    mu, sigma, **given
        As for `SeparableNormal`.
    slopes
        Beside mu (class, feature), those of the cohort's covariates: (class, covariate, feature),
        or (covariate, feature) if the classes share them.
    """
    if slopes is not None:
        k, q, m = cohort.n_classes, cohort.n_slopes, cohort.n_features
        if (shape := shape_of(slopes := pt.as_tensor(slopes))) not in [(q, m), (k, q, m)]:
            raise InputError(
                f"The slopes must have the shape {(q, m)} or {(k, q, m)}, not {shape}, for the "
                f"cohort's covariates: {listing(cohort.encoding.slopes) or 'none (covariates=)'}."
            )
        slopes = recorded("slopes", slopes, None) * np.ones((k, 1, 1))
        mu = pt.concatenate([(mu * pt.ones((k, m)))[:, None], slopes], axis=1)
    return SeparableNormal("features", mu, sigma, cohort, kernel, observed=cohort.features, **given)


def add_evidence(cohort: Cohort, sums: Sums, prior: Conjugate) -> None:
    pseudo_data = prior.sums(prior.omega_for(cohort), cohort.design_sums, cohort.class_means)
    m = shared(float(cohort.n_features))
    p, pseudo_data = 1 + cohort.n_slopes, as_shared(pseudo_data)
    terms = log_evidence(sums, pseudo_data, m, p, pt, lambda a: invert(a)[0])
    pm.Potential("evidence", terms.sum())
