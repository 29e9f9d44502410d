"""An estimator's parameters as plain data, and back."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ..data.errors import InputError
from ..models.closed_form import Conjugate
from ..models.kernels import Kernel, as_kernel
from ..models.lkj import LKJ
from ..models.shrinkage import Shrunk

_PRIORS: dict[str, type[Any]] = {"Conjugate": Conjugate, "LKJ": LKJ, "Shrunk": Shrunk}


def to_data(value: Any) -> Any:
    """For `json.dumps`: what stands for a value that JSON does not know."""
    if isinstance(value, Kernel):
        probe = {"probe": value.probe_values()} if value.is_own() else {}
        return {"type": "kernel", "text": str(value), **probe}
    if isinstance(value, Conjugate | LKJ | Shrunk) and type(value).__name__ in _PRIORS:
        return {"type": type(value).__name__, **asdict(value)}
    if hasattr(value, "__array__") or isinstance(value, range):
        return np.asarray(value).tolist()
    if isinstance(value, set | frozenset):
        return sorted(value)
    # Code and generators are no data. Prediction needs neither, so a description is kept.
    return getattr(value, "__name__", type(value).__name__) if callable(value) else None


def from_data(fields: dict[str, Any]) -> Any:
    """For `json.loads`: the reverse of `to_data`."""
    kind = fields.get("type")
    if kind == "kernel":
        kernel = as_kernel(fields["text"])
        if "probe" in fields and not np.allclose(kernel.probe_values(), fields["probe"], atol=0):
            raise InputError(
                f"The kernel {kernel} is not defined as it was when the model was saved. "
                "Restore that definition, or fit again."
            )
        return kernel
    if kind in _PRIORS:
        return _PRIORS[kind](**{name: v for name, v in fields.items() if name != "type"})
    return fields
