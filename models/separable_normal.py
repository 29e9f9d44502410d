"""Eq. 1 as a PyMC distribution. Importing this imports PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob

from ..data.arrays import Tensor
from ..data.checks import check_complete
from ..data.cohort import Cohort
from ..data.errors import InputError, listing
from ._ops import WithTotal, as_shared, invert, shape_of, shared
from .closed_form import BLOCKS
from .kernels import Kernel, as_kernel
from .priors import Values
from .pymc_priors import kernel_variables
from .residuals import Residuals, times_of_class
from .sums import Sums, blocks_of, log_likelihood

PYMC_OPTIONS = {"observed", "dims", "shape", "size", "initval", "transform", "default_transform"}


class SeparableNormalRV(SymbolicRandomVariable):  # type: ignore[misc]
    """Its inputs are a generator, the mean or B, Sigma, the kernel's parameters, perhaps BLOCKS."""

    name = "separable_normal"
    _print_name = ("SeparableNormal", "\\operatorname{SeparableNormal}")
    cohort: Cohort
    kernel: Kernel

    @classmethod
    def rv_op(cls, *given: Tensor, cohort: Cohort, kernel: Kernel, size: Any = None) -> Tensor:
        if size is not None and len(size):
            raise InputError("A SeparableNormal is one cohort. For several, use pm.draw(draws=).")
        rng = pytensor.shared(np.random.default_rng())
        inner_rng, mean, sigma, *values = inputs = [each.type() for each in (rng, *given)]
        shape, residuals = cohort.features.shape, Residuals(cohort, kernel, pt)
        next_rng, noise = pt.random.normal.make_node(inner_rng, shape, 0.0, 1.0).outputs
        parameters = dict(zip(kernel.free, values, strict=False))
        drawn = residuals.draw(parameters, pt.linalg.cholesky(sigma), noise)
        axes = (",".join(f"d{k}_{axis}" for axis in range(v.ndim)) for k, v in enumerate(given))
        op = cls(
            inputs=inputs,
            outputs=[next_rng, pt.specify_shape(_by_target(mean, cohort) + drawn, shape)],
            extended_signature=f"[rng],({'),('.join(axes)})->[rng],(n,m)",
        )
        op.cohort, op.kernel = cohort, kernel
        return op(rng, *given)

    def parameters(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor, Values]:
        """The mean or B, Sigma, and the kernel's parameters."""
        _, mean, sigma, *values = inputs
        return mean, sigma, dict(zip(self.kernel.free, values, strict=False))

    def mean_by_target(self, mean: Tensor) -> Tensor:
        return _by_target(mean, self.cohort)


class SeparableNormal(Continuous):  # type: ignore[misc]
    """The features (targets, features) of a cohort, given its labels: eq. 1.

    The targets of one class in one subject are matrix normal, with the covariance Psi x Sigma, and
    such blocks are independent. The log density has a term for each subject.

        ct.SeparableNormal("features", mean, sigma, cohort, "compound", observed=cohort.features)

    Parameters
    ----------
    mean
        Any mean, as (targets, features). Two other forms are quicker, as the data then add up
        beforehand: (classes, features), and for `cohort.design` (classes, terms, features).
    sigma
        One covariance for all classes, or (classes, features, features).
    cohort
        Says which targets form a block, and where they lie.
    kernel
        A name or a `Kernel`.
    **parameters
        Your variables for any of the kernel's free parameters, as in `rho=...`. In a model, the
        others are created with the kernel's priors; `dist` needs them all.
    """

    rv_type = SeparableNormalRV
    rv_op = SeparableNormalRV.rv_op

    def __new__(
        cls,
        name: str,
        mean: Tensor,
        sigma: Tensor,
        cohort: Cohort,
        kernel: Kernel | str = "compound",
        **parameters: Any,
    ) -> Any:
        _require_cohort(cohort)
        model, kernel = pm.modelcontext(None), as_kernel(kernel)
        given = {k: parameters.pop(k) for k in list(parameters) if k not in PYMC_OPTIONS}
        if (observed := parameters.get("observed")) is not None:
            _check_observed(observed, cohort)
        if "dims" not in parameters:
            for dim, labels in (
                ("target", cohort.row_labels.tolist()),
                ("feature", cohort.encoding.features),
            ):
                if dim not in model.coords:
                    model.add_coord(dim, list(labels))
            parameters["dims"] = ("target", "feature")
        parameters |= kernel_variables(cohort, kernel, **given)
        if (mean := _checked_mean(mean, cohort)).ndim == 2:
            known = BLOCKS in model.named_vars
            parameters["blocks"] = model[BLOCKS] if known else pm.Data(BLOCKS, cohort.blocks)
        return super().__new__(cls, name, mean, sigma, cohort, kernel, **parameters)

    @classmethod
    def dist(
        cls,
        mean: Tensor,
        sigma: Tensor,
        cohort: Cohort,
        kernel: Kernel | str = "compound",
        *,
        blocks: Tensor | None = None,
        **parameters: Any,
    ) -> Tensor:
        """Outside a model, for `pm.draw` and `pm.logp`."""
        _require_cohort(cohort)
        kernel, (k, m) = as_kernel(kernel), (cohort.n_classes, cohort.n_features)
        if unset := [name for name in kernel.free if name not in parameters]:
            raise InputError(f"Outside a model, {listing(unset)} needs a value, as in rho=0.6.")
        given = {name: parameters.pop(name) for name in kernel.free}
        values = kernel_variables(cohort, kernel, **given).values()
        if (shape := shape_of(sigma := _as_floats(sigma))) not in [(m, m), (1, m, m), (k, m, m)]:
            raise InputError(f"sigma must have the shape {(m, m)} or {(k, m, m)}, not {shape}.")
        sigma = sigma if shape == (k, m, m) else sigma.reshape((m, m)) * np.ones((k, 1, 1))
        inputs = [_checked_mean(mean, cohort), sigma, *map(_as_floats, values)]
        inputs += [] if blocks is None else [blocks]
        return super().dist(inputs, cohort=cohort, kernel=kernel, **parameters)


@_logprob.register(SeparableNormalRV)  # type: ignore[untyped-decorator]
def _log_density(op: SeparableNormalRV, values: list[Tensor], *inputs: Tensor, **_: Any) -> Tensor:
    """(subjects,)"""
    cohort, (value,), (mean, sigma, parameters) = op.cohort, values, op.parameters(list(inputs))
    residuals, (log_det, precision) = Residuals(cohort, op.kernel, pt), invert(sigma)
    of_psi, squares = residuals.terms(parameters, precision, value - _by_target(mean, cohort))
    terms = log_likelihood(cohort.block_sizes, cohort.n_features, of_psi, log_det, squares)
    terms = _where_defined(terms.sum(1))
    if mean.ndim == 2 or not _is_observing(value, cohort):
        return terms
    sums = as_shared(blocks_of(cohort, op.kernel)).sums(parameters, pt)
    return WithTotal()(terms, _where_defined(total_log_likelihood(cohort, sums, mean, sigma)))


@_support_point.register(SeparableNormalRV)  # type: ignore[untyped-decorator]
def _mean(op: SeparableNormalRV, _: Tensor, *inputs: Tensor) -> Tensor:
    return op.mean_by_target(op.parameters(list(inputs))[0])


def total_log_likelihood(cohort: Cohort, sums: Sums, coefficients: Tensor, sigma: Tensor) -> Tensor:
    """Eq. 6 from each class's sums, for the means X B."""
    (log_det, precision), p = invert(sigma), 1 + cohort.n_slopes
    offsets = coefficients - shared(np.eye(p)[0, :, None] * cohort.class_means[:, None])
    xx, xy, yy = sums.gram[:, :p, :p], sums.gram[:, :p, p:], sums.gram[:, p:, p:]
    # Written out, as batched products take far longer to compile.
    half = (xx[..., None] * offsets[:, None]).sum(2) - 2 * xy
    scatter = yy + (offsets[..., None] * half[:, :, None]).sum(1)
    counts, squares = shared(cohort.class_counts.astype(float)), (precision * scatter).sum((1, 2))
    return log_likelihood(counts, cohort.n_features, sums.log_det, log_det, squares).sum()


def _where_defined(log_density: Tensor) -> Tensor:
    """Where Psi or Sigma is not positive definite, the density is 0."""
    return pt.where(pt.isnan(log_density), -np.inf, log_density)


def _is_observing(value: Tensor, cohort: Cohort) -> bool:
    """Whether the value is fixed at the cohort's own features."""
    return isinstance(value, pt.TensorConstant) and np.array_equal(value.data, cohort.features)


def _by_target(mean: Tensor, cohort: Cohort) -> Tensor:
    return mean if mean.ndim == 2 else times_of_class(pt.as_tensor(cohort.design), mean, cohort)


def _checked_mean(mean: Tensor, cohort: Cohort) -> Tensor:
    """As (targets, features), or as B."""
    (n, m), k, p = cohort.features.shape, cohort.n_classes, 1 + cohort.n_slopes
    if (shape := shape_of(mean := _as_floats(mean))) in [(n, m), (k, p, m)]:
        return mean
    if shape not in [(), (m,), (1, m), (k, m)]:
        raise InputError(
            f"The mean must have the shape {(n, m)}, by target and feature, or {(k, m)}, by class "
            f"and feature; it has {shape}. To add a covariate to class means, index them first: "
            "mu[cohort.labels] + cohort.covariate(name) @ slope."
        )
    return (mean * np.ones((k, m)))[:, None] * np.eye(p)[0, :, None]


def _check_observed(observed: Any, cohort: Cohort) -> None:
    check_complete(cohort)
    shape = shape_of(observed) if isinstance(observed, pt.TensorVariable) else np.shape(observed)
    if shape != cohort.features.shape:
        raise InputError(
            f"Observe the cohort's features, of shape {cohort.features.shape}, not {shape}: "
            "observed=cohort.features."
        )


def _require_cohort(cohort: object) -> None:
    if not isinstance(cohort, Cohort):
        raise InputError(f"Expected a Cohort, from Cohort.from_table, not {type(cohort).__name__}.")


def _as_floats(value: Tensor) -> Tensor:
    return pt.as_tensor(value).astype("float64")
