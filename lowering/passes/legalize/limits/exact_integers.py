"""Keeps integers exact through ops that a backend runs in floats: by another form, or a check."""

import functools
import operator
from collections.abc import Sequence

from lowering.errors import LoweringError
from lowering.hlo import build
from lowering.hlo.dtypes import F32, S32, U32
from lowering.hlo.graph import Instruction, full
from lowering.hlo.intervals import Range
from lowering.hlo.module import Module
from lowering.passes.analysis import collectives, opcodes
from lowering.passes.analysis.ranges import RangeAnalysis
from lowering.passes.analysis.top_k import top_k_by_sorting
from lowering.passes.checks.guards import first_offender, guarded, subject_of
from lowering.passes.context import Action, Context
from lowering.passes.legalize.forms.rows import gather_by_one_id, with_leading_axis
from lowering.passes.legalize.forms.scatters import as_assignments
from lowering.passes.legalize.limits import match_limits
from lowering.passes.narrow.integers import limbs
from lowering.passes.narrow.integers.words import Pair
from lowering.passes.rules import Default, Rule
from lowering.profiles import Limit
from lowering.profiles.records import ANY_FLOAT

FLOAT32_CHECK = Rule(
    "float32_check",
    "raises if the compiler rounds the float32 in which integers are summed or multiplied",
    Default(
        "where the profile multiplies integers in floats",
        lambda s: any(limit.op == "dot" for limit in s.profile.limits),
    ),
)

_ROUNDED = (
    "the backend's compiler rounds float32, in which it has to sum and multiply these integers. On "
    "Neuron, pass --auto-cast=none in NEURON_CC_FLAGS, or --auto-cast=matmult with a 16-bit type."
)
_F32_EXACT = 2 ** limbs.EXACT_BITS[F32]


class IntegerWorkarounds:
    def __init__(self, module: Module, context: Context) -> None:
        self._context = context
        self._ranges = RangeAnalysis.knowing(module.entry, context.argument_ranges)

    def avoid(self, x: Instruction, limit: Limit) -> Instruction:
        if limit.op == "multi_index_gather":
            return gather_by_one_id(x, self._ranges)
        if limit.op == "row_scatter_add":
            return with_leading_axis(x)
        is_narrow = all(
            leaf.dtype.bits <= 32 for y in (x, *x.operands) for leaf in y.shape.leaves()
        )
        if not is_narrow or not {ANY_FLOAT, "f32"} & {*limit.dtypes}:
            raise LoweringError(
                f"{x!r} breaks the limit {limit.name}, and can be kept exact only with downcast on "
                "and f32 among the limit's dtypes"
            )
        opcode = opcodes.fold_opcode(x)
        if limit.op == "dot" or opcode == "add":
            parts = self._in_limbs(x, limit)
        elif opcode != "multiply" and self._f32_holds_the_candidates(x):
            parts = [_extreme_of_updates(x)] if x.opcode == "scatter" else _in_f32(x, x.operands)
        elif x.opcode == "scatter":
            return as_assignments(x, self._ranges)
        elif limit.op == "top_k":
            return top_k_by_sorting(x)
        elif x.opcode in opcodes.SHARED_FOLDS and opcode != "multiply":
            parts = _extremes_by_halves(x)
        else:
            parts = [self._checked(part, x, limit) for part in _in_f32(x, x.operands)]
        if self._context.is_on(FLOAT32_CHECK) and x.operands[-1].shape.size:
            parts = self._unless_rounded(parts, x)
        dtypes = (leaf.dtype for leaf in x.shape.leaves())
        return build.shaped_like(x, list(map(build.convert, parts, dtypes)))

    def _unless_rounded(self, parts: list[Instruction], x: Instruction) -> list[Instruction]:
        """Squares a number of 8 bits. It comes from the data, so that no compiler can fold it."""
        first = build.crop(build.flatten(x.operands[-1]), [0], [1])
        number = build.reshape((build.convert(first, S32) & 2) + 253, [1, 1])
        factor = build.convert(number, F32)
        contracted = {"lhs_contracting_dimensions": [1], "rhs_contracting_dimensions": [0]}
        square = build.make("dot", factor.shape, factor, factor, dot_dimension_numbers=contracted)
        is_rounded = build.reshape(build.convert(square, S32).ne(number * number), ())
        check = self._context.new_check(_ROUNDED, x)
        return [guarded(part, check, [is_rounded]) for part in parts]

    def _f32_holds_the_candidates(self, x: Instruction) -> bool:
        candidates = x.operands[2:] if x.opcode == "scatter" else x.operands
        return all(self._range_in(x, y).magnitude <= _F32_EXACT for y in candidates)

    def _range_in(self, x: Instruction, operand: Instruction) -> Range:
        """Another device may bring any value to a collective."""
        is_shared = x.opcode in opcodes.COLLECTIVES
        return Range.of(operand.dtype) if is_shared else self._ranges.of_value(operand)

    def _in_limbs(self, x: Instruction, limit: Limit) -> list[Instruction]:
        data = match_limits.operand_positions(x, limit)
        bounds = [self._range_in(x, x.operands[position]) for position in data]
        pairs = {position: Pair.extending(_as_word(x.operands[position])) for position in data}
        if limit.op == "dot":
            return [limbs.exact_product(x, list(pairs.values()), bounds, F32).truncated()]
        operands = [pairs.get(position, y) for position, y in enumerate(x.operands)]
        sums = limbs.exact_sums(x, operands, functools.reduce(operator.or_, bounds), F32)
        return [total.truncated() for total in sums]

    def _checked(self, value: Instruction, x: Instruction, limit: Limit) -> Instruction:
        self._context.record(Action.CHECKED, x, limit.name)
        complaint = (
            f"an integer result of {x.opcode} is 2**24 or more, so it does not fit 32 bits of "
            f"float, which this backend computes it in (limit {limit.name}). Keep such values "
            "smaller, or all-gather them and reduce on each device."
        )
        findings = first_offender(~(value.elementwise("abs") < _F32_EXACT), value)
        return guarded(value, self._context.new_check(complaint, x, subject_of(value)), findings)


def _in_f32(x: Instruction, operands: Sequence[Instruction]) -> list[Instruction]:
    """The results of a collective or a top-k on `operands`, with its values as f32."""
    opcode, leaves = opcodes.fold_opcode(x), list(x.shape.leaves())
    values = len(operands)  # a top-k's last result is the positions
    shapes = iter([leaf.with_dtype(F32) for leaf in leaves[:values]] + leaves[values:])
    inner = x.replace(
        shape=x.shape.map_leaves(lambda _: next(shapes)),
        operands=[build.convert(y, F32) for y in operands],
        called=[build.combiner(opcode, F32)] if opcode else [],
    )
    return build.elements(inner)


def _extreme_of_updates(x: Instruction) -> Instruction:
    """Only the updates pass through f32; the table, with its sentinels, joins afterwards."""
    table, ids, updates = x.operands
    opcode = str(opcodes.fold_opcode(x))
    neutral = build.identity(opcode, F32)
    folded = x.replace(
        shape=x.shape.with_dtype(F32),
        operands=[full(x.dims, neutral, F32), ids, build.convert(updates, F32)],
        called=[build.combiner(opcode, F32)],
    )
    is_touched = folded.ne(neutral)
    exact = build.convert(build.select(is_touched, folded, 0), x.dtype)
    return build.select(is_touched, table.elementwise(opcode, exact), table)


def _extremes_by_halves(x: Instruction) -> list[Instruction]:
    words = [_as_word(y) for y in x.operands]
    halves = [[build.convert(half, F32) for half in (y >> 16, y & 0xFFFF)] for y in words]
    found = (
        [build.convert(half, words[0].dtype) for half in each]
        for each in collectives.extremes(x, halves)
    )
    return [upper << 16 | lower for upper, lower in found]


def _as_word(x: Instruction) -> Instruction:
    return build.convert(x, S32 if x.dtype.is_signed else U32)
