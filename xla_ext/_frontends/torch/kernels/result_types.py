"""Ops for which torch_xla declares one type or shape, and then produces another.

Its own lowerings go by what they are given. Ours are traced for what was declared, and a mismatch
would fail the whole graph. `tests/conformance/composition.py` finds these ops.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from xla_ext._frontends.torch.kernels.op import Kernel, Op
from xla_ext._runtime.op_names import OpName

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_LOSE_UNSIGNED = """addcmul bitwise_not ceil floor masked_fill.Scalar
    masked_fill.Tensor relu round tril triu trunc"""
# PyTorch's check on meta tensors, which is all that XLA gets, lets their results be of any kind.
_IN_PLACE = """mul_.Tensor mul_.Scalar add_.Tensor add_.Scalar sub_.Tensor sub_.Scalar
    addcmul_ addcdiv_"""
_IN_PLACE_TO_FLOATS = "div_.Tensor div_.Scalar logit_"


def keeping_unsigned(stock: Kernel, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch_xla calls the result signed, so its large values would read as negative."""
    result = stock(x, *args, **kwargs)
    return result.to(x.dtype) if result.dtype is _SIGNED.get(x.dtype) else result


def _count_nonzero(_stock: Kernel, x: Tensor, dim: int | list[int] | None = None) -> Tensor:
    return (x != 0).sum(None if dim == [] else dim)


def _sign(stock: Kernel, x: Tensor) -> Any:
    return x.clone() if x.dtype is torch.bool else keeping_unsigned(stock, x)


def _convolution(stock: Kernel, x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    return stock(x, weight, bias if bias is None else bias.to(x.dtype), *rest)


def _pixel_shuffle(_stock: Kernel, x: Tensor, factor: int) -> Any:
    if x.dim() < 3 or factor < 1 or x.shape[-3] % factor**2:
        return torch.pixel_shuffle(torch.empty(x.shape), factor)  # raises as PyTorch does
    *batch, channels, height, width = x.shape
    cells = x.reshape(*batch, channels // factor**2, factor, factor, height, width)
    moved = cells.movedim((-4, -3), (-3, -1))
    return moved.reshape(*batch, channels // factor**2, height * factor, width * factor).clone()


def _fitting(gives_floats: bool, usual: Kernel, x: Tensor, *operands: Any, **options: Any) -> Any:
    """torch_xla would cut an in-place result down to its tensor's kind, as in `ids /= 2`."""
    given = [y for y in operands if y is not None] + [1.0] * gives_floats
    for kind in (torch.result_type(x, y) for y in given):
        if not torch.can_cast(kind, x.dtype):
            raise RuntimeError(
                f"result type {kind} can't be cast to the desired output type {x.dtype}; assign "
                "the result to a new tensor, or use // for a whole quotient"
            )
    return usual(x, *operands, **options)


_WRAPPERS: dict[str, Kernel] = {
    "pixel_shuffle": _pixel_shuffle,
    **dict.fromkeys(_LOSE_UNSIGNED.split(), keeping_unsigned),
    **dict.fromkeys(("count_nonzero", "count_nonzero.dim_IntList"), _count_nonzero),
    **dict.fromkeys(("sign", "sgn"), _sign),
    "convolution_overrideable": _convolution,
}
RESULT_TYPES = Op(
    OpName.RESULT_TYPES,
    "`count_nonzero`, `pixel_shuffle`, `sign` of bools, a convolution's bias of "
    "another dtype, and some ops on unsigned integers, whose results torch_xla describes wrongly; "
    "`ids /= 2` and the like raise, as in PyTorch",
    wrappers=_WRAPPERS,
    shape_checks={
        **dict.fromkeys(_IN_PLACE.split(), functools.partial(_fitting, False)),
        **dict.fromkeys(_IN_PLACE_TO_FLOATS.split(), functools.partial(_fitting, True)),
    },
)
