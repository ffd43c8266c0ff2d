"""Lets XLA update a table in place although the same program looks rows up in it.

XLA copies the table unless every read is sure to come before the write. A barrier keeps each
lookup whole, and the write's indices are made to depend on it.
"""

import collections
import dataclasses

from lowering.hlo import build
from lowering.hlo.dtypes import S32
from lowering.hlo.graph import Computation, Instruction
from lowering.hlo.rewrite import rewrite


def with_reads_first(entry: Computation) -> Computation:
    written = {_table_of(x) for x in entry.instructions if x.opcode == "scatter"}
    written &= set(entry.parameters)
    reads: dict[Instruction, list[Instruction]] = collections.defaultdict(list)

    def is_read(x: Instruction) -> bool:
        return x.opcode == "gather" and _table_of(x) in written and x.shape.size > 0

    def rule(x: Instruction) -> Instruction | None:
        if is_read(x):
            reads[_table_of(x)].append(Instruction("opt-barrier", x.shape, (x,)))
            return reads[_table_of(x)][-1]
        if x.opcode != "scatter" or not reads[_table_of(x)] or x.operands[1].dtype is not S32:
            return None
        table, ids, updates = x.operands
        return x.replace(operands=[table, sum(map(_zero_from, reads[_table_of(x)]), ids), updates])

    # Standing among the effects puts the lookups first in the walk.
    lookups = tuple(filter(is_read, entry.instructions))
    result = rewrite(dataclasses.replace(entry, effects=lookups + entry.effects), rule)
    return dataclasses.replace(result, effects=result.effects[len(lookups) :])


def _table_of(x: Instruction) -> Instruction:
    table = x.operands[0]
    return table.operands[0] if table.opcode == "bitcast-convert" else table


def _zero_from(x: Instruction) -> Instruction:
    """Always 0, but XLA cannot know that without `x`."""
    first = build.reshape(build.crop(x, [0] * x.rank, [1] * x.rank), ())
    return build.minimum(build.convert(first > 0, S32), 0)
