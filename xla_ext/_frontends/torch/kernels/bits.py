"""`view(dtype)`."""

from typing import Any

import torch
from torch import Tensor

from lowering.hlo.dtypes import DType
from lowering.ops import bits
from lowering.ops.arguments import require, torch_name
from xla_ext._frontends.torch.kernels.emit import emit, storage_type
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._runtime.op_names import OpName

_TYPES = {
    getattr(torch, torch_name(dtype)): dtype
    for dtype in DType
    if dtype is DType.PRED or dtype.bits > 8 or (dtype.bits == 8 and dtype.is_integer)
} | {
    torch.float8_e4m3fn: DType.F8E4M3FN,
    torch.float8_e4m3fnuz: DType.F8E4M3FNUZ,
    torch.float8_e5m2: DType.F8E5M2,
    torch.float8_e5m2fnuz: DType.F8E5M2FNUZ,
}


def _view(x: Tensor, dtype: torch.dtype) -> Any:
    require(dtype in _TYPES, f"view: the device has no {dtype}; view the tensor on the CPU")
    if x.is_complex():
        return _view(torch.view_copy(torch.view_as_real_copy(x), (*x.shape[:-1], -1)), dtype)
    if dtype.is_complex:
        parts = _view(x, dtype.to_real())
        return torch.view_as_complex_copy(torch.view_copy(parts, (*parts.shape[:-1], -1, 2)))
    return emit(bits.view_as, x, _TYPES[x.dtype], _TYPES[dtype], storage_type(dtype)).to(dtype)


VIEW_DTYPE = Op(OpName.VIEW_DTYPE, "`view(dtype)`, of any two widths", {"view_copy.dtype": _view})
