"""A lookup's gradient in sparse form: which rows get what added."""

import math
from typing import NamedTuple

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import S32
from lowering.hlo.graph import Instruction, full


class RowUpdates(NamedTuple):
    ids: Instruction  # s32[n]; one out of range is skipped
    values: Instruction  # [n, the table's other dimensions]


def rows_written_by(x: Instruction) -> RowUpdates | None:
    """If `x` is a scatter of whole rows."""
    if x.opcode != "scatter" or not indexing.scatters_rows(x):
        return None
    _, ids, values = x.operands
    if ids.dtype is not S32 or not values.shape.size or any(y.shape.dynamic for y in x.operands):
        return None
    return RowUpdates(build.flatten(ids), build.reshape(values, [ids.shape.size, *x.dims[1:]]))


def rows_added_by(x: Instruction) -> RowUpdates | None:
    """If `x` is a scatter that adds whole rows of floats."""
    updates = rows_written_by(x) if x.dtype.is_float else None
    return updates if updates and build.combiner_opcode(x.called[0]) == "add" else None


def written_as(scatter: Instruction, table: Instruction, updates: RowUpdates) -> Instruction:
    """`updates` written to `table`, combined as `scatter` combines its own."""
    written = indexing.scatter(table, [0], [updates.ids], updates.values, "assign")
    return written.replace(called=scatter.called)


def joined(parts: list[RowUpdates]) -> RowUpdates:
    ids, values = zip(*parts, strict=True)
    return RowUpdates(build.concatenate(ids), build.concatenate(values))


def without_duplicates(updates: RowUpdates, row_count: int) -> RowUpdates:
    """Each id's updates summed into its first; the ids of the others become -1."""
    ids, count = updates.ids, updates.ids.dims[0]
    is_inside = (ids >= 0) & (ids < row_count)
    ids = build.select(is_inside, ids, row_count)
    # Two small tables in place of one as long as the rows: one for blocks of ids, one within them.
    block = max(math.isqrt(row_count // count), 1)
    first = _first_places(ids / block, row_count // block + 1)
    if block > 1:
        first = _first_places(first * block + ids % block, count * block)
    sums = sums_of_equals(updates.values, first, is_inside)
    return RowUpdates(build.select(first.eq(build.iota([count])), ids, -1), sums)


def sums_of_equals(values: Instruction, first: Instruction, counts: Instruction) -> Instruction:
    """For each row that `counts`, the sum in order of those that have the same `first` place.

    Only groups of several rows get a slot to be summed in, so half as many as rows are enough.
    """
    count = first.dims[0]
    repeats = build.select(counts & first.ne(build.iota([count])), first, -1)
    is_repeated = indexing.scatter(first.like(0), [0], [repeats], first.like(1), "maximum")
    slot = is_repeated * build.scan(is_repeated, "add") - 1
    slots = build.select(counts, rows_at(slot, first), -1)
    zeros = full((count // 2 + 1, *values.dims[1:]), 0, values.dtype)
    sums = indexing.scatter(zeros, [0], [slots], values, "add")
    return build.select_rows(slots >= 0, rows_at(sums, slots), values)


def rows_at(table: Instruction, ids: Instruction) -> Instruction:
    """Any row for an id out of range, which not every backend would clamp by itself."""
    inside = build.minimum(build.maximum(ids, 0), table.dims[0] - 1)
    return indexing.gather(table, [0], [inside])


def first_place_of_each(keys: Instruction, key_count: int) -> Instruction:
    """For each key below `key_count`, where it first occurs, or else the number of keys."""
    nowhere = full((key_count,), keys.dims[0], S32)
    return indexing.scatter(nowhere, [0], [keys], build.iota(keys.dims), "minimum")


def _first_places(keys: Instruction, key_count: int) -> Instruction:
    return indexing.gather(first_place_of_each(keys, key_count), [0], [keys])
