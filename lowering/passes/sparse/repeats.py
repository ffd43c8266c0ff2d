"""Finds the ids that repeat, and sums their rows, with no sort."""

import math

from lowering.hlo import build, indexing
from lowering.hlo.graph import Instruction
from lowering.passes.analysis.row_updates import RowUpdates, place_of_each

# Below this, a simpler form runs as fast, and compiles sooner.
_ROWS_FOR_TWO_TABLES = 2**17


def without_duplicates(updates: RowUpdates, row_count: int) -> RowUpdates:
    """Each id's updates summed into its first; the ids of the others become -1."""
    ids = _inside_or_just_past(updates.ids, row_count)
    first, is_inside = _first_of_each(ids, row_count), ids < row_count
    firsts = build.select(is_inside & first.eq(build.iota(ids.dims)), ids, -1)
    return RowUpdates(firsts, summed_into_first(updates.values, first, is_inside))


def first_places(ids: Instruction, row_count: int) -> Instruction:
    """Where each id first occurs. All that are out of range count as one."""
    return _first_of_each(_inside_or_just_past(ids, row_count), row_count)


def _inside_or_just_past(ids: Instruction, row_count: int) -> Instruction:
    return build.minimum(build.select(ids < 0, row_count, ids), row_count)


def _first_of_each(ids: Instruction, row_count: int) -> Instruction:
    count = ids.dims[0]
    # Two small tables in place of one as long as the rows: one for blocks of ids, one within them.
    block = math.isqrt(row_count // count) if row_count >= _ROWS_FOR_TWO_TABLES else 1
    if block <= 1:
        return _first_places(ids, row_count + 1)
    first = _first_places(ids / block, row_count // block + 1)
    return _first_places(first * block + ids % block, count * block)


def summed_into_first(rows: Instruction, first: Instruction, counts: Instruction) -> Instruction:
    """Adds each row that `counts`, in order, to the one at its `first` place."""
    targets = build.select(counts & first.ne(build.iota(first.dims)), first, -1)
    return indexing.scatter(rows, [0], [targets], rows, "add")


def _first_places(keys: Instruction, key_count: int) -> Instruction:
    return indexing.gather(place_of_each(keys, key_count, "first"), [0], [keys])
