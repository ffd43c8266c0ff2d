"""Builds a large bf16 or f16 table's gradient in one pass over the table.

As lowered it is summed in an f32 table and then rounded: three times the memory traffic. Here the
rows that were looked up are summed in f32 by themselves, and the result is gathered from those.
"""

from lowering.hlo import build
from lowering.hlo.dtypes import F32
from lowering.hlo.graph import Instruction, uniform_value
from lowering.hlo.module import Module
from lowering.hlo.rewrite import inherit_annotations, rewrite_module
from lowering.passes.analysis.row_updates import place_of_each, rows_added_by, rows_at
from lowering.passes.context import Action, Context
from lowering.passes.rules import WITH_FREE_SCATTERS, Rule
from lowering.passes.sparse.repeats import summed_into_first

RULE = Rule(
    "compact_gradient",
    "builds a large low-precision table's gradient without an f32 copy of the table",
    WITH_FREE_SCATTERS,
)


def run(module: Module, context: Context) -> Module:
    def replacement(x: Instruction) -> Instruction | None:
        if x.opcode != "convert" or not x.dtype.is_float or x.dtype.bits >= 32:
            return None
        dense = x.operands[0]
        updates = rows_added_by(dense) if dense.dtype is F32 else None
        if updates is None or uniform_value(dense.operands[0]) != 0:
            return None
        rows, count = x.dims[0], updates.ids.dims[0]
        if count >= rows:
            return None
        context.record(Action.OPTIMISED, dense, RULE.name)
        ids = updates.ids
        first = place_of_each(ids, rows, "first")
        is_inside = (ids >= 0) & (ids < rows)
        sums = summed_into_first(updates.values, rows_at(first, ids), is_inside)
        found = rows_at(build.convert(sums, x.dtype), first)
        return inherit_annotations(x, build.select_rows(first < count, found, 0))

    return rewrite_module(module, replacement)
