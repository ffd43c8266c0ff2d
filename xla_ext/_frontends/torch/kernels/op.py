"""One entry of the registry: a named group of kernels that are switched together."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from xla_ext._frontends.torch.torch_private_api import at_key, has_kernel
from xla_ext._runtime.op_names import OpName

Kernel: TypeAlias = Callable[..., Any]
# Keyed by ATen overload name, such as "scatter.src".
Kernels: TypeAlias = Mapping[str, Kernel]

CAN_CALL_STOCK = hasattr(torch.library, "get_kernel")  # from torch 2.9 on
# The usual way of each of the `views` below, once it is replaced.
stock_views: dict[str, Kernel] = {}


@dataclass(frozen=True)
class Op:
    """`kernels` and `composites` also serve their op's in-place and `out=` forms."""

    name: OpName
    covers: str  # for the manual
    # Below autograd, in place of torch_xla's.
    kernels: Kernels = field(default_factory=dict)
    # Above autograd, where PyTorch's own decomposition or derivative would not do.
    composites: Kernels = field(default_factory=dict)
    # Called with torch_xla's kernel first, for ops that are ours only for some arguments.
    wrappers: Kernels = field(default_factory=dict)
    # Above autograd, and called with the usual way first, for the arguments that have a better one.
    shortcuts: Kernels = field(default_factory=dict)
    # Where a view is tied to its base, and called with the usual way first.
    views: Kernels = field(default_factory=dict)
    # On meta tensors, where PyTorch tries each in-place op first. Called with the usual way first.
    shape_checks: Kernels = field(default_factory=dict)


def overload(name: str) -> Any:
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")


def autograd_kernel(op: Any) -> Kernel:
    """PyTorch's own, which one of ours hides on XLA. It is found by the key it was given for."""
    keys = torch.DispatchKey.Autograd, torch.DispatchKey.CompositeImplicitAutograd
    given = (key for key in keys if has_kernel(op.name(), key))
    return at_key(op, next(given, torch.DispatchKey.AutogradOther))
