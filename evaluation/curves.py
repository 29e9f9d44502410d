"""The numbers behind curves: exact posteriors, correlation by distance, and calibration."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..data.arrays import Array, batches_by_size
from ..data.cohort import Cohort
from ..inference.empirical import laplace_approximation
from ..inference.quadrature import integrate
from ..models.closed_form import ClosedForm
from ..models.kernels import Kernel
from ..models.priors import Values
from .resampling import LEVEL, RESAMPLES, Resamples

# The cells along each parameter, by the number of parameters. Past two, a grid costs too much.
CELLS = {1: 400, 2: 48}
TAIL = 1e-4

MOST_PAIRS = 500_000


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


def pairs_within(groups: Array, most: int = MOST_PAIRS) -> Array:
    """(2, pairs): the rows of every two targets of one group, or a fixed sample of about `most`."""
    batches, rng = batches_by_size(groups), np.random.default_rng(0)
    counts = [rows.size * (rows.shape[1] - 1) // 2 for _, rows in batches]
    share, found = min(1, most / max(sum(counts), 1)), []
    for (_, rows), count in zip(batches, counts, strict=True):
        chosen = np.sort(rng.choice(count, rng.binomial(count, share), replace=False))
        places = np.array(np.triu_indices(rows.shape[1], 1))
        group, pair = np.divmod(chosen, max(places.shape[1], 1))
        found.append(rows[group, places[:, pair]])
    return np.hstack(found)


def deviations(cohort: Cohort, *, scaled: bool = False) -> Array:
    """Features less their class's mean, perhaps over its standard deviation. Blanks stay NaN."""
    features = pd.DataFrame(cohort.features)
    by_class = features.groupby(cohort.labels)
    centred = features - by_class.transform("mean")
    return (centred / by_class.transform("std") if scaled else centred).to_numpy()


def correlogram(cohort: Cohort, bins: int = 8) -> pd.DataFrame:
    """The correlation of two targets of one class in a subject, by their distance.

    A row has the number of `pairs`, their mean `distance`, and 2 sum(ab) / sum(a^2 + b^2) over
    their standardised features as the `correlation`. `lower` and `upper` resample subjects.
    """
    first, second = pairs_within(cohort.blocks)
    columns = ["pairs", "distance", "correlation", "lower", "upper"]
    if not len(first):
        return pd.DataFrame(columns=columns, dtype=float)
    distances = np.linalg.norm(cohort.coords[first] - cohort.coords[second], axis=1)
    z = deviations(cohort, scaled=True)
    products, squares = np.zeros((2, len(first)))
    for a, b in ((feature[first], feature[second]) for feature in z.T):
        products += np.nan_to_num(2 * a * b)
        squares += np.nan_to_num(a**2 + b**2)
    resamples = Resamples.draw(pd.factorize(cohort.subjects[first])[0], RESAMPLES, 0)
    bin_of_pair, rows = _bins(distances, bins), []
    for number in np.unique(bin_of_pair[squares > 0]):
        inside = bin_of_pair == number
        with np.errstate(invalid="ignore"):  # a resample may have no pair in this bin
            resampled = resamples.total(products * inside) / resamples.total(squares * inside)
        ends = np.nanquantile(resampled, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        correlation = products[inside].sum() / squares[inside].sum()
        rows.append([inside.sum(), distances[inside].mean(), correlation, *ends])
    return pd.DataFrame(rows, columns=columns)


def _bins(distances: Array, most: int) -> Array:
    """Of ten pairs or more. Given many pairs they are finer at short range, where kernels bend."""
    count = np.clip(len(distances) // 10, 1, most)
    shares = (np.arange(1, count) / count) ** (3 if len(distances) > 50 * count**3 else 1)
    return np.searchsorted(np.quantile(distances, shares), distances)
