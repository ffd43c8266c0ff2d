"""Makes the reduction in a check one kernel, or for very many indices a few."""

from lowering.hlo import build
from lowering.hlo.dtypes import PRED, S32
from lowering.hlo.graph import Instruction, full, uniform_value

# XLA reduces a longer dimension by windows, which it neither fuses nor vectorises.
_LONGEST = 32
# A reduction to a scalar runs on one core.
_MOST_FOR_ONE_CORE = _LONGEST**3
# Whether any element fails, and where the first one is.
_OPCODES = {PRED: "or", S32: "minimum"}


def fused_check(x: Instruction) -> Instruction | None:
    if x.dtype not in _OPCODES or x.dims:
        return None
    (values, start), opcode = x.operands, _OPCODES[x.dtype]
    identity = build.identity(opcode, x.dtype)
    if build.combiner_opcode(x.called[0]) != opcode or uniform_value(start) != identity:
        return None
    if values.shape.size <= _LONGEST or values.shape.dynamic:
        return None
    folded = _folded(values, 2 if values.shape.size > _LONGEST**2 else 1, identity)
    if values.shape.size > _MOST_FOR_ONE_CORE:
        # Across the middle dimension, which vectorises. XLA's windows finish the rest.
        folded = build.barrier(build.reduce(folded, opcode, [1]))
    return build.reduce(folded, opcode)


def _folded(values: Instruction, folds: int, filler: float) -> Instruction:
    """With `folds` short dimensions after the first."""
    block = _LONGEST**folds
    missing = -values.shape.size % block
    padded = build.pad(build.flatten(values), full((), filler, values.dtype), [(0, missing, 0)])
    # XLA would undo the reshape. It drops barriers before it fuses.
    return build.barrier(build.reshape(padded, [padded.shape.size // block] + [_LONGEST] * folds))
