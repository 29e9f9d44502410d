"""The numbers behind curves: exact posteriors, correlation by distance, and calibration."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..data.arrays import Array
from ..inference.empirical import laplace_approximation
from ..inference.quadrature import integrate
from ..models.closed_form import ClosedForm
from ..models.kernels import Kernel
from ..models.priors import Values

# The cells along each parameter, by the number of parameters. Past two, a grid costs too much.
CELLS = {1: 400, 2: 48}
TAIL = 1e-4


class Marginal(NamedTuple):
    edges: Array  # of the cells, in the parameter's own units
    posterior: Array  # the probability of each cell
    prior: Array


def marginals(form: ClosedForm) -> list[Marginal]:
    """Each parameter's posterior from the closed form alone; none if there are over two."""
    parameters = form.parameters
    if parameters.size not in CELLS:
        return []
    rule = integrate(form, laplace_approximation(form)).rule
    ends = np.quantile(
        rule.points, [TAIL, 1 - TAIL], axis=0, weights=rule.weights, method="inverted_cdf"
    )
    edges = np.linspace(ends[0], ends[1], CELLS[parameters.size] + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    grid = np.stack(np.meshgrid(*middles.T, indexing="ij"), axis=-1)
    mass = softmax(form.log_posterior(grid.reshape(-1, parameters.size))).reshape(grid.shape[:-1])
    edges, middles, found = parameters.constrain(edges), parameters.constrain(middles), []
    for k, prior in enumerate(parameters.priors):
        posterior = np.moveaxis(mass, k, 0).reshape(len(middles), -1).sum(1)
        before = np.exp(prior.log_density(middles[:, k])) * np.diff(edges[:, k])
        found.append(Marginal(edges[:, k], posterior, before))
    return found


def correlation_at(kernel: Kernel, draws: Values, offsets: Array) -> Array:
    """(draws, offsets): the correlation of two targets that lie `offsets` (count, axes) apart.

    `draws` holds the free parameters of one class, each with a leading axis of draws.
    """
    values = {name: np.expand_dims(each, 1) for name, each in draws.items()}
    found = kernel.between(kernel.gaps(offsets), values, np)
    return np.asarray(found * np.ones((1, len(offsets))))


def merged(calibration: pd.DataFrame, fewest: int) -> pd.DataFrame:
    """One model's calibration, with neighbouring bins joined until each counts `fewest` rows."""
    counts, groups, group, held = calibration["count"], [], 0, 0
    for count, left in zip(counts, counts[::-1].cumsum()[::-1], strict=True):
        if min(held, left) >= fewest:
            group, held = group + 1, 0
        groups.append(group)
        held += count
    total = counts.groupby(np.array(groups)).sum()
    sums = (
        calibration[["predicted", "observed"]].mul(counts, axis=0).groupby(np.array(groups)).sum()
    )
    return sums.div(total, axis=0).assign(count=total)
