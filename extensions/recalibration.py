"""A model carried to another site: its probabilities recalibrated, and tied anew, on labels there.

The new probabilities are softmax(slope x log probability + intercepts). For two classes that is the
logistic regression of the label on the model's log odds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..data.arrays import Array, Batch
from ..data.cohort import PartialCohort
from ..data.columns import Index
from ..inference.configurations import Component, Configurations, Query
from ..inference.label_prior import LabelPrior
from .composition import Design
from .copula.dependence import profile, score_unit, usable_kernel
from .copula.model import fit_ties
from .copula.scores import SMALLEST_PROBABILITY, Pool
from .copula.ties import Ties

PRECISION = 0.1  # of normal priors around no change, which only keep a small table's values finite


@dataclass(frozen=True)
class Recalibration:
    pool: Pool
    halves: tuple[Pool, ...]  # the same from halves of the subjects, for intervals
    ties: Ties
    score_unit: float
    n_subjects: int
    fingerprint: str

    @staticmethod
    def fit(
        cohort: PartialCohort,
        before: Array,
        halves: Sequence[Array],
        design: Design | None,
        seed: int,
    ) -> Recalibration:
        """To the model's probabilities of the cohort. `halves` are rows."""

        def pooled(rows: Array) -> Pool:
            rows, flat = rows[cohort.labels[rows] >= 0], np.ones(cohort.n_classes)
            found = Pool.fit(_logs(before[rows]), cohort.labels[rows], flat, PRECISION, PRECISION)
            return Pool(found.weights.round(4), found.intercepts.round(4))

        rows = cohort.canonical_order()
        p = (pool := pooled(rows))(_logs(before))
        x = profile(p[:, :0], p, unit := score_unit(p[:, :0], p))
        rows, kernel = rows[cohort.labels[rows] >= 0], usable_kernel(None, cohort)
        ties = fit_ties(cohort, rows, p, x, kernel, design, seed)[0]
        others = tuple(map(pooled, halves))
        return Recalibration(pool, others, ties, unit, cohort.n_subjects, cohort.fingerprint)

    def summary(self, classes: Index) -> pd.DataFrame:
        """The slope, and each class's intercept less the first's, with errors from the halves."""
        own, *others = (
            np.r_[p.weights, p.intercepts[1:] - p.intercepts[0]] for p in (self.pool, *self.halves)
        )
        names = pd.Index(
            ["slope", *(f"intercept[{name}]" for name in classes[1:])], name="parameter"
        )
        return pd.DataFrame({"estimate": own, "se": np.sqrt(((others - own) ** 2).mean(0))}, names)


@dataclass(frozen=True)
class Recalibrated:
    """A `Component` around another, which had these training `rates`."""

    component: Component
    rates: Array
    recalibration: Recalibration

    def can_enumerate(self, query: Query, batch: Batch) -> bool:
        inner = self.component.can_enumerate(self._plain(query), batch)
        return inner and self.recalibration.ties.can_enumerate(query, batch)

    def configurations(self, query: Query, batch: Batch) -> Configurations:
        before, own = self.component.configurations(self._plain(query), batch), self.recalibration
        p = own.pool(_logs(before.marginals.reshape(batch.rows.size, -1)))
        arrays = (
            a.reshape(before.marginals.shape) for a in (p, profile(p[:, :0], p, own.score_unit))
        )
        found = own.ties.configurations(query, batch, *arrays)
        return replace(found, error=np.hypot(found.error, before.error))

    def _plain(self, query: Query) -> Query:
        prior = LabelPrior.at_rates(query.prior.classes, self.rates)
        return replace(query, prior=prior, needs_list=False)


def _logs(probabilities: Array) -> Array:
    return np.asarray(np.log(probabilities.clip(SMALLEST_PROBABILITY))[None])
