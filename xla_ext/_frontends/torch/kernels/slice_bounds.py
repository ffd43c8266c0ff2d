"""Slices that reach back past the first element, as a sliding window's does. torch_xla raises."""

from typing import Any

from torch import Tensor

from xla_ext._frontends.torch.kernels.op import Kernel, Op
from xla_ext._runtime.op_names import OpName


def _clamped(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return dim, _within(x, dim, start), _within(x, dim, end), step


def _within(x: Tensor, dim: int, bound: Any) -> Any:
    if isinstance(bound, int) and bound < 0 and isinstance(size := x.shape[dim], int):
        return 0 if bound < -size else bound
    return bound


def _slice(stock: Kernel, x: Tensor, *place: Any, **named: Any) -> Any:
    return stock(x, *_clamped(x, *place, **named))


def _slice_scatter(stock: Kernel, x: Tensor, values: Tensor, *place: Any, **named: Any) -> Any:
    """torch_xla would also give the values' dtype, while it declares that of `x`."""
    return stock(x, values.to(x.dtype), *_clamped(x, *place, **named))


SLICE_BOUNDS = Op(
    OpName.SLICE_BOUNDS,
    "a slice that reaches back past the first element, such as `x[-512:]` of a shorter tensor, and "
    "`slice_scatter` of another dtype",
    wrappers={"slice_copy.Tensor": _slice, "slice_scatter": _slice_scatter},
)
