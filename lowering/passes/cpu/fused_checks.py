"""Makes the `any` of a check one kernel, or for very many indices a few."""

from lowering.hlo import build
from lowering.hlo.dtypes import PRED
from lowering.hlo.graph import Instruction, uniform_value

# XLA reduces a longer dimension by windows, which it neither fuses nor vectorises.
_LONGEST = 32
# A reduction to a scalar runs on one core.
_MOST_FOR_ONE_CORE = _LONGEST**3


def fused_check(x: Instruction) -> Instruction | None:
    if x.dtype is not PRED or x.dims:
        return None
    mask, start = x.operands
    if build.combiner_opcode(x.called[0]) != "or" or uniform_value(start) != 0:
        return None
    if mask.shape.size <= _LONGEST or mask.shape.dynamic:
        return None
    if mask.shape.size > _MOST_FOR_ONE_CORE:
        # Across the middle dimension, which vectorises. XLA's windows finish the rest.
        return build.any_true(build.barrier(build.reduce(_folded(mask, 2), "or", [1])))
    return build.any_true(_folded(mask, 2 if mask.shape.size > _LONGEST**2 else 1))


def _folded(mask: Instruction, folds: int) -> Instruction:
    """With `folds` short dimensions after the first, and filled up with false."""
    block = _LONGEST**folds
    padded = build.pad_end(build.flatten(mask), [-mask.shape.size % block])
    # XLA would undo the reshape. It drops barriers before it fuses.
    return build.barrier(build.reshape(padded, [padded.shape.size // block] + [_LONGEST] * folds))
