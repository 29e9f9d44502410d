"""Kernels as text, such as `exponential(scale=(0, 120), nugget=0)`. Nothing in it is executed."""

import ast
from typing import Any

from ..data.errors import InputError, listing
from .kernels import Kernel, kernel_named
from .priors import PRIORS


def as_kernel(kernel: Kernel | str) -> Kernel:
    """A kernel, from itself or from the text that `str` gives of it."""
    if isinstance(kernel, Kernel):
        return kernel
    if not isinstance(kernel, str):
        raise InputError(f"A kernel is a name or a value such as Compound(), not {kernel!r}.")
    try:
        match ast.parse(kernel.strip(), mode="eval").body:
            case ast.Name(name):
                return kernel_named(name)()
            case ast.Call(ast.Name(name)) as call:
                built: Kernel = _build(kernel_named(name), call)
                return built
        reason = "it is not a name, or a name with settings"
    except InputError:
        raise
    except (SyntaxError, TypeError, ValueError) as error:
        reason = str(error)
    raise InputError(
        f"Cannot read the kernel {kernel!r}: {reason}. "
        "Write it like 'compound' or 'exponential(scale=(0, 120), nugget=0)'."
    )


def _build(kind: type[Any], call: ast.Call) -> Any:
    return kind(*map(_value, call.args), **{str(k.arg): _value(k.value) for k in call.keywords})


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(ast.Name(name)):
            priors = {known.lower(): kind for known, kind in PRIORS.items()}
            if name.lower() not in priors:
                raise InputError(f"There is no prior {name!r}. The priors are {listing(PRIORS)}.")
            return _build(priors[name.lower()], node)
        case ast.Name("true" | "false" as word):
            return word == "true"
    return ast.literal_eval(node)
