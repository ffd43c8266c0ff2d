"""Sums the gradients of equal ids in f32 before a low-precision embedding backward sees them.

A scatter would be the natural way, but the backend would run that on the same kernel.
"""

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import U32
from lowering.hlo.graph import Instruction
from lowering.passes.legalize.forms.runs import combined_by_id
from lowering.passes.rules import Default, Rule

RULE = Rule(
    "frequent_ids",
    "sums equal ids' gradients in f32 before a low-precision embedding backward",
    Default("where the profile limits that kernel", lambda s: s.limits_embedding_gradient),
)


def with_duplicates_summed(scatter: Instruction) -> Instruction:
    """The same scatter, in which each id has one update that is not zero."""
    table, ids, updates = scatter.operands
    rows = build.reshape(updates, [ids.shape.size, table.dims[1]])
    # All ids out of range act alike, and as one they leave the sort fewer bits to look at.
    keys = build.minimum(build.convert(build.flatten(ids), U32), table.dims[0])
    runs = combined_by_id(keys, [rows], scatter.called[0])
    totals = build.reshape(build.select_rows(runs.is_last, runs.totals[0], 0), updates.dims)
    sorted_ids = build.reshape(build.convert(runs.ids, ids.dtype), ids.dims)
    return indexing.redirected(scatter, table, sorted_ids, totals)
