"""Removes the integer work that the ranges make idle, and what is computed twice.

The passes write general forms. Where each instruction is a kernel's launch, and the compiler knows
no ranges, their idle parts cost time.
"""

import dataclasses
from collections.abc import Hashable

from lowering.hlo.dtypes import F32, PRED, S32
from lowering.hlo.graph import Computation, Instruction, full, uniform_value
from lowering.hlo.intervals import ELEMENTWISE, Range
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite
from lowering.hlo.schema import Message, edited
from lowering.passes.analysis import opcodes
from lowering.passes.analysis.ranges import RangeAnalysis
from lowering.passes.analysis.truths import outcome_of
from lowering.passes.context import Context
from lowering.passes.rules import Default, Rule

RULE = Rule(
    "simplify",
    "removes integer work that cannot change a value, and what is computed twice",
    Default("with a profile that has limits or gaps", lambda s: s.is_restricted),
    applies_under_spmd=False,
)

_SHAREABLE = {*ELEMENTWISE, "bitcast-convert", "broadcast", "compare", "concatenate", "convert"}
_SHAREABLE |= {"floor", "gather", "iota", "reshape", "rsqrt", "select", "slice", "transpose"}
# The operand that leaves the other as it is, and whether it may come first.
_NEUTRAL = {"add": (0, True), "or": (0, True), "xor": (0, True), "multiply": (1, True)}
_NEUTRAL |= dict.fromkeys(("subtract", "shift-left", "shift-right-logical"), (0, False))


def run(module: Module, context: Context) -> Module:
    if opcodes.has_exchanges(module):
        return module  # one rank might find a collective idle, and the others would wait for it
    ranges = RangeAnalysis.knowing(module.entry, context.argument_ranges)
    # Any other callee is a recipe that the backend only recognises.
    calls = [x for x in module.instructions() if x.opcode in ("conditional", "while")]
    wanted = {module.entry, *(body for x in calls for body in x.called)}
    done: dict[Computation, Computation] = {}
    for old in module.entry.with_callees():
        done[old] = rewrite(old, _Simplifier(ranges) if old in wanted else lambda _: None, done)
    return dataclasses.replace(module, entry=done[module.entry])


class _Simplifier:
    def __init__(self, ranges: RangeAnalysis) -> None:
        self._ranges = ranges
        self._known: dict[Hashable, Instruction] = {}
        self._spellings: dict[int, tuple[Message, bytes]] = {}

    def __call__(self, x: Instruction) -> Instruction | None:
        if not _is_plain(x):
            return _known_count(x) if x.opcode == "reduce" and x.sharding is None else None
        simpler = self._simpler(x)
        x = x if simpler is None else simpler
        return self._known.setdefault(self._key(x), x) if _is_plain(x) else x

    def _key(self, x: Instruction) -> Hashable:
        if id(x.attributes) not in self._spellings:
            notes = dict.fromkeys(["name", "id", "opcode", "shape", "metadata"])
            spelling = edited(x.attributes, **notes).SerializeToString(deterministic=True)
            self._spellings[id(x.attributes)] = x.attributes, spelling  # which keeps the id in use
        value = uniform_value(x) if x.opcode == "broadcast" and x.dtype.bits <= 32 else None
        operands = x.operands if value is None else repr(value)
        return x.opcode, x.shape, operands, self._spellings[id(x.attributes)][1]

    def _simpler(self, x: Instruction) -> Instruction | None:
        if x.opcode == "reshape" and (source := x.operands[0]).opcode == "reshape":
            (first,) = source.operands
            return first if first.dims == x.dims else x.replace(operands=[first])
        if x.opcode == "select" and (choice := uniform_value(x.operands[0])) is not None:
            return x.operands[1 if choice else 2]
        if x.opcode == "constant" or uniform_value(x) is not None:
            return None
        if x.dtype is PRED:
            return self._simpler_condition(x)
        return self._simpler_integers(x) if x.dtype.is_integer else None

    def _simpler_condition(self, x: Instruction) -> Instruction | None:
        if (outcome := outcome_of(x, self._ranges)) is not None:
            return full(x.dims, outcome, PRED)
        values = list(map(uniform_value, x.operands))
        if x.opcode == "compare" and x.operands[0].opcode == "sign" and values[1] == 0:
            (signed,) = x.operands[0].operands
            return x.replace(operands=[signed, x.operands[1]]) if signed.dtype.is_integer else None
        if x.opcode == "not" and values[0] is not None:
            return x.like(not values[0])
        if x.opcode == "not" and x.operands[0].opcode == "not":
            return x.operands[0].operands[0]
        if x.opcode in ("and", "or"):
            for value, other in zip(values, reversed(x.operands), strict=True):
                if value is not None:
                    return other if bool(value) == (x.opcode == "and") else x.like(value)
        return None

    def _simpler_integers(self, x: Instruction) -> Instruction | None:
        if x.opcode == "convert" and x.operands[0].dtype is PRED:
            value = uniform_value(x.operands[0])
            return None if value is None else x.like(value)
        if x.opcode == "convert" and _is_undone_by(x, source := x.operands[0]):
            return source.operands[0]
        if (own := self._ranges.of_value(x)).low == own.high:
            return x.like(own.low)
        if x.opcode not in ELEMENTWISE:
            return None
        bounds = list(map(self._ranges.of_value, x.operands))
        if x.opcode == "abs":
            return x.operands[0] if bounds[0].low >= 0 else None
        for kept in (0, 1) if len(bounds) == 2 else ():
            if _leaves_as_it_is(x.opcode, bounds[kept], bounds[1 - kept], other_is_first=kept == 1):
                return x.operands[kept]
        return None


def _is_undone_by(cast: Instruction, first: Instruction) -> bool:
    is_as_wide = first.dtype.is_integer and first.dtype.bits >= cast.dtype.bits
    return first.opcode == "convert" and first.operands[0].dtype is cast.dtype and is_as_wide


def _known_count(x: Instruction) -> Instruction | None:
    """A sum of ones, as of a mask that has turned out to be all true."""
    is_count = opcodes.fold_opcode(x) == "add" and [*map(uniform_value, x.operands)] == [1, 0]
    if not is_count or x.dtype not in (F32, S32) or x.operands[0].shape.dynamic:
        return None
    return x.like(count) if (count := opcodes.term_count(x)) <= 2**24 else None


def _is_plain(x: Instruction) -> bool:
    is_number = x.opcode == "constant" and not x.shape.is_tuple and x.shape.size == 1
    is_static = not any(y.shape.dynamic for y in (x, *x.operands))
    return (x.opcode in _SHAREABLE or is_number) and x.sharding is None and is_static


def _leaves_as_it_is(opcode: str, values: Range, other: Range, other_is_first: bool) -> bool:
    if opcode in ("maximum", "minimum"):
        return values.low >= other.high if opcode == "maximum" else values.high <= other.low
    if other.low != other.high:
        return False
    if opcode == "and":
        return other.low & (other.low + 1) == 0 and values.within(Range(0, other.low))
    neutral, may_be_first = _NEUTRAL.get(opcode, (None, False))
    return other.low == neutral and (may_be_first or not other_is_first)
