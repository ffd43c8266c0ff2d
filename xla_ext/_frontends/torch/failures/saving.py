"""Keeps a failed check from costing a file, which a save has emptied before it reads a tensor."""

import contextlib
import contextvars
import functools
import io
import os
import pickle
import re
import traceback
from typing import Any

import torch

from xla_ext._frontends.torch import private_api
from xla_ext._frontends.torch.failures import jobs, older_reads, syncs
from xla_ext._runtime.failures.ledger import Reader

# Pickling a tensor, xm.save, and distributed checkpoints.
_SAVERS = re.compile(
    r"/torch/_tensor\.py:_reduce_ex_internal$|/xla_model\.py:_maybe_convert_to_cpu$"
    r"|/torch(_xla)?/(experimental/)?distributed[/_]checkpoint/"
)
_is_past_refusing = contextvars.ContextVar("is_past_refusing", default=False)


def current_reader() -> Reader:
    """It is asked only for a spoiled tensor, so the savers need not be wrapped."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(None))
    is_saving = any(_SAVERS.search(f"{code.co_filename}:{code.co_name}") for code in codes)
    postpone = older_reads.postpone if older_reads.ARE_NEEDED else None
    return Reader(syncs.current_device(), is_saving, _is_past_refusing.get(), postpone)


@functools.cache
def install() -> None:
    stock = torch.serialization.save

    @functools.wraps(stock)
    def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        refusal = _refusal_among(obj) if private_api.has_device_started() else None
        if refusal and isinstance(f, str | os.PathLike):
            raise RuntimeError(f"{refusal}\nNothing was saved, and {f} is as it was.")
        token = _is_past_refusing.set(bool(refusal))
        try:
            with jobs.uninterrupted():
                stock(obj, f, *args, **kwargs)
        finally:
            _is_past_refusing.reset(token)
        if refusal:
            raise RuntimeError(f"{refusal}\nThe file was open already, so all was saved as it is.")

    torch.save = torch.serialization.save = save


class _IntegerFinder(pickle.Pickler):
    """Walks an object as a save will, but copies no tensor."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.found: list[torch.Tensor] = []

    def persistent_id(self, obj: Any) -> int | None:
        is_tensor = isinstance(obj, torch.Tensor)
        if is_tensor and obj.is_xla and not (obj.is_floating_point() or obj.is_complex()):
            self.found.append(obj)
        return 0 if is_tensor or torch.is_storage(obj) or hasattr(type(obj), "__array__") else None


def _refusal_among(obj: Any) -> RuntimeError | None:
    finder = _IntegerFinder()
    with contextlib.suppress(Exception):  # the save itself says what cannot be pickled
        finder.dump(obj)
    try:
        for tensor in finder.found:
            tensor.cpu()
    except RuntimeError as error:
        return error
    return None
