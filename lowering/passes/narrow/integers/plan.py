"""Decides which instructions on 64-bit integers become one 32-bit instruction."""

from typing import NamedTuple

from lowering.hlo.dtypes import F64, WIDE_INTEGERS
from lowering.hlo.graph import Computation, Instruction
from lowering.hlo.intervals import Range
from lowering.passes.analysis import opcodes
from lowering.passes.analysis.ranges import Bounds

# Given operands and a result that all fit 32 bits, these agree at either width.
_WIDTH_BLIND = frozenset(
    {
        "abs",
        "clamp",
        "compare",
        "convert",
        "divide",
        "get-dimension-size",
        "iota",
        "maximum",
        "minimum",
        "remainder",
        "rng",
        "sign",
    }
)


def touches_wide_bits(x: Instruction) -> bool:
    for value in (x, *x.operands):
        if value.shape.holds(WIDE_INTEGERS):
            return True
    return x.opcode == "bitcast-convert" and F64 in (x.dtype, x.operands[0].dtype)


class Plan(NamedTuple):
    single_word: dict[Instruction, bool]  # for each instruction that touches 64-bit integers
    read_whole: set[Instruction]  # those of which something reads more than the low word


def plan(computation: Computation, bounds: dict[Instruction, Bounds]) -> Plan:
    """One word serves if the value fits, or if no consumer reads more than its low word."""
    read_whole = {computation.root}
    single_word = {}
    for x in reversed(computation.instructions):
        if not touches_wide_bits(x):
            continue
        low_word_serves = x not in read_whole or _fits(x, bounds)
        if low_word_serves and not x.shape.is_tuple and opcodes.is_modular(x):
            single_word[x] = True
            read_whole.update(x.operands[position] for position in opcodes.index_operands(x))
        else:
            single_word[x] = _agrees_when_narrowed(x, bounds)
            read_whole.update(x.operands)
    return Plan(single_word, read_whole)


def _fits(x: Instruction, bounds: dict[Instruction, Bounds]) -> bool:
    return x.dtype not in WIDE_INTEGERS or bool(bounds[x].fits(x.dtype))


def _agrees_when_narrowed(x: Instruction, bounds: dict[Instruction, Bounds]) -> bool:
    if x.opcode.startswith("shift-right"):
        value = x.operands[0]
        sign_is_clear = bounds[value].within(Range(0, 2**31 - 1))
        follows_type = x.dtype.is_signed == (x.opcode == "shift-right-arithmetic")
        return _fits(value, bounds) and (follows_type or sign_is_clear)
    if not all(_fits(value, bounds) for value in (x, *x.operands)):
        return False
    # Bounds give a power only where its exponent is small enough for XLA's 32-bit loop.
    return x.opcode in _WIDTH_BLIND or (x.opcode == "power" and bounds[x.operands[1]].high < 32)
