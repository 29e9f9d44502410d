"""A table's columns by name, and their cells as checked values: numbers, subject ids and labels."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Array
from .errors import InputError, listing, quoted, row_listing, warn
from .frames import as_pandas

type Names = str | Sequence[str] | None
type Cells = pd.Series[Any] | pd.Index[Any]

LARGEST_VALUE = 1e100  # squares of larger numbers overflow
CONSTANT_BELOW = 1e-14  # a standard deviation over a mean

# What R, pandas, SAS and databases write for a missing value, in any column. The
# case counts, and "None" is not among them: "Na" and "none" can be classes.
NOT_AVAILABLE = ("NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NULL", ".")
_BLANK = "|".join(map(re.escape, ("", *NOT_AVAILABLE)))
SPREADSHEET_ERROR = r"#[A-Z][A-Z/0_]*[!?]|#N/A|#GETTING_DATA"

type Series = pd.Series[Any]
type Index = pd.Index[Any]

# A column's name, or one value for each row of a table.
type PerRow = str | Series | Array | Sequence[Any]

MOST_CLASSES = 100


def find(table: pd.DataFrame, name: Hashable) -> Any:
    """The table's own name for a column, whatever its letter case or surrounding spaces."""
    if table.columns.is_unique and name in table.columns:
        return name
    matches = [column for column in table.columns if str(column) == str(name)]
    matches = matches or [column for column in table.columns if fold(column) == fold(name)]
    if not matches:
        raise InputError(
            f"There is no column {str(name)!r}. The columns are {listing(table.columns, 15)}."
        )
    if len(matches) > 1:
        raise InputError(f"Several columns could be {str(name)!r}: {listing(matches)}. Rename one.")
    return matches[0]


def fold(name: object) -> str:
    return str(name).strip().casefold()


def fits_pattern(name: object, pattern: object) -> bool:
    """With * and ? as wildcards. Square brackets are text, as in `Volume [mm3]`."""
    return fnmatchcase(fold(name), fold(pattern).replace("[", "[[]"))


def select(available: Sequence[str], patterns: Names, purpose: str) -> tuple[str, ...]:
    """The columns that names or globs such as `glcm_*` pick, in the order asked for."""
    chosen: list[str] = []
    for pattern in map(str, as_list(patterns)):
        matches = (
            [name for name in available if name == pattern]
            or [name for name in available if fold(name) == fold(pattern)]
            or [name for name in available if fits_pattern(name, pattern)]
        )
        if not matches:
            raise InputError(
                f"{pattern!r}, given as {purpose}, matches none of {listing(available, 15)}."
                + " Only * and ? are wildcards; square brackets are text." * ("[" in pattern)
            )
        chosen += matches
    return tuple(dict.fromkeys(chosen))


def as_list(names: Iterable[Any] | None) -> list[Any]:
    if isinstance(names, bool):
        raise InputError(f"Expected names of columns, or '*' for all of them, not {names}.")
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def numbers(
    table: pd.DataFrame,
    names: Sequence[str],
    *,
    missing: Callable[[Series], Array] | None = None,
) -> Array:
    """The named columns as finite floats (rows, columns); NaN in cells that may be `missing`."""
    values = np.empty((len(table), len(names)), order="F")
    if not names:
        return values
    cells = table[[find(table, name) for name in names]]
    is_numeric = np.array([dtype.kind in "fiub" for dtype in cells.dtypes])
    if is_numeric.all():  # in one piece, as a radiomics table has thousands of columns
        values[:] = cells.to_numpy(dtype=float, na_value=np.nan)
    else:
        values.T[:] = [to_floats(column) for _, column in cells.items()]
    unusable = ~(np.abs(values) <= LARGEST_VALUE)
    if missing is not None:
        unusable &= ~(is_numeric & np.isnan(values))
    for j in np.flatnonzero(unusable.any(0)).tolist():
        column, bad = cells[cells.columns[j]], unusable[:, j]
        if missing is not None:
            bad[bad] = ~missing(column[bad])
        if bad.any():
            first = column.iloc[[int(bad.argmax())]]
            holds = "is blank" if is_blank(first)[0] else f"holds {quoted(first.iloc[0])}"
            raise InputError(
                f"{cell(table, names[j], bad)} {holds}, where a finite number is needed. "
                f"Correct it, {'leave it blank, ' * bool(missing)}remove the row, or leave the "
                "column out."
            )
    return values


def is_blank(cells: Cells) -> Array:
    return _is_empty_or(cells, _BLANK)


def is_unmeasured(cells: Cells) -> Array:
    """Blank, or a spreadsheet's error such as #DIV/0!."""
    return _is_empty_or(cells, f"{_BLANK}|{SPREADSHEET_ERROR}")


def _is_empty_or(cells: Cells, pattern: str) -> Array:
    empty = np.array(cells.isna())
    if cells.dtype.kind != "O":
        return empty
    found = pc.match_substring_regex(
        pa.array(cells.astype(str), pa.large_string()), rf"^[\s\pZ]*({pattern})[\s\pZ]*$"
    )
    return np.asarray(empty | np.asarray(found.fill_null(True)))


def cell(table: pd.DataFrame, name: Hashable, wrong: Array) -> str:
    """Name the first cell that is wrong, and count the others."""
    others = int(wrong.sum()) - 1
    more = f" (and {others} more)" if others else ""
    return f"Column {str(name)!r}, row {table.index[int(wrong.argmax())]}{more},"


def to_floats(cells: Series) -> Array:
    if cells.dtype.kind in "mM":
        return np.full(len(cells), np.nan)
    if cells.dtype.kind not in "fiub":
        cells = pd.to_numeric(cells.astype(object), errors="coerce")
    return cells.to_numpy(dtype=float, na_value=np.nan)


def per_row(table: pd.DataFrame, values: PerRow, what: str) -> Series:
    """One value for each row of `table`, under the table's index."""
    if isinstance(values, str):
        column: Series = table[find(table, values)]
        return column
    values = as_pandas(values, table)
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
    """Number the classes in their order, or else sorted. One that is not `listed` gets -1."""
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
    order = labels.cat.categories if is_ordered(labels) else classes.sort_values()
    classes = classes[np.argsort(order.get_indexer(classes))]
    return classes.get_indexer(found)[codes], classes


def is_unlabelled(labels: Series, classes: Sequence[Hashable] | Index | None) -> Array:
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
    if blank.all() and len(blank) > 1:
        remedy = f"No row has one. Fill it in, or name the column that holds the {what}s."
    if marker and what == "label":
        remedy += " If it is a class, list the classes (classes=, --classes)."
    if what == "label" and not blank.all() and is_blank(cells[blank]).all():
        remedy += " Only fitting, cross-validating and scoring take blank labels."
    raise InputError(f"{cell(table, cells.name, blank)} has no {what}{marker}. {remedy}")


def class_number(classes: Index, name: object) -> int:
    """The position of a class, given by its label or by that label as text."""
    whole = isinstance(name, float) and name.is_integer()  # as blanks make of a column of 0 and 1
    spellings = {str(name).strip(), f"{name:.0f}" if whole else ""}
    if fold(name) in ("true", "false"):  # TRUE in a sheet is True in Parquet
        alike = [str(label) for label in classes if fold(label) == fold(name)]
        spellings.update(alike if len(alike) == 1 else ())
    for number, label in enumerate(classes):
        if label == name or str(label) in spellings:
            return number
    # pandas writes 1 as 1.0 in a column that has blanks.
    wholes = [str(label).removesuffix(".0") for label in classes]
    if (text := str(name).strip().removesuffix(".0")) in wholes:
        return wholes.index(text)
    raise InputError(f"There is no class {str(name)!r}. The classes are {listing(classes, 15)}.")


def positive_classes(classes: Index, positive: object, needed_by: str = "This") -> Array:
    """(classes,): whether each is to be detected. Several come as a list, or between commas."""
    if isinstance(positive, str) and "," in positive and positive not in classes:
        positive = positive.split(",")
    names: Any = positive if pd.api.types.is_list_like(positive) else [positive]
    if positive is None or not len(names):
        raise InputError(
            f"{needed_by} needs the positive class, one of {listing(classes)} "
            "(positive=, --positive)."
        )
    is_positive = np.isin(range(len(classes)), [class_number(classes, name) for name in names])
    if is_positive.all() and len(classes) > 1:
        raise InputError(f"Not all of {listing(classes, 15)} can be positive. Leave one out.")
    return is_positive


def either(classes: Index) -> str:
    """`mild`, or `mild, moderate or severe`."""
    *others, last = map(str, classes)
    return f"{', '.join(others)} or {last}" if others else last


def is_ordered(labels: Series) -> bool:
    return isinstance(labels.dtype, pd.CategoricalDtype) and bool(labels.dtype.ordered)


def as_ordered(labels: Series, classes: Sequence[Hashable] | None) -> Series:
    """As an ordered category: in the order of the listed `classes`, or else in their own."""
    found = pd.Index(labels.dropna().astype(object).unique()).infer_objects()
    if classes is not None:
        order = found[list({class_number(found, name): None for name in as_list(classes)})]
    elif is_ordered(labels):
        return labels
    else:
        order = found[~is_blank(found)]
        if np.isnan(values := to_floats(order.to_series())).any():
            raise InputError(
                f"Say how {listing(order, 15)} are ordered: list the classes from the mildest to "
                "the worst (classes=, --classes)."
            )
        order = order[np.argsort(values)]
    kind = pd.CategoricalDtype([*order, *found[~found.isin(order)]], ordered=True)
    return labels.astype(object).astype(kind)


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
