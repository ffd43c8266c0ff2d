"""Builds a large bf16 or f16 table's gradient in one pass over the table.

As lowered it is summed in an f32 table and then rounded: three times the memory traffic. Here the
rows that were looked up are summed in f32 by themselves, and the result is gathered from those.
"""

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import F32
from lowering.hlo.graph import Instruction, full, uniform_value
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module, standing_for
from lowering.passes.context import Action, Context
from lowering.passes.row_updates import first_place_of_each, row_updates_of


def run(module: Module, context: Context) -> Module:
    def rule(x: Instruction) -> Instruction | None:
        if x.opcode != "convert" or not x.dtype.is_float or x.dtype.bits >= 32:
            return None
        dense = x.operands[0]
        updates = row_updates_of(dense) if dense.dtype is F32 else None
        if updates is None or uniform_value(dense.operands[0]) != 0:
            return None
        rows, count = x.dims[0], updates.ids.dims[0]
        if count >= rows:
            return None
        context.record(Action.OPTIMISED, dense, "compact_gradient")
        # Each row's slot is the place of its first lookup; the last slot stays zero.
        slot_of_row = first_place_of_each(updates.ids, rows)
        is_inside = (updates.ids >= 0) & (updates.ids < rows)
        slots = build.select(is_inside, indexing.gather(slot_of_row, [0], [updates.ids]), -1)
        zeros = full((count + 1, *x.dims[1:]), 0, F32)
        sums = build.convert(indexing.scatter(zeros, [0], [slots], updates.values, "add"), x.dtype)
        return standing_for(x, indexing.gather(sums, [0], [slot_of_row]))

    return rewrite_module(module, rule)
