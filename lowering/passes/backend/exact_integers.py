"""Keeps integers exact through ops that a backend runs in floats: by another form, or a check."""

import functools
import math
import operator

from lowering.errors import LoweringError
from lowering.hlo import build, indexing
from lowering.hlo.dtypes import F32, S32, U32
from lowering.hlo.graph import Instruction, full
from lowering.passes.backend import sites
from lowering.passes.context import Action, Context
from lowering.passes.guards import guarded
from lowering.passes.integers import limbs, opcodes
from lowering.passes.integers.ranges import RangeAnalysis
from lowering.passes.integers.words import Pair
from lowering.profiles import Limit
from lowering.profiles.records import ANY_FLOAT


class IntegerWorkarounds:
    def __init__(self, context: Context) -> None:
        self._context, self._ranges = context, RangeAnalysis()

    def avoid(self, x: Instruction, limit: Limit) -> Instruction:
        if limit.op == "multi_index_gather":
            return _with_one_index(x)
        if limit.op == "row_scatter_add":
            return _with_spare_dimension(x)
        is_narrow = all(
            leaf.dtype.bits <= 32 for y in (x, *x.operands) for leaf in y.shape.leaves()
        )
        if not is_narrow or not {ANY_FLOAT, "f32"} & {*limit.dtypes}:
            raise LoweringError(
                f"{x!r} breaks the limit {limit.name}, and can be kept exact only with downcast on "
                "and f32 among the limit's dtypes"
            )
        if limit.op == "dot" or opcodes.fold_opcode(x) == "add":
            parts = self._in_limbs(x, limit)
        elif x.opcode == "scatter":
            parts = [self._checked_scatter(x, limit)]
        else:
            parts = self._checked_choice(x, limit)
        results = list(map(build.convert, parts, (leaf.dtype for leaf in x.shape.leaves())))
        return build.make_tuple(results) if x.shape.is_tuple else results[0]

    def _in_limbs(self, x: Instruction, limit: Limit) -> list[Instruction]:
        data = sites.operand_positions(x, limit)
        bounds = [self._ranges.of_value(x.operands[position]) for position in data]
        pairs = {position: _as_pair(x.operands[position]) for position in data}
        if limit.op == "dot":
            return [limbs.exact_product(x, list(pairs.values()), bounds, F32).truncated()]
        operands = [pairs.get(position, y) for position, y in enumerate(x.operands)]
        sums = limbs.exact_sums(x, operands, functools.reduce(operator.or_, bounds), F32)
        return [total.truncated() for total in sums]

    def _checked_scatter(self, x: Instruction, limit: Limit) -> Instruction:
        """Only the updates pass through f32; the table, with its sentinels, joins afterwards."""
        table, ids, updates = x.operands
        opcode = opcodes.fold_opcode(x) or ""
        neutral = build.identity(opcode, F32)
        is_neutral = updates.eq(build.identity(opcode, x.dtype))
        as_floats = build.select(is_neutral, neutral, build.convert(updates, F32))
        folded = x.replace(
            shape=x.shape.with_dtype(F32),
            operands=[full(x.dims, neutral, F32), ids, as_floats],
            called=[build.combiner(opcode, F32)],
        )
        is_touched = folded.ne(neutral)
        exact = self._checked(build.select(is_touched, folded, 0), x, limit)
        return build.select(
            is_touched, table.elementwise(opcode, build.convert(exact, x.dtype)), table
        )

    def _checked_choice(self, x: Instruction, limit: Limit) -> list[Instruction]:
        """Rounding keeps the order, so a result that f32 holds exactly is the right one."""
        opcode = opcodes.fold_opcode(x)
        leaves = list(x.shape.leaves())
        values = len(x.operands)  # TopK's last result is the positions
        shapes = iter([leaf.with_dtype(F32) for leaf in leaves[:values]] + leaves[values:])
        inner = x.replace(
            shape=x.shape.map_leaves(lambda _: next(shapes)),
            operands=[build.convert(y, F32) for y in x.operands],
            called=[build.combiner(opcode, F32)] if opcode else [],
        )
        results = build.elements(inner)
        checked = [self._checked(y, x, limit) for y in results[:values]]
        is_wrong = _is_inexact(results[0])
        return checked + [guarded(y, is_wrong, self._complaint(x, limit)) for y in results[values:]]

    def _checked(self, value: Instruction, x: Instruction, limit: Limit) -> Instruction:
        self._context.record(Action.CHECKED, x, limit.name)
        return build.convert(guarded(value, _is_inexact(value), self._complaint(x, limit)), S32)

    def _complaint(self, x: Instruction, limit: Limit) -> str:
        return (
            f"an integer result of {x.opcode} is 2**24 or more, so it does not fit 32 bits of "
            f"float, which this backend computes it in (limit {limit.name}). Keep such values "
            f"smaller, or compute it on the CPU. {self._context.where(x)}"
        )


def _is_inexact(x: Instruction) -> Instruction:
    return ~(x.elementwise("abs") < 2.0 ** limbs.EXACT_BITS[F32])


def _as_pair(x: Instruction) -> Pair:
    return Pair.extending(build.convert(x, S32 if x.dtype.is_signed else U32))


def _with_one_index(x: Instruction) -> Instruction:
    """The indexed dimensions as one."""
    table, indices = x.operands
    numbers = x.attributes.gather_dimension_numbers
    axes, offsets = list(numbers.start_index_map), list(numbers.offset_dims)
    rest = [axis for axis in range(table.rank) if axis not in axes]
    sizes = [size for axis, size in enumerate(x.attributes.gather_slice_sizes) if axis in rest]
    if sorted(axes) != list(numbers.collapsed_slice_dims) or sizes != [table.dims[a] for a in rest]:
        raise LoweringError(f"{x!r} gathers partial slices of integers, which would be rounded")
    place = full(build.pick(indices, numbers.index_vector_dim, 0).dims, 0, S32)
    for position, axis in enumerate(axes):
        index = build.convert(build.pick(indices, numbers.index_vector_dim, position), S32)
        place = place * table.dims[axis] + build.minimum(
            build.maximum(index, 0), table.dims[axis] - 1
        )
    rows = math.prod(table.dims[axis] for axis in axes)
    flat = build.reshape(build.transpose(table, axes + rest), [rows, *sizes])
    found = [axis for axis in range(x.rank) if axis not in offsets] + offsets
    return build.transpose(indexing.gather(flat, [0], [place]), [*map(found.index, range(x.rank))])


def _with_spare_dimension(x: Instruction) -> Instruction:
    """A third dimension keeps the scatter from being taken for an embedding backward."""
    table, ids, updates = x.operands
    rows = build.reshape(updates, [ids.shape.size, x.dims[1], 1])
    result = indexing.scatter(
        build.reshape(table, [*x.dims, 1]), [0], [build.flatten(ids)], rows, "add"
    )
    return build.reshape(result, x.dims)
