"""A PyMC model of the user's own, read through its `SeparableNormal`. Importing this imports PyMC.

Whatever its variables are called, the distribution's inputs give the mean, Sigma and the kernel's
parameters. A mean that is linear in the covariates is then mu and slopes, like any other model's.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor

from ..data.arrays import Array, by_class_product
from ..data.cohort import Cohort
from ..data.covariates import FEWEST_SUBJECTS
from ..data.errors import InputError, listing
from ..inference.draws import Sampling
from ..inference.fit import Fit, posterior_from_full_draws, summarise_draws
from ..inference.nuts import prior_names, sample
from ..models._ops import double_precision, shape_of
from ..models.closed_form import class_parameters
from ..models.kernels import Kernel
from ..models.separable_normal import SeparableNormalRV

LARGEST_MISFIT = 1e-6  # of a linear mean, in standard deviations of the features


@double_precision()
def build(function: Callable[[Cohort, Kernel], Any], cohort: Cohort, kernel: Kernel) -> Any:
    try:
        inspect.signature(function).bind(cohort, kernel)
    except TypeError:
        raise InputError(
            "model must be a function of a cohort and a kernel that returns a pm.Model, so that it "
            "can be built again for each fold."
        ) from None
    if not isinstance(model := function(cohort, kernel), pm.Model):
        raise InputError(f"The function must return its pm.Model, not {type(model).__name__}.")
    return model


@double_precision()
def fit_own(
    model: Any, cohort: Cohort, kernel: Kernel, sampling: Sampling, rng: np.random.Generator
) -> Fit:
    reader = Reader(model, cohort, kernel)
    reader.check_mean(rng)
    names = [each.name for each in (*model.free_RVs, *model.deterministics)]
    own = sample(model, names, sampling, rng, priors=prior_names(model))
    draws = own.with_flat(read := reader.parameters(own.flat))
    free = (each.name for each in model.free_RVs if each.ndim == 0 and each.name not in read)
    summary = summarise_draws(draws, cohort, kernel, list(free))
    axes = {k: _axes(model, k, v.shape[2:]) for k, v in own.variables.items() if k not in read}
    dims = {name: tuple(own_axes) for name, own_axes in axes.items()}
    coords = {dim: labels for own_axes in axes.values() for dim, labels in own_axes.items()}
    posterior = posterior_from_full_draws(draws, kernel)
    return Fit(cohort, posterior, draws, summary, own_dims=dims, own_coords=coords)


class Reader:
    """From draws of a model's free variables to those of mu, Sigma, the slopes and the kernel's."""

    def __init__(self, model: Any, cohort: Cohort, kernel: Kernel | None) -> None:
        node = _observed(model, cohort).owner
        self.model, self.cohort, self.kernel = model, cohort, node.op.kernel
        if kernel is not None and kernel != self.kernel:
            raise InputError(
                f"The model's SeparableNormal has the kernel {self.kernel}, and kernel= is "
                f"{kernel}. Give both the same."
            )
        self._mean, self._sigma, self._values = node.op.parameters(node.inputs)
        if self._mean.ndim == 3 and not np.array_equal(node.op.cohort.design, cohort.design):
            self._mean = node.op.mean_by_target(self._mean)
        self._solver = _solver(cohort) if self._mean.ndim == 2 else None

    def layout(self) -> dict[str, dict[str, list[Any]]]:
        """For each free variable, its dimensions and their labels."""
        return {v.name: _axes(self.model, v.name, shape_of(v)) for v in self.model.free_RVs}

    def parameters(self, draws: Mapping[str, Array]) -> dict[str, Array]:
        """Each as (draws, ...)."""
        free = self.model.free_RVs
        function = _function(free, [self._mean, self._sigma, *self._values.values()])
        each = (function(*point) for point in zip(*(draws[v.name] for v in free), strict=True))
        read = [(self._coefficients(mean), *others) for mean, *others in each]
        b, sigma, *values = map(np.array, zip(*read, strict=True))
        of_kernel = dict(zip(self._values, values, strict=True))
        return of_kernel | class_parameters(b[:, :, 0], sigma, b[:, :, 1:])

    def check_mean(self, rng: np.random.Generator) -> None:
        """At a random point, to refuse a model before it is sampled."""
        model = self.model
        with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
            start = model.initial_point()
        point = [start[v.name] + rng.uniform(-1, 1, start[v.name].shape) for v in model.value_vars]
        function = _function(model.value_vars, model.replace_rvs_by_values([self._mean]))
        self._coefficients(function(*point)[0])

    def _coefficients(self, mean: Array) -> Array:
        if self._solver is None:
            return mean
        cohort, coefficients = self.cohort, np.asarray(self._solver @ mean)
        misfit = by_class_product(cohort.design, coefficients, cohort.labels) - mean
        if (np.abs(misfit) > LARGEST_MISFIT * (cohort.features.std(0) + mean.std(0))).any():
            named = listing(each.name for each in cohort.encoding.covariates) or "it has none"
            raise InputError(
                "The model's mean cannot be carried to new subjects: within a class, it is not "
                f"linear in the cohort's covariates ({named}). Name every column that it uses "
                "(covariates=), and give a square or a product a column of its own. A level in "
                f"under {FEWEST_SUBJECTS} subjects, or a blank, can have no effect of its own: "
                "cohort.covariate(name) allows for those."
            )
        return coefficients


def _observed(model: Any, cohort: Cohort) -> Any:
    found = [each for each in model.observed_RVs if isinstance(each.owner.op, SeparableNormalRV)]
    if len(found) != 1:
        raise InputError(
            f"The model must observe one ct.SeparableNormal, and observes {len(found)}. Give it "
            "observed=cohort.features, or use ct.separable_likelihood."
        )
    seen, blocks = model.rvs_to_values[found[0]].eval(), found[0].owner.op.cohort.blocks
    forms = cohort.features, np.float32(cohort.features)  # as PyMC rounds them under that floatX
    is_same = any(np.array_equal(seen, features) for features in forms)
    if not (is_same and np.array_equal(blocks, cohort.blocks)):
        raise InputError(
            "The model does not observe this cohort's features. Build it from the cohort that is "
            "given, with observed=cohort.features; for logarithms, use log=."
        )
    return found[0]


def _axes(model: Any, name: str, shape: tuple[int, ...]) -> dict[str, list[Any]]:
    given = model.named_vars_to_dims.get(name, [None] * len(shape))
    dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(given)]
    return {
        dim: list(model.coords.get(dim) or range(n)) for dim, n in zip(dims, shape, strict=True)
    }


def _function(inputs: list[Any], outputs: list[Any]) -> Any:
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        return pytensor.function(
            inputs, outputs, on_unused_input="ignore", allow_input_downcast=True
        )


def _solver(cohort: Cohort) -> Array:
    """(classes, terms, targets): takes the targets' means to B, by least squares.

    A slope that a class's rows leave open is taken from the classes that determine it, which is
    exact if they share it.
    """
    members = np.eye(cohort.n_classes)[:, None, cohort.labels]
    centred = (cohort.design[:, 1:].T - cohort.class_centres[..., None]) * members
    slopes = cohort.slope_covariances @ centred
    ranges = cohort.ranges[:, None]
    is_open = cohort.design_sums.undetermined / ranges / ranges.T
    of_all = np.linalg.pinv((np.eye(len(ranges)) - is_open).sum(0), rtol=1e-9, hermitian=True)
    slopes += is_open @ of_all @ (ranges * slopes.sum(0)) / ranges
    means = members / cohort.class_counts[:, None, None]
    return np.concatenate([means - cohort.class_centres[:, None] @ slopes, slopes], axis=1)
