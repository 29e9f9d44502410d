"""NUTS on the two PyMC models, through nutpie. Importing this module imports PyMC."""

import warnings
from collections.abc import Sequence
from functools import partial
from timeit import repeat
from typing import Any

import numpy as np
import nutpie
from numba import NumbaPerformanceWarning
from nutpie.compiled_pyfunc import from_pyfunc

from ..data.arrays import Array
from ..data.cohort import Cohort
from ..data.errors import has_terminal
from ..models.closed_form import ClosedForm, ConjugatePrior, CovariancePrior
from ..models.kernels import Kernel
from ..models.pymc import collapsed_model, full_model
from ._compile_cache import Density, density_of
from .draws import Draws, Sampling
from .empirical import Laplace

# nutpie's names for what ArviZ expects in `sample_stats`.
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}
CAUTIOUS_ACCEPTANCE = 0.99


def sample_collapsed(
    form: ClosedForm, laplace: Laplace, settings: Sampling, rng: np.random.Generator
) -> Draws:
    """Draws of the kernel's parameters, from chains that start scattered around the mode."""
    model = collapsed_model(form.cohort, form.kernel, form.prior)
    structure = form.kernel, form.parameters.shapes, form.cohort.n_slopes
    density = density_of(model, start=laplace.mode, structure=structure)
    points, statistics = _sample(density, 2 * laplace.root, settings, rng)
    return Draws(points.shape[:2], form.parameters.values(points), statistics)


def sample_full(
    cohort: Cohort,
    kernel: Kernel,
    prior: CovariancePrior,
    settings: Sampling,
    rng: np.random.Generator,
) -> Draws:
    """Draws of the kernel's parameters, mu, Sigma and any slopes."""
    model, names = full_model(cohort, kernel, prior), [*kernel.free, "mu", "Sigma"]
    priors = [] if isinstance(prior, ConjugatePrior) else prior_names(model)
    return sample(model, names + ["slopes"] * bool(cohort.n_slopes), settings, rng, priors=priors)


def prior_names(model: Any) -> list[str]:
    """The terms of a model's density, but for what it observes."""
    return [each.name for each in (*model.free_RVs, *model.potentials)]


def sample(
    model: Any,
    names: list[str],
    settings: Sampling,
    rng: np.random.Generator,
    jitter: float = 1.0,
    priors: Sequence[str] = (),
) -> Draws:
    """Draws of the named variables of any model, and the log densities of its `priors`."""
    density = density_of(model, names, priors)
    points, statistics = _sample(density, np.array(jitter), settings, rng)
    recorded = zip(*map(density.record, points.reshape(-1, points.shape[-1])), strict=True)
    shaped = [np.reshape(values, points.shape[:2] + np.shape(values[0])) for values in recorded]
    variables = dict(zip(names, shaped[: len(names)], strict=True))
    log_priors = dict(zip(priors, shaped[len(names) :], strict=True))
    return Draws(points.shape[:2], variables, statistics, log_priors=log_priors)


def _sample(
    density: Density, scatter: Array, settings: Sampling, rng: np.random.Generator
) -> tuple[Array, dict[str, Array]]:
    default = 0.8 if len(density.start) == 1 else 0.9
    stats = _run(density, scatter, settings, settings.target_accept or default, rng)
    if settings.target_accept is None and stats["diverging"].any():
        stats = _run(density, scatter, settings, CAUTIOUS_ACCEPTANCE, rng)
    return stats["unconstrained_draw"], {ours: stats[name] for name, ours in STATISTICS.items()}


def _run(
    density: Density,
    scatter: Array,
    settings: Sampling,
    acceptance: float,
    rng: np.random.Generator,
) -> dict[str, Array]:
    def start(seed: int) -> Array:
        jitter = np.random.default_rng(seed).uniform(-1, 1, len(density.start))
        return np.asarray(density.start + np.dot(scatter, jitter))

    # Compile here, where Ctrl-C and errors reach the user, and not in the sampler's thread.
    once = partial(density.value_and_gradient, np.array(density.start))
    with warnings.catch_warnings(action="ignore", category=NumbaPerformanceWarning):
        once()
    is_slow = min(repeat(once, number=1, repeat=3)) * settings.draws * settings.chains > 0.15
    # nutpie's own PyMC front end spends seconds in every process on a wrapper it cannot cache.
    target = from_pyfunc(
        len(density.start),
        make_logp_fn=lambda: density.value_and_gradient,
        make_expand_fn=lambda *seeds: lambda point: {},
        expanded_dtypes=[],
        expanded_shapes=[],
        expanded_names=[],
        make_initial_point_fn=start,
    )
    sampler = nutpie.sample(
        target,
        draws=settings.draws,
        tune=settings.tune or (200 if len(density.start) == 1 else 400),
        chains=settings.chains,
        cores=None if is_slow else 1,  # threads would only queue for Python's lock
        seed=int(rng.integers(2**63)),
        target_accept=acceptance,
        store_unconstrained=True,
        save_warmup=False,
        progress_bar=is_slow and has_terminal(),
        blocking=False,  # or Ctrl-C would return half a sample as if it were whole
    )
    try:
        stats = sampler.wait().sample_stats
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    return {name: stats[name].to_numpy() for name in (*STATISTICS, "unconstrained_draw")}
