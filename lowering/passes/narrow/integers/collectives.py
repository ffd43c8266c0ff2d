"""Expansions of instructions that exchange or combine arrays between devices."""

import functools
import operator
from collections.abc import Sequence

from lowering.errors import LoweringError
from lowering.hlo import build
from lowering.hlo.dtypes import NARROWED, WIDE_INTEGERS
from lowering.hlo.graph import Instruction
from lowering.passes.analysis import opcodes
from lowering.passes.narrow.integers import limbs
from lowering.passes.narrow.integers.values import Site, Value
from lowering.passes.narrow.integers.words import Pair


def lower(site: Site) -> Value:
    x = site.instruction
    results = _results(site, opcodes.fold_opcode(x))
    return tuple(results) if x.shape.is_tuple else results[0]


def _results(site: Site, opcode: str | None) -> Sequence[Value]:
    x = site.instruction
    dtype = x.operands[0].dtype
    if dtype not in WIDE_INTEGERS or any(operand.dtype is not dtype for operand in x.operands):
        raise LoweringError(f"{x!r} mixes 64-bit integers with other types; send each type apart")
    bounds = functools.reduce(operator.or_, site.operand_bounds)
    outcomes = site.bounds if x.shape.is_tuple else [site.bounds]
    is_plain = opcode is not None or x.opcode in opcodes.EXCHANGES
    if is_plain and all(each.fits(dtype) for each in (bounds, *outcomes)):
        return _on_words(x, site.operands, opcode)
    pairs = site.pairs()
    if opcode == "add":
        return [total.cast(NARROWED[dtype]) for total in limbs.exact_sums(x, pairs, bounds)]
    highs = _on_words(x, [pair.high for pair in pairs], opcode)
    lows = [pair.low for pair in pairs]
    if opcode in ("maximum", "minimum") and x.opcode == "all-reduce":
        # Only the devices that hold the winning high word compete for the low one.
        absent = build.identity(opcode, lows[0].dtype)
        contest = zip(pairs, highs, strict=True)
        lows = [build.select(pair.high.eq(best), pair.low, absent) for pair, best in contest]
    elif x.opcode not in opcodes.EXCHANGES and opcode not in ("and", "or", "xor"):
        raise LoweringError(
            f"{x!r} combines int64 values with {opcode or 'a computation of its own'}, which "
            "cannot be done exactly in 32 bits; all-gather them and reduce on each device"
        )
    return list(map(Pair, highs, _on_words(x, lows, opcode)))


def _on_words(x: Instruction, words: list[Instruction], opcode: str | None) -> list[Instruction]:
    dtype = words[0].dtype
    shape = x.shape.map_leaves(lambda leaf: leaf.with_dtype(dtype))
    called = [build.combiner(opcode, dtype)] if opcode else []
    return build.elements(x.replace(shape=shape, operands=words, called=called))
