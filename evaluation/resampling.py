"""Intervals that respect subjects: resamples of whole subjects, or of groups of them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr, stdtrit

from ..data.arrays import Array

RESAMPLES = 1000
LEVEL = 0.95

# More units than these are resampled in random bundles, whose totals vary just as much.
MOST_UNITS = 2000


class Resamples(NamedTuple):
    """How often each unit, a subject or a group of them, occurs in each resample."""

    units: Array  # (targets,)
    counts: Array  # (units, resamples)
    n_strata: int = 1

    @staticmethod
    def original(n_targets: int) -> Resamples:
        return Resamples(np.zeros(n_targets, int), np.ones((1, 1)))

    @staticmethod
    def draw(units: Array, count: int, seed: int, strata: Array | int = 0) -> Resamples:
        """Every resample has as many units from each of the targets' `strata` as there are."""
        rng, units = np.random.default_rng(seed), np.unique(units, return_inverse=True)[1]
        of_unit, bundles = np.empty((2, units.max() + 1), int)
        of_unit[units], parts = strata, list[Array]()
        for stratum in (distinct := np.unique(of_unit)):
            own = np.flatnonzero(of_unit == stratum)
            n = min(len(own), MOST_UNITS // len(distinct))
            bundles[own] = sum(map(len, parts)) + rng.permutation(len(own)) % n
            cells = rng.integers(n, size=(n, count)) * count + np.arange(count)
            parts.append(np.bincount(cells.ravel(), minlength=n * count).reshape(n, count))
        return Resamples(bundles[units], np.vstack(parts).astype(float), len(distinct))

    def total(self, values: Array) -> Array:
        """From (targets, ...) to (..., resamples)."""
        if values.ndim == 1:
            return np.asarray(np.bincount(self.units, values, len(self.counts)) @ self.counts)
        return np.asarray(self.by_unit(values).T @ self.counts)

    def by_unit(self, values: Array) -> Array:
        """From (targets, columns) to (units, columns)."""
        n = len(values)
        members = csr_array((np.ones(n), self.units, np.arange(n + 1)), (n, len(self.counts)))
        return np.asarray(members.T @ values)

    def mean(self, values: Array) -> Array:
        return self.total(values) / self.total(np.ones(len(values)))

    @property
    def reach(self) -> float:
        """In standard deviations of the resamples, which few units make too small and unsure."""
        n = len(self.counts)
        if not (dof := n - self.n_strata):
            return np.nan
        return float(np.sqrt(n / dof) * stdtrit(dof, (1 + LEVEL) / 2))

    def percentiles(self, draws: Array) -> Array:
        """(2, ...): Hesterberg's (2015) expanded interval, from the draws that are defined."""
        ends, is_defined = np.full((2, *draws.shape[:-1]), np.nan), ~np.isnan(draws).all(-1)
        if self.reach > 0 and is_defined.any():
            tails = ndtr([-self.reach, self.reach])
            ends[:, is_defined] = np.nanquantile(draws[is_defined], tails, axis=-1)
        return ends

    def wilson(self, share: float, draws: Array, among: tuple[Array, ...]) -> Array:
        """Wilson's interval, for as many independent targets as would vary like the `draws`.

        It is a share `among` some rows or, as the AUC, among pairs from several sets of them. A
        share of 0 or 1 cannot vary, so there a subject's targets are taken to go together wholly.
        """
        if np.isnan(share) or np.isnan(draws).all():
            return np.full(2, np.nan)
        if 0 < share < 1:
            inverse = float(np.nanvar(draws)) / (share * (1 - share))
            inverse = max(inverse, 1 / among[0].sum()) if len(among) == 1 else inverse
        else:
            sizes = [np.bincount(self.units, rows) for rows in among]
            inverse = max(float(own @ own / own.sum() ** 2) for own in sizes)
        z2 = self.reach**2 * inverse
        half = np.sqrt(z2 * share * (1 - share) + z2**2 / 4)
        return np.asarray(((share + z2 / 2 + np.array([-half, half])) / (1 + z2)).clip(0, 1))


def ratio(part: Array, whole: Array) -> Array:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))
