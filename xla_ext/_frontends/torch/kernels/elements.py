"""gather, scatter and their kin; take, put and take_along_dim."""

import functools
from typing import Any

import torch
from torch import Tensor

from lowering.ops import elements
from lowering.ops.arguments import broadcast_dims, require
from xla_ext._frontends.torch.kernels.emit import emit, kernel, scalar
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._frontends.torch.kernels.reduce_gradient import differentiable_reduce
from xla_ext._runtime.op_names import OpName


def _scatter_value(
    x: Tensor, dim: int, index: Tensor, value: Any, reduce: str | None = None
) -> Any:
    return emit(elements.scatter_value, x, dim, index, scalar(value, x.dtype, x.device), reduce)


def _gather_backward(grad: Tensor, x: Tensor, dim: int, index: Tensor, _sparse: bool) -> Tensor:
    """Dense even for `sparse_grad=True`: XLA has no sparse tensors."""
    return grad.new_zeros(x.shape).scatter_add(dim, index, grad)


def _take_along_dim(x: Tensor, indices: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        return x.reshape(-1).gather(0, indices.reshape(-1))
    require(
        x.dim() == indices.dim(),
        "take_along_dim: input and indices should have the same number of dimensions, but have "
        f"{x.dim()} and {indices.dim()}",
    )
    x.size(dim)  # raises if it is out of range
    axis = dim % x.dim()
    others = [(*t.shape[:axis], *t.shape[axis + 1 :]) for t in (x, indices)]
    common = broadcast_dims("take_along_dim", others)
    sizes = (*common[:axis], -1, *common[axis:])
    x, indices = (
        t if dims == common else t.expand(sizes)
        for t, dims in zip((x, indices), others, strict=True)
    )
    return x.gather(axis, indices)


GATHER = Op(
    OpName.GATHER,
    "`gather`",
    kernels={"gather": kernel(elements.gather)},
    composites={"gather_backward": _gather_backward},
)
SCATTER = Op(
    OpName.SCATTER,
    "`scatter`, with a tensor or a number, and `reduce=`",
    {
        "scatter.src": kernel(elements.scatter),
        "scatter.reduce": kernel(elements.scatter),
        "scatter.value": _scatter_value,
        "scatter.value_reduce": _scatter_value,
    },
)
SCATTER_ADD = Op(OpName.SCATTER_ADD, "`scatter_add`", {"scatter_add": kernel(elements.scatter_add)})
SCATTER_REDUCE = Op(
    OpName.SCATTER_REDUCE,
    "`scatter_reduce`, every reduction",
    kernels={"scatter_reduce.two": kernel(elements.scatter_reduce)},
    composites={
        "scatter_reduce.two": functools.partial(
            differentiable_reduce, torch.ops.aten.scatter_reduce.two
        )
    },
)
TAKE = Op(OpName.TAKE, "`take`", {"take": kernel(elements.take)})
PUT = Op(OpName.PUT, "`put`, with and without `accumulate`", {"put": kernel(elements.put)})
TAKE_ALONG_DIM = Op(
    OpName.TAKE_ALONG_DIM, "`take_along_dim`", composites={"take_along_dim": _take_along_dim}
)
