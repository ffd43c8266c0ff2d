"""Integer arithmetic that index code depends on, where torch_xla's types or values are wrong."""

import functools
from typing import Any

import torch
from torch import Tensor

from lowering.ops import arithmetic
from lowering.ops.arguments import require
from xla_ext._kernels.emit import emit, host_scalar, scalar
from xla_ext._kernels.op import Kernel, Op

_INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.uint32, torch.int64})


def _cumsum(stock: Kernel, x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    if dtype is None and (x.dtype in _INTEGERS or x.dtype is torch.bool):
        dtype = torch.int64
    return stock(x, dim, dtype=dtype)


def _divide(stock: Kernel, a: Any, b: Any, **options: Any) -> Any:
    rounding = options.get("rounding_mode", "floor")
    dtype = torch.result_type(a, b)
    if dtype not in _INTEGERS or rounding not in ("floor", "trunc"):
        return stock(*_as_tensors(a, b), **options)
    require(isinstance(b, Tensor) or b != 0, "ZeroDivisionError: integer division by 0")
    device = _device_of(a, b)
    operands = scalar(a, dtype, device), scalar(b, dtype, device)
    return emit(arithmetic.integer_divide, *operands, rounding)


def _promoting(stock: Kernel, a: Any, b: Any, **options: Any) -> Any:
    """A 0-d integer takes the other operand's type. torch_xla widens the result's data instead."""
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        a, b = _as_tensors(a, b)
    elif a.dtype in _INTEGERS and b.dtype in _INTEGERS and bool(a.dim()) != bool(b.dim()):
        dtype, device = torch.result_type(a, b), _device_of(a, b)
        a, b = scalar(a, dtype, device), scalar(b, dtype, device)
    return stock(a, b, **options)


def _as_tensors(a: Any, b: Any) -> list[Tensor]:
    """The dispatcher hands us `x + 1`'s operand as a number, and takes only tensors back."""
    dtype = torch.result_type(a, b)
    return [x if isinstance(x, Tensor) else host_scalar(x, dtype) for x in (a, b)]


def _where(stock: Kernel, condition: Tensor, a: Tensor, b: Tensor) -> Any:
    return _promoting(functools.partial(stock, condition), a, b)


def _clamp(stock: Kernel, x: Tensor, *bounds: Tensor | None) -> Any:
    def promoted(bound: Any) -> Any:
        is_minor = bound is not None and bound.dtype in _INTEGERS and x.dim() and not bound.dim()
        return scalar(bound, x.dtype, x.device) if is_minor and x.dtype in _INTEGERS else bound

    return stock(x, *map(promoted, bounds))


def _device_of(*values: Any) -> torch.device:
    return next(value.device for value in values if isinstance(value, Tensor) and value.is_xla)


_BINARY = """add.Tensor sub.Tensor rsub.Tensor remainder.Tensor fmod.Tensor pow.Tensor_Tensor
    maximum minimum clamp_min.Tensor clamp_max.Tensor bitwise_and.Tensor bitwise_or.Tensor
    bitwise_xor.Tensor bitwise_left_shift.Tensor bitwise_right_shift.Tensor __lshift__.Tensor
    __rshift__.Tensor"""

CUMSUM = Op("cumsum", "`cumsum` of bools and integers, which gives int64", wrappers={"cumsum": _cumsum})
FLOOR_DIVIDE = Op(
    "floor_divide",
    "integer `//` and `div(rounding_mode=)`, with no detour through float32",
    wrappers={"floor_divide": _divide, "div.Tensor_mode": _divide},
)
SCALAR_PROMOTION = Op(
    "scalar_promotion",
    "arithmetic between an integer tensor and a 0-d integer of another dtype",
    wrappers={**dict.fromkeys(_BINARY.split(), _promoting), "where.self": _where, "clamp.Tensor": _clamp},
)
