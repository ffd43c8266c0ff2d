"""Keeps a running count of a long mask by the bits of words, so that the running sum is short."""

from lowering.hlo import build
from lowering.hlo.dtypes import PRED, S32, U32
from lowering.hlo.graph import Instruction, uniform_value
from lowering.passes.analysis.opcodes import fold_opcode, is_running

_LEAST_ELEMENTS = 2**16


def running_count(x: Instruction) -> Instruction | None:
    if x.dtype is not S32 or x.rank != 1 or x.shape.size < _LEAST_ELEMENTS or x.shape.dynamic:
        return None
    ones, start = x.operands
    is_of_a_mask = ones.opcode == "convert" and ones.operands[0].dtype is PRED
    if (
        not (is_of_a_mask and fold_opcode(x) == "add" and is_running(x))
        or uniform_value(start) != 0
    ):
        return None
    padded = build.pad_end(build.bitcast(ones, U32), [-x.shape.size % 32])
    bits = build.reshape(padded, [padded.shape.size // 32, 32])
    place = build.iota(bits.dims, 1, U32)
    words = build.reduce(bits << place, "add", [1])
    totals = words.elementwise("popcnt")
    before = build.broadcast(build.scan(totals, "add") - totals, bits.dims, [0])
    own = (build.broadcast(words, bits.dims, [0]) << place.like(31) - place).elementwise("popcnt")
    return build.slice_along(build.flatten(build.bitcast(before + own, S32)), 0, 0, x.shape.size)
