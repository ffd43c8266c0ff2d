"""torch_xla's `while_loop` traces with uninitialised tensors, whose junk could raise a warning."""

import functools
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from xla_ext._frontends.torch import private_api


class _EmptyIsZeros(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (torch.zeros if func is torch.empty else func)(*args, **kwargs or {})


@functools.cache
def install() -> None:
    private_api.around_loop_tracing(_EmptyIsZeros)
