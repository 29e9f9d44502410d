"""Which targets of a subject are neighbours."""

import numpy as np

from ..data.arrays import Array


def spanning_trees(positions: Array) -> tuple[Array, Array]:
    """Minimum spanning trees of subjects at `Targets.positions`, by Prim's method.

    Returns the edges' ends (subjects, targets - 1, 2) and lengths. Ties are broken by position,
    so that on a grid the tree does not depend on the order of the rows.
    """
    count, n, _ = positions.shape
    order = np.lexsort(positions.transpose(2, 0, 1)[::-1])
    coords, each = np.take_along_axis(positions[..., :-1], order[..., None], 1), np.arange(count)
    ends, lengths = np.empty((count, n - 1, 2), int), np.empty((count, n - 1))
    gap, nearest = np.full((count, n), np.inf), np.zeros((count, n), int)
    outside, newest = np.ones((count, n), bool), np.zeros(count, int)
    for edge in range(n - 1):
        outside[each, newest], gap[each, newest] = False, np.inf
        distances = np.linalg.norm(coords - coords[each, newest, None], axis=-1)
        closer = outside & (distances < gap)
        gap, nearest = np.where(closer, distances, gap), np.where(closer, newest[:, None], nearest)
        newest = gap.argmin(1)
        ends[:, edge, 0], ends[:, edge, 1] = order[each, newest], order[each, nearest[each, newest]]
        lengths[:, edge] = gap[each, newest]
    return ends, lengths
