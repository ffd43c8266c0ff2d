"""index_select, index_add, index_copy, index_fill and index_reduce."""

import functools
from typing import Any

import torch
from torch import Tensor

from lowering.ops import slices
from lowering.ops.arguments import require
from xla_ext._frontends.torch.kernels.emit import emit, kernel, scalar
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._frontends.torch.kernels.reduce_gradient import differentiable_reduce
from xla_ext._runtime.op_names import OpName


def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any) -> Any:
    factor = None if alpha == 1 else scalar(alpha, x.dtype, x.device)
    return emit(slices.index_add, x, dim, index, source, factor)


def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    return emit(slices.index_fill, x, dim, index, scalar(value, x.dtype, x.device))


def _index_fill_with_gradient(x: Tensor, dim: int, index: Tensor, value: Tensor) -> Tensor:
    """PyTorch's derivative for `value` calls `unique`, which runs on the CPU."""
    require(not value.dim(), f"index_fill: value must be 0-D, but has shape {list(value.shape)}")
    marks = torch.zeros_like(x, dtype=torch.bool).index_fill(dim, index, True)
    return torch.where(marks, value.to(x.device, x.dtype), x)


INDEX_SELECT = Op(
    OpName.INDEX_SELECT, "`index_select`", {"index_select": kernel(slices.index_select)}
)
INDEX_ADD = Op(OpName.INDEX_ADD, "`index_add`", {"index_add": _index_add})
INDEX_COPY = Op(OpName.INDEX_COPY, "`index_copy`", {"index_copy": kernel(slices.index_copy)})
INDEX_FILL = Op(
    OpName.INDEX_FILL,
    "`index_fill`, with a number or a tensor",
    kernels={"index_fill.int_Scalar": _index_fill, "index_fill.int_Tensor": _index_fill},
    composites={"index_fill.int_Tensor": _index_fill_with_gradient},
)
INDEX_REDUCE = Op(
    OpName.INDEX_REDUCE,
    "`index_reduce`, every reduction",
    kernels={"index_reduce": kernel(slices.index_reduce)},
    composites={
        "index_reduce": functools.partial(
            differentiable_reduce, torch.ops.aten.index_reduce.default
        )
    },
)
