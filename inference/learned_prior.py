"""A prior on configurations as it was learned, in the forms that prediction needs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..data.arrays import Array
from ..models.label_models import LabelModel
from .labelings import all_configurations, class_subsets


class Ties(NamedTuple):
    """A learned prior's log factors for one subject, as the compiled updates read them."""

    by_count: Array  # (classes, targets + 1)
    first: Array  # (targets + 1,): where each target's entries start in the next two
    neighbours: Array
    gains: Array  # (entries, classes)


@dataclass(frozen=True)
class Learned:
    """What the training labels say of a subject's configuration."""

    rates: Array
    model: LabelModel

    def of_all(self, positions: Array) -> Array:
        """The factor beyond the rates, (configurations, subjects or 1), in counting order."""
        n, n_classes = positions.shape[1], len(self.rates)
        by_count = self.model.by_count(self.rates, np.arange(n + 1.0), np)
        counts = np.bitwise_count(class_subsets(n, n_classes))
        total = np.take_along_axis(by_count, counts, 1).sum(0)[:, None]
        labels, (ends, gains) = (
            all_configurations(n, n_classes),
            self.model.edges(self.rates, positions),
        )
        for (one, other), gain in zip(
            ends.transpose(1, 2, 0), gains.transpose(1, 2, 0), strict=True
        ):
            own = labels[:, one]
            total = total + (own == labels[:, other]) * np.take_along_axis(gain, own, 0)
        return np.asarray(total)

    def ties(self, positions: Array) -> Ties:
        n, (ends, gains) = len(positions), self.model.edges(self.rates, positions[None])
        targets, neighbours = ends[0].ravel(), ends[0, :, ::-1].ravel()
        order = np.argsort(targets, kind="stable")
        return Ties(
            np.ascontiguousarray(self.model.by_count(self.rates, np.arange(n + 1.0), np)),
            np.searchsorted(targets[order], np.arange(n + 1)),
            neighbours[order],
            gains[0, order // 2],
        )
