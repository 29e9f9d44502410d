"""Tables drawn from the model (eq. 1)."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..data.arrays import Array, batches_by_size
from ..data.encoding import COORDINATES
from ..data.errors import InputError, listing
from .kernels import Kernel, as_kernel
from .priors import Values


def simulate(
    mu: pd.DataFrame | ArrayLike,
    sigma: ArrayLike,
    counts: ArrayLike,
    kernel: Kernel | str,
    *,
    values: Values | None = None,
    extent: tuple[float, ...] = (100.0, 100.0, 100.0),
    seed: Any = None,
) -> pd.DataFrame:
    """A simulated table with the columns subject, label, the coordinates and the features.

    Parameters
    ----------
    mu
        Classes by features. As a DataFrame it names them too.
    sigma
        One covariance, or one for each class.
    counts
        Subjects by classes: how many targets each has.
    kernel, values
        The kernel's parameters must be fixed, or be given by name in `values`.
    extent
        The sides of a box, in which targets lie uniformly.
    seed
        As for `numpy.random.default_rng`.
    """
    rng, kernel, values = np.random.default_rng(seed), as_kernel(kernel), values or {}
    if unset := set(kernel.free) - set(values):
        raise InputError(
            f"Simulating needs a value for {listing(sorted(unset))}, as in Compound(rho=0.6)."
        )
    means = mu if isinstance(mu, pd.DataFrame) else _named(np.asarray(mu, dtype=float))
    (n_classes, m), counts = means.shape, np.asarray(counts)
    if counts.ndim != 2 or counts.shape[1] != n_classes:
        raise InputError(f"counts must be subjects by {n_classes} classes, not {counts.shape}.")
    roots = np.linalg.cholesky(np.broadcast_to(np.asarray(sigma, dtype=float), (n_classes, m, m)))

    blocks = np.repeat(np.arange(counts.size), counts.ravel())
    subjects, labels = np.divmod(blocks, n_classes)
    coords = rng.random((len(blocks), len(extent))) * extent
    features = rng.standard_normal((len(blocks), m))
    for c in range(n_classes):
        own = np.flatnonzero(labels == c)
        of_class = {k: np.asarray(v)[c] if kernel.per_class else v for k, v in values.items()}
        for _, members in batches_by_size(subjects[own]):
            rows = own[members]
            noise = _psi_root(kernel, of_class, coords[rows]) @ features[rows] @ roots[c].T
            features[rows] = means.to_numpy()[c] + noise

    digits = len(str(len(counts)))
    ids = np.array([f"s{number + 1:0{digits}}" for number in range(len(counts))])
    columns = {"subject": ids[subjects], "label": means.index[labels]}
    columns |= dict(zip(COORDINATES, coords.T, strict=False))
    table = pd.DataFrame(columns | dict(zip(means.columns, features.T, strict=True)))
    # Shuffled within subjects, so that a row's place says nothing of its class.
    return table.iloc[np.lexsort((rng.random(len(table)), subjects))].reset_index(drop=True)


def _named(mu: Array) -> pd.DataFrame:
    classes = [chr(ord("a") + c) if len(mu) <= 26 else f"c{c + 1:03}" for c in range(len(mu))]
    return pd.DataFrame(mu, classes, [f"f{number + 1}" for number in range(mu.shape[1])])


def _psi_root(kernel: Kernel, values: Values, coords: Array) -> Array:
    try:
        return np.linalg.cholesky(kernel.correlation_matrices(values, coords))
    except np.linalg.LinAlgError:
        raise InputError(
            f"The kernel {kernel} is not positive definite here; add a nugget."
        ) from None
