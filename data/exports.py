"""Columns that the field's own programs export beside their measurements."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .columns import Series, fold, to_floats


class Exported(NamedTuple):
    what: str
    pattern: str  # of the folded name, in which R may have put points for spaces
    codes: tuple[int, ...] = ()  # if given, a column with any other number is a measurement
    is_coordinate: bool = False


EXPORTED = (
    # Tables of several images have a prefix for each. Up to version 2.0 it was general_info.
    Exported(
        "pyradiomics' diagnostics", r"(diagnostics|general_info|.*_diagnostics_(image|mask))[_.-].*"
    ),
    Exported("REDCap's own fields", r"redcap_.*"),
    Exported("REDCap's status of a form", r".+_complete", codes=(0, 1, 2)),
    # Casefolding makes the micro sign a Greek mu.
    Exported("QuPath's coordinates", r"centroid[ ._][xy][ ._][\u03bcu]m", is_coordinate=True),
    Exported("QuPath's coordinates", r"centroid[ ._][xy][ ._]px", is_coordinate=True),
)


def exported_as(name: object, cells: Series) -> str | None:
    """What a column is, if it is no feature unless the user names it."""
    for each in EXPORTED:
        if re.fullmatch(each.pattern, fold(name)) and (
            not each.codes or np.isin(np.nan_to_num(to_floats(cells)), each.codes).all()
        ):
            return each.what
    return None


def exported_axes(names: Sequence[str]) -> list[str]:
    """The coordinates among the names, all in one unit."""
    for each in EXPORTED:
        if each.is_coordinate and (
            axes := [name for name in names if re.fullmatch(each.pattern, fold(name))]
        ):
            return sorted(axes, key=fold)
    return []
