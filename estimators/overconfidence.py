"""Whether a fitted model is clearly too sure of training subjects when each is left out."""

import numpy as np

from ..data.arrays import Array, log_sum_exp
from ..data.errors import InputError, warn
from ..inference.configurations import ConfigurationPosterior
from ..inference.fit import Fit
from ..inference.label_prior import LabelModel
from ..inference.leave_one_out import FoldSums, plan_held_out
from ..inference.posterior import Posterior

# Subjects are left out while that stays a small part of a fit.
MOST_SUBJECTS = 1000
MOST_CHECKED = 1 << 12  # configurations of one subject
MOST_WORK = 2e8  # subjects x classes x features^3

SLOPES_TRIED = np.geomspace(0.02, 1, 60)
LARGEST_SLOPE = 0.7
LEAST_LOG_RATIO = 5.0  # of the likelihoods at the best slope and at 1: about 150 to 1
SMALLEST_PROBABILITY = 1e-9
REMEDY = "For probabilities to act on, use ct.AutoClassifier, or the command with no model option."


def warn_if_overconfident(fit: Fit) -> None:
    """Only with a closed form, from which a subject can be subtracted."""
    if fit.form is None or fit.posterior.label_model != LabelModel():
        return
    cohort, folds = fit.form.cohort, FoldSums(fit.form)
    left = folds.dof_left.min(0)
    if fit.form.prior.omega is None and left.min() < cohort.n_features:
        c = int(left.argmin())
        warn(
            f"This model is likely to be overconfident: class {str(cohort.classes[c])!r} has only "
            f"{cohort.class_counts[c]} targets for {cohort.n_features} features, too few even to "
            f"leave a subject out. {REMEDY}"
        )
        return
    most = min(MOST_SUBJECTS, int(MOST_WORK / (cohort.n_classes * cohort.values.shape[1] ** 3)))
    if not most:
        return
    sizes = np.bincount(cohort.subjects)
    cheap = np.flatnonzero(
        folds.sound & (sizes * np.log2(cohort.n_classes) <= np.log2(MOST_CHECKED))
    )
    if not len(cheap):
        return
    chosen = cheap[:: -(-len(cheap) // most)]
    coarse = Posterior.single(fit.posterior.level(0))
    try:
        marginals = ConfigurationPosterior(plan_held_out(coarse, folds, chosen)).marginals
    except InputError:  # a subject's Psi is singular at one of these nodes
        return
    rows = np.isin(cohort.subjects, chosen)
    # A subject counts once, however many of its targets share its mistake.
    weights = 1 / sizes[cohort.subjects[rows]]
    slope, log_ratio = calibration_slope(marginals[rows], cohort.labels[rows], weights)
    if slope < LARGEST_SLOPE and log_ratio > LEAST_LOG_RATIO:
        warn(
            f"This model is overconfident here: on {len(chosen)} training subjects, each left out "
            f"in turn, its calibration slope is {slope:.2f}, where 1 is right. {REMEDY}"
        )


def calibration_slope(probabilities: Array, labels: Array, weights: Array) -> tuple[float, float]:
    """The factor, up to 1, on the log odds that fits the labels best; and its gain over 1."""
    logs = np.log(probabilities.clip(SMALLEST_PROBABILITY)) * SLOPES_TRIED[:, None, None]
    fits = (logs[:, np.arange(len(labels)), labels] - log_sum_exp(logs)) @ weights
    return float(SLOPES_TRIED[fits.argmax()]), float(fits.max() - fits[-1])
