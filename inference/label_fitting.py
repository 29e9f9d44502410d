"""Learning a prior on configurations from the training labels."""

from dataclasses import replace

import numpy as np

from ..data.arrays import Array
from ..data.cohort import Cohort
from ..models.kernels import Independent
from ..models.label_models import LabelModel, Statistics, label_model_for
from ..models.priors import Parameters
from . import summaries
from .draws import Draws, Sampling
from .fitted import Fit
from .learned_prior import Learned
from .peak import maximise


def with_label_model(
    fit: Fit, cohort: Cohort, name: str, method: str, sampling: Sampling, rng: np.random.Generator
) -> Fit:
    """Prediction takes the posterior's peak or, after NUTS, its median."""
    kind = label_model_for(name, cohort)
    statistics = kind.statistics(cohort)
    if method == "nuts":
        from ..models.mixed_graphs import label_graph
        from .nuts import sample

        model = label_graph(cohort, kind)
        draws = sample(model, [each.name for each in model.free_RVs], sampling, rng)
        values = {name: float(np.median(drawn)) for name, drawn in draws.variables.items()}
        rows = summaries.of_draws(draws, cohort, Independent(), list(values))
    else:
        values = estimate_label_model(kind, statistics)
        draws = Draws.constant(sampling, values)
        rows = summaries.of_estimates(values, cohort, Independent())
    variables = {name: v[:, :: fit.draws.spacing] for name, v in draws.variables.items()}
    return replace(
        fit.with_rows(rows),
        draws=replace(fit.draws, variables=fit.draws.variables | variables),
        learned=Learned(cohort.class_rates, kind.of(values, statistics)),
    )


def estimate_label_model(kind: type[LabelModel], statistics: Statistics) -> dict[str, float]:
    priors = kind.priors(statistics)
    parameters = Parameters(dict.fromkeys(priors, ()), tuple(priors.values()))

    def log_posterior(points: Array) -> Array:
        models = (kind.of(parameters.values(point), statistics) for point in points)
        heights = [model.log_likelihood(statistics, np) for model in models]
        return np.asarray(heights + parameters.log_prior(points))

    best = parameters.values(maximise(log_posterior, parameters.centre))
    return {name: float(value) for name, value in best.items()}
