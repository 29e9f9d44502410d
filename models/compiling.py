"""How cotarget compiles its few loops that NumPy cannot express.

They are cached on disk and free of Python's lock. Sums may be reordered, but infinities are kept.
The cache does not notice changes in other files, so compiled callees stay beside their callers.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
}


def compiled(function: Function) -> Function:
    return cast(Function, numba.njit(**_OPTIONS)(function))


def inner(function: Function) -> Function:
    """For a step that allocates nothing, where counting references would outweigh the work."""
    bare = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**_OPTIONS, **bare, forceinline=True)(function))
