"""Chooses the range of values that the program accepts for each 64-bit integer argument.

A narrow range makes the program cheaper, and a value outside it costs a compile. So each range is
one of a few generous ones, and is narrow only in a way that the program gains from.
"""

import collections
import enum
import functools
import operator

from lowering.hlo import signature
from lowering.hlo.dtypes import NARROWED, U32, WIDE_INTEGERS
from lowering.hlo.graph import Instruction
from lowering.hlo.intervals import Range
from lowering.hlo.module import Module
from lowering.hlo.shapes import Shape
from lowering.passes.analysis import cache_writes, opcodes
from lowering.passes.checks import bounds_check
from lowering.passes.context import Context

# Any vocabulary fits, and float32 still holds the sum of 16 such values.
SMALL = 2**20
_GROWING = {"add", "multiply", "negate", "abs", "subtract", "shift-left", "power"}


class _Use(enum.Flag):
    """What an argument flows into."""

    NONE = 0
    ARITHMETIC = enum.auto()
    DIVIDEND = enum.auto()
    DIVISOR = enum.auto()
    SUM = enum.auto()
    SEED = enum.auto()


def run(module: Module, context: Context) -> Module:
    leaves = signature.argument_leaves(module.entry)
    integers = {number: leaf for number, leaf in enumerate(leaves) if leaf.dtype in WIDE_INTEGERS}
    seen = context.seen
    if seen is None:
        chosen = {n: _word(leaf) if leaf.dims else _whole(leaf) for n, leaf in integers.items()}
    elif not integers or _runs_in_step_with_others(module, context):
        chosen = {number: _whole(leaf) for number, leaf in integers.items()}
    else:
        uses, given_up = _uses(module), signature.given_up_arguments(module)
        chosen = {
            n: _range_for(leaf, seen.get(n, _whole(leaf)), uses[n], n in given_up, context)
            for n, leaf in integers.items()
        }
        positions = _cache_positions(module) if "cache_write" in context.rules else {}
        chosen |= {n: r for n, r in positions.items() if n in seen and seen[n].within(r)}
        for n, valid in _ranges_of_indices(module, context):
            if n in seen and n in chosen and n not in given_up and seen[n].within(valid):
                chosen[n] &= valid
    context.argument_ranges.update(chosen)
    return module


def _whole(leaf: Shape) -> Range:
    return Range.of(leaf.dtype)


def _word(leaf: Shape) -> Range:
    return Range.of(NARROWED[leaf.dtype])


def _runs_in_step_with_others(module: Module, context: Context) -> bool:
    """Other processes must run the same program, and other ranks would wait for a compile."""
    if context.mode.is_spmd:
        return context.mode.has_several_processes
    return opcodes.has_exchanges(module)


def _range_for(leaf: Shape, seen: Range, use: _Use, is_updated: bool, context: Context) -> Range:
    """A seed starts small, and so does a counter that is updated in place; neither stays so."""
    if _Use.SEED in use or (is_updated and not leaf.dims):
        return _whole(leaf)
    has_gaps = bool(context.profile.gaps)
    if not seen.fits(leaf.dtype):
        chosen = _whole(leaf)
    elif is_updated or seen.magnitude > SMALL or not (has_gaps or use):
        chosen = _word(leaf)
    elif has_gaps and _Use.SUM in use and leaf.dims and seen.within(Range(0, 1)):
        chosen = Range(0, 1)
    else:
        chosen = Range(max(-SMALL, leaf.dtype.min), SMALL)
    if has_gaps and _Use.DIVIDEND in use and seen.low >= 0 and not is_updated:
        # A word times a factor of 32 bits, as in a hash, then has no sign either.
        chosen &= Range.of(U32) if seen.within(Range.of(U32)) else Range(0, leaf.dtype.max)
    # A remainder is bounded only by a divisor that cannot be 0.
    return (
        Range(1, chosen.high) if _Use.DIVISOR in use and seen.low > 0 and not leaf.dims else chosen
    )


def _cache_positions(module: Module) -> dict[int, Range]:
    """For each argument that says where a KV cache is written, the places that it has."""
    lasts: dict[Instruction, int] = {}
    for x in module.entry.instructions:
        for argument in cache_writes.arguments_behind_position(x):
            last = x.dims[cache_writes.SEQUENCE_AXIS] - 1
            lasts[argument] = min(last, lasts.get(argument, last))
    readers = enumerate(signature.argument_readers(module.entry))
    return {n: Range(0, lasts[x]) for n, each in readers for x in each if x in lasts}


def _ranges_of_indices(module: Module, context: Context) -> list[tuple[int, Range]]:
    """A variant that takes only valid indices needs no check, and a bad one costs a compile."""
    readers = enumerate(signature.argument_readers(module.entry))
    numbers = {x: number for number, each in readers for x in each}
    settling = bounds_check.settling_ranges(module, context)
    return [(numbers[x], values) for x, values in settling if x in numbers]


def _uses(module: Module) -> list[_Use]:
    uses: dict[Instruction, _Use] = collections.defaultdict(lambda: _Use.NONE)
    for x in reversed(module.entry.instructions):
        for operand in x.operands:
            if operand.dtype.is_integer or operand.shape.is_tuple:
                uses[operand] |= uses[x] | _use_by(x, operand)
    return [
        functools.reduce(operator.or_, (uses[x] for x in readers), _Use.NONE)
        for readers in signature.argument_readers(module.entry)
    ]


def _use_by(x: Instruction, operand: Instruction) -> _Use:
    if x.opcode == "rng-bit-generator":
        return _Use.SEED
    if x.opcode in ("divide", "remainder"):
        return _Use.DIVISOR if operand is x.operands[1] else _Use.DIVIDEND
    if x.opcode in opcodes.PRODUCTS or opcodes.fold_opcode(x) == "add":
        return _Use.SUM
    is_growing = x.opcode in _GROWING or x.opcode == "while"
    return _Use.ARITHMETIC if is_growing and x.shape.holds(WIDE_INTEGERS) else _Use.NONE
