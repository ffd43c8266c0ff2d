"""torch_xla's `while_loop` traces with uninitialised tensors, whose upload we would refuse."""

import functools
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class _EmptyIsZeros(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (torch.zeros if func is torch.empty else func)(*args, **kwargs or {})


@functools.cache
def install() -> None:
    from torch_xla.experimental import fori_loop

    trace = fori_loop._xla_while_loop_wrapper

    def trace_with_zeros(*args: Any, **kwargs: Any) -> Any:
        with _EmptyIsZeros():
            return trace(*args, **kwargs)

    fori_loop._xla_while_loop_wrapper = trace_with_zeros
