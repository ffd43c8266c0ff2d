"""Installs what wraps a stock kernel on torch 2.8, which cannot hand out a kernel to call later.

Where a wrong stock result would be silent, a wrapper takes the stock kernel's place, and the op
is ours in every mode. The rest is installed above autograd, from where the stock kernel can still
be reached; inference mode skips that, and so behaves as stock does.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from lowering.ops import scans
from xla_ext._frontends.torch.kernels.emit import emit
from xla_ext._frontends.torch.kernels.op import Kernel, Kernels, autograd_kernel, overload
from xla_ext._frontends.torch.torch_private_api import is_fake, untraced

_ABOVE_AUTOGRAD = {"slice_copy.Tensor": "slice.Tensor"}  # a view becomes a copy only below it


def _divide(a: Any, b: Any, rounding_mode: str | None = "floor") -> Any:
    quotient = torch.div(a, b)
    return getattr(quotient, rounding_mode)() if rounding_mode else quotient


def _refuse_shift(a: Any, b: Any) -> Any:
    raise RuntimeError(f"a shift takes integers, but its operands give {torch.result_type(a, b)}")


def _cumsum(x: Tensor, dim: int, *, dtype: torch.dtype | None) -> Any:
    return emit(scans.running, x.to(dtype or x.dtype), dim, "add")


def _flat_with_diagonal(x: Tensor, offset: int) -> tuple[Tensor, Tensor]:
    """Each matrix as one row, and the places of its diagonal there."""
    *batch, rows, columns = x.shape
    places = torch.arange(rows * columns, dtype=torch.int32, device="cpu").view(rows, columns)
    return torch.view_copy(x, (*batch, rows * columns)), places.diagonal(offset).to(x.device)


def _diagonal(x: Tensor, offset: int, *_last_two: int) -> Tensor:
    flat, places = _flat_with_diagonal(x, offset)
    return flat.index_select(-1, places)


def _diagonal_scatter(x: Tensor, values: Tensor, offset: int, *_last_two: int) -> Tensor:
    flat, places = _flat_with_diagonal(x, offset)
    return torch.view_copy(flat.index_copy(-1, places, values.to(x.dtype)), x.shape)


def _substitute_for(name: str) -> Kernel | None:
    substitutes: Kernels = {
        "_to_cpu": list,  # its wrapper needs no stock kernel
        "floor_divide": _divide,
        "div.Tensor_mode": _divide,
        "cumsum": _cumsum,
        "diagonal_copy": _diagonal,
        "diagonal_scatter": _diagonal_scatter,
        "log2": lambda x: x.log() / math.log(2),
        "log10": lambda x: x.log() / math.log(10),
    }
    return _refuse_shift if "shift" in name else substitutes.get(name)


def install_wrapper(library: torch.library.Library, name: str, wrapper: Kernel) -> None:
    if substitute := _substitute_for(name):
        library.impl(name, functools.partial(wrapper, substitute), "XLA")
    else:
        name = _ABOVE_AUTOGRAD.get(name, name)
        stock = autograd_kernel(overload(name))
        library.impl(name, functools.partial(_unless_traced, wrapper, stock), "AutogradXLA")


@untraced
def _unless_traced(wrapper: Kernel, stock: Kernel, *args: Any, **kwargs: Any) -> Any:
    """torch.compile's fake tensors come by here too. The graph then runs on real ones."""
    if any(isinstance(x, Tensor) and is_fake(x) for x in args):
        return stock(*args, **kwargs)
    result = wrapper(stock, *args, **kwargs)
    is_wanted = any(isinstance(x, Tensor) and x.is_complex() and x.requires_grad for x in args)
    if is_wanted and torch.is_grad_enabled() and not getattr(result, "requires_grad", True):
        raise NotImplementedError(
            "On torch 2.8, `abs` and `/` of complex numbers have no gradient on XLA. Compute with "
            "torch.view_as_real, or use torch 2.9."
        )
    return result
