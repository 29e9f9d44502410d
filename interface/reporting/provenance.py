"""The settings and versions that it takes to repeat a report."""

import inspect
import platform
import sys
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

import pandas as pd

from .blocks import Block, Facts, Text
from .inputs import ReportInputs

PACKAGES = ("cotarget", "numpy", "scipy", "pandas", "scikit-learn", "numba", "arviz-stats")
SAMPLERS = ("pymc", "pytensor", "nutpie")


def provenance(inputs: ReportInputs, command: str, source: Mapping[str, str]) -> Iterator[Block]:
    yield Text(command, "code")
    settings = {**source, "Seed": str(inputs.options["seed"])}
    if not isinstance(result := inputs.outcome, Exception):
        settings |= {
            "Models": "; ".join(result.models),
            "Baselines": ", ".join(result.baselines),
            **result.facts,
            "Positive": result.positive,
            "Alphas": ", ".join(map("{:g}".format, result.costs.alphas)),
        }
    versions = ", ".join(f"{name} {version(name)}" for name in (*PACKAGES, *SAMPLERS))
    python = f"Python {platform.python_version()} on {sys.platform}"
    yield Facts(settings | {"Versions": f"{versions}; {python}"})


def python_call(model: Any, y: object, options: Mapping[str, Any]) -> str:
    """Data are named, and never printed."""
    arguments = [_spelled(model, "model"), "X", _spelled(y, "y", data=True)]
    arguments += [
        f"{name}={_spelled(value, name, data=name in ('groups', 'cv', 'earlier_only'))}"
        for name, value in options.items()
    ]
    return "ct.report(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"


def _spelled(value: Any, name: str, *, data: bool = False) -> str:
    if data and pd.api.types.is_list_like(value):
        return name
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{k!r}: {_spelled(v, name)}" for k, v in value.items()) + "}"
    if hasattr(value, "steps"):
        return f"make_pipeline({', '.join(_spelled(step, name) for _, step in value.steps)})"
    if inspect.isfunction(value):
        return value.__name__
    if not hasattr(value, "get_params"):
        return repr(value)
    # scikit-learn's own repr abbreviates a long list of features.
    defaults = inspect.signature(type(value)).parameters
    changed = (
        f"{key}={_spelled(given, key)}"
        for key, given in value.get_params(deep=False).items()
        if repr(given) != repr(defaults[key].default)
    )
    return f"{type(value).__name__}({', '.join(changed)})"
