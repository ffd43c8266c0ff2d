"""Raises a failed check just after the read, on torch_xla 2.8, which aborts if a read fails."""

import atexit
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch_xla

from xla_ext._frontends.torch import private_api
from xla_ext._runtime import notices
from xla_ext._runtime.interposer import launches

ARE_NEEDED = torch_xla.__version__.startswith("2.8.")
_READS = "cpu to copy_ item tolist __bool__ __float__ __index__ __int__ __format__ __repr__"
_postponed: dict[threading.Thread, str] = {}
_reading = threading.local()


@functools.cache
def install(downcast: bool) -> None:
    if ARE_NEEDED:
        for name in _READS.split():
            setattr(torch.Tensor, name, _raising(getattr(torch.Tensor, name)))
        atexit.register(_fail_if_unraised)
        if downcast:
            private_api.before_dlpack(_refuse_64_bits)


def _fail_if_unraised() -> None:
    if _postponed:
        launches.fail_at_exit()


def _refuse_64_bits(tensor: torch.Tensor) -> None:
    if tensor.dtype in (torch.int64, torch.uint64, torch.float64, torch.complex128):
        raise RuntimeError(
            "xla-ext: a 64-bit tensor is stored in 32 bits, so it cannot be shared as raw memory, "
            "as DLPack does; cast it to a 32-bit dtype, or copy it with .cpu()"
        )


def postpone(objection: str) -> None:
    _postponed.setdefault(threading.current_thread(), objection)
    if not getattr(_reading, "depth", 0):  # as in a CPU fallback
        notices.warn_harmlessly(f"xla-ext: {objection} The error follows at the next read or sync.")


def raise_postponed() -> None:
    if _postponed and (objection := _postponed.pop(threading.current_thread(), None)):
        raise RuntimeError(f"xla-ext: {objection}")


def _raising(read: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(read)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return read(*args, **kwargs)
        depth = getattr(_reading, "depth", 0)
        _reading.depth = depth + 1
        try:
            return read(*args, **kwargs)
        finally:
            _reading.depth = depth
            raise_postponed()

    return wrapper
