"""What a model predicts with, as tagged plain data and named arrays of few digits; and back.

Every tag and name of the file is spelled out here, so that renaming code never changes the format.
"""

from collections.abc import Callable
from dataclasses import asdict, astuple
from typing import Any

import numpy as np

from ..data.arrays import Array
from ..data.errors import InputError
from ..extensions.composition import AnyComposition
from ..extensions.copula.model import Copula
from ..extensions.effects.predictive import Mixed
from ..extensions.far_targets import FarTest
from ..extensions.label_models import Clustered, Even, LearnedLabels, Neighbours
from ..extensions.lkj import LKJ
from ..extensions.missing import WithMissingValues
from ..extensions.shrinkage import Shrunk
from ..extensions.stacking.apart import Apart
from ..extensions.stacking.per_target import PerTarget
from ..extensions.stacking.stack import Stack
from ..extensions.students import Students
from ..inference.configurations import Component
from ..inference.label_prior import LabelModel
from ..inference.posterior import Posterior
from ..inference.predictive import Normal, Predictive, Student
from ..models.closed_form import Conjugate, slopes_in
from ..models.kernels import Kernel, as_kernel
from . import rounding
from .packing_copula import pack_copula, unpack_copula

type Settings = dict[str, Any]
type Arrays = dict[str, Array]

# By tag: the class, and the names of its fields after the rates.
LABEL_MODELS: dict[str, tuple[type[LearnedLabels], tuple[str, ...]]] = {
    "Clustered": (Clustered, ("clustering",)),
    "Even": (Even, ("evenness", "slopes")),
    "Neighbours": (Neighbours, ("sharing", "reach")),
    "AnyComposition": (AnyComposition, ("correlation",)),
}

# By tag: the class, and the names of its arrays after the kernel's values.
PREDICTIVES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "student": (Student, ("mean", "whitener", "weight", "dof")),  # format 2 wrote every node out
    "condensed": (Student, ("mean", "whitener", "weight", "dof")),
    "normal": (Normal, ("mean", "whitener")),
    "mixed": (Mixed, ("mean", "sigma", "subject", "block", "stray_rate")),
}

COVARIANCE_PRIORS: dict[str, type[Any]] = {"Conjugate": Conjugate, "LKJ": LKJ, "Shrunk": Shrunk}


def pack(component: Component, group: str = "prediction") -> tuple[Settings, dict[str, Arrays]]:
    """Its settings, with a tag under "component", and its groups of arrays by name."""
    match component:
        case WithMissingValues(posterior):
            settings, arrays = _of_posterior(posterior)
            return {"component": "posterior", **settings}, {group: arrays}
        case Apart(inner):
            return pack(inner, group)
        case Copula():
            settings, arrays = pack_copula(component)
            return {"component": "copula", **settings}, {group: arrays}
        case PerTarget(students, log_shares, power):
            arrays = _of_students(students) | {"shares": log_shares}
            return {"component": "per_target", "power": power}, {group: arrays}
        case Stack(variants, weights):
            parts = [pack(variant, f"variant_{k}") for k, variant in enumerate(variants)]
            settings = {"variants": [own for own, _ in parts], "weights": weights}
            groups = {name: arrays for _, own in parts for name, arrays in own.items()}
            return {"component": "stack", **settings}, groups
    raise InputError(f"A {type(component).__name__} cannot be saved.")


def unpack(
    settings: Settings, groups: Callable[[str], Arrays], rates: Array, group: str = "prediction"
) -> Component:
    """The reverse of `pack`, for a model whose classes have these training `rates`."""
    match settings["component"]:
        case "posterior":
            return WithMissingValues(_posterior(settings, groups(group), rates))
        case "per_target":
            arrays = groups(group)
            return PerTarget(_students(arrays), arrays["shares"], settings["power"], rates)
        case "copula":
            return unpack_copula(settings, groups(group), rates)
        case "stack":
            numbered = enumerate(settings["variants"])
            inner = (unpack(own, groups, rates, f"variant_{k}") for k, own in numbered)
            variants = (Apart(v) if isinstance(v, WithMissingValues) else v for v in inner)
            return Stack(tuple(variants), np.array(settings["weights"]), rates)
    raise KeyError(settings["component"])


def as_saved(component: Component, rates: Array) -> Component:
    """Then a sampled subject too gets the very same answer from the saved model."""
    settings, groups = pack(component)
    return unpack(settings, groups.__getitem__, rates)


def pack_far_test(test: FarTest) -> Arrays:
    arrays = {"log_rates": test.log_rates, "sizes": test.sizes, "limit": np.array([test.limit])}
    if test.differences is not None:
        arrays |= _of_students(test.differences, "differences")
    return arrays | _of_students(test.classes)


def unpack_far_test(arrays: Arrays) -> FarTest:
    differences = _students(arrays, "differences") if "differences_dof" in arrays else None
    limit = float(arrays["limit"][0])
    return FarTest(_students(arrays), arrays["log_rates"], differences, arrays["sizes"], limit)


def to_data(value: Any) -> Any:
    """For `json.dumps`: what stands for a value that JSON does not know."""
    if isinstance(value, Kernel):
        probe = {"probe": value.probe_values()} if value.is_own() else {}
        return {"type": "kernel", "text": str(value), **probe}
    for tag, kind in COVARIANCE_PRIORS.items():
        if type(value) is kind:
            return {"type": tag, **asdict(value)}
    if hasattr(value, "__array__") or isinstance(value, range):
        return np.asarray(value).tolist()
    if isinstance(value, set | frozenset):
        return sorted(value)
    # Code and generators are no data. Prediction needs neither, so a description is kept.
    return getattr(value, "__name__", type(value).__name__) if callable(value) else None


def from_data(data: dict[str, Any]) -> Any:
    """For `json.loads`: the reverse of `to_data`."""
    kind = data.get("type")
    if kind == "kernel":
        kernel = as_kernel(data["text"])
        if "probe" in data and not np.allclose(kernel.probe_values(), data["probe"], atol=0):
            raise InputError(
                f"The kernel {kernel} is not defined as it was when the model was saved. "
                "Restore that definition, or fit again."
            )
        return kernel
    if kind in COVARIANCE_PRIORS:
        return COVARIANCE_PRIORS[kind](**{name: v for name, v in data.items() if name != "type"})
    return data


def _of_posterior(posterior: Posterior) -> tuple[Settings, Arrays]:
    nodes, labels = posterior.nodes, posterior.label_model
    tag, arrays = _of_nodes(nodes)
    settings: Settings = {
        "kernel": nodes.kernel,
        "predictive": tag,
        "ladder": [posterior.first_wide, posterior.sampled, posterior.tolerance],
        "slopes": nodes.n_slopes,
    }
    if isinstance(labels, LearnedLabels):
        tag = {kind: tag for tag, (kind, _) in LABEL_MODELS.items()}[type(labels)]
        settings["learned"] = [
            tag,
            dict(zip(LABEL_MODELS[tag][1], astuple(labels)[1:], strict=True)),
        ]
    arrays |= {f"kernel_{name}": value for name, value in nodes.values.items()}
    return settings, arrays | {"log_weights": nodes.log_weights[0], "rung": posterior.level_of_node}


def _posterior(settings: Settings, arrays: Arrays, rates: Array) -> Posterior:
    kernel, tag = settings["kernel"], settings["predictive"]
    if tag == "condensed":
        arrays = arrays | rounding.expanded(arrays)
    kind, names = PREDICTIVES[tag]
    parts: list[Any] = [arrays[name][None] for name in names]
    if tag == "mixed":
        outliers = _students(arrays) if arrays["stray_rate"].any() else None
        parts += [outliers, slopes_in({"mu": parts[0]})]
    values = {name: arrays[f"kernel_{name}"] for name in kernel.free}
    nodes = kind(arrays["log_weights"][None], kernel, values, *parts, n_slopes=settings["slopes"])
    labels = LabelModel()
    if "learned" in settings:
        tag, given = settings["learned"]
        kind, names = LABEL_MODELS[tag]
        labels = kind(rates, *(np.array(given[name]) for name in names))
    first_wide, sampled, tolerance = settings["ladder"]
    return Posterior(nodes, arrays["rung"], first_wide, sampled, tolerance, labels)


def _of_nodes(nodes: Predictive) -> tuple[str, Arrays]:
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
        "stray_rate": nodes.outlier_rate[0],
    }
    for name, effect in (("subject", nodes.subject[0]), ("block", nodes.block[0])):
        own = rounding.conditional_spread(effect) if effect.any() else np.inf
        arrays[name] = rounding.rounded_covariance(effect, np.minimum(own, spread.min(1)))
    return "mixed", arrays | ({} if nodes.outliers is None else _of_students(nodes.outliers))


def _of_students(students: Students, prefix: str = "students") -> Arrays:
    spread = rounding.conditional_spread(students.scale)
    return {
        f"{prefix}_mean": rounding.rounded_mean(students.mean, spread),
        f"{prefix}_scale": rounding.rounded_covariance(students.scale, spread),
        f"{prefix}_dof": students.dof,
    }


def _students(arrays: Arrays, prefix: str = "students") -> Students:
    return Students(*(arrays[f"{prefix}_{name}"] for name in ("mean", "scale", "dof")))
