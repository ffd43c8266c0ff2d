"""Sums the gradients of equal ids in f32 before a low-precision embedding backward sees them.

They are summed in an array with a row for each id, in a form that stays off that kernel.
"""

from lowering.hlo import build, indexing, literals
from lowering.hlo.dtypes import S32, U32
from lowering.hlo.graph import Instruction, skip_through
from lowering.passes.legalize.forms.rows import with_leading_axis
from lowering.passes.rules import Default, Rule

RULE = Rule(
    "frequent_ids",
    "sums equal ids' gradients in f32 before a low-precision embedding backward",
    Default("where the profile limits that kernel", lambda s: s.limits_embedding_gradient),
)


def with_duplicates_summed(scatter: Instruction) -> Instruction:
    """The same scatter, in which each id has one update that is not zero."""
    table, ids, updates = scatter.operands
    if _are_distinct(ids):
        return scatter
    keys = build.minimum(build.convert(build.flatten(ids), U32), table.dims[0])
    places = indexing.standing_for_each(keys, table.dims[0])
    rows = build.reshape(updates, [ids.shape.size, table.dims[1]])
    sums = indexing.scatter(rows.like(0), [0], [places], rows, "add")
    totals = build.reshape(with_leading_axis(sums), updates.dims)
    return scatter.replace(operands=[table, ids, totals])


def _are_distinct(ids: Instruction) -> bool:
    """As a sequence's positions are, wherever it starts."""
    while ids.dtype in (S32, U32) and (ids.opcode in ("convert", "reshape") or _is_shifted(ids)):
        ids = ids.operands[0]
    if ids.opcode != "constant" or ids.dtype not in (S32, U32):
        return False
    return len({*literals.decode_literal(ids.attributes.literal)[1]}) == ids.shape.size


def _is_shifted(x: Instruction) -> bool:
    return x.opcode == "add" and skip_through(x.operands[1], "broadcast", "reshape").shape.size == 1
