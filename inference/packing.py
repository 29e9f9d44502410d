"""What a model predicts with, as plain data and named arrays; and back."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np

from ..data.arrays import Array
from ..models.label_models import LABEL_MODELS
from ..models.students import Students
from .learned_prior import Learned
from .mixed.predictive import Mixed
from .posterior import Posterior
from .separable import Normal, Student
from .solver import Belief
from .stacking.alone import Alone

Packed = tuple[dict[str, Any], dict[str, Array]]

_PREDICTIVES: dict[str, Any] = {"student": Student, "normal": Normal, "mixed": Mixed}


def pack(model: Alone | Belief) -> Packed:
    if isinstance(model, Alone):
        return {"power": model.power}, _of_students(model.students) | {"shares": model.log_shares}
    posterior, nodes = model.posterior, model.posterior.nodes
    settings: dict[str, Any] = {
        "kernel": nodes.kernel,
        "predictive": type(nodes).__name__.lower(),
        "ladder": [posterior.first_wide, posterior.sampled, posterior.tolerance],
    }
    if model.learned is not None:
        settings["learned"] = [type(model.learned.model).__name__, asdict(model.learned.model)]
    arrays = {name: getattr(nodes, name)[0] for name in _array_fields(type(nodes))}
    arrays |= {f"kernel_{name}": value for name, value in nodes.values.items()}
    if isinstance(nodes, Mixed) and nodes.strays is not None:
        arrays |= _of_students(nodes.strays)
    return settings, arrays | {"rung": posterior.rung_of_node}


def unpack(settings: dict[str, Any], arrays: dict[str, Array], rates: Array) -> Alone | Belief:
    if "power" in settings:
        return Alone(_students(arrays), arrays["shares"], settings["power"])
    kernel, kind = settings["kernel"], _PREDICTIVES[settings["predictive"]]
    parts: dict[str, Any] = {name: arrays[name][None] for name in _array_fields(kind)}
    if kind is Mixed:
        parts["strays"] = _students(arrays) if np.any(parts["stray_rate"]) else None
    nodes = kind(kernel=kernel, values={n: arrays[f"kernel_{n}"] for n in kernel.free}, **parts)
    learned = None
    if "learned" in settings:
        name, values = settings["learned"]
        learned = Learned(rates, LABEL_MODELS[name](**{k: np.array(v) for k, v in values.items()}))
    return Belief(Posterior(nodes, arrays["rung"], *settings["ladder"]), learned)


def _of_students(students: Students) -> dict[str, Array]:
    return {f"students_{name}": value for name, value in vars(students).items()}


def _students(arrays: dict[str, Array]) -> Students:
    return Students(*(arrays[f"students_{field.name}"] for field in fields(Students)))


def _array_fields(kind: Any) -> list[str]:
    return [f.name for f in fields(kind) if f.name not in ("kernel", "values", "strays")]
