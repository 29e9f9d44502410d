"""The digits that a saved model keeps: enough for its probabilities to 1e-5, and no more.

Steps are powers of two, so that the spare bits are zeros, which a file compresses away. They follow
each feature's spread given the others, so units and nearly collinear features cost no accuracy.
"""

import numpy as np
from scipy.linalg import svd

from ..data.arrays import Array, chunks
from ..inference.predictive import Student
from ..models.closed_form import invert_triangular

# In standard deviations of a target.
MEAN_STEP = 2.0**-17
SCALE_STEP = 2.0**-21

DRAW_STEP = 2.0**-7  # in posterior standard deviations


def rounded(values: Array, step: Array | float) -> Array:
    step = 2.0 ** np.floor(np.log2(np.maximum(step, np.finfo(float).tiny)))
    return np.asarray(np.rint(values / step) * step)


def conditional_spread(covariances: Array) -> Array:
    """(..., features): each one's standard deviation, given the others."""
    return np.asarray(
        1 / np.linalg.norm(invert_triangular(np.linalg.cholesky(covariances)), axis=-2)
    )


def rounded_mean(mean: Array, spread: Array) -> Array:
    return rounded(mean, MEAN_STEP * spread)


def rounded_covariance(covariances: Array, spread: Array) -> Array:
    return rounded(covariances, SCALE_STEP * spread[..., None] * spread[..., None, :])


def rounded_whitener(whitener: Array) -> Array:
    spread = np.linalg.norm(invert_triangular(whitener), axis=-1)
    return rounded(whitener, SCALE_STEP / spread[..., None, :])


def rounded_draws(draws: Array, *, is_mean: bool) -> Array:
    """Of means or of covariances, as (chains, draws, ...). A covariance stays positive definite."""
    step = DRAW_STEP * draws.std((0, 1))
    if not is_mean:
        spread = conditional_spread(draws.mean((0, 1)))
        step = np.minimum(step, DRAW_STEP / 8 * spread[..., None] * spread[..., None, :])
    # An estimate, or the zero of a diagonal Sigma, has no spread.
    return rounded(draws, np.where(step > 0, step, MEAN_STEP**2 * np.abs(draws).max((0, 1))))


def condensed(nodes: Student) -> dict[str, Array]:
    """The likeliest node, and a few patterns in which the others differ from it.

    The closed form is smooth in the kernel's parameters, so hundreds of nodes need a dozen or two.
    """
    best, m = nodes.log_weights[0].argmax(), nodes.mean.shape[-1]
    dof, whitener = nodes.dof[0, best], rounded_whitener(nodes.whitener[0, best])
    spread = 1 / np.linalg.norm(whitener, axis=-2) / np.sqrt(dof)[:, None]
    mean, weight = rounded_mean(nodes.mean[0, best], spread), nodes.weight[0, best]
    arrays = {"mean": mean, "whitener": whitener, "weight": weight, "dof": dof}
    if nodes.n_nodes == 1:
        return arrays
    root, unit = invert_triangular(whitener), _mean_unit(whitener, dof)
    differences = np.empty((nodes.n_nodes, len(dof), 1 + m + m * (m + 1) // 2))
    for run in chunks(nodes.n_nodes, cells_each=whitener.size):
        relative = nodes.whitener[0, run] @ root
        diagonal = np.diagonal(relative, axis1=-2, axis2=-1)
        parts = [
            np.log(nodes.weight[0, run] / weight)[..., None],
            (unit @ (nodes.mean[0, run] - mean)[..., None])[..., 0],
            np.log(diagonal),
            (relative / diagonal[..., None])[..., *np.tril_indices(m, -1)],
        ]
        differences[run] = np.concatenate(parts, axis=-1)
    # Transposed, it is in LAPACK's order and is not copied.
    flat = differences.reshape(nodes.n_nodes, -1).T
    patterns, sizes, amounts = (each.T for each in svd(flat, full_matrices=False, overwrite_a=True))
    largest = np.abs(amounts * sizes).max(0)
    kept = (largest > SCALE_STEP) | (sizes == sizes[0])
    steps = SCALE_STEP / np.maximum(largest[kept, None], SCALE_STEP) / np.sqrt(m)
    return arrays | {
        "amounts": rounded((amounts * sizes)[:, kept], SCALE_STEP),
        "patterns": rounded(patterns[kept], steps),
    }


def expanded(arrays: dict[str, Array]) -> dict[str, Array]:
    """The reverse of `condensed`: a `Student`'s arrays, as (nodes, ...)."""
    mean, whitener, weight, dof = (arrays[k] for k in ("mean", "whitener", "weight", "dof"))
    if "patterns" not in arrays:
        return {
            "mean": mean[None],
            "whitener": whitener[None],
            "weight": weight[None],
            "dof": dof[None],
        }
    (k, m), count = mean.shape, len(arrays["amounts"])
    differences = (arrays["amounts"] @ arrays["patterns"]).reshape(count, k, -1)
    log_weight, shift, log_diagonal, below = np.split(differences, [1, 1 + m, 1 + 2 * m], axis=-1)
    relative = np.tile(np.eye(m), (count, k, 1, 1))
    relative[..., *np.tril_indices(m, -1)] = below
    relative *= np.exp(log_diagonal)[..., None]
    return {
        "mean": mean + (invert_triangular(_mean_unit(whitener, dof)) @ shift[..., None])[..., 0],
        "whitener": relative @ whitener,
        "weight": weight * np.exp(log_weight[..., 0]),
        "dof": np.tile(dof, (count, 1)),
    }


def _mean_unit(whitener: Array, dof: Array) -> Array:
    """Takes a mean to units in which its step is that of the scale."""
    return np.asarray(whitener * np.sqrt(dof)[:, None, None] * SCALE_STEP / MEAN_STEP)
