"""Reads of complex128, whose imaginary part torch_xla drops on its way to the host.

Other reads go round the stock kernel too. It would be called under the GIL, and might wait for a
thread that needs it.
"""

from typing import Any

import torch
from torch import Tensor

from xla_ext._frontends.torch import private_api
from xla_ext._frontends.torch.kernels.emit import on_xla
from xla_ext._frontends.torch.kernels.op import CAN_CALL_STOCK, Kernel, Op
from xla_ext._runtime import notes
from xla_ext._runtime.interposer import library
from xla_ext._runtime.op_names import OpName


def _read(*tensors: Tensor) -> list[Tensor]:
    is_split = [x is not None and on_xla(x) and x.dtype is torch.complex128 for x in tensors]
    sent = (
        torch.view_as_real_copy(x) if split else x
        for x, split in zip(tensors, is_split, strict=True)
    )
    found = zip(private_api.read(list(sent)), is_split, strict=True)
    notes.take(library.original(), may_have_compiled=True)
    return [torch.view_as_complex(x) if split else x for x, split in found]


def _to_copy(stock: Kernel, x: Tensor, **options: Any) -> Any:
    device = options.get("device")
    if not on_xla(x) or device is None or device.type != "cpu":
        return stock(x, **options)
    return torch.ops.aten._to_copy.default(*_read(x), **options)


def _copy(stock: Kernel, target: Tensor, x: Tensor, *rest: bool) -> Any:
    return target.copy_(_read(x)[0]) if target.is_cpu else stock(target, x, *rest)


def _in_parts(x: Tensor) -> Tensor:
    """Torch 2.8 has the next two above autograd, so this way has a gradient."""
    if not on_xla(x) or x.dtype is not torch.complex128:
        return x
    return torch.view_as_complex(torch.view_as_real_copy(x.resolve_conj()).cpu())


def _older_to_copy(stock: Kernel, x: Tensor, **options: Any) -> Any:
    device = options.get("device")
    if device is None or device.type != "cpu":
        return stock(x, **options)
    with private_api.reading():
        parts = _in_parts(x)
        return (stock if parts is x else torch.ops.aten._to_copy.default)(parts, **options)


def _older_copy(stock: Kernel, target: Tensor, x: Tensor, *rest: bool) -> Any:
    if not target.is_cpu:
        return stock(target, x, *rest)
    with private_api.reading():
        return stock(target, _in_parts(x), *rest)


COMPLEX_READS = Op(
    OpName.COMPLEX_READS,
    "reads of complex128, also for an op that falls back to the CPU",
    wrappers={
        "copy_": _copy if CAN_CALL_STOCK else _older_copy,
        "_to_copy": _to_copy if CAN_CALL_STOCK else _older_to_copy,
        "_to_cpu": lambda _, tensors: _read(*tensors),
    },
)
