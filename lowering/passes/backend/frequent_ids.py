"""Sums the gradients of equal ids in f32 before a low-precision embedding backward sees them.

A scatter would be the natural way, but the backend would run that on the same kernel. So the rows
are sorted by id and summed by doubling, with only slices, selects and additions.
"""

from lowering.hlo import build, indexing
from lowering.hlo.graph import Instruction, full


def with_duplicates_summed(scatter: Instruction) -> Instruction:
    """The same scatter, in which each id has one update that is not zero."""
    table, ids, updates = scatter.operands
    count = ids.shape.size
    keys, order = build.sort([build.flatten(ids)], build.iota([count]))
    sums = indexing.gather(build.reshape(updates, [count, table.dims[1]]), [0], [order])

    distance = 1
    while distance < count:
        earlier = build.select_rows(_delayed(keys, distance).eq(keys), _delayed(sums, distance), 0)
        sums, distance = sums + earlier, distance * 2
    following = build.slice_along(build.concatenate([keys, keys]), 0, 1, count + 1)
    is_last = following.ne(keys) | build.iota([count]).eq(count - 1)
    totals = build.reshape(build.select_rows(is_last, sums, 0), updates.dims)
    return indexing.redirected(scatter, table, build.reshape(keys, ids.dims), totals)


def _delayed(x: Instruction, distance: int) -> Instruction:
    """`x` moved down by `distance` rows, with zeros on top."""
    top = full((distance, *x.dims[1:]), 0, x.dtype)
    return build.concatenate([top, build.slice_along(x, 0, 0, x.dims[0] - distance)])
