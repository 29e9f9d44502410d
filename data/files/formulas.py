"""Keep a spreadsheet from running text in a CSV file, by an apostrophe that reading removes."""

import re
from typing import Any

import pandas as pd
import pyarrow.compute as pc

from .cells import Cells, text_cells

# Text that already has the apostrophe gets another, so that the two directions are inverses.
_FORMULA_START = re.compile(r"'*\s*[=@+-]")
_HARMLESS = re.compile(r"'*\s*(?:[+/ -]+|[+-](?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?)")


def _is_formula(text: str) -> bool:
    return bool(_FORMULA_START.match(text)) and not _HARMLESS.fullmatch(text)


def protect(text: str) -> str:
    return f"'{text}" if _is_formula(text) else text


def protect_cells(cells: pd.Series[Any]) -> pd.Series[Any]:
    suspect = cells.str.contains("[=@+-]") & ~cells.str.fullmatch(_HARMLESS.pattern)
    return cells.mask(suspect, cells.where(suspect).map(protect, na_action="ignore"))


def unprotect(text: str) -> str:
    return text[1:] if text.startswith("'") and _is_formula(text) else text


def unprotect_cells(cells: Cells) -> Cells:
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return text_cells(unprotect(text or "") for text in cells.to_pylist())
