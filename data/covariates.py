"""Covariates: numbers and categories, of the subject or the target, that a model conditions on."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pandas as pd

from .arrays import Array
from .columns import Series, find, fold, is_unmeasured, numbers, to_floats
from .errors import InputError, is_in_fold, listing, row_listing, warn

# What fewer subjects share, such as a level or a tree's leaf, would tell of them in a saved model.
FEWEST_SUBJECTS = 3
MOST_LEVELS = 100
MOST_GRADES = 10  # a column with more distinct numbers is a measurement, whatever else it holds


@dataclass(frozen=True)
class Covariate:
    """A number is one column, and a category is a column of 0 and 1 for each of its `levels`.

    What training could not learn from is NaN: a rare level, a new one, and a blank unless those
    were common enough to get a column of their own.
    """

    name: str
    levels: tuple[str, ...] | None = None  # None for a number
    marks_blanks: bool = False
    is_of_target: bool = False  # whether it differs within subjects
    span: tuple[float, ...] | None = None  # beyond which a number is probably a slip

    @staticmethod
    def fit(table: pd.DataFrame, name: str, subjects: Array) -> Covariate:
        cells = table[find(table, name)]
        if cells.dtype.kind in "mM":
            raise InputError(
                f"The covariate {name!r} holds dates or times. Make it a number, such as years."
            )
        blank = is_unmeasured(cells)
        if blank.all() and not is_in_fold():
            raise InputError(f"The covariate {name!r} is empty. Fill it in, or leave it out.")
        marks_blanks = len(np.unique(subjects[blank])) >= FEWEST_SUBJECTS
        is_first = ~pd.Index(subjects).duplicated()
        if len(np.unique(subjects[~is_first])) >= 10 and blank[~is_first].all() and not blank.all():
            raise InputError(
                f"The covariate {name!r} is filled in only each subject's first row. Repeat it in "
                "all the subject's rows."
            )
        distinct = keys_of(spelled(cells))[~blank].groupby(subjects[~blank]).nunique()
        # But not for a birthday between two visits.
        is_of_target = bool((distinct > 1).sum() > 1 + 0.02 * len(np.unique(subjects[~is_first])))
        if not is_category(cells):
            return Covariate(name, None, marks_blanks, is_of_target, _span(to_floats(cells)))
        levels = common_levels(cells, subjects)
        if len(levels) > MOST_LEVELS or not (levels or is_in_fold()):
            raise InputError(
                f"The covariate {name!r} is a category with {len(levels)} levels that "
                f"{FEWEST_SUBJECTS} subjects share, and needs from 1 to {MOST_LEVELS}. Group its "
                "levels, or leave it out."
            )
        return Covariate(name, levels, marks_blanks, is_of_target)

    @property
    def titles(self) -> list[str]:
        """Of its columns."""
        own = [self.name] if self.levels is None else [f"{self.name}_{v}" for v in self.levels]
        return own + [f"{self.name}_blank"] * self.marks_blanks

    def values(self, table: pd.DataFrame) -> Array:
        """(rows, columns)"""
        cells = table[find(table, self.name)]
        blank = is_unmeasured(cells)
        if self.levels is None:
            values = numbers(table, [self.name], missing=is_unmeasured)
            low, high = self.span or (-np.inf, np.inf)
            if (odd := (values[:, 0] < low) | (values[:, 0] > high)).any():
                warn(
                    f"The covariate {self.name!r} is outlying in {row_listing(table.index[odd])} "
                    f"({values[odd][0, 0]:g}), and is used as it stands. Leave a missing value "
                    "blank, and check the units.",
                    in_folds=False,
                )
        else:
            codes = self._codes(cells, blank)
            values = (codes[:, None] == np.arange(len(self.levels))).astype(float)
            values[(codes < 0) & ~(blank & self.marks_blanks)] = np.nan
        if blank.any() and not self.marks_blanks:
            warn(
                f"The covariate {self.name!r} is blank in {row_listing(table.index[blank])}, and "
                "is taken as unknown there.",
                in_folds=False,
            )
        return np.column_stack([values, blank]) if self.marks_blanks else values

    def _codes(self, cells: Series, blank: Array) -> Array:
        """Each cell's level, or -1. The user is told of any that has none."""
        assert self.levels is not None
        texts, keys = spelled(cells), keys_of(pd.Series(self.levels, dtype=object)).tolist()
        codes = np.where(blank, -1, pd.Index(keys).get_indexer(pd.Index(keys_of(texts))))
        others = texts[(codes < 0) & ~blank]
        if len(names := others.unique()):
            alike = {name: get_close_matches(fold(name), keys, 1) for name in names[:200]}
            said = [
                f"{name!r} ({row_listing(others.index[others == name], 3)}"
                + "".join(
                    f"; a misspelling of {self.levels[keys.index(k)]!r}?" for k in alike[name]
                )
                + ")"
                for name in sorted(alike, key=lambda name: not alike[name])[:6]
            ]
            more = f" and {len(names) - len(said)} more" if len(names) > len(said) else ""
            warn(
                f"The covariate {self.name!r} is taken as unknown where its level was in under "
                f"{FEWEST_SUBJECTS} training subjects: {', '.join(said)}{more}. Its levels are "
                f"{listing(self.levels, 12)}.",
                in_folds=False,
            )
        return codes


def is_category(cells: Series) -> bool:
    """Stages 1, 2, 3a and 3b are one. Ages with a stray word are not, and that word is refused."""
    if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind == "b":
        return True
    filled = cells[~is_unmeasured(cells)]
    if pd.api.types.infer_dtype(filled) == "boolean":
        return True
    values = to_floats(filled)
    is_text = np.isnan(values)
    is_measured = len(np.unique(values[~is_text])) > MOST_GRADES and is_text.mean() < 0.5
    return bool(is_text.any() and not is_measured)


def common_levels(cells: Series, subjects: Array) -> tuple[str, ...]:
    """Each in its commonest spelling, since letter case and spaces do not count."""
    filled = ~is_unmeasured(cells)
    texts = spelled(cells).to_numpy()[filled]
    rows = pd.DataFrame({"text": texts, "subject": subjects[filled]})
    by_level = rows.groupby(keys_of(rows["text"]))
    common = rows.loc[by_level["subject"].transform("nunique") >= FEWEST_SUBJECTS, "text"]
    return tuple(common.groupby(keys_of(common)).agg(lambda own: own.mode().iloc[0]))


def spelled(cells: Series) -> pd.Series[str]:
    """As text, the same whether a level was read as 2, as 2.0 or as "02"."""
    codes, found = pd.factorize(cells)
    texts = (re.sub(r"^0*(\d+?)(\.0*)?$", r"\1", " ".join(str(each).split())) for each in found)
    return pd.Series(np.array([*texts, ""], dtype=object)[codes], cells.index, dtype=object)


def keys_of(texts: pd.Series[str]) -> pd.Series[str]:
    """Equal for the spellings of one level."""
    return texts.str.casefold().replace({"true": "1", "false": "0"})


def _span(values: Array) -> tuple[float, float] | None:
    """Wide enough for a skewed laboratory value, and too coarse to be anybody's."""
    if len(values := values[np.isfinite(values)]) < 10:
        return None
    low, high = np.quantile(values, [0.1, 0.9])
    if len(np.unique(values)) <= MOST_GRADES or low == high:
        return None
    ends = low - 10 * (high - low), high + 10 * (high - low)
    if low >= 0:
        ends = 0, high * (1000 if low < high / 1000 else max(10, 10 * (high / low - 2)))
    return float(f"{ends[0]:.1g}"), float(f"{ends[1]:.1g}")
