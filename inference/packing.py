"""What a model predicts with, as plain data and named arrays of few digits; and back."""

from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from ..data.arrays import Array
from ..models.label_models import LABEL_MODELS
from ..models.students import Students
from . import rounding
from .learned_prior import Learned
from .mixed.predictive import Mixed
from .outliers import OutlierTest
from .posterior import Posterior
from .predictive import Predictive
from .separable import Normal, Student
from .solver import Belief
from .stacking.alone import Alone
from .stacking.stack import Stack

Packed = tuple[dict[str, Any], dict[str, Array]]

# Format 2 wrote every node of a Student out, as "student".
_PREDICTIVES: dict[str, Any] = {
    "condensed": Student,
    "student": Student,
    "normal": Normal,
    "mixed": Mixed,
}


def pack(model: Alone | Belief) -> Packed:
    if isinstance(model, Alone):
        return {"power": model.power}, _of_students(model.students) | {"shares": model.log_shares}
    posterior, nodes = model.posterior, model.posterior.nodes
    tag, arrays = _of_nodes(nodes)
    settings: dict[str, Any] = {
        "kernel": nodes.kernel,
        "predictive": tag,
        "ladder": [posterior.first_wide, posterior.sampled, posterior.tolerance],
    }
    if model.learned is not None:
        settings["learned"] = [type(model.learned.model).__name__, asdict(model.learned.model)]
    arrays |= {f"kernel_{name}": value for name, value in nodes.values.items()}
    return settings, arrays | {"log_weights": nodes.log_weights[0], "rung": posterior.rung_of_node}


def unpack(settings: dict[str, Any], arrays: dict[str, Array], rates: Array) -> Alone | Belief:
    if "power" in settings:
        return Alone(_students(arrays), arrays["shares"], settings["power"])
    kernel, kind = settings["kernel"], _PREDICTIVES[settings["predictive"]]
    if settings["predictive"] == "condensed":
        arrays = arrays | rounding.expanded(arrays)
    names = [f.name for f in fields(kind) if f.name not in ("kernel", "values", "strays")]
    parts: dict[str, Any] = {name: arrays[name][None] for name in names}
    if kind is Mixed:
        parts["strays"] = _students(arrays) if np.any(parts["stray_rate"]) else None
    nodes = kind(kernel=kernel, values={n: arrays[f"kernel_{n}"] for n in kernel.free}, **parts)
    learned = None
    if "learned" in settings:
        name, values = settings["learned"]
        learned = Learned(rates, LABEL_MODELS[name](**{k: np.array(v) for k, v in values.items()}))
    return Belief(Posterior(nodes, arrays["rung"], *settings["ladder"]), learned)


def as_saved(stack: Stack) -> Stack:
    """Then a sampled subject too gets the very same answer from the saved model."""
    return replace(stack, variants=tuple(unpack(*pack(v), stack.rates) for v in stack.variants))


def pack_outliers(test: OutlierTest) -> dict[str, Array]:
    arrays = {"log_rates": test.log_rates, "sizes": test.sizes, "limit": np.array([test.limit])}
    if test.differences is not None:
        arrays |= _of_students(test.differences, "differences")
    return arrays | _of_students(test.classes)


def unpack_outliers(arrays: dict[str, Array]) -> OutlierTest:
    differences = _students(arrays, "differences") if "differences_dof" in arrays else None
    limit = float(arrays["limit"][0])
    return OutlierTest(_students(arrays), arrays["log_rates"], differences, arrays["sizes"], limit)


def _of_nodes(nodes: Predictive) -> tuple[str, dict[str, Array]]:
    if isinstance(nodes, Student):
        return "condensed", rounding.condensed(nodes)
    if isinstance(nodes, Normal):
        mean = rounding.rounded_mean(nodes.mean[0], 1 / np.linalg.norm(nodes.whitener[0], axis=-2))
        return "normal", {"mean": mean, "whitener": rounding.rounded_whitener(nodes.whitener[0])}
    assert isinstance(nodes, Mixed)
    spread = rounding.conditional_spread(nodes.sigma[0])
    arrays = {
        "mean": rounding.rounded_mean(nodes.mean[0], spread),
        "sigma": rounding.rounded_covariance(nodes.sigma[0], spread),
        "stray_rate": nodes.stray_rate[0],
    }
    for name, effect in (("subject", nodes.subject[0]), ("block", nodes.block[0])):
        own = rounding.conditional_spread(effect) if effect.any() else np.inf
        arrays[name] = rounding.rounded_covariance(effect, np.minimum(own, spread.min(1)))
    return "mixed", arrays | ({} if nodes.strays is None else _of_students(nodes.strays))


def _of_students(students: Students, prefix: str = "students") -> dict[str, Array]:
    spread = rounding.conditional_spread(students.scale)
    return {
        f"{prefix}_mean": rounding.rounded_mean(students.mean, spread),
        f"{prefix}_scale": rounding.rounded_covariance(students.scale, spread),
        f"{prefix}_dof": students.dof,
    }


def _students(arrays: dict[str, Array], prefix: str = "students") -> Students:
    return Students(*(arrays[f"{prefix}_{field.name}"] for field in fields(Students)))
