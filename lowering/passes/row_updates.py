"""A lookup's gradient in sparse form: which rows get what added."""

import math
from typing import NamedTuple

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import S32
from lowering.hlo.graph import Instruction, full


class RowUpdates(NamedTuple):
    ids: Instruction  # s32[n]; one out of range is skipped
    values: Instruction  # [n, the table's other dimensions]


def scatters_rows(x: Instruction) -> bool:
    """Whether a scatter writes whole slices along dimension 0, with the batch dimensions first."""
    numbers, updates = x.attributes.scatter_dimension_numbers, x.operands[-1]
    batch_rank = updates.rank - (x.rank - 1)
    return (
        not x.shape.is_tuple
        and list(numbers.scatter_dims_to_operand_dims) == list(numbers.inserted_window_dims) == [0]
        and list(numbers.update_window_dims) == list(range(batch_rank, updates.rank))
        and updates.dims[batch_rank:] == x.dims[1:]
    )


def row_updates_of(x: Instruction) -> RowUpdates | None:
    """If `x` is a scatter that adds whole rows of floats."""
    if x.opcode != "scatter" or not x.dtype.is_float or not scatters_rows(x):
        return None
    _, ids, values = x.operands
    if ids.dtype is not S32 or build.combiner_opcode(x.called[0]) != "add":
        return None
    return RowUpdates(build.flatten(ids), build.reshape(values, [ids.shape.size, *x.dims[1:]]))


def joined(parts: list[RowUpdates]) -> RowUpdates:
    ids, values = zip(*parts, strict=True)
    return RowUpdates(build.concatenate(ids), build.concatenate(values))


def without_duplicates(updates: RowUpdates, row_count: int) -> RowUpdates:
    """Each id's updates summed into its first; the ids of the others become -1."""
    ids, count = updates.ids, updates.ids.dims[0]
    ids = build.select((ids >= 0) & (ids < row_count), ids, row_count)
    # Two small tables in place of one as long as the rows: one for blocks of ids, one within them.
    block = max(math.isqrt(row_count // count), 1)
    first_in_block = _first_places(ids / block, row_count // block + 1)
    first = _first_places(first_in_block * block + ids % block, count * block)
    is_first = first.eq(build.iota([count]))
    repeats = build.select(is_first, -1, first)
    sums = indexing.scatter(updates.values, [0], [repeats], updates.values, "add")
    return RowUpdates(build.select(is_first, ids, -1), sums)


def first_place_of_each(keys: Instruction, key_count: int) -> Instruction:
    """For each key below `key_count`, where it first occurs, or else the number of keys."""
    nowhere = full((key_count,), keys.dims[0], S32)
    return indexing.scatter(nowhere, [0], [keys], build.iota(keys.dims), "minimum")


def _first_places(keys: Instruction, key_count: int) -> Instruction:
    return indexing.gather(first_place_of_each(keys, key_count), [0], [keys])
