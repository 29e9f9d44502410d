"""What cotarget tells its user while it works: errors, warnings and progress."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class InputError(ValueError):
    """A table, option or file that cannot be used. The message names the cause and the remedy."""


class WriteError(InputError):
    """A result that is sound, but could not be written where it was asked for."""


class CotargetWarning(UserWarning):
    """A result that stands, with something about it that its user should know."""


class _Held(NamedTuple):
    messages: list[str]
    in_fold: bool


# Not `warnings.catch_warnings`, which acts on all threads, and among them can fail to undo itself.
_held: ContextVar[_Held | None] = ContextVar("held_warnings", default=None)


def warn(message: str, *, in_folds: bool = True) -> None:
    """Without `in_folds`, a fold keeps quiet: the whole table, or the scores, say the same."""
    held = _held.get()
    if held is None:
        warnings.warn(message, CotargetWarning, stacklevel=2)
    elif (in_folds or not held.in_fold) and message not in held.messages:
        held.messages.append(message)


@contextmanager
def held_warnings(*, in_fold: bool = False) -> Iterator[list[str]]:
    """Collects this thread's warnings, each once, in place of showing them."""
    held = _Held([], in_fold)
    token = _held.set(held)
    try:
        yield held.messages
    finally:
        _held.reset(token)


def is_in_fold() -> bool:
    return (held := _held.get()) is not None and held.in_fold


def quoted(item: object, most: int = 120) -> str:
    """A name or a cell in a message. A cell may hold a whole report."""
    text = str(item)
    return repr(text if len(text) <= most else f"{text[:most]}...")


def listing(items: Iterable[object], most: int = 6) -> str:
    """Name a few items in a message: `'a', 'b' and 4 more`."""
    names = [quoted(item) for item in items]
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return ", ".join(names)


def row_listing(rows: Iterable[object], most: int = 8) -> str:
    """`row 5`, or `rows 5, 16 and 4 more`."""
    names = list(map(str, rows))
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return f"row{'s' * (len(names) > 1)} {', '.join(names[:most])}{more}"


def has_terminal() -> bool:
    """To show progress on. Under pythonw there is no standard error at all."""
    return sys.stderr is not None and sys.stderr.isatty()


def progress[Item](items: Iterable[Item], doing: str, total: int | None = None) -> Iterable[Item]:
    """A bar on a terminal, and silence in a pipe."""
    if not has_terminal():
        return items
    from tqdm import tqdm

    return tqdm(items, desc=doing, total=total, delay=1.0, leave=False)
