"""unique and unique_consecutive, with room for every element to be distinct."""

import functools
import operator

from lowering.hlo import build
from lowering.hlo.dtypes import S32, DType
from lowering.hlo.graph import Instruction, full
from lowering.ops import checked_indexing, masks
from lowering.ops.arguments import at_least_1d, axis_of, require, require_real
from lowering.ops.checked_indexing import Positions
from lowering.ops.sorting import keys_of, order_of, starts_a_run


def padded_unique(
    x: Instruction, dim: int | None, is_consecutive: bool, index_type: DType
) -> tuple[Instruction, ...]:
    """The number of distinct slices; those slices; each slice's place among them; their counts."""
    require_real("unique", x)
    whole = build.flatten(x) if dim is None else at_least_1d(x)
    axis = 0 if dim is None else axis_of("unique", dim, x)
    length = whole.dims[axis]
    if not length:
        none = full((0,), 0, index_type)
        return full((), 0, S32), whole, build.reshape(none, x.dims) if dim is None else none, none
    require(
        x.shape.size > 0,
        f"unique: only dimension {axis} may be empty, but the shape is {list(x.dims)}",
    )
    layout = [axis, *(other for other in range(whole.rank) if other != axis)]
    slices = build.transpose(whole, layout)
    if not is_consecutive:
        order = _order_of_rows(build.reshape(slices, [length, x.shape.size // length]))
        if slices.rank == 1 and x.dtype.is_integer:  # far faster, if nothing needs the order
            (slices,) = build.sort([slices])
        else:
            slices = checked_indexing.gather(slices, [0], [Positions(order)])
    is_first = build.reduce(starts_a_run(slices, 0), "or", range(1, slices.rank))
    inverse = _run_numbers(is_first)
    if not is_consecutive:
        inverse = _unsorted(inverse, order)
    starts = masks.packed(build.iota([length]), is_first, length + 1, fill=length)
    counts = build.slice_along(starts, 0, 1, length + 1) - build.slice_along(starts, 0, 0, length)
    return (
        masks.count_for_packing(is_first),
        build.untranspose(masks.packed(slices, is_first, length), layout),
        build.reshape(build.convert(inverse, index_type), x.dims if dim is None else [length]),
        build.convert(counts, index_type),
    )


def _order_of_rows(rows: Instruction) -> Instruction:
    """Pairs of columns are merged into their ranks, so that no sort has many keys."""
    columns = build.transpose(rows, [1, 0])
    while (count := columns.dims[0]) > 1:
        even = build.pad_end(columns, [count % 2, 0])
        pairs = build.reshape(even, [(count + 1) // 2, 2, rows.dims[0]])
        major, minor = build.pick(pairs, 1, 0), build.pick(pairs, 1, 1)
        keys = [*keys_of(major), *keys_of(minor)]
        if count == 2:
            return build.flatten(order_of(keys))
        *ordered, order = build.sort(keys, build.iota(major.dims, 1))
        is_first = functools.reduce(operator.or_, (starts_a_run(key, 1) for key in ordered))
        flat_order = build.flatten(order + build.iota(order.dims, 0) * rows.dims[0])
        ranks = _unsorted(build.flatten(_run_numbers(is_first)), flat_order)
        columns = build.reshape(ranks, order.dims)
    return order_of(keys_of(build.flatten(columns)))


def _run_numbers(is_first: Instruction) -> Instruction:
    return build.scan(build.convert(is_first, S32), "add", is_first.rank - 1) - 1


def _unsorted(values: Instruction, order: Instruction) -> Instruction:
    return checked_indexing.scatter(values.like(0), [0], [Positions(order)], values, "assign")
