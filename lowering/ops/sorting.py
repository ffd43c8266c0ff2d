"""Sorts in PyTorch's order, in which NaN is the greatest."""

from lowering.hlo import build
from lowering.hlo.dtypes import PRED, S32
from lowering.hlo.graph import Instruction


def is_nan(x: Instruction) -> Instruction:
    return x.ne(x)


def keys_of(x: Instruction) -> list[Instruction]:
    """What `build.sort` must compare, the most significant first."""
    if x.dtype.is_float:
        return [build.convert(is_nan(x), S32), build.select(is_nan(x), 0, x)]
    return [build.convert(x, S32) if x.dtype is PRED else x]


def order_of(keys: list[Instruction]) -> Instruction:
    """The place along the last axis that each element of the stably sorted array comes from."""
    return build.sort(keys, build.iota(keys[0].dims, keys[0].rank - 1))[-1]


def starts_a_run(x: Instruction, axis: int) -> Instruction:
    """Where an element differs from the one before it."""
    first, length = build.slice_along(x, axis, 0, 1), x.dims[axis]
    previous = build.concatenate([first, build.slice_along(x, axis, 0, length - 1)], axis)
    return x.ne(previous) | build.iota(x.dims, axis).eq(0)
