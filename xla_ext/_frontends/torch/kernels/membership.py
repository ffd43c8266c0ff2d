"""isin, which `generate()` calls for each token."""

from typing import Any

import torch
from torch import Tensor

from lowering.ops import membership
from xla_ext._frontends.torch.kernels.emit import emit, on_xla, scalar, storage_type
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._runtime.op_names import OpName


def _isin(elements: Any, candidates: Any, _assume_unique: bool, invert: bool) -> Any:
    dtype = _common_dtype(elements, candidates)
    device = next(x.device for x in (elements, candidates) if isinstance(x, Tensor) and on_xla(x))
    tensors = [
        x if isinstance(x, Tensor) else scalar(x, dtype, device) for x in (elements, candidates)
    ]
    return emit(membership.isin, *tensors, storage_type(dtype), invert)


def _common_dtype(a: Any, b: Any) -> torch.dtype:
    """One that holds both, so that a large value is never wrapped into a match."""
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        # PyTorch has no promotion between uint32 and other integers.
        mixes_integers = a.dtype != b.dtype and not (a.is_floating_point() or b.is_floating_point())
        if mixes_integers and torch.uint32 in (a.dtype, b.dtype):
            return torch.int64
        return torch.promote_types(a.dtype, b.dtype)
    tensor, number = (a, b) if isinstance(a, Tensor) else (b, a)
    dtype = torch.result_type(tensor, number)
    is_integer = not (dtype.is_floating_point or dtype.is_complex or dtype is torch.bool)
    fits = not is_integer or torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max
    return dtype if fits else torch.int64


ISIN = Op(
    OpName.ISIN,
    "`torch.isin`",
    dict.fromkeys(("isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor"), _isin),
)
