"""Writes rows in the same pass that fills the result, where XLA would first copy the table.

Each row looks up its first update. A scatter is left only for the updates that repeat a row.
"""

from collections.abc import Container

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import DType
from lowering.hlo.graph import Instruction
from lowering.passes.analysis.row_updates import RowUpdates, place_of_each
from lowering.passes.cpu.widening import is_widened

# Below these, finding each row's update costs more than it saves.
_LEAST_ELEMENTS = 2**17
_LEAST_WIDTH = 32
_MOST_ROWS_PER_UPDATE = 8


def merged_write(
    x: Instruction, updates: RowUpdates, read_only: Container[Instruction]
) -> Instruction | None:
    opcode = build.combiner_opcode(x.called[0])
    if opcode is None or x.shape.size < _LEAST_ELEMENTS:
        return None
    table = x.operands[0]
    if opcode == "assign" and is_widened(x.dtype):  # one pass in place, and not two casts
        return _assigned(table, updates)
    if table not in read_only or not _is_dense(x, updates):
        return None
    return _assigned(table, updates) if opcode == "assign" else _combined(table, updates, opcode)


def _is_dense(x: Instruction, updates: RowUpdates) -> bool:
    rows, count = x.dims[0], updates.ids.dims[0]
    return x.shape.size >= rows * _LEAST_WIDTH and count <= rows <= count * _MOST_ROWS_PER_UPDATE


def _assigned(table: Instruction, updates: RowUpdates) -> Instruction:
    """The last update of a row wins, as in the scatter."""
    ids, values = updates
    last = place_of_each(ids, table.dims[0], "last")
    # As bits, which XLA does not widen.
    moved = DType[f"U{table.dtype.bits}"] if is_widened(table.dtype) else table.dtype
    found = indexing.gather(build.bitcast(values, moved), [0], [last])
    merged = build.select_rows(last >= 0, found, build.bitcast(table, moved))
    return build.bitcast(merged, table.dtype)


def _combined(table: Instruction, updates: RowUpdates, opcode: str) -> Instruction:
    """In the scatter's order, so that it rounds alike."""
    ids, values = updates
    first = place_of_each(ids, table.dims[0], "first")
    updated = table.elementwise(opcode, indexing.gather(values, [0], [first]))
    merged = build.select_rows(first < ids.dims[0], updated, table)
    is_first = indexing.gather(first, [0], [ids]).eq(build.iota(ids.dims))
    return indexing.scatter(merged, [0], [build.select(is_first, -1, ids)], values, opcode)
