"""How often a probability's interval holds the probability under the true parameters."""

import numpy as np
import pandas as pd

from ...data.cohort import Targets
from ...estimators.base import Estimator
from ...estimators.conditional import AutoClassifier, CopulaClassifier
from ...estimators.joint import JointClassifier
from ...inference.configurations import ConfigurationPosterior, Query, plan
from ...inference.label_prior import LabelPrior
from ...inference.posterior import Posterior
from ...inference.predictive import Normal
from ...models.kernels import Compound
from .calibration import RATES, Truth

LEVEL = 0.9
NEW_SUBJECTS = 20
ESTIMATORS = ("nuts", "quadrature", "empirical", "stack", "copula")
DOUBTFUL = 0.05, 0.95  # estimates between these could change a decision


def interval_coverage(rng: np.random.Generator, estimator: str, subjects: int) -> pd.DataFrame:
    """Each replicate has parameters of its own. The fit has the default prior, and not theirs."""
    truth, rates = Truth.draw(Compound(), rng), np.array([*RATES.values()])
    train, new = (
        truth.table(rng.multinomial(rng.integers(1, 6, count), rates), rng)
        for count in (subjects, NEW_SUBJECTS)
    )
    model = _classifier(estimator, rng).fit(train, "label")
    joint = model.predict_joint(new)
    lower, upper = joint.interval(LEVEL, "b").to_numpy().T

    parameters = truth.values | {"mu": truth.mu, "Sigma": truth.sigma}
    known = Posterior.single(Normal.of(truth.kernel, {k: v[None] for k, v in parameters.items()}))
    query = Query(
        Targets.read(new, model.trained_.encoding), LabelPrior.at_rates(joint.classes, rates)
    )
    p = ConfigurationPosterior(plan(known, query)).marginals[:, 1]
    table = pd.DataFrame({"covered": (lower <= p) & (p <= upper), "width": upper - lower})
    in_doubt = joint.probabilities["b"].between(*DOUBTFUL).to_numpy()
    return pd.DataFrame({"all": table.mean(), "in doubt": table[in_doubt].mean()}).T


def _classifier(estimator: str, rng: np.random.Generator) -> Estimator:
    if estimator in ("stack", "copula"):
        return (AutoClassifier if estimator == "stack" else CopulaClassifier)(
            coords=(), random_state=rng
        )
    return JointClassifier(method=estimator, random_state=rng)
