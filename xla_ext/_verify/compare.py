"""Runs a case on a torch device and in JAX, forward and backward."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import Tensor

from xla_ext._verify.cases.case import Case

INDEX_DTYPES = (torch.int32, torch.uint32, torch.int64)


def index_dtypes_for(case: Case) -> list[torch.dtype]:
    return [dtype for dtype in INDEX_DTYPES if dtype.is_signed or not case.has_negative_index]


def _values(shape: tuple[int, ...], seed: int) -> Tensor:
    """Nonzero and exact in bf16. Those of small arrays are distinct, so a maximum has one owner."""
    steps = (torch.arange(math.prod(shape)) + 40 * seed) * 53 % 127
    return ((2 * steps - 127) / 64).reshape(shape)


def inputs_of(case: Case) -> list[Tensor]:
    return [_values(shape, seed) for seed, shape in enumerate(case.shapes)]


def run_in_torch(
    case: Case,
    device: torch.device | str,
    index_dtype: torch.dtype = torch.int64,
    dtype: torch.dtype = torch.float32,
    wrap: Callable[[Any], Any] = lambda function: function,
    place: Callable[[Tensor], Tensor] = lambda table: table,
) -> list[Tensor]:
    """The result, then each float argument's gradient, still on `device`."""
    floats = [x.to(dtype).to(device).requires_grad_() for x in inputs_of(case)]
    indices = [torch.tensor(index, dtype=index_dtype).to(device) for index in case.indices]
    result = wrap(case.run)(*map(place, floats[:1]), *floats[1:], *indices)
    if not floats:
        return [result]
    weights = _values(result.shape, seed=7).to(result.dtype).to(device)
    return [result.detach(), *torch.autograd.grad(result, floats, weights)]


def run_in_jax(case: Case) -> list[Tensor]:
    config: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # before JAX 0.8
    with jax.default_device(jax.devices("cpu")[0]), config.enable_x64():
        floats = [jnp.asarray(x.double().numpy()) for x in inputs_of(case)]
        indices = [jnp.asarray(index, jnp.int64) for index in case.indices]
        if floats:
            result, pull_back = jax.vjp(lambda *xs: case.reference(*xs, *indices), *floats)
            arrays = [result, *pull_back(jnp.asarray(_values(result.shape, 7).double().numpy()))]
        else:
            arrays = [case.reference(*indices)]
        return [torch.tensor(np.asarray(array)) for array in arrays]


def worst_error(actual: list[Tensor], expected: list[Tensor]) -> float:
    """Relative to the largest value in each array. Any difference in integers is infinite."""
    errors = [0.0]
    for got, wanted in zip((x.cpu() for x in actual), expected, strict=True):
        if got.shape != wanted.shape or got.is_floating_point() != wanted.is_floating_point():
            return math.inf
        if not wanted.is_floating_point():
            errors.append(0.0 if got.tolist() == wanted.tolist() else math.inf)
        elif wanted.numel():
            error = (got.double() - wanted).abs().max() / wanted.abs().max().clamp(min=1e-30)
            errors.append(math.inf if error.isnan() else float(error))
    return max(errors)


def tolerance(dtype: torch.dtype) -> float:
    """A few roundings, at no more than float32's precision."""
    return max(4 * torch.finfo(dtype).eps, 1e-5)
