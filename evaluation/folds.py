"""Which subjects are held out together, and the one loop over those folds."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from ..data.arrays import Array
from ..data.cohort import Targets
from ..data.columns import Index, Series, is_unmeasured, require_filled
from ..data.errors import InputError, held_warnings, listing, progress, warn

FEW_GROUPS = 20


class Units(NamedTuple):
    """What is held out whole, and resampled whole: subjects, or groups of them."""

    of_subject: Array
    name: str

    @staticmethod
    def of(targets: Targets, groups: Series | None) -> Units:
        if groups is None:
            return Units(np.arange(targets.n_subjects), "subject")
        require_filled(groups.to_frame(), groups, is_unmeasured(groups), "group")
        codes, of_subject = pd.factorize(groups)[0], np.empty(targets.n_subjects, int)
        of_subject[targets.subjects] = codes
        if (torn := of_subject[targets.subjects] != codes).any():
            raise InputError(
                f"Subject {listing(targets.subject_ids[np.unique(targets.subjects[torn])], 3)} "
                f"lies in more than one group of {str(groups.name)!r}. A group must hold whole "
                "subjects; if ids repeat from group to group, make them distinct."
            )
        return Units(of_subject, "group")

    @property
    def size(self) -> int:
        return int(self.of_subject.max()) + 1

    @property
    def are_few(self) -> bool:
        """Whether they are like sites, few and large, and not like patients with two scans."""
        return (
            self.name == "group" and self.size < FEW_GROUPS and len(self.of_subject) > self.size**2
        )

    @property
    def resampling(self) -> str:
        if self.are_few:
            return f"subjects within each of the {self.size} groups, and speak for these alone"
        return f"{self.name}s"


@dataclass(frozen=True)
class Folds:
    """Arrays of subject numbers."""

    units: Units
    held_out: list[Array] | None = None  # None: each subject on its own
    training: list[Array] | None = None  # None: all others, and every subject is held out once

    @staticmethod
    def read(cv: Any, units: Units, targets: Targets, X: pd.DataFrame, y: Series) -> Folds:
        """From the `cv` of `cross_validate`."""
        if units.size < 2:
            raise InputError(f"There is only one {units.name}, so none can be held out.")
        if cv is None:
            return Folds(units) if units.name == "subject" else Folds.dealt(units, units.size)
        if isinstance(cv, Integral):
            return Folds.dealt(units, int(cv))
        if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
            raise InputError(
                f"cv is None, 'auto', a number of folds or a group splitter, not {cv!r}."
            )
        unit_of_row = units.of_subject[targets.subjects]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            try:
                splits = list(
                    cv.split(X, y if y.notna().all() else pd.factorize(y)[0], unit_of_row)
                    if hasattr(cv, "split")
                    else cv
                )
            except ValueError as error:
                raise InputError(f"The splitter cannot split these rows: {error}") from None
        return Folds._from_rows(splits, units, targets)

    @staticmethod
    def dealt(units: Units, count: int) -> Folds:
        """Units are dealt to the folds in turn, in order of first appearance."""
        if not 2 <= count <= units.size:
            raise InputError(
                f"{units.size} {units.name}s make from 2 to {units.size} folds, not {count}."
            )
        fold = units.of_subject % count
        ends = np.bincount(fold).cumsum()
        return Folds(units, np.split(np.argsort(fold, kind="stable"), ends[:-1]))

    @staticmethod
    def _from_rows(splits: list[tuple[Array, Array]], units: Units, targets: Targets) -> Folds:
        unit_of_row, training, held_out = units.of_subject[targets.subjects], [], []
        for train, test in splits:
            side = np.zeros(len(unit_of_row), int)
            side[train] += 1
            side[test] += 2
            of_unit = np.empty(units.size, int)
            of_unit[unit_of_row] = side
            if (cut := (of_unit[unit_of_row] != side) | (side == 3)).any():
                raise InputError(
                    f"The splitter cuts through a {units.name} (at subject "
                    f"{listing(targets.subject_ids[targets.subjects[cut][:1]])}), which would "
                    "leak it into its own fold. Use a group splitter, such as GroupKFold."
                )
            training.append(np.flatnonzero(of_unit[units.of_subject] == 1))
            held_out.append(np.flatnonzero(of_unit[units.of_subject] == 2))
        if not held_out or not all(map(len, training + held_out)):
            raise InputError("Every split needs rows to train on, and rows to hold out.")
        n = targets.n_subjects
        all_others = all(len(a) + len(b) == n for a, b in zip(training, held_out, strict=True))
        if not (all_others and (np.bincount(np.concatenate(held_out), minlength=n) == 1).all()):
            return Folds(units, held_out, training)
        return Folds(units) if len(held_out) == n else Folds(units, held_out)

    def merged(self, most: int) -> Folds:
        """Into `most` folds at most, each with a fit of its own. A splitter's own splits stay."""
        if self.held_out is not None and (self.training is not None or len(self) <= most):
            return self
        return Folds.dealt(self.units, min(most, self.units.size))

    def thinned(self, share: float, seed: int) -> Folds:
        """Each fold trains on a random share of its subjects, which holds any smaller share."""
        training = []
        for number in range(len(self)):
            own = self[number][0]
            units = own if self.units.are_few else self.units.of_subject[own]
            shuffled = np.random.default_rng([seed, number]).permutation(np.unique(units))
            training.append(own[np.isin(units, shuffled[: max(round(share * len(shuffled)), 1)])])
        return Folds(self.units, self.held_out, training)

    def __len__(self) -> int:
        return len(self.units.of_subject if self.held_out is None else self.held_out)

    def __getitem__(self, number: int) -> tuple[Array, Array]:
        """The subjects that one fold trains on, and those that it holds out."""
        out = np.array([number]) if self.held_out is None else self.held_out[number]
        if self.training is not None:
            return self.training[number], out
        return np.delete(np.arange(len(self.units.of_subject)), out), out

    def __str__(self) -> str:
        name, size = self.units.name, self.units.size
        if self.training is not None:
            return f"{len(self)} splits of {size} {name}s"
        if len(self) == size:
            return f"one {name} at a time, in {size} folds"
        return f"{len(self)} folds of {size} {name}s"


def in_each_fold[Result](
    task: Callable[[int], Result], held_out: Sequence[Array], ids: Index, n_jobs: int | None
) -> list[Result]:
    """Run `task` on each fold's number. Errors name the fold, and warnings reach the caller.

    The tasks are joblib's, so processes or a Dask cluster take them unchanged.
    """
    if not len(held_out):
        return []
    tasks = (delayed(_run)(task, k, fold, ids) for k, fold in enumerate(held_out))
    done = list(progress(Parallel(n_jobs, return_as="generator")(tasks), "Folds", len(held_out)))
    for message in list(dict.fromkeys(message for _, said in done for message in said))[:3]:
        warn(f"In a fold: {message}")
    return [result for result, _ in done]


def _run[Result](
    task: Callable[[int], Result], number: int, fold: Array, ids: Index
) -> tuple[Result, list[str]]:
    with held_warnings(in_fold=True) as said:
        try:
            result = task(number)
        except InputError as error:
            subjects = listing(ids[fold], 3)
            raise InputError(f"In the fold that holds out {subjects}: {error}") from None
    return result, said
