"""How well targets were classified: one value of each score for each resample of the subjects.

Labels and decisions are class numbers, and probabilities are (targets, classes). A score that the
labels do not define, such as the sensitivity without positives, is NaN.
"""

from typing import NamedTuple

import numpy as np

from ..data.arrays import Array, chunks
from .resampling import Resamples, ratio

SMALLEST_PROBABILITY = 1e-6  # in the log loss, which one sure mistake would make infinite

CELLS = ("true_positives", "false_negatives", "false_positives", "true_negatives")


def two_by_two(truth: Array, called: Array, resamples: Resamples) -> Array:
    """(`CELLS`, resamples), from whether each target is positive and is called so."""
    cells = np.bincount(4 * resamples.units + 2 * ~truth + ~called, None, 4 * len(resamples.counts))
    return np.asarray(cells.reshape(-1, 4).T @ resamples.counts)


def rates(truth: Array, called: Array, resamples: Resamples) -> dict[str, Array]:
    tp, fn, fp, tn = two_by_two(truth, called, resamples)
    found = {"tpr": ratio(tp, tp + fn), "fpr": ratio(fp, fp + tn)}
    found |= {"sensitivity": found["tpr"], "specificity": ratio(tn, fp + tn)}
    return found | {"ppv": ratio(tp, tp + fp), "npv": ratio(tn, tn + fn)}


def denominators(truth: Array, called: Array) -> dict[str, Array]:
    """The rows of which each of the `rates` is a share."""
    found = {"tpr": truth, "fpr": ~truth, "sensitivity": truth, "specificity": ~truth}
    return found | {"ppv": called, "npv": ~called}


def weighted_kappa(labels: Array, decisions: Array, resamples: Resamples) -> Array:
    """Cohen's, with quadratic weights."""
    y, d = labels.astype(float), decisions.astype(float)
    gap, squares, of_y, of_d = resamples.mean(np.column_stack([(y - d) ** 2, y**2 + d**2, y, d]))
    return 1 - ratio(gap, (squares - 2 * of_y * of_d).round(12))


def losses(labels: Array, probabilities: Array) -> dict[str, Array]:
    """Each target's. The Brier score adds over classes, and is halved for two."""
    n_classes = probabilities.shape[1]
    truth = labels[:, None] == np.arange(n_classes)
    return {
        "brier": ((probabilities - truth) ** 2).sum(1) / (2 if n_classes == 2 else 1),
        "log_loss": -np.log(np.maximum(probabilities[truth], SMALLEST_PROBABILITY)),
    }


def net_benefit(truth: Array, risk: Array, thresholds: Array, resamples: Resamples) -> Array:
    """(thresholds, resamples): true positives a target, less false ones at the threshold's odds."""
    count, passed = len(thresholds) + 1, np.searchsorted(thresholds, risk, "right")
    cells = np.bincount(
        (2 * resamples.units + truth) * count + passed, None, 2 * count * len(resamples.counts)
    )
    at_least = cells.reshape(-1, 2, count)[..., ::-1].cumsum(-1)[..., ::-1]
    gains = at_least[:, 1, 1:] - at_least[:, 0, 1:] * thresholds / (1 - thresholds)
    return np.asarray(gains.T @ resamples.counts / resamples.total(np.ones(len(risk))))


def threshold_for(sensitivity: float, risks: Array) -> float:
    """The highest of these positives' risks that a new positive reaches so often, on average."""
    if not len(risks):
        return np.nan
    return float(np.sort(risks)[max(int((1 - sensitivity) * (len(risks) + 1) + 1e-9) - 1, 0)])


class Ranking(NamedTuple):
    positives: Array  # rows
    negatives: Array  # rows, in rising order of their values
    below: Array  # for each positive, how many negatives are below it
    not_above: Array

    @staticmethod
    def of(truth: Array, values: Array) -> Ranking:
        order = np.argsort(values, kind="stable")
        positives, negatives = order[truth[order]], order[~truth[order]]
        below = np.searchsorted(values[negatives], values[positives], "left")
        not_above = np.searchsorted(values[negatives], values[positives], "right")
        return Ranking(positives, negatives, below, not_above)

    def auc(self, resamples: Resamples) -> Array:
        """The share of pairs of a positive and a negative that are in order; a tie counts half."""
        units, counts, _ = resamples
        of_positives, of_negatives = units[self.positives], units[self.negatives]
        in_order, pairs = np.empty((2, counts.shape[1]))
        for run in chunks(counts.shape[1], cells_each=len(units)):
            some = np.ascontiguousarray(counts[:, run])
            passed = np.zeros((len(of_negatives) + 1, some.shape[1]))
            np.cumsum(some[of_negatives], axis=0, out=passed[1:])
            weights, twice_below = some[of_positives], passed[self.below] + passed[self.not_above]
            in_order[run] = np.einsum("tr,tr->r", weights, twice_below) / 2
            pairs[run] = weights.sum(0) * passed[-1]
        return ratio(in_order, pairs)
