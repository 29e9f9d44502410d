"""The compiled routines of `_linalg` as PyTensor operations.

PyTensor's own batched Cholesky takes ten times as long to compile, and cannot batch ragged blocks.
"""

import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_undefined
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

from ..data.arrays import Tensor
from . import _linalg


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

    L_op = pullback  # its name in PyTensor 2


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
        by = [pt.zeros_like(out) if g is None else g for g, out in zip(by, outputs, strict=True)]
        return BlockSumsGradient()(*inputs[:4], *by)


class BlockSumsGradient(CompiledOp):
    function = _linalg.block_sums_gradient
    output_ranks = (1, 2)


invert, block_sums = Invert(), BlockSums()


@register_funcify_default_op_cache_key(CompiledOp)  # type: ignore[untyped-decorator]
def _numba_function(op: CompiledOp, **_: Any) -> tuple[Callable[..., Any], int]:
    # PyTensor's disk cache would otherwise outlive an upgrade of these routines.
    return type(op).function, zlib.crc32(Path(_linalg.__file__).read_bytes())
