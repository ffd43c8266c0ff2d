"""Keeps XLA from copying a scatter's rows only to change their shape.

It gives each row a dimension of 1. That is free, unless the rows already come from a reshape: the
two are then fused into a copy. The edge of a loop keeps them apart.
"""

from lowering.hlo import build
from lowering.hlo.graph import Instruction
from lowering.passes.analysis.row_updates import RowUpdates, written_as

_LEAST_ELEMENTS = 2**17


def with_uncopied_rows(x: Instruction, updates: RowUpdates) -> Instruction | None:
    if x.rank < 2 or updates.values.opcode != "reshape":
        return None
    if updates.values.shape.size < _LEAST_ELEMENTS:
        return None

    def step(pending: Instruction, table: Instruction, *rows: Instruction) -> list[Instruction]:
        return [~pending, written_as(x, table, RowUpdates(*rows)), *rows]

    # XLA would unroll a loop that is sure to run once.
    has_work = build.any_true(updates.ids >= 0)
    return build.while_loop([has_work, x.operands[0], *updates], lambda go, *_: go, step)[1]
