"""A PyMC model's log density and gradient as a function of its data, compiled once a structure."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import equal_computations
from pytensor.graph.replace import clone_replace

from ..data.arrays import Array, Tensor


@dataclass(frozen=True)
class Compiled:
    structure: object
    inputs: list[Tensor]  # the data, then the point
    graphs: list[Tensor]  # the log density, then the variables to record
    density: Any
    record: Any


@dataclass(frozen=True)
class Density:
    """A model with its data, on one flat unconstrained vector."""

    start: Array
    value_and_gradient: Callable[[Array], tuple[Array, Array]]
    record: Callable[[Array], tuple[Array, ...]]  # the variables that were named, at a point


compiled: deque[Compiled] = deque(maxlen=32)


def density_of(
    model: Any, names: list[str], start: Array | None = None, structure: object = None
) -> Density:
    """Compile `model`, unless one that differs only in its `pm.Data` was compiled before.

    Models of equal `structure` are taken to be such, which spares deriving their densities.
    """
    # What runs only once is not worth machine code, and no C compiler is needed.
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        if start is None:
            start = np.concatenate([value.ravel() for value in model.initial_point().values()])
        known = next((c for c in compiled if structure and c.structure == structure), None)
        if known is None:
            inputs, graphs = _flat_graphs(model, names)
            known = next((c for c in compiled if _same(c, inputs, graphs)), None)
        if known is None:
            compiled.append(known := _compile(structure, inputs, graphs))
    data = [np.array(variable.get_value(), order="C") for variable in model.data_vars]
    return Density(start, partial(known.density, *data), partial(known.record, *data))


def _flat_graphs(model: Any, names: list[str]) -> tuple[list[Tensor], list[Tensor]]:
    shapes = [value.shape for value in model.initial_point().values()]
    point = pt.tensor("point", shape=(sum(int(np.prod(shape)) for shape in shapes),))
    replacements = {data: data.type(data.name) for data in model.data_vars}
    inputs = [*replacements.values(), point]
    first = 0
    for variable, shape in zip(model.value_vars, shapes, strict=True):
        size = int(np.prod(shape))
        part = point[first : first + size].reshape(shape) if shape else point[first]
        replacements[variable] = variable.type.filter_variable(part)
        first += size
    recorded = model.replace_rvs_by_values([model[name] for name in names]) if names else []
    return inputs, clone_replace([model.logp(), *recorded], replacements)


def _same(known: Compiled, inputs: list[Tensor], graphs: list[Tensor]) -> bool:
    return (
        [given.type for given in known.inputs] == [given.type for given in inputs]
        and len(known.graphs) == len(graphs)
        and bool(equal_computations(known.graphs, graphs, known.inputs, inputs))
    )


def _compile(structure: object, inputs: list[Tensor], graphs: list[Tensor]) -> Compiled:
    def function(outputs: list[Tensor]) -> Any:
        # The bare numba function: PyTensor's wrapper would take longer than the arithmetic.
        bare = pm.compile(inputs, outputs, mode="NUMBA", on_unused_input="ignore").vm.jit_fn
        bare.targetoptions["nogil"] = True  # so that chains can run side by side
        return bare

    log_density, *recorded = graphs
    density = function([log_density, pt.grad(log_density, inputs[-1])])
    return Compiled(structure, inputs, graphs, density, function(recorded) if recorded else tuple)
