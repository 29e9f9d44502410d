"""A joint prediction from the draws of a PyMC model that the user sampled, and perhaps changed."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.cohort import Cohort, coordinates
from ..data.columns import PerRow
from ..data.errors import InputError, listing
from ..data.frames import Table, as_table
from ..extensions.missing import WithMissingValues
from ..inference.draws import Draws, check_draws, convergence
from ..inference.empirical import laplace_approximation
from ..inference.fit import posterior_from_draws, posterior_from_full_draws
from ..inference.label_prior import PriorSpec
from ..inference.posterior import Posterior
from ..inference.prediction import JointPrediction
from ..models.closed_form import BLOCKS, MU, SIGMA, SLOPES, ClosedForm, Conjugate
from ..models.kernels import Kernel, as_kernel
from .trained import Trained


def predict_from_draws(
    idata: Any,
    cohort: Cohort,
    new: Table,
    kernel: Kernel | str | None = None,
    *,
    model: Any = None,
    covariance_prior: Conjugate = Conjugate(),
    prior: PriorSpec = None,
    known: PerRow | None = None,
    positive: object = None,
    seed: int = 0,
) -> JointPrediction:
    """Classify new subjects with the result of `pm.sample` on a model of your own.

    Parameters
    ----------
    idata
        Its posterior holds the kernel's free parameters by name, each (chain, draw), then `class`
        if the kernel is per class, then `axis` for an anisotropic scale. If it also holds `mu`
        (chain, draw, class, feature) and `Sigma` (chain, draw, class, feature, other_feature),
        their normal densities are averaged, which serves any prior. A cohort with covariates then
        needs `slopes` too, as `separable_likelihood` records them.
    cohort
        What the model was fitted to.
    new
        The table to classify.
    kernel, covariance_prior
        As they were sampled; by default the model's kernel, or else the compound one. Without `mu`
        and `Sigma` the closed form is used under these, so the kernel must state its priors too.
    model
        The `pm.Model` that was sampled, or its function as for `JointClassifier`. All is then read
        from its `SeparableNormal`, whatever the variables are called, and its mean may be anything
        linear in the cohort's covariates.
    prior, known, positive
        As for `predict_joint`.
    seed
        For subjects that are sampled or have missing values.
    """
    if model is None and BLOCKS in getattr(idata, "constant_data", ()):
        raise InputError(
            "These draws are of a model whose mean is given by target, which only that model can "
            "carry to new subjects. Pass it too: predict_from_draws(..., model=model)."
        )
    if model is None:
        draws = read_draws(idata, cohort, kernel := as_kernel(kernel or "compound"))
    else:
        draws, kernel = _read_through(model, idata, cohort, kernel)
    _check_values(draws, kernel)
    if "mu" in draws.variables:
        posterior = posterior_from_full_draws(draws, kernel)
    else:
        form = ClosedForm(cohort, kernel, covariance_prior)
        with np.errstate(invalid="ignore"):
            if not np.isfinite(form.parameters.points(draws.flat, draws.count)).all():
                raise InputError(f"Some draws lie outside the priors of the kernel {kernel}.")
        posterior = posterior_from_draws(draws, form, laplace_approximation(form))
        _require_same_posterior(draws, form, posterior)
    check_draws(draws)
    trained = Trained.of(cohort, WithMissingValues(posterior), seed)
    if kernel.exchangeable:
        trained = replace(trained, encoding=replace(cohort.encoding, coords=()))
    return trained.predict(as_table(new, known), prior, known, positive)


def read_draws(idata: Any, cohort: Cohort, kernel: Kernel) -> Draws:
    posterior = _posterior_of(idata)
    wanted = {name: kernel.dims(name) for name in kernel.free}
    if "mu" in posterior or "Sigma" in posterior:
        wanted |= {"mu": MU, "Sigma": SIGMA} | ({"slopes": SLOPES} if cohort.n_slopes else {})
        if "slopes" in posterior and not cohort.n_slopes:
            raise InputError(
                "The draws hold 'slopes', and the cohort has no covariates. Pass the cohort that "
                "the model was built from."
            )
    if missing := [name for name in wanted if name not in posterior]:
        raise InputError(
            f"The draws lack {listing(missing)}, which the kernel {kernel} needs here. "
            f"They hold {listing(posterior.data_vars, 12)}."
        )
    for name in {"rho", "scale", "nugget"} - set(wanted):
        if name in posterior:
            raise InputError(
                f"The draws hold {name!r}, which is no free parameter of the kernel {kernel}. "
                "Pass the kernel that was sampled."
            )
    if posterior is idata and (unread := [name for name in posterior if name not in wanted]):
        raise InputError(
            f"The draws also hold {listing(unread)}, which could be part of the mean. Pass the "
            "whole result of pm.sample, or the model too (model=), or leave those out."
        )
    coords, variables = coordinates(cohort), {}
    for name, dims in wanted.items():
        is_shared = dims in (SIGMA, SLOPES) and posterior[name].ndim == 4
        values = _values(posterior[name], {dim: coords[dim] for dim in dims[is_shared:]})
        variables[name] = values[:, :, None].repeat(cohort.n_classes, 2) if is_shared else values
    return _with_statistics(idata, variables)


def _read_through(
    model: Any, idata: Any, cohort: Cohort, kernel: Kernel | str | None
) -> tuple[Draws, Kernel]:
    from ..extensions.own_model import Reader, build  # PyMC is slow to import

    if not hasattr(model, "free_RVs"):  # then it is the function that builds it
        model = build(model, cohort, as_kernel(kernel or "compound"))
    reader = Reader(model, cohort, None if kernel is None else as_kernel(kernel))
    posterior, layout = _posterior_of(idata), reader.layout()
    if missing := [name for name in layout if name not in posterior]:
        raise InputError(f"The draws lack {listing(missing)}, so they are not of this model.")
    own = {name: _values(posterior[name], axes) for name, axes in layout.items()}
    draws = _with_statistics(idata, own)
    return draws.only([]).with_flat(reader.parameters(draws.flat)), reader.kernel


def _posterior_of(idata: Any) -> Any:
    posterior = getattr(idata, "posterior", idata)
    if not {"chain", "draw"} <= set(getattr(posterior, "sizes", ())):
        raise InputError("Expected the result of pm.sample, with the dimensions chain and draw.")
    return posterior


def _check_values(draws: Draws, kernel: Kernel) -> None:
    if "Sigma" in draws.variables and not _are_covariances(draws.variables["Sigma"][0, 0]):
        raise InputError("Sigma must be a covariance matrix, not its Cholesky factor.")
    ranges = {spec.name: spec.metadata.get("within") for spec in fields(kernel)}
    for name, values in draws.variables.items():
        low, high = ranges.get(name) or (-np.inf, np.inf)
        if not (
            np.isfinite(values).all()
            and values.max() <= high
            and (values.min() >= low or name == "rho")
        ):
            raise InputError(f"Some draws of {name} are not numbers between {low:g} and {high:g}.")


def _with_statistics(idata: Any, variables: dict[str, Any]) -> Draws:
    posterior, stats = getattr(idata, "posterior", idata), getattr(idata, "sample_stats", {})
    diverging = {"diverging": stats["diverging"].to_numpy()} if "diverging" in stats else {}
    return Draws((posterior.sizes["chain"], posterior.sizes["draw"]), variables, diverging)


def _are_covariances(matrices: Any) -> bool:
    spread = np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
    symmetric = np.abs(matrices - matrices.mT) <= 1e-6 * spread[..., None] * spread[..., None, :]
    return bool(symmetric.all() and (np.linalg.eigvalsh(matrices) > 0).all())


def _values(variable: xr.DataArray, coords: dict[str, list[Any]]) -> Any:
    """Dimensions with our names are matched by name and label, any others by position."""
    dims = tuple(coords)
    variable = variable.transpose(
        "chain", "draw", *(dims if set(dims) <= set(variable.dims) else [...])
    )
    expected = tuple(len(coords[dim]) for dim in dims)
    if variable.shape[2:] != expected:
        raise InputError(
            f"Each draw of {variable.name!r} must have the dimensions {dims} of shape {expected}, "
            f"not {variable.shape[2:]}." + " One for each class needs per_class=True." * (not dims)
        )
    for dim in dims:
        if dim in variable.indexes and not variable.indexes[dim].equals(
            pd.RangeIndex(len(coords[dim]))
        ):
            if set(variable.indexes[dim]) != set(coords[dim]):
                raise InputError(
                    f"The draws have the {dim} labels {listing(variable.indexes[dim])}, "
                    f"and the cohort has {listing(coords[dim])}."
                )
            variable = variable.sel({dim: coords[dim]})
    return variable.to_numpy()


def _require_same_posterior(draws: Draws, form: ClosedForm, posterior: Posterior) -> None:
    """Hard subjects are redone under `form`, so the draws must come from that same model."""
    exact, drawn = posterior.level(-1), draws.flat
    for name, values in exact.values.items():
        mean = np.tensordot(np.exp(exact.log_weights[0]), values, 1)
        error = drawn[name].std(0) / np.sqrt(convergence(draws.variables[name])[0])
        if (np.abs(drawn[name].mean(0) - mean) > 6 * error).any():
            raise InputError(
                f"The draws of {name} do not follow the posterior under the kernel {form.kernel}. "
                "Pass the kernel and covariance_prior that were sampled, or sample the full model."
            )
