"""randperm. torch_xla's ignores the seed, and takes a loop step for each element."""

from typing import Any

import torch
from torch import Tensor

from lowering.ops import permutation
from xla_ext._frontends.torch.kernels.emit import emit, storage_type
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._runtime.op_names import OpName


def _randperm(n: int, dtype: Any, _layout: Any, device: Any, _pin: Any) -> Any:
    if n < 0:
        raise RuntimeError(f"randperm: n must be non-negative, but is {n}")
    keys = torch.empty((permutation.KEY_WORDS, n), dtype=torch.int32, device=device)
    random_keys: Tensor = keys.random_(0, 2**31 - 1) if n else keys
    wanted = dtype if isinstance(dtype, torch.dtype) else torch.int64
    return emit(permutation.order_of, random_keys, storage_type(wanted))


RANDPERM = Op(OpName.RANDPERM, "`torch.randperm`, which follows the seed", {"randperm": _randperm})
