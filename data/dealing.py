"""Folds and samples of subjects, for choices that are made inside a fit."""

import numpy as np

from .arrays import Array
from .cohort import Cohort

FEWEST_SUBJECTS = 50  # of a class, in a sample


def subject_folds(cohort: Cohort, count: int) -> list[Array]:
    """Subjects dealt into folds by their class counts, whatever their ids, order or units.

    A subject is never held out if its fold would take a class's last values of a feature.
    """
    scaled = np.nan_to_num(cohort.centred / np.nanstd(cohort.centred, 0))
    order = np.lexsort(
        (np.bincount(cohort.subjects, scaled.sum(1)).round(6), *cohort.block_sizes.T)
    )
    seen = np.zeros((cohort.block_sizes.size, cohort.n_features), dtype=int)
    np.add.at(seen, cohort.blocks, ~cohort.missing)
    seen = seen.reshape(cohort.n_subjects, -1)
    folds = []
    for first in range(min(count, cohort.n_subjects)):
        fold = order[first::count]
        taken = seen[fold].sum(0) == seen.sum(0)
        folds.append(np.sort(fold[~seen[fold][:, taken].any(1)]))
    return [fold for fold in folds if len(fold)]


def sample_of_subjects(cohort: Cohort, targets: int, seed: int) -> Cohort:
    """About so many targets, in whole subjects. However rare a class is, it keeps some."""
    if len(cohort.index) <= targets:
        return cohort
    chances, present = np.random.default_rng(seed).random(cohort.n_subjects), cohort.block_sizes > 0
    shares = np.maximum(targets / len(cohort.index), FEWEST_SUBJECTS / present.sum(0))
    return cohort.take_subjects(np.flatnonzero(chances < (present * shares).max(1)))
