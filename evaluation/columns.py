"""Columns that no model reads, and that a study does: subgroups, and readers to compare with."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.columns import (
    Index,
    Names,
    Series,
    as_list,
    cell,
    class_number,
    find,
    is_unmeasured,
    numbers,
    per_row,
    to_floats,
)
from ..data.covariates import MOST_GRADES, is_category, keys_of, spelled
from ..data.errors import InputError, row_listing
from .predicted import Costs, any_of_independent
from .scoreboard import Answers

MOST_SUBGROUPS = 30
BLANK = "(blank)"


def read_subgroups(table: pd.DataFrame, names: Names, groups: Series | None) -> pd.DataFrame:
    """A categorical column for each name, and for any `groups`. A measurement is cut in thirds."""
    columns = {} if groups is None else {str(groups.name): _levels(groups)}
    for cells in (per_row(table, str(name), "subgroups") for name in as_list(names)):
        if is_category(cells) or cells.nunique() <= MOST_GRADES:
            columns[str(cells.name)] = levels = _levels(cells)
        else:
            columns[str(cells.name)] = levels = _thirds(cells)
        if len(levels.categories) > MOST_SUBGROUPS:
            raise InputError(
                f"Column {str(cells.name)!r} makes {len(levels.categories)} subgroups, and the "
                f"limit is {MOST_SUBGROUPS}. Group its levels."
            )
    return pd.DataFrame(columns, range(len(table)))


def _levels(cells: Series) -> pd.Categorical[str]:
    """Letter case and spaces do not count, as for a covariate."""
    texts = spelled(cells).mask(is_unmeasured(cells), BLANK).reset_index(drop=True)
    texts = texts.groupby(keys_of(texts)).transform("first")
    names = pd.Series(texts.unique(), dtype=object)
    return pd.Categorical(
        texts,
        names.iloc[np.lexsort((names.to_numpy(), to_floats(names), names.to_numpy() == BLANK))],
    )


def _thirds(cells: Series) -> pd.Categorical[str]:
    values = numbers(cells.to_frame(), [str(cells.name)], missing=is_unmeasured)[:, 0]
    cuts = np.unique(np.nanquantile(values, [1 / 3, 2 / 3], method="lower"))
    names = [f"up to {cuts[0]:g}", *[f"over {cuts[0]:g}, up to {cut:g}" for cut in cuts[1:]]]
    codes = np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values))
    return pd.Categorical.from_codes(codes, pd.Index([*names, f"over {cuts[-1]:g}", BLANK]))


@dataclass(frozen=True, eq=False)
class Reading:
    """A reader's or another classifier's column: probabilities, ratings or calls."""

    column: str
    values: Array  # higher for the more suspicious
    is_probability: bool
    cut: float | None = None  # from which a rating is a positive call

    @staticmethod
    def of(table: pd.DataFrame, text: str, classes: Index, costs: Costs, scored: Array) -> Reading:
        """From a column's name, perhaps with a cut, as in `pirads>=4`."""
        if costs.is_positive is None:
            raise InputError(
                f"Comparing with {text!r} needs the positive class (positive=, --positive)."
            )
        name, cut = split_cut(table, text)
        cells, values = table[name][scored], np.zeros(len(table))
        if (blank := is_unmeasured(cells)).any():
            raise InputError(
                f"Column {name!r} is blank in {row_listing(cells.index[blank])}. A paired "
                "comparison needs every labelled target: fill those in, or remove them."
            )
        is_positive, codes = costs.is_positive, to_floats(classes.to_series())
        given, lowest = to_floats(cells), float(codes[is_positive].min())
        are_codes = cut is None and np.isin(given, codes).all()
        if are_codes and len(classes) > 2 and lowest != 1 and np.isin(given, (0, 1)).all():
            raise InputError(
                f"Column {name!r} has only 0 and 1, which could be calls or classes. Write "
                f"'{name}>=1' if 1 is a positive call, or '{name}>={lowest:g}' for classes."
            )
        if are_codes and lowest > codes[~is_positive].max():  # grades, which are ratings too
            values[scored], cut = given, lowest
        elif are_codes or (cut is None and np.isnan(given).all()):
            values[scored], cut = is_positive[_class_numbers(cells, classes)], 1.0
        else:
            values[scored] = numbers(cells.to_frame(), [name])[:, 0]
            cut = 1.0 if cut is None and np.isin(values, (0, 1)).all() else cut
        return Reading(
            name, values, cut is None and bool(((values >= 0) & (values <= 1)).all()), cut
        )

    def only(self, rows: Array) -> Reading:
        return replace(self, values=self.values[rows])

    def risk(self, is_positive: Array) -> Array:
        return self.values

    def answers(self, costs: Costs, thresholds: Array | None) -> Answers:
        is_positive, values = costs.is_positive, self.values
        assert is_positive is not None
        called: dict[str, Array] = {}
        if self.cut is not None:
            called = dict.fromkeys([*costs.rules, costs.rule], values >= self.cut)
        elif self.is_probability:
            called = {rule: values > 1 - (alpha or 0.5) for rule, alpha in costs.rules.items()}
        if self.cut is None and thresholds is not None:
            called[costs.rule] = values >= thresholds
        risk = values if self.is_probability else None
        if len(is_positive) > 2:  # then it says nothing of which class
            return Answers(None, {}, called, risk, values)
        decided = {rule: (each == is_positive[1]).astype(int) for rule, each in called.items()}
        p = None if risk is None else np.where(is_positive, risk[:, None], 1 - risk[:, None])
        return Answers(p, decided, called, risk, values)

    def of_subjects(self, is_positive: Array, subjects: Array, rows: Array) -> Reading:
        """A subject has its highest rating."""
        if self.is_probability:
            return replace(self, values=any_of_independent(self.values, subjects)[rows])
        highest = pd.Series(self.values).groupby(subjects).transform("max")
        return replace(self, values=highest.to_numpy()[rows])


def split_cut(table: pd.DataFrame, text: str) -> tuple[str, float | None]:
    if text not in table.columns and (found := re.fullmatch(r"(.+?) *>= *(-?\d*\.?\d+)", text)):
        return find(table, found[1]), float(found[2])
    return find(table, text), None


def _class_numbers(cells: Series, classes: Index) -> Sequence[int]:
    try:
        known = {name: class_number(classes, name) for name in cells.unique()}
    except InputError as error:
        where = cell(cells.to_frame(), cells.name, ~cells.isin(classes).to_numpy())
        raise InputError(f"{where} is neither a number nor a class. {error}") from None
    return cells.map(known).tolist()
