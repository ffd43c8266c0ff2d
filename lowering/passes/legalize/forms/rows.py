"""Any gather or scatter, seen as one that moves whole rows of a table, each chosen by one id."""

import functools
import math
import operator

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import PRED, S32
from lowering.hlo.graph import Instruction, full
from lowering.hlo.intervals import Range
from lowering.passes.analysis.ranges import RangeAnalysis


class Rows:
    """The *moved* array is a gather's result, or a scatter's updates."""

    ids: Instruction  # s32[n], clamped into the table
    is_inside: Instruction  # pred[n]: the id needed no clamping

    def __init__(self, x: Instruction, ranges: RangeAnalysis) -> None:
        numbers = indexing.numbers_of(x)
        table, indices = x.operands[0], x.operands[len(x.operands) // 2]
        moved = x.dims if x.opcode == "gather" else x.operands[-1].dims
        spanned = [a for a in range(table.rank) if a not in (*numbers.dropped, *numbers.paired)]
        window_of = dict(zip(spanned, numbers.window, strict=True))
        whole = [
            a for a in spanned if a not in numbers.indexed and moved[window_of[a]] == table.dims[a]
        ]
        cut = [axis for axis in range(table.rank) if axis not in whole]
        inner = [window_of[axis] for axis in whole]
        outer = [axis for axis in range(len(moved)) if axis not in inner]
        batch = [n for n, axis in enumerate(outer) if axis not in numbers.window]
        dims = tuple(moved[axis] for axis in outer)

        places, tests = [], [full(dims, True, PRED)]
        for position, axis in enumerate(cut):
            terms = [build.iota(dims, outer.index(window_of[axis]))] if axis in window_of else []
            if axis in numbers.paired:
                terms.append(build.iota(dims, batch[numbers.paired[axis]]))
            if axis in numbers.indexed:
                start = _column(indices, numbers.vector_axis, numbers.indexed.index(axis))
                last = table.dims[axis] - (moved[window_of[axis]] if axis in window_of else 1)
                if not ranges.of_value(start).within(Range(0, last)):
                    given, start = start, build.minimum(build.maximum(start, 0), last)
                    tests.append(build.broadcast(start.eq(given), dims, batch))
                terms.append(build.broadcast(build.convert(start, S32), dims, batch))
            stride = math.prod(table.dims[later] for later in cut[position + 1 :])
            places += [term * stride if stride != 1 else term for term in terms]
        self.ids = build.flatten(functools.reduce(operator.add, places or [full(dims, 0, S32)]))
        self.is_inside = build.flatten(functools.reduce(operator.and_, tests[1:] or tests))

        self._table_order, self._moved_order = cut + whole, outer + inner
        self._table_dims = [table.dims[axis] for axis in self._table_order]
        self._moved_dims = [moved[axis] for axis in self._moved_order]
        self._row_dims = [table.dims[axis] for axis in whole]
        self.count = math.prod(table.dims[axis] for axis in cut)

    def of_table(self, table: Instruction) -> Instruction:
        moved = build.transpose(table, self._table_order)
        return build.reshape(moved, [self.count, *self._row_dims])

    def of_moved(self, updates: Instruction) -> Instruction:
        moved = build.transpose(updates, self._moved_order)
        return build.reshape(moved, [*self.ids.dims, *self._row_dims])

    def as_table(self, rows: Instruction) -> Instruction:
        return build.untranspose(build.reshape(rows, self._table_dims), self._table_order)

    def as_moved(self, rows: Instruction) -> Instruction:
        return build.untranspose(build.reshape(rows, self._moved_dims), self._moved_order)


def _column(indices: Instruction, vector_axis: int, position: int) -> Instruction:
    """One component of the index vectors, in 32 bits or more."""
    if vector_axis == indices.rank:
        column = indices
    else:
        parts = indices.operands
        is_stack = indices.opcode == "concatenate" and len(parts) == indices.dims[vector_axis]
        if is_stack and all(part.dims[vector_axis] == 1 for part in parts):
            indices, position = parts[position], 0
        column = build.pick(indices, vector_axis, position)
    return build.convert(column, S32) if column.dtype.bits < 32 else column


def gather_by_one_id(x: Instruction, ranges: RangeAnalysis) -> Instruction:
    rows = Rows(x, ranges)
    return rows.as_moved(indexing.gather(rows.of_table(x.operands[0]), [0], [rows.ids]))


def with_leading_axis(x: Instruction) -> Instruction:
    """A scatter of one array, in a rank that a backend does not take for something else."""
    table, indices, updates = x.operands
    old = x.attributes.scatter_dimension_numbers
    shifted = {
        name: [axis + 1 for axis in getattr(old, name)]
        for name in ("inserted_window_dims", "scatter_dims_to_operand_dims", "input_batching_dims")
    }
    numbers = shifted | {
        "update_window_dims": [0, *(axis + 1 for axis in old.update_window_dims)],
        "scatter_indices_batching_dims": old.scatter_indices_batching_dims,
        "index_vector_dim": old.index_vector_dim,
    }
    table, updates = (build.reshape(y, [1, *y.dims]) for y in (table, updates))
    written = build.make(
        "scatter",
        table.shape,
        *(table, indices, updates),
        called=x.called,
        scatter_dimension_numbers=numbers,
    )
    return build.reshape(written, x.dims)
