"""Each subject's log likelihood at draws of the parameters, with any effects integrated out."""

import numpy as np

from ..data.arrays import Array, log_sum_exp
from ..data.cohort import Cohort
from ..models.sums import log_likelihood_by_subject
from .fitted import Fit
from .label_prior import LabelPrior
from .labelings import all_configurations
from .mixed.predictive import Mixed

# Which targets are strays is summed over up to this many ways, and beyond that sampled.
MOST_PATTERNS = 256


def log_likelihoods(cohort: Cohort, fit: Fit, draws: dict[str, Array]) -> Array:
    """(draws, subjects)"""
    kernel = fit.posterior.nodes.kernel
    if fit.is_separable(cohort):
        values = {name: draws[name] for name in kernel.free}
        return log_likelihood_by_subject(cohort, kernel, values, draws["mu"], draws["Sigma"])
    nodes = Mixed.at(kernel, draws, getattr(fit.posterior.nodes, "strays", None))
    result, rng = np.empty((nodes.n_nodes, cohort.n_subjects)), np.random.default_rng(0)
    for batch in cohort.by_size:
        for subject, rows in zip(*batch, strict=True):
            result[:, subject] = _of_subject(nodes, cohort, rows, rng)
    return result


def _of_subject(nodes: Mixed, cohort: Cohort, rows: Array, rng: np.random.Generator) -> Array:
    untied = LabelPrior(cohort.classes, np.zeros((1, cohort.n_classes))).ties(
        cohort.positions[rows]
    )
    updates, labels = nodes.updates(cohort, rows, untied), cohort.labels[rows].astype(np.int8)
    doubts = updates.doubts
    if 0 < len(doubts) <= np.log2(MOST_PATTERNS):
        patterns = all_configurations(len(doubts), 2).astype(bool)
        log_weights = np.log(np.where(patterns, doubts, 1 - doubts)).sum(1)
    else:
        patterns = rng.random((MOST_PATTERNS if len(doubts) else 1, len(doubts))) < doubts
        log_weights = np.full(len(patterns), -np.log(len(patterns)))
    which = np.arange(nodes.n_nodes).repeat(len(patterns))
    particles = np.tile(labels, (len(which), 1)), np.tile(patterns, (nodes.n_nodes, 1)).copy()
    densities = updates.sweep(*particles, which, np.arange(0), updates.hint, 1.0, rng)
    hints = updates.hint[np.arange(len(rows)), labels].sum()
    return np.asarray(log_sum_exp(densities.reshape(nodes.n_nodes, -1) + log_weights) + hints)
