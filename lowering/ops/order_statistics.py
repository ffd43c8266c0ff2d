"""median, nanmedian and mode."""

import math
from collections.abc import Callable

from lowering.hlo import build
from lowering.hlo.dtypes import PRED, S32, DType
from lowering.hlo.graph import Instruction, full
from lowering.ops.arguments import at_least_1d, axis_of, moved_last, require, require_real
from lowering.ops.checked_indexing import gather_within_rows
from lowering.ops.selection import one_of_each_row, place_of_rank
from lowering.ops.sorting import is_nan, keys_of, order_of, starts_a_run


def median(
    x: Instruction, dim: int, keepdim: bool, skips_nan: bool, index_type: DType
) -> tuple[Instruction, Instruction]:
    """The lower of two middle values, and its place."""
    require(x.dtype is not PRED, "median is not defined for bool tensors; convert with .int()")

    def middle(rows: Instruction) -> Instruction:
        length = rows.dims[-1]
        nans = build.reduce(build.convert(is_nan(rows), S32), "add", [rows.rank - 1])
        numbers = nans.like(length) - nans
        if skips_nan:
            return place_of_rank(rows, (build.select(numbers > 0, numbers, length) - 1) >> 1)
        return place_of_rank(rows, build.select(nans > 0, numbers, (length - 1) // 2))

    return _chosen("median", x, dim, keepdim, index_type, middle)


def median_of_all(x: Instruction, skips_nan: bool) -> Instruction:
    if not x.shape.size:
        return full((), math.nan if x.dtype.is_float else 0, x.dtype)
    return median(build.flatten(x), 0, False, skips_nan, S32)[0]


def mode(
    x: Instruction, dim: int, keepdim: bool, index_type: DType
) -> tuple[Instruction, Instruction]:
    """The least of the most frequent values, and its last place."""

    def end_of_longest_run(rows: Instruction) -> Instruction:
        last, order = rows.rank - 1, order_of(keys_of(rows))
        places = build.iota(rows.dims, last)
        starts = places * build.convert(starts_a_run(gather_within_rows(rows, order), last), S32)
        lengths = places - build.scan(starts, "maximum", last)
        longest = build.broadcast(build.reduce(lengths, "maximum", [last]), rows.dims, range(last))
        ends = build.select(lengths.eq(longest), places, rows.dims[-1] - 1)
        return one_of_each_row(order, build.reduce(ends, "minimum", [last]))

    return _chosen("mode", x, dim, keepdim, index_type, end_of_longest_run)


def _chosen(
    op: str,
    x: Instruction,
    dim: int,
    keepdim: bool,
    index_type: DType,
    place_in: Callable[[Instruction], Instruction],
) -> tuple[Instruction, Instruction]:
    """`place_in` chooses one element of each row."""
    require_real(op, x)
    axis = axis_of(op, dim, x)
    rows = moved_last(at_least_1d(x), axis)
    require(rows.dims[-1] > 0, f"{op}: dimension {axis} is empty, so it has no {op}", IndexError)
    dims = (*x.dims[:axis], *[1] * (keepdim and x.rank > 0), *x.dims[axis + 1 :])
    if not x.shape.size:
        return full(dims, 0, x.dtype), full(dims, 0, index_type)
    places = place_in(rows)
    values = one_of_each_row(rows, places)
    return build.reshape(values, dims), build.reshape(build.convert(places, index_type), dims)
