"""Finds the ids that repeat, and sums their rows, with no sort."""

import itertools
import math
from collections.abc import Sequence

from lowering.hlo import build, indexing
from lowering.hlo.graph import Instruction, full
from lowering.passes.analysis.row_updates import RowUpdates, place_of_each, rows_at

# Below these, a simpler form runs as fast, and compiles sooner.
_ROWS_FOR_TWO_TABLES = 2**17
_ELEMENTS_FOR_FEWER_SLOTS = 2**17


def without_duplicates(parts: Sequence[RowUpdates], row_count: int) -> list[RowUpdates]:
    """Each id's updates, from all parts, summed into its first; the ids of the others become -1."""
    ids = build.concatenate([part.ids for part in parts])
    values, ids = [part.values for part in parts], _inside_or_just_past(ids, row_count)
    first, is_inside = _first_of_each(ids, row_count), ids < row_count
    firsts = build.select(is_inside & first.eq(build.iota(ids.dims)), ids, -1)
    if len(values) == 1 and values[0].shape.size < _ELEMENTS_FOR_FEWER_SLOTS:
        sums = [indexing.scatter(values[0].like(0), [0], [first], values[0], "add")]
    else:
        sums = sums_of_equals(values, first, is_inside)
    return list(map(RowUpdates, _split(firsts, values), sums))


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


def sums_of_equals(
    parts: list[Instruction], first: Instruction, counts: Instruction
) -> list[Instruction]:
    """For each row that `counts`, the sum in order of those that have the same `first` place.

    Only groups of several rows get a slot to be summed in, so half as many as rows are enough.
    """
    count = first.dims[0]
    repeats = build.select(counts & first.ne(build.iota([count])), first, -1)
    is_repeated = indexing.scatter(first.like(0), [0], [repeats], first.like(1), "maximum")
    slot = is_repeated * build.scan(is_repeated, "add") - 1
    slots_by_part = _split(build.select(counts, rows_at(slot, first), -1), parts)
    placed = list(zip(slots_by_part, parts, strict=True))
    sums = full((count // 2 + 1, *parts[0].dims[1:]), 0, parts[0].dtype)
    for slots, rows in placed:
        sums = indexing.scatter(sums, [0], [slots], rows, "add")
    return [build.select_rows(slots >= 0, rows_at(sums, slots), rows) for slots, rows in placed]


def _split(vector: Instruction, parts: list[Instruction]) -> list[Instruction]:
    edges = itertools.accumulate((part.dims[0] for part in parts), initial=0)
    return [build.slice_along(vector, 0, *span) for span in itertools.pairwise(edges)]


def _first_places(keys: Instruction, key_count: int) -> Instruction:
    return indexing.gather(place_of_each(keys, key_count, "first"), [0], [keys])
