"""Keeps torch.compile's tracer out of our code.

After a graph break it traces every Python function that starts, also one that C++ calls.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

_FRAMES: Any = torch._C._dynamo.eval_frame
_SKIP_ALL = _FRAMES._FrameExecStrategy(_FRAMES._FrameAction.SKIP, _FRAMES._FrameAction.SKIP)


def untraced(function: Function) -> Function:
    """Marks its code, so unlike `torch.compiler.disable` it costs a call nothing."""
    inner: Any = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    _FRAMES.set_code_exec_strategy(inner.__code__, _SKIP_ALL)
    return function
