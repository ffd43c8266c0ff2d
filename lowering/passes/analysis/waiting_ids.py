"""Ids that keep their values, but cannot be computed until other arrays are."""

from collections.abc import Iterable

from lowering.hlo import build
from lowering.hlo.dtypes import PRED, S32
from lowering.hlo.graph import Instruction, skip_through, uniform_value


def waiting_for(ids: Instruction, arrays: Iterable[Instruction]) -> Instruction:
    return sum(map(_zero_from, arrays), ids)


def without_waiting(ids: Instruction) -> Instruction:
    while (ids := skip_through(ids, "reshape")).opcode == "add" and _is_zero(ids.operands[1]):
        ids = ids.operands[0]
    return ids


def _zero_from(x: Instruction) -> Instruction:
    """Always 0, but XLA cannot know that without `x`."""
    first = build.reshape(build.crop(x, [0] * x.rank, [1] * x.rank), ())
    return build.minimum(build.convert(first.ne(0), S32), 0)


def _is_zero(x: Instruction) -> bool:
    x = skip_through(x, "broadcast")
    if x.opcode != "minimum" or uniform_value(x.operands[1]) != 0:
        return False
    return x.operands[0].opcode == "convert" and x.operands[0].operands[0].dtype is PRED
