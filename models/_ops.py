"""The compiled routines of `_linalg` as PyTensor operations, and what else the graphs need.

PyTensor's own batched Cholesky takes ten times as long to compile, and cannot batch ragged blocks.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_undefined
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize, register_specialize

from ..data.arrays import Tensor
from . import _linalg

_numbers = count()  # nutpie tells shared variables apart by name


class CompiledOp(Op):  # type: ignore[misc]
    """A numba function with gradients for its first inputs; any others are data."""

    __props__ = ()
    function: ClassVar[Callable[..., Any]]
    output_ranks: ClassVar[tuple[int, ...]]

    def make_node(self, *inputs: Tensor) -> Any:
        outputs = [pt.tensor(dtype="float64", shape=(None,) * rank) for rank in self.output_ranks]
        return Apply(self, [pt.as_tensor_variable(given) for given in inputs], outputs)

    def perform(self, node: Any, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        results = type(self).function(*inputs)
        for output, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            output[0] = result

    def gradient(self, inputs: list[Tensor], outputs: list[Tensor], by: list[Tensor]) -> Any:
        """From the gradients by the outputs, which are None for an output that is not used."""
        raise NotImplementedError

    def pullback(self, inputs: list[Tensor], outputs: list[Tensor], by: list[Tensor]) -> list[Any]:
        used = [None if isinstance(given.type, DisconnectedType) else given for given in by]
        found: list[Any] = self.gradient(inputs, outputs, used)
        return found + [grad_undefined(self, i, inputs[i]) for i in range(len(found), len(inputs))]


class Invert(CompiledOp):
    """Log determinants and inverses of a stack of symmetric matrices."""

    function = _linalg.invert
    output_ranks = (1, 3)

    def gradient(self, inputs: list[Tensor], outputs: list[Tensor], by: list[Tensor]) -> Any:
        inverse, (by_log_det, by_inverse) = outputs[1], by
        total = 0 if by_log_det is None else by_log_det[:, None, None] * inverse
        return [total if by_inverse is None else total - inverse @ by_inverse @ inverse]


class BlockSums(CompiledOp):
    function = _linalg.block_sums
    output_ranks = (3, 1)

    def gradient(self, inputs: list[Tensor], outputs: list[Tensor], by: list[Tensor]) -> Any:
        return BlockSumsGradient()(*inputs[:4], *_filled(by, outputs))


class BlockSumsGradient(CompiledOp):
    function = _linalg.block_sums_gradient
    output_ranks = (1, 2)


class CompoundSums(CompiledOp):
    function = _linalg.compound_sums
    output_ranks = (3, 1)

    def gradient(self, inputs: list[Tensor], outputs: list[Tensor], by: list[Tensor]) -> Any:
        return CompoundSumsGradient()(*inputs, *_filled(by, outputs))


class CompoundSumsGradient(CompiledOp):
    function = _linalg.compound_sums_gradient
    output_ranks = (1, 2)


class Cholesky(CompiledOp):
    function = _linalg.cholesky
    output_ranks = (3,)

    def gradient(self, inputs: list[Tensor], outputs: list[Tensor], by: list[Tensor]) -> Any:
        return [CholeskyGradient()(*outputs, *by)]


class CholeskyGradient(CompiledOp):
    function = _linalg.cholesky_gradient
    output_ranks = (3,)


class Correlate(CompiledOp):
    function = _linalg.correlate
    output_ranks = (2,)


invert, block_sums, correlate = Invert(), BlockSums(), Correlate()
compound_sums, cholesky = CompoundSums(), Cholesky()


def _filled(by: list[Tensor], outputs: list[Tensor]) -> list[Tensor]:
    return [pt.zeros_like(out) if g is None else g for g, out in zip(by, outputs, strict=True)]


@register_funcify_default_op_cache_key(CompiledOp)  # type: ignore[untyped-decorator]
def _numba_function(op: CompiledOp, **_: Any) -> tuple[Callable[..., Any], int]:
    # PyTensor's disk cache would otherwise outlive an upgrade of these routines.
    return type(op).function, zlib.crc32(Path(_linalg.__file__).read_bytes())


class WithTotal(Op):  # type: ignore[misc]
    """Some terms, with a quicker way to their sum. NUTS needs only that, and `loo` the terms."""

    __props__ = ()

    def make_node(self, terms: Tensor, total: Tensor) -> Any:
        return Apply(self, [terms, total], [terms.type()])

    def perform(self, node: Any, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = inputs[0].copy()

    def pullback(self, inputs: list[Tensor], outputs: list[Tensor], by: list[Tensor]) -> list[Any]:
        return [by[0], pt.zeros_like(inputs[1])]


@register_canonicalize  # type: ignore[untyped-decorator]
@node_rewriter([Sum])  # type: ignore[untyped-decorator]
def use_total(_: Any, node: Any) -> list[Tensor] | None:
    terms = node.inputs[0].owner
    is_whole = terms and isinstance(terms.op, WithTotal) and node.outputs[0].ndim == 0
    return [terms.inputs[1]] if is_whole else None


@register_specialize  # type: ignore[untyped-decorator]
@node_rewriter([WithTotal])  # type: ignore[untyped-decorator]
def _use_terms(_: Any, node: Any) -> list[Tensor]:
    return [node.inputs[0]]


@contextmanager
def double_precision() -> Iterator[None]:
    """Whatever `floatX` the user has set: the evidence is a small difference of large sums."""
    with pytensor.config.change_flags(floatX="float64"):
        yield


def shared(value: Any) -> Tensor:
    """Data as an input, so that one compiled graph serves every table. A diagram leaves it out.

    A prior's own parameters must be `pm.Data`, or predictive sampling would draw from it afresh.
    """
    return pytensor.shared(np.asarray(value), name=f"data_{next(_numbers)}")


def as_shared[Bundle: tuple[Any, ...]](arrays: Bundle) -> Bundle:
    """The same for the arrays of a named tuple."""
    each = (shared(v) if isinstance(v, np.ndarray) else v for v in arrays)
    return type(arrays)(*each)


def shape_of(value: Tensor) -> tuple[int, ...]:
    """Lengths that `dims` set are not in a variable's type, and are worked out without a draw."""
    if None not in value.type.shape:
        return tuple(value.type.shape)
    mode = pytensor.compile.mode.get_mode("FAST_COMPILE").including("ShapeOpt", "canonicalize")
    with pytensor.config.change_flags(cxx=""):
        return tuple(pytensor.function([], value.shape, mode=mode)().tolist())
