"""Writes along inner dimensions as rows of the flattened table, which XLA would transpose twice."""

import math

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import PRED, S32
from lowering.hlo.graph import Instruction, full
from lowering.passes.analysis.row_updates import RowUpdates, written_as


def inner_write(x: Instruction) -> Instruction | None:
    if x.opcode != "scatter" or x.shape.is_tuple or not _is_inner(x):
        return None
    (table, indices, values), axes = x.operands, indexing.numbers_of(x).indexed
    outer, inner = math.prod(x.dims[: axes[0]]), x.dims[axes[-1] + 1 :]
    columns = [build.flatten(build.pick(indices, indices.rank - 1, n)) for n in range(len(axes))]
    dims = outer, columns[0].shape.size
    ids, is_inside = build.iota(dims), full(dims, True, PRED)
    for axis, column in zip(axes, columns, strict=True):
        places = build.broadcast(column, dims, [1])
        ids = ids * x.dims[axis] + places
        is_inside = is_inside & (places >= 0) & (places < x.dims[axis])
    ids = build.flatten(build.select(is_inside, ids, -1))
    rows = build.reshape(table, [math.prod(x.dims[: axes[-1] + 1]), *inner])
    updates = RowUpdates(ids, build.reshape(values, [ids.dims[0], *inner]))
    return build.reshape(written_as(x, rows, updates), x.dims)


def _is_inner(x: Instruction) -> bool:
    """Whether it indexes adjacent axes after the first, and takes all of each other one."""
    (_, indices, values), numbers = x.operands, indexing.numbers_of(x)
    axes, batch = numbers.indexed, indices.dims[:-1]
    if not axes or not axes[0] or numbers.paired or numbers.vector_axis != indices.rank - 1:
        return False
    first, end = axes[0], axes[0] + len(axes)
    return (
        axes == numbers.dropped == tuple(range(first, end))
        and numbers.window == (*range(first), *range(first + len(batch), values.rank))
        and values.dims == x.dims[:first] + batch + x.dims[end:]
        and indices.dtype is S32
        and all(0 < y.shape.size <= S32.max and not y.shape.dynamic for y in x.operands)
    )
