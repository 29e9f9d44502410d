"""The PyMC model of effects, outliers and missing values. Importing this imports PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...data.arrays import Array, Tensor
from ...data.cohort import Cohort, coordinates
from ...models._ops import as_shared, cholesky, compound_sums, double_precision, invert
from ...models.closed_form import Conjugate
from ...models.kernels import Kernel
from ...models.priors import Values
from ...models.pymc import add_evidence
from ...models.pymc_priors import bartlett_factors, class_variables, kernel_variables, variable_of
from ...models.separable_normal import total_log_likelihood
from ...models.sums import PooledBlocks, RaggedBlocks, Sums, block_order, log_likelihood
from ..students import Students
from .model import (
    EFFECT,
    OUTLIER_PRIOR,
    MixedModel,
    Point,
    effect_prior,
)


@double_precision()
def mixed_model(
    cohort: Cohort,
    assumed: MixedModel,
    winsorised: Cohort,
    around: Point,
    outliers: Students | None,
    *,
    collapse: bool,
) -> Any:
    """Effects and missing values are variables, and what is left follows the paper's model.

    `winsorised` is the cohort without gaps or outlying values, and gives the priors their scales.
    `around` is an estimate, which only sets the coordinates that NUTS moves in.
    """
    kernel, prior = assumed.kernel, assumed.covariance_prior
    with pm.Model(coords=coordinates(cohort)) as model:
        values = kernel_variables(cohort, kernel)
        filled, without_gaps = cohort.filled(winsorised.features), None
        if assumed.is_separable and kernel.exchangeable:
            # Subjects without a gap add up beforehand, as in the paper's model.
            has_gap = np.bincount(cohort.subjects, cohort.missing.any(1)) > 0
            without_gaps = winsorised.take_subjects(np.flatnonzero(~has_gap), keep_centre=True)
            with_gaps = np.flatnonzero(has_gap)
            cohort, filled = cohort.take_subjects(with_gaps), filled.take_subjects(with_gaps)
        centred = filled.features - winsorised.class_means[cohort.labels]
        rows, gaps = pm.Data("centred", centred), None
        if not cohort.is_complete:
            rows, gaps = _with_missing_values(rows, cohort, winsorised)
        blocks = np.count_nonzero(cohort.block_sizes)
        noise = np.tensordot(cohort.class_rates, around.sigma, 1) * blocks / len(cohort.index)
        if assumed.subject_effect:
            informed = np.linalg.inv(noise + around.block) * blocks / cohort.n_subjects
            rows = rows - _effect("subject", cohort.subjects, winsorised, informed)
        if assumed.class_effect:
            rows = rows - _effect("class", cohort.blocks, winsorised, np.linalg.inv(noise))

        if outliers is not None:
            mu, sigma, _ = class_variables(winsorised, prior)
            rows = rows - (mu - pm.Data("class_means", winsorised.class_means))[_labels(cohort)]
            normal = _log_normal(rows, sigma, cohort, kernel, values, around)
            _add_mixture(normal, outliers, cohort, gaps)
            return model
        sums = _sums(rows, cohort, kernel, values)
        if without_gaps is not None:
            pooled = PooledBlocks.of(without_gaps, kernel, by_subject=False)
            others = as_shared(pooled).sums(values, pt)
            sums = Sums(sums.gram + others.gram, sums.log_det + others.log_det)
        if collapse and isinstance(prior, Conjugate):
            add_evidence(winsorised, sums._replace(gram=pm.Deterministic("gram", sums.gram)), prior)
        else:
            mu, sigma, _ = class_variables(winsorised, prior)
            pm.Potential("likelihood", total_log_likelihood(winsorised, sums, mu[:, None], sigma))
    return model


def _with_missing_values(rows: Tensor, cohort: Cohort, winsorised: Cohort) -> tuple[Tensor, Tensor]:
    """Also each row's log density of its missing values, were they standard normal."""
    row, column = np.nonzero(cohort.missing)
    unit = pm.Data("missing_unit", winsorised.centred.std(0)[column])
    offsets, at = pm.Flat("missing", shape=unit.shape), pm.Data("missing_row", row)
    each = pm.logp(pm.Normal.dist(), offsets) - pt.log(unit)
    filled = pt.inc_subtensor(rows[at, pm.Data("missing_column", column)], unit * offsets)
    return filled, pt.inc_subtensor(pt.zeros_like(rows[:, 0])[at], each)


def _effect(name: str, owners: Array, winsorised: Cohort, informed: Array) -> Tensor:
    """One for each owner, by row. `informed` is about the precision that an owner's data give it.

    NUTS moves standard normals where the prior decides, and the effects themselves where data do.
    """
    m, (delta, omega) = winsorised.n_features, effect_prior(winsorised)
    # The density needs only the precision, which keeps its graph small and quick to compile.
    bartlett, diagonal = bartlett_factors(name, delta, 1, m)
    root = pm.Data(f"{name}_root", np.linalg.cholesky(np.linalg.inv(omega))) @ bartlett[0]
    precision = (root @ root.T)[None]
    pm.Deterministic(f"{name}_covariance", invert(precision)[1][0], dims=EFFECT)
    log_det_both, given_data = invert(precision + pm.Data(f"{name}_informed", informed))
    free, of_row = _for_each_owner(name, owners, m)
    effects = free @ cholesky(given_data)[0].T
    log_det = log_det_both[0] - pt.log(diagonal).sum()  # up to a constant
    pm.Potential(f"{name}_effects", -(((effects @ root) ** 2).sum() + free.shape[0] * log_det) / 2)
    return effects[of_row]


def _for_each_owner(name: str, owners: Array, m: int) -> tuple[Tensor, Tensor]:
    distinct, which = np.unique(owners, return_inverse=True)
    count = pm.Data(f"{name}_count", np.array(len(distinct)))
    return pm.Flat(f"{name}_noise", shape=(count, m)), pm.Data(f"{name}_of_row", which)


def _sums(rows: Tensor, cohort: Cohort, kernel: Kernel, values: Values) -> Sums:
    """As `kernel_sums`, for rows that are variables."""
    z = pt.concatenate([pm.Data("design", cohort.design), rows], axis=1)
    if not kernel.exchangeable:
        blocks = as_shared(RaggedBlocks.of(cohort, kernel, by_subject=False))
        return blocks._replace(rows=z[pm.Data("order", block_order(cohort))]).sums(values, pt)
    distinct, block = np.unique(cohort.blocks, return_inverse=True)
    classes = pm.Data("block_classes", distinct % cohort.n_classes)
    rho = kernel.common_correlation(values) * np.ones(cohort.n_classes)
    return Sums(*compound_sums(rho, z, pm.Data("block_of_row", block), classes))


def _log_normal(
    rows: Tensor, sigma: Tensor, cohort: Cohort, kernel: Kernel, values: Values, around: Point
) -> Tensor:
    """Of each target, given a block effect rho Sigma that stands for the compound kernel."""
    (log_det, precision), labels, m = invert(sigma), _labels(cohort), cohort.n_features

    def log_density(x: Tensor, classes: Tensor, share: Tensor) -> Tensor:
        squares = ((precision[classes] * x[:, None]).sum(-1) * x).sum(-1) / share[classes]
        return log_likelihood(1, m, pt.log(share)[classes], log_det[classes], squares)

    rho = kernel.common_correlation(values) * pt.ones(cohort.n_classes)
    if kernel.free or kernel.common_correlation({}):
        blocks = np.unique(cohort.blocks)
        classes = pm.Data("block_classes", blocks % cohort.n_classes)
        free, of_row = _for_each_owner("block", cohort.blocks, m)
        # As in `_effect`, the unit is about the effect's spread given its targets.
        size = pm.Data("block_size", len(cohort.index) / len(blocks))
        spread = ((1 / rho + size / (1 - rho)) ** -0.5)[classes]
        root = pm.Data("block_root", np.linalg.cholesky(around.sigma))[classes]
        effects = spread[:, None] * (root * free[:, None]).sum(-1)
        pm.Potential(
            "block_effects", (log_density(effects, classes, rho) + m * pt.log(spread)).sum()
        )
        rows = rows - effects[of_row]
    return log_density(rows, labels, 1 - rho)


def _add_mixture(normal: Tensor, outliers: Students, cohort: Cohort, gaps: Tensor | None) -> None:
    own = outliers.log_density(cohort.features)[np.arange(len(cohort.index)), cohort.labels]
    # An outlier says nothing of its missing values, so any proper density will do for them.
    as_outlier = pm.Data("as_outlier", own) + (0 if gaps is None else gaps)
    rate = variable_of("stray_rate", OUTLIER_PRIOR)
    either = pt.logaddexp(pt.log1p(-rate) + normal, pt.log(rate) + as_outlier)
    pm.Potential("likelihood", either.sum())


def _labels(cohort: Cohort) -> Tensor:
    named = pm.modelcontext(None).named_vars
    return named["labels"] if "labels" in named else pm.Data("labels", cohort.labels)
