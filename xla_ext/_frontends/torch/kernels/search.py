"""Ops that look values up among others: isin, searchsorted and bucketize."""

from typing import Any

import torch
from torch import Tensor

from lowering.ops import membership, search
from lowering.ops.arguments import require, require_one_of
from xla_ext._frontends.torch.kernels.emit import emit, on_xla, scalar, storage_type
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._runtime.op_names import OpName


def _isin(elements: Any, candidates: Any, _assume_unique: bool, invert: bool) -> Any:
    dtype = _common_dtype(elements, candidates)
    tensors = _as_tensors(elements, candidates, dtype)
    return emit(membership.isin, *tensors, storage_type(dtype), invert)


def _searchsorted(
    boundaries: Tensor,
    values: Any,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Any:
    if side is not None:
        require_one_of("searchsorted", "side", side, ("left", "right"))
        require(side == "right" or not right, "searchsorted: side='left' contradicts right=True")
    has_floats = boundaries.is_floating_point() or (
        values.is_floating_point() if isinstance(values, Tensor) else isinstance(values, float)
    )
    dtype = (torch.result_type if has_floats else _common_dtype)(boundaries, values)
    return emit(
        search.searchsorted,
        *_as_tensors(boundaries, values, dtype),
        sorter,
        right or side == "right",
        storage_type(dtype),
        storage_type(torch.int32 if out_int32 else torch.int64),
    )


def _bucketize(values: Any, boundaries: Tensor, out_int32: bool, right: bool) -> Any:
    require(
        boundaries.dim() == 1,
        f"bucketize: the boundaries must be 1-D, but have shape {list(boundaries.shape)}",
    )
    return _searchsorted(boundaries, values, out_int32, right)


def _as_tensors(a: Any, b: Any, dtype: torch.dtype) -> list[Tensor]:
    device = next(x.device for x in (a, b) if isinstance(x, Tensor) and on_xla(x))
    return [x if isinstance(x, Tensor) else scalar(x, dtype, device) for x in (a, b)]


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
SEARCHSORTED = Op(
    OpName.SEARCHSORTED,
    "`torch.searchsorted`, also with `sorter`",
    dict.fromkeys(("searchsorted.Tensor", "searchsorted.Scalar"), _searchsorted),
)
BUCKETIZE = Op(
    OpName.BUCKETIZE,
    "`torch.bucketize`",
    dict.fromkeys(("bucketize.Tensor", "bucketize.Scalar"), _bucketize),
)
