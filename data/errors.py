"""How cotarget tells its user that something is wrong."""

import warnings
from collections.abc import Iterable


class InputError(ValueError):
    """A table, option or file that cannot be used. The message names the cause and the remedy."""


class CotargetWarning(UserWarning):
    """A result that stands, with something about it that its user should know."""


def warn(message: str) -> None:
    warnings.warn(message, CotargetWarning, stacklevel=2)


def listing(items: Iterable[object], most: int = 6) -> str:
    """Name a few items in a message: `'a', 'b' and 4 more`."""
    names = [repr(str(item)) for item in items]
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return ", ".join(names)
