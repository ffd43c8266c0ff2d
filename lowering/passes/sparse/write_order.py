"""Lets XLA update a table in place although the same program looks rows up in it.

XLA copies the table unless every read is sure to come before the write. A barrier keeps each
lookup whole, and the write's indices are made to depend on it.
"""

import collections
import dataclasses
from collections.abc import Container

from lowering.hlo import build
from lowering.hlo.dtypes import S32
from lowering.hlo.graph import Computation, Instruction
from lowering.hlo.rewrite import rewrite
from lowering.passes.analysis.lookups import masked_gather, unpatched_places
from lowering.passes.analysis.waiting_ids import waiting_for


def with_reads_first(entry: Computation, own_reads: Container[Instruction]) -> Computation:
    """Each of `own_reads` goes into the rows that are written, and so comes first anyway."""
    written = {x.operands[0] for x in entry.instructions if x.opcode == "scatter"}
    written &= set(entry.parameters)
    reads: dict[Instruction, list[Instruction]] = collections.defaultdict(list)

    lookups = [x for x in entry.instructions if x not in own_reads and _table_read_by(x) in written]

    def replacement(x: Instruction) -> Instruction | None:
        if x.opcode != "scatter" and (table := _table_read_by(x)) is not None:
            reads[table].append(build.barrier(x))
            return reads[table][-1]
        if x.opcode != "scatter" or x.shape.is_tuple or x.operands[0] not in reads:
            return None
        table, ids, updates = x.operands
        if ids.dtype is not S32:
            return None
        return x.replace(operands=[table, waiting_for(ids, reads[table]), updates])

    # Standing among the effects puts the lookups first in the walk.
    writes = (x for x in entry.instructions if x.opcode == "scatter")
    ordered = dataclasses.replace(entry, effects=(*lookups, *entry.effects))
    result = rewrite(ordered, replacement, only={*lookups, *writes})
    return dataclasses.replace(result, effects=result.effects[len(lookups) :])


def _table_read_by(x: Instruction) -> Instruction | None:
    """A lookup with a mask ends at the mask, so that the two can be fused."""
    is_bare = x.opcode == "gather" and not unpatched_places(x)
    gather = x if is_bare else masked_gather(x)
    return gather.operands[0] if gather is not None and x.shape.size else None
