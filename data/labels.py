"""Subject ids and class labels: text as typed, numbered for the arrays."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Array
from .columns import as_list, cell, find, fold, is_blank, is_unmeasured
from .errors import InputError, listing, row_listing, warn

Series: TypeAlias = "pd.Series[Any]"
Index: TypeAlias = "pd.Index[Any]"

# A column's name, or one value for each row of a table.
PerRow: TypeAlias = "str | Series | Array | Sequence[Any]"

MOST_CLASSES = 100


def per_row(table: pd.DataFrame, values: PerRow, what: str) -> Series:
    """One value for each row of `table`, under the table's index."""
    if isinstance(values, str):
        column: Series = table[find(table, values)]
        return column
    if np.ndim(values) != 1 or len(values) != len(table):
        raise InputError(
            f"The {what} must be one value for each of the {len(table)} rows, "
            f"not of shape {np.shape(values)}."
        )
    if not isinstance(values, pd.Series):
        return pd.Series(values, index=table.index, name=what)
    index = values.index
    if not index.equals(table.index) and index.isin(table.index).all():
        raise InputError(
            f"The {what} have the table's index in another order, so it is unclear which row "
            "each belongs to. Reorder them with .loc[table.index], or pass .to_numpy()."
        )
    return pd.Series(values.array, table.index, name=what if values.name is None else values.name)


def number_subjects(table: pd.DataFrame, column: str) -> tuple[Array, Index]:
    """Number the subjects in order of first appearance."""
    cells = table[find(table, column)]
    codes, ids, alike = _factorize(cells)
    # A failed formula, like NA, would join strangers into one subject.
    require_filled(table, cells, np.append(is_unmeasured(ids), True)[codes], "subject")
    if ids.dtype.kind == "f" and (ids.to_numpy() % 1 != 0).any():
        raise InputError(
            f"The subject ids in {column!r} were read as decimals, which makes 1.1 and 1.10 one "
            f"subject. Read them as text: read_table(path, subject={column!r})."
        )
    if alike.any():
        warn(
            "These subject ids differ only by letter case or spaces, and are taken as different "
            f"subjects: {listing(sorted(ids[alike], key=fold))}."
        )
    return codes, ids.rename(column)


def number_classes(
    table: pd.DataFrame, labels: Series, listed: Sequence[Hashable] | None
) -> tuple[Array, Index]:
    """Number the classes in sorted order; a row of a class that is not `listed` gets -1."""
    codes, found, alike = _factorize(labels)
    unusable = is_unmeasured(found) & ~found.isin(as_list(listed))
    require_filled(table, labels, np.append(unusable, True)[codes], "label")
    counts = dict(zip(found, np.bincount(codes), strict=True))

    def counted(names: Index) -> str:
        return ", ".join(f"{str(name)!r} ({counts[name]} rows)" for name in names[:8])

    classes = found
    if listed is not None:
        classes = found[list({class_number(found, name): None for name in as_list(listed)})]
        if len(dropped := found[~found.isin(classes)]):
            warn(f"Left out the rows of classes that were not listed: {counted(dropped)}.")
    elif alike.any():
        raise InputError(
            f"Some labels differ only by letter case or spaces: {counted(found[alike])}. Spell "
            "them alike or, if they are different classes, list the classes (classes=, --classes)."
        )
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"There are {len(classes)} classes, and the limit is {MOST_CLASSES}. "
            f"Is {str(labels.name)!r} the column of labels?"
        )
    if len({isinstance(name, str) for name in classes}) > 1:
        raise InputError(
            f"The labels mix text and numbers: {listing(classes)}. Make them all text."
        )
    classes = classes.sort_values()
    return classes.get_indexer(found)[codes], classes


def is_unlabelled(labels: Series, classes: "Sequence[Hashable] | Index | None") -> Array:
    """Blank, or NA and the like unless that is one of the `classes`."""
    codes, found = pd.factorize(labels)
    blank = is_blank(found) & ~found.isin(as_list(classes))
    return np.asarray(np.append(blank, True)[codes])


def require_filled(table: pd.DataFrame, cells: Series, blank: Array, what: str) -> None:
    if not blank.any():
        return
    typed = cells[blank].dropna().astype(str).str.strip()
    marker = next((f", only {text!r}" for text in typed if text), "")
    remedy = f"Fill in or remove {row_listing(table.index[blank])}."
    if marker and what == "label":
        remedy += " If it is a class, list the classes (classes=, --classes)."
    raise InputError(f"{cell(table, cells.name, blank)} has no {what}{marker}. {remedy}")


def class_number(classes: Index, name: object) -> int:
    """The position of a class, given by its label or by that label as text."""
    whole = isinstance(name, float) and name.is_integer()  # as blanks make of a column of 0 and 1
    spellings = {str(name).strip(), f"{name:.0f}" if whole else ""}
    for number, label in enumerate(classes):
        if label == name or str(label) in spellings:
            return number
    raise InputError(f"There is no class {str(name)!r}. The classes are {listing(classes, 15)}.")


def _factorize(cells: Series) -> tuple[Array, Index, Array]:
    """Codes, the distinct values, and which of those differ from another only by case or spaces."""
    codes, uniques = pd.factorize(cells)
    if isinstance(uniques, pd.CategoricalIndex):
        uniques = uniques.astype(uniques.categories.dtype)
    alike = np.zeros(len(uniques), dtype=bool)
    if uniques.dtype.kind == "O":
        folded = pc.utf8_lower(pc.utf8_trim_whitespace(pa.array(uniques.astype(str))))
        if pc.count_distinct(folded).as_py() < len(folded):
            alike = folded.to_pandas().duplicated(keep=False).to_numpy()
    return codes, uniques, alike
