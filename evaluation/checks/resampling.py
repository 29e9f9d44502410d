"""Null distributions by resampling without replacement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...data.arrays import Array, chunks
from .finding import Finding

# With fewer units than these, no p-value could fall below 0.01.
FEWEST_UNITS = 5


@dataclass(frozen=True)
class Resampler:
    level: float
    resamples: int
    rng: np.random.Generator

    def p_value(
        self, statistic: Callable[[list[Array]], Array], sizes: Sequence[int], cells_each: int
    ) -> float:
        """How often the statistic is as large as observed, when each stratum is shuffled.

        `statistic` takes orders (resamples, size) for each stratum, and gives one value a resample.
        """
        observed = statistic([np.arange(size)[None] for size in sizes])[0]
        as_large = 0
        for run in chunks(self.resamples, cells_each=cells_each, budget=1 << 20):
            unshuffled = (np.tile(np.arange(size), (run.stop - run.start, 1)) for size in sizes)
            values = statistic([self.rng.permuted(order, axis=1) for order in unshuffled])
            as_large += int((values >= observed * (1 - 1e-9)).sum())  # ties survive rounding
        return (1 + as_large) / (1 + self.resamples)

    def finding(self, p_value: float, figure: str, advice: str) -> Finding:
        return Finding.of(p_value <= self.level, figure, advice, p_value)


def whitened(rows: Array) -> Array:
    """The rows in coordinates where their cross products add up to the identity."""
    return np.linalg.qr(rows).Q


def directions(rows: Array) -> Array:
    """Whitened rows of length 1, so that neither units nor heavy tails move a test."""
    white = whitened(rows)
    length = np.linalg.norm(white, axis=1, keepdims=True)
    return np.asarray(white / np.where(length > 1e-9, length, np.inf))  # a tie has no direction
