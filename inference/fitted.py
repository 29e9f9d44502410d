"""What any method of fitting returns."""

from dataclasses import dataclass, replace

import pandas as pd

from ..data.cohort import Cohort
from ..models.closed_form import ClosedForm, Conjugate
from .draws import Draws
from .learned_prior import Learned
from .posterior import Posterior
from .separable import Separable
from .solver import Belief


@dataclass(frozen=True)
class Fit:
    posterior: Posterior
    draws: Draws  # with a closed form, mu and Sigma are drawn only when they are asked for
    summary: pd.DataFrame
    form: ClosedForm | None
    learned: Learned | None = None

    @property
    def belief(self) -> Belief:
        return Belief(self.posterior, self.learned)

    def is_separable(self, cohort: Cohort) -> bool:
        """Whether the cohort's likelihood is the paper's."""
        return cohort.is_complete and isinstance(self.posterior.nodes, Separable)

    def with_rows(self, rows: pd.DataFrame) -> "Fit":
        return replace(self, summary=pd.concat([self.summary, rows]) if len(self.summary) else rows)

    def with_strength(self, shrunk: Conjugate) -> "Fit":
        m = self.posterior.nodes.mean.shape[-1]
        index = pd.Index(["shrinkage"], name="parameter")
        return self.with_rows(pd.DataFrame({"mean": shrunk.delta_for(m) - m + 1}, index))
