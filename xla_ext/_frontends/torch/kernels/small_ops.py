"""Ops that torch_xla sends to the CPU, although a few of its others compute them."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from lowering.ops.arguments import require
from xla_ext._frontends.torch.kernels.emit import scalar, uploaded
from xla_ext._frontends.torch.kernels.op import Kernel, Op
from xla_ext._runtime.op_names import OpName

_SAME_WIDTH = {1: torch.int8, 2: torch.int16, 4: torch.int32}


def _is_integral(x: Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex())


def _extreme_but_nan(extreme: Kernel, a: Tensor, b: Tensor) -> Any:
    if _is_integral(a) and _is_integral(b):
        return extreme(a, b)
    a, b = (x.to(torch.result_type(a, b)) for x in (a, b))
    return extreme(torch.where(a.isnan(), b, a), torch.where(b.isnan(), a, b))


def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    require(x.dtype is at_zero.dtype, f"heaviside: the dtypes {x.dtype} and {at_zero.dtype} differ")
    zero = x.new_zeros(())
    return torch.where(x == zero, at_zero.to(x.device), (x > zero).to(x.dtype))


def _signbit(x: Tensor) -> Tensor:
    if x.is_floating_point():
        single = x.float() if x.dtype is torch.float64 else x
        x = torch.view_copy(single, _SAME_WIDTH[single.element_size()])
    return x < x.new_zeros(())


def _isposinf(x: Tensor) -> Tensor:
    if _is_integral(x):
        return torch.zeros_like(x, dtype=torch.bool)
    return x == scalar(math.inf, x.dtype, x.device)


def _nansum(x: Tensor, dims: list[int] | None, keepdim: bool, dtype: torch.dtype | None) -> Tensor:
    numbers = x if _is_integral(x) else torch.where(x.isnan(), x.new_zeros(()), x)
    return numbers.sum(dims, keepdim, dtype=dtype)


def _aminmax(x: Tensor, dim: int | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    dims = list(range(x.dim())) if dim is None else dim
    return x.amin(dims, keepdim), x.amax(dims, keepdim)


def _equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all().cpu())


def _cross(a: Tensor, b: Tensor, dim: int) -> Tensor:
    require(
        a.dim() == b.dim() and a.size(dim) == b.size(dim) == 3,
        f"cross: dimension {dim} of both must have length 3, and their ranks be equal, but the "
        f"shapes are {list(a.shape)} and {list(b.shape)}",
    )
    (ax, ay, az), (bx, by, bz) = (torch.ops.aten.unbind_copy(x, dim) for x in (a, b))
    return torch.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], dim)


def _plus_scaled(x: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    """With a `beta` of 0, `x` is not read, so that a NaN in it does no harm."""
    torch.empty(x.shape, device="meta").expand(product.shape)  # raises unless it broadcasts
    scaled = product * scalar(alpha, product.dtype, product.device)
    return scaled if beta == 0 else scaled + x * scalar(beta, product.dtype, product.device)


def _addmm(stock: Kernel, x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return stock(x, a, b) if beta == alpha == 1 else _plus_scaled(x, a.mm(b), beta, alpha)


def _channel_shuffle(x: Tensor, groups: int) -> Tensor:
    require(
        x.dim() > 2 and groups > 0 and not x.shape[1] % groups,
        f"channel_shuffle: {groups} groups must divide the channels of the shape {list(x.shape)}",
    )
    grouped = torch.view_copy(x, (len(x), groups, x.shape[1] // groups, *x.shape[2:]))
    return torch.view_copy(torch.transpose_copy(grouped, 1, 2), x.shape)


def _triangle_indices(op: Kernel, *arguments: Any) -> Any:
    """They depend on no data, so nothing waits for the device."""
    *sizes, dtype, _layout, device, _pin = arguments
    wanted = dtype if isinstance(dtype, torch.dtype) else torch.int64
    return uploaded(op(*sizes, dtype=wanted, device="cpu"), device)


SMALL_OPS = Op(
    OpName.SMALL_OPS,
    "`addbmm`, scaled `addmm`, `addmv`, `aminmax`, `channel_shuffle`, `cross`, `equal`, `fmax`, "
    "`fmin`, `heaviside`, `isposinf`, `nansum`, `signbit` and `vdot`",
    kernels={
        "addbmm": lambda x, a, b, *by: _plus_scaled(x, a.bmm(b).sum(0, dtype=a.dtype), *by),
        "addmv": lambda x, a, b, *by: _plus_scaled(x, a.mv(b), *by),
        "aminmax": _aminmax,
        "channel_shuffle": _channel_shuffle,
        "equal": _equal,
        "fmax": functools.partial(_extreme_but_nan, torch.maximum),
        "fmin": functools.partial(_extreme_but_nan, torch.minimum),
        "heaviside": _heaviside,
        "isposinf": _isposinf,
        "linalg_cross": _cross,
        "nansum": _nansum,
        "signbit": _signbit,
        "vdot": lambda a, b: (torch.ops.aten._conj_copy(a) if a.is_complex() else a).dot(b),
    },
    wrappers={"addmm": _addmm},
)
TRIANGLE_INDICES = Op(
    OpName.TRIANGLE_INDICES,
    "`torch.tril_indices` and `torch.triu_indices`",
    {
        op.__name__: functools.partial(_triangle_indices, op)
        for op in (torch.tril_indices, torch.triu_indices)
    },
)
