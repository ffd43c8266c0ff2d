"""one_hot, nll_loss and cross_entropy."""

from typing import Any

import torch
from torch import Tensor

from lowering.ops import class_labels
from lowering.ops.arguments import require
from xla_ext._frontends.torch.kernels.emit import emit, kernel, storage_type
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._frontends.torch.kernels.tracing import define_op
from xla_ext._runtime.op_names import OpName

_one_hot_op = define_op(
    "one_hot(Tensor labels, int class_count) -> Tensor",
    lambda labels, count: emit(class_labels.one_hot, labels, count, storage_type(torch.int64)),
    shape_of=lambda labels, count: labels.new_empty((*labels.shape, count), dtype=torch.int64),
)


def _one_hot(labels: Tensor, class_count: int) -> Any:
    if class_count == -1 and labels.numel():
        class_count = int(labels.max().cpu()) + 1
    require(
        class_count > 0,
        f"one_hot: the number of classes must be positive, but is {class_count}; it cannot be "
        "inferred from an empty tensor or from negative labels, so give num_classes",
    )
    return _one_hot_op(labels, class_count)


def _cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, smoothing: float
) -> Any:
    """PyTorch's own smoothing selects with masks, which needs the CPU and 64-bit types."""
    if not 0 < smoothing <= 1 or target.shape == x.shape:
        arguments = x, target, weight, reduction, ignored, smoothing
        composite = torch.DispatchKey.CompositeImplicitAutograd
        return torch.ops.aten.cross_entropy_loss.default._op_dk(composite, *arguments)

    def nll(values: Tensor, weight: Tensor | None, reduction: int) -> Any:
        return torch.ops.aten.nll_loss_nd(values, target, weight, reduction, ignored)

    axis = min(x.dim() - 1, 1)
    log_p = x.log_softmax(axis)
    sharp = nll(log_p, weight, reduction)
    weighted = log_p if weight is None else log_p * weight.view(-1, *[1] * (x.dim() - axis - 1))
    minus_one = torch.full_like(log_p, -1)
    counts = nll(minus_one, None, class_labels.NONE).bool()
    smooth = torch.where(counts, -weighted.sum(axis), x.new_zeros(()))
    if reduction != class_labels.NONE:
        smooth = smooth.sum()
    if reduction == class_labels.MEAN:
        smooth = smooth / nll(minus_one, weight, class_labels.SUM)
    return sharp * (1 - smoothing) + smooth * (smoothing / x.shape[axis])


ONE_HOT = Op(OpName.ONE_HOT, "`F.one_hot`", composites={"one_hot": _one_hot})
NLL_LOSS = Op(
    OpName.NLL_LOSS,
    "`F.nll_loss` of any rank, with `weight` and `ignore_index`",
    {
        "nll_loss_forward": kernel(class_labels.nll_loss_forward),
        "nll_loss2d_forward": kernel(class_labels.nll_loss_forward),
        "nll_loss_backward": kernel(class_labels.nll_loss_backward),
        "nll_loss2d_backward": kernel(class_labels.nll_loss_backward),
    },
)
CROSS_ENTROPY = Op(
    OpName.CROSS_ENTROPY,
    "`F.cross_entropy`, also with `label_smoothing`",
    composites={"cross_entropy_loss": _cross_entropy},
)
