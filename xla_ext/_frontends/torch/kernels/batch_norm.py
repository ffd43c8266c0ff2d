"""The backward of batch norm in eval mode, as fine-tuning uses it. torch_xla's raises."""

from typing import Any

from torch import Tensor

from xla_ext._frontends.torch.kernels.op import Kernel, Op
from xla_ext._runtime.op_names import OpName


def _backward(stock: Kernel, grad: Tensor, x: Tensor, *arguments: Any) -> Any:
    weight, mean, variance, _saved_mean, _saved_invstd, training, epsilon, wanted = arguments
    if training:
        return stock(grad, x, *arguments)
    others = [0, *range(2, x.dim())]

    def per_channel(values: Tensor) -> Tensor:
        return values.view(-1, *[1] * (x.dim() - 2))

    scale = (variance + epsilon).rsqrt()
    to_x = grad * per_channel(scale if weight is None else scale * weight)
    to_weight = (grad * (x - per_channel(mean))).sum(others) * scale
    results = to_x.to(x.dtype), to_weight, grad.sum(others, dtype=scale.dtype)
    return tuple(
        result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True)
    )


FROZEN_BATCH_NORM = Op(
    OpName.FROZEN_BATCH_NORM,
    "the gradient of batch norm in eval mode",
    wrappers={"native_batch_norm_backward": _backward},
)
