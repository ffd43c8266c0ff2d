"""Puts a lowering's HLO into torch_xla's graph."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
import torch_xla
from torch import Tensor
from torch_xla.core import xla_builder

from lowering.hlo import build
from lowering.hlo.codec import write_module
from lowering.hlo.dtypes import DType
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.shapes import Shape

Lowering: TypeAlias = Callable[..., Instruction | Sequence[Instruction]]

_CACHED_COMPUTATIONS = 4096
_xla_shape = torch_xla._XLAC._xla_op_tensor_shape


class _Array(NamedTuple):
    """What a computation depends on, of a tensor."""

    dtype: torch.dtype
    xla_type: str  # stock's lowerings leave some tensors in another type than their dtype's
    dims: tuple[int, ...]


def emit(lowering: Lowering, *arguments: Any) -> Any:
    """Calls `lowering` with instructions for the tensors. Gives a tensor, or a tuple of them."""
    tensors: list[Tensor] = []
    described = tuple([_describe(argument, tensors) for argument in arguments])
    name, computation, dtypes, is_tuple = _trace(lowering, described)
    results = torch_xla._XLAC._xla_user_computation(name, tensors, computation)
    typed = zip(results, dtypes, strict=True)
    results = [x if dtype in (None, x.dtype) else x.to(dtype) for x, dtype in typed]
    return tuple(results) if is_tuple else results[0]


def on_xla(tensor: Any) -> bool:
    return bool(tensor.is_xla)


def kernel(lowering: Lowering) -> Callable[..., Any]:
    """The kernel for an op whose lowering takes its arguments as they are."""
    return functools.partial(emit, lowering)


def scalar(value: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A number or a 0-d tensor as an argument of the graph, so a new value compiles nothing."""
    if isinstance(value, Tensor) and (on_xla(value) or value.dim()):
        return value if value.dtype == dtype else value.to(dtype)
    on_host = value.to(dtype) if isinstance(value, Tensor) else host_scalar(value, dtype)
    return torch.full((), on_host.item(), dtype=dtype, device=device)


def host_scalar(number: complex, dtype: torch.dtype) -> Tensor:
    """Converted as PyTorch converts an operand: one that is too large wraps. Do not modify it."""
    return _host_scalar(repr(number), number, dtype)


@functools.lru_cache(256)
def _host_scalar(_spelling: str, number: complex, dtype: torch.dtype) -> Tensor:
    """The spelling keeps apart numbers that compare equal, such as 0.0 and -0.0."""
    exact = {float: torch.float64, complex: torch.complex128}.get(type(number), torch.int64)
    return torch.scalar_tensor(number, dtype=exact, device="cpu").to(dtype)


@functools.cache
def storage_type(dtype: torch.dtype) -> DType:
    """The type that the device keeps `dtype` in: on Neuron, float64 is f32 from the start."""
    return DType[_xla_shape(torch.empty((), dtype=dtype, device="cpu"), "")["type"].upper()]


def _describe(argument: Any, tensors: list[Tensor]) -> Hashable:
    if isinstance(argument, Tensor):
        if not on_xla(argument) and tensors:  # as stock does, for indices and class weights
            argument = argument.to(tensors[0].device)
        if not on_xla(argument):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but one is on "
                f"{argument.device} and others are on xla; move it with .to()"
            )
        tensors.append(argument)
        shape = _xla_shape(argument, "")
        if "dynamic_dimensions" in shape:
            raise NotImplementedError(
                f"xla-ext's ops need static shapes, but a tensor has the bounded shape {shape}; "
                "unset XLA_EXPERIMENTAL, or name the op in XLA_EXT_DISABLE"
            )
        return _Array(argument.dtype, shape["type"], shape["sizes"])
    if isinstance(argument, list | tuple):
        return tuple([_describe(item, tensors) for item in argument])
    return argument  # type: ignore[no-any-return]


def _arrays(described: Any) -> Iterator[_Array]:
    if isinstance(described, _Array):
        yield described
    elif isinstance(described, tuple):
        for item in described:
            yield from _arrays(item)


def _bound(described: Any, parameters: Iterator[Instruction]) -> Any:
    if isinstance(described, _Array):
        return build.convert(next(parameters), storage_type(described.dtype))
    if isinstance(described, tuple):
        return [_bound(item, parameters) for item in described]
    return described


@functools.lru_cache(_CACHED_COMPUTATIONS)
def _trace(
    lowering: Lowering, described: tuple[Hashable, ...]
) -> tuple[str, Any, list[torch.dtype | None], bool]:
    arrays = list(_arrays(described))
    shapes = [Shape(DType[array.xla_type.upper()], array.dims) for array in arrays]
    body = build.computation(
        lowering.__name__, shapes, lambda *xs: lowering(*_bound(described, iter(xs)))
    )
    name = f"xla_ext::{lowering.__name__}"
    computation = xla_builder.computation_from_module_proto(name, write_module(Module(body)))
    # torch_xla would call a u32 result int32, so a result in an input's type takes its dtype.
    dtype_of = {storage_type(array.dtype): array.dtype for array in reversed(arrays)}
    dtypes = [dtype_of.get(leaf.dtype) for leaf in body.root.shape.leaves()]
    return name, computation, dtypes, body.root.shape.is_tuple
