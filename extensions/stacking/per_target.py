"""The variants that took targets one at a time in a stack of format 2, which must still predict."""

from dataclasses import dataclass

import numpy as np

from ...data.arrays import Array, Batch, log_sum_exp
from ...inference.configurations import Configurations, Query
from ..copula.ties import Ties
from ..students import Students


@dataclass(frozen=True)
class PerTarget:
    """Each class is a mixture of Student t's, whose density is raised to a `power`."""

    students: Students
    log_shares: Array  # (classes, students)
    power: float
    rates: Array

    def can_enumerate(self, query: Query, batch: Batch) -> bool:
        return Ties.none(self.rates).can_enumerate(query, batch)

    def configurations(self, query: Query, batch: Batch) -> Configurations:
        each = self.students.log_density(query.targets.features[batch.rows.ravel()])
        by_class = [log_sum_exp((each + shares)[:, shares > -np.inf]) for shares in self.log_shares]
        logs = self.power * np.column_stack(by_class) + np.log(self.rates)
        scores = np.exp(logs - log_sum_exp(logs)[:, None]).clip(1e-12)
        scores = scores.reshape(*batch.rows.shape, -1)
        return Ties.none(self.rates).configurations(query, batch, scores, scores)
