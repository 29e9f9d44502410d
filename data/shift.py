"""How the columns of a new table differ from those that a model was fitted to."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from .arrays import Array
from .cohort import Targets
from .covariates import FEWEST_SUBJECTS
from .errors import warn

# A column has shifted if by so many standard deviations, and this rarely by chance in any column.
LEAST_SHIFT = 0.2
RARER_THAN = 0.005
FEWEST_TO_TELL = 10  # subjects

STEP = 0.05  # standard deviations; with more digits, a saved mean would tell of the subjects
SKEWED_FROM = 0.3  # a positive column's standard deviation, over its mean


class Moments(NamedTuple):
    """Of each feature, each column of the covariates, and each given probability."""

    in_logs: Array  # for sizes and the like, whose long tails would hide a change of scale
    mean: Array
    sd: Array
    error: Array  # of the mean, between subjects

    @staticmethod
    def of(targets: Targets, in_logs: Array) -> Moments:
        found = [
            _of_column(np.log(np.where(x > 0, x, np.nan)) if is_logged else x, targets.subjects)
            for x, is_logged in zip(_columns(targets), in_logs, strict=True)
        ]
        return Moments(in_logs, *np.reshape(found, (-1, 3)).T)

    @staticmethod
    def to_keep(targets: Targets) -> Moments:
        """Coarse, and none of a column in which only a subject or two are unlike the rest."""
        is_skewed, is_shared = np.zeros((2, len(columns := _columns(targets))), bool)
        for k, x in enumerate(columns):
            subjects, x = targets.subjects[~np.isnan(x)], x[~np.isnan(x)]
            if len(x):
                is_skewed[k] = x.min() > 0 and x.std() > SKEWED_FROM * x.mean()
                unlike = np.bincount(subjects[x != np.median(x)])
                is_shared[k] = np.count_nonzero(unlike) >= FEWEST_SUBJECTS
        in_logs, mean, sd, error = Moments.of(targets, is_skewed & ~_are_logged(targets))
        sd, error = (np.where(is_shared, _two_digits(each), np.nan) for each in (sd, error))
        step = sd * max(STEP, 2 / len(targets.index))
        return Moments(in_logs, np.round(mean / step) * step, sd, error)

    def shifts(self, new: Targets, n_subjects: int) -> pd.DataFrame:
        """From these, of so many subjects, to the new targets; the largest first."""
        own, encoding = Moments.of(new, self.in_logs), new.encoding
        # A few subjects can agree by chance, so they are taken to vary at least as in training.
        least = self.error * np.sqrt(n_subjects / new.n_subjects)
        error = np.hypot(self.error, np.maximum(own.error, least)) / self.sd
        shift, chance = (own.mean - self.mean) / self.sd, RARER_THAN / max(len(error), 1)
        is_geometric, means = _are_logged(new) | (self.in_logs > 0), np.array([self.mean, own.mean])
        np.exp(means, out=means, where=is_geometric)
        names = [*encoding.features, *(title for c in encoding.covariates for title in c.titles)]
        table = pd.DataFrame(
            {
                "mean": np.where(is_geometric, "geometric", "arithmetic"),
                "training": means[0],
                "here": means[1],
                "shift": shift,
                "lower": shift + ndtri(0.025) * error,
                "upper": shift + ndtri(0.975) * error,
                "shifted": abs(shift) >= np.maximum(LEAST_SHIFT, -ndtri(chance / 2) * error),
            },
            pd.Index(names + [name for _, name in encoding.probabilities], name="column"),
        )
        table["shifted"] &= new.n_subjects >= FEWEST_TO_TELL
        return table.sort_values("shift", key=np.abs, ascending=False, kind="stable")

    def tell_shifts(self, new: Targets, n_subjects: int) -> None:
        if new.n_subjects < FEWEST_TO_TELL:
            return
        if len(table := (shifts := self.shifts(new, n_subjects))[shifts["shifted"]]):
            said = [
                f"{name!r} (typically {row['here']:.3g}, against {row['training']:.3g})"
                for name, row in table.head(4).iterrows()
            ]
            more = f" and {len(table) - len(said)} more" if len(table) > len(said) else ""
            warn(
                f"This table differs from the training table in {', '.join(said)}{more}. With "
                "other units, scanners or patients the probabilities may not hold. Given labels, "
                "score the model here, and recalibrate it.",
                in_folds=False,
            )


def _columns(targets: Targets) -> list[Array]:
    return [*targets.features.T, *targets.covariates.T, *targets.probabilities.T]


def _are_logged(targets: Targets) -> Array:
    logged = [name in targets.encoding.log for name in targets.encoding.features]
    return np.array(logged + [False] * (len(_columns(targets)) - len(logged)), bool)


def _of_column(values: Array, subjects: Array) -> tuple[float, float, float]:
    if (missing := np.isnan(values)).any():
        values, subjects = values[~missing], subjects[~missing]
    if (n := len(values)) < 2:
        return np.nan, np.nan, np.nan
    centred = values - (mean := values.mean())
    totals = np.bincount(subjects, centred)
    return mean, float(np.linalg.norm(centred) / np.sqrt(n - 1)), float(np.linalg.norm(totals) / n)


def _two_digits(values: Array) -> Array:
    return np.array([float(f"{value:.2g}") for value in values])
