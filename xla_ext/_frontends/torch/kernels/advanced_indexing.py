"""`x[i]` and `x[i] = v`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from lowering.ops import advanced_indexing
from xla_ext._frontends.torch.kernels.emit import emit, on_xla
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._runtime.op_names import OpName

Indices: TypeAlias = Sequence[Tensor | None]


def _index(x: Tensor, indices: Indices) -> Any:
    return emit(advanced_indexing.index, x, indices, _mask_counts(indices))


def _index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool, *_: bool) -> Any:
    if _fills_one_mask(x, indices, values):
        return emit(advanced_indexing.masked_put, x, indices, values, accumulate)
    counts = _mask_counts(indices)
    return emit(advanced_indexing.index_put, x, indices, values, accumulate, counts)


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _fills_one_mask(x: Tensor, indices: Indices, values: Tensor) -> bool:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) != 1 or not _is_mask(given[0][1]):
        return False
    axis, mask = given[0]
    return values.numel() == 1 or values.dim() <= x.dim() - axis - mask.dim()


def _mask_counts(indices: Indices) -> list[int]:
    """A result's shape depends on these, so each is read from the device."""
    masks = [index for index in indices if index is not None and _is_mask(index)]
    return [
        int(emit(advanced_indexing.count_true, m).cpu() if on_xla(m) else m.count_nonzero())
        for m in masks
    ]


INDEX = Op(OpName.INDEX, "`x[i]`, with index tensors and masks", {"index.Tensor": _index})
INDEX_PUT = Op(
    OpName.INDEX_PUT,
    "`x[i] = v` and `index_put`, with and without `accumulate`",
    {"index_put": _index_put, "_index_put_impl": _index_put},
)
