"""A PyMC model's log density and gradient as a function of its data, compiled once a structure."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import equal_computations
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.sharedvar import TensorSharedVariable

from ..data.arrays import Array, Tensor
from ..models._ops import double_precision, use_total


@dataclass(frozen=True)
class Compiled:
    structure: object
    inputs: list[Tensor]  # the data, any lengths, then the point
    graphs: list[Tensor]  # the log density, then the variables to record
    density: Any
    record: Any


@dataclass(frozen=True)
class Density:
    """A model with its data, on one flat unconstrained vector."""

    start: Array
    value_and_gradient: Callable[[Array], tuple[Array, Array]]
    record: Callable[[Array], tuple[Array, ...]]  # at a point


CACHE: deque[Compiled] = deque(maxlen=32)


@double_precision()
def density_of(
    model: Any,
    names: Sequence[str] = (),
    priors: Sequence[str] = (),
    start: Array | None = None,
    structure: object = None,
) -> Density:
    """Compile `model`, unless one that differs only in its shared data was compiled before.

    It records the variables of `names`, and then the log densities of those of `priors`. Models of
    equal `structure` are taken to be alike, which spares deriving their densities.
    """
    # What runs only once is not worth machine code, and no C compiler is needed.
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        known = next((c for c in CACHE if structure and c.structure == structure), None)
        initial = model.initial_point().values() if start is None or known is None else []
        shapes = [value.shape for value in initial]
        if start is None:
            start = np.concatenate([value.ravel() for value in initial])
        sources = _shared_in([*model.potentials, *model.free_RVs]) if structure else []
        if known is None:
            graphs = _graphs(model, names, priors)
            sources = sources or _shared_in(graphs)
            inputs, graphs = _flat_graphs(model, graphs, sources, shapes)
            known = next((c for c in CACHE if _same(c, inputs, graphs)), None)
        if known is None:
            CACHE.append(known := _compile(structure, inputs, graphs))
    data = [np.array(variable.get_value(), order="C") for variable in sources]
    if len(known.inputs) > len(data) + 1:
        data.append(np.array([n for shape in shapes for n in shape], dtype=np.int64))
    return Density(start, partial(known.density, *data), partial(known.record, *data))


def _graphs(model: Any, names: Sequence[str], priors: Sequence[str]) -> list[Tensor]:
    log_density = rewrite_graph(model.logp(), include=(), custom_rewrite=in2out(use_total))
    recorded = model.replace_rvs_by_values([model[name] for name in names]) if names else []
    terms = (
        model.logp([model[name] for name in priors], jacobian=False, sum=False) if priors else []
    )
    return [log_density, *recorded, *(term.sum() for term in terms)]


def _shared_in(graphs: list[Tensor]) -> list[Tensor]:
    return [each for each in graph_inputs(graphs) if isinstance(each, TensorSharedVariable)]


def _flat_graphs(
    model: Any, graphs: list[Tensor], sources: list[Tensor], shapes: list[tuple[Any, ...]]
) -> tuple[list[Tensor], list[Tensor]]:
    replacements = {data: data.type() for data in sources}
    inputs = list(replacements.values())
    point = pt.tensor("point", shape=(sum(map(math.prod, shapes)),))
    # Lengths that follow the table are one more input, or each table would be compiled anew.
    if any(None in variable.type.shape for variable in model.value_vars):
        point, lengths, places = pt.vector("point"), pt.lvector("lengths"), count()
        inputs.append(lengths)
        shapes = [
            tuple(fixed or lengths[at] for fixed, at in zip(each.type.shape, places, strict=False))
            for each in model.value_vars
        ]
    inputs.append(point)
    first = 0
    for variable, shape in zip(model.value_vars, shapes, strict=True):
        size = math.prod(shape)
        part = point[first : first + size].reshape(shape) if shape else point[first]
        replacements[variable] = variable.type.filter_variable(part)
        first += size
    return inputs, clone_replace(graphs, replacements)


def _same(known: Compiled, inputs: list[Tensor], graphs: list[Tensor]) -> bool:
    return (
        [given.type for given in known.inputs] == [given.type for given in inputs]
        and len(known.graphs) == len(graphs)
        and bool(equal_computations(known.graphs, graphs, known.inputs, inputs))
    )


def _compile(structure: object, inputs: list[Tensor], graphs: list[Tensor]) -> Compiled:
    def function(outputs: list[Tensor]) -> Any:
        # The bare numba function: PyTensor's wrapper would take longer than the arithmetic.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Loop fusion failed")  # which costs only some speed
            bare = pm.compile(inputs, outputs, mode="NUMBA", on_unused_input="ignore").vm.jit_fn
        bare.targetoptions["nogil"] = True  # so that chains can run side by side
        return bare

    log_density, *recorded = graphs
    density = function([log_density, pt.grad(log_density, inputs[-1])])
    return Compiled(structure, inputs, graphs, density, function(recorded) if recorded else tuple)
