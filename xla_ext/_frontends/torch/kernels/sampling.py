"""Draws without replacement. torch_xla's randperm ignores the seed; its multinomial falls back."""

from typing import Any

import torch
from torch import Tensor

from lowering.ops import sampling
from lowering.ops.arguments import require
from xla_ext._frontends.torch.kernels.emit import emit, storage_type
from xla_ext._frontends.torch.kernels.op import Kernel, Op
from xla_ext._runtime.op_names import OpName


def _randperm(n: int, dtype: Any, _layout: Any, device: Any, _pin: Any) -> Any:
    require(n >= 0, f"randperm: n must be non-negative, but is {n}")
    keys = torch.empty((sampling.KEY_WORDS, n), dtype=torch.int32, device=device)
    random_keys: Tensor = keys.random_(0, 2**31 - 1) if n else keys
    wanted = dtype if isinstance(dtype, torch.dtype) else torch.int64
    return emit(sampling.permutation, random_keys, storage_type(wanted))


def _multinomial(
    stock: Kernel, weights: Tensor, count: int, replacement: bool = False, *, generator: Any = None
) -> Any:
    """A generator lives on the CPU, so only the noise is drawn there."""
    if replacement or (count == 1 and generator is None):
        return stock(weights, count, replacement, generator=generator)
    require(
        weights.dim() in (1, 2) and weights.is_floating_point(),
        "multinomial: the weights must be a vector or a matrix of floats, but are "
        f"{weights.dtype} with shape {list(weights.shape)}",
    )
    require(
        0 < count <= weights.shape[-1],
        f"multinomial: without replacement, num_samples must be from 1 to {weights.shape[-1]}, but "
        f"is {count}",
    )
    drawn_on = weights.device if generator is None else generator.device
    uniform = torch.rand(weights.shape, generator=generator, dtype=torch.float32, device=drawn_on)
    return emit(sampling.weighted_keys, weights.detach(), uniform).topk(count).indices


RANDPERM = Op(OpName.RANDPERM, "`torch.randperm`, which follows the seed", {"randperm": _randperm})
MULTINOMIAL = Op(
    OpName.MULTINOMIAL,
    "`torch.multinomial` without replacement",
    wrappers={"multinomial": _multinomial},
)
