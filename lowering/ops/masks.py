"""Ops that take or fill the elements which a mask selects, all with static shapes."""

import math

from lowering.hlo import build
from lowering.hlo.dtypes import PRED, S32, DType
from lowering.hlo.graph import Instruction, full
from lowering.ops import checked_indexing
from lowering.ops.arguments import broadcast_dims, require, require_same_dtype, torch_name
from lowering.ops.checked_indexing import Positions
from lowering.ops.conditions import holds


def count_true(mask: Instruction) -> Instruction:
    return build.reduce(build.convert(build.convert(mask, PRED), S32), "add")


def _slots(mask: Instruction) -> Positions:
    """The place of each selected element among them."""
    flat = build.flatten(build.convert(mask, PRED))
    return Positions(build.scan(build.convert(flat, S32), "add") - 1, flat)


def packed(values: Instruction, mask: Instruction, size: int, fill: int = 0) -> Instruction:
    """The first `size` of the selected `values`, and then `fill`. Each value may be a row."""
    slots = _slots(mask)
    slots = slots.only(slots.values < size) if size < mask.shape.size else slots
    if values.rank > 1:
        start = full((size, *values.dims[1:]), fill, values.dtype)
        return checked_indexing.scatter(start, [0], [slots], values, "assign")
    # To write the others to one more place is faster than to decide for each whether to skip it.
    places = Positions(
        checked_indexing.clamped(build.select(slots.mask(), slots.values, size), 0, size)
    )
    start = full((size + 1,), fill, values.dtype)
    written = checked_indexing.scatter(start, [0], [places], values, "assign")
    return build.slice_along(written, 0, 0, size)


def count_for_packing(mask: Instruction) -> Instruction:
    """From the running count, which packing needs anyway."""
    slots = _slots(mask).values
    return build.pick(slots, 0, slots.dims[0] - 1) + 1 if mask.shape.size else count_true(mask)


def _flat_places(mask: Instruction, size: int) -> Instruction:
    return packed(build.iota([mask.shape.size]), mask, size)


def _unravelled(flat: Instruction, dims: tuple[int, ...]) -> list[Instruction]:
    coordinates = []
    for size in dims[:0:-1]:
        coordinates.append(flat % size)
        flat = flat / size
    return [flat, *coordinates[::-1]]


def true_places(op: str, mask: Instruction, count: int) -> list[Positions]:
    """One vector for each dimension of a mask, which is checked to select `count` elements."""
    problem = (
        f"{op}: shape mismatch: there are {count} values, so the mask's count of true elements "
        f"must be {count}"
    )
    require(count <= mask.shape.size, f"{problem}, but its shape is {list(mask.dims)}")
    flat = _flat_places(mask, count)
    is_right = flat.like(holds(count_true(mask).eq(count), problem))
    return [Positions(each, is_right) for each in _unravelled(flat, mask.dims)]


def true_coordinates(mask: Instruction, count: int) -> list[Instruction]:
    return [places.or_else(0) for places in true_places("index_put", mask, count)]


def padded_nonzero(x: Instruction) -> tuple[Instruction, Instruction]:
    """How many elements are not zero, and their flat places with room for all."""
    return count_for_packing(x), _flat_places(x, x.shape.size)


def coordinates(flat: Instruction, count: int, dims: list[int], dtype: DType) -> Instruction:
    """A row for each of the first `count` places in an array of `dims`."""
    if not count or not dims or 0 in dims:
        return full((count, len(dims)), 0, dtype)
    columns = _unravelled(build.slice_along(flat, 0, 0, count), tuple(dims))
    return build.convert(build.stack(columns), dtype)


def nonzero_static(x: Instruction, size: int, fill: int, dtype: DType) -> Instruction:
    require(size >= 0, f"nonzero_static: size must be non-negative, but is {size}")
    rows = coordinates(_flat_places(x, size), size, list(x.dims), dtype)
    return build.select_rows(build.iota([size]) < count_true(x), rows, fill)


def padded_selection(x: Instruction, mask: Instruction) -> tuple[Instruction, Instruction]:
    """How many elements the mask selects, and those with room for all."""
    x, mask = _broadcast("masked_select", x, mask)
    return count_for_packing(mask), packed(build.flatten(x), mask, x.shape.size)


def masked_scatter(x: Instruction, mask: Instruction, source: Instruction) -> Instruction:
    require_same_dtype("masked_scatter", self=x, source=source)
    x, whole_mask = _broadcast("masked_scatter", x, mask)
    by_row, width = _by_rows(mask, x.dims, source.shape.size)
    row_count = source.shape.size // width
    unit = "elements" if width == 1 else f"rows of {width}"
    problem = (
        f"masked_scatter: source has {row_count} {unit}, so the mask's count of those must be at "
        f"most {row_count}"
    )
    has_enough = holds(count_true(by_row) <= row_count, problem)
    places = checked_indexing.clamped(_slots(by_row).values, 0, max(row_count - 1, 0))
    rows = build.reshape(source, [row_count, width] if width > 1 else [row_count])
    taken = checked_indexing.gather(rows, [0], [Positions(places)])
    return build.select(whole_mask & has_enough, build.reshape(taken, x.dims), x)


def masked_scatter_backward(grad: Instruction, mask: Instruction, dims: list[int]) -> Instruction:
    size = math.prod(dims)
    by_row, width = _by_rows(mask, grad.dims, size)
    rows = build.reshape(grad, [by_row.shape.size, width] if width > 1 else [by_row.shape.size])
    return build.reshape(packed(rows, by_row, size // width), dims)


def _by_rows(mask: Instruction, dims: tuple[int, ...], size: int) -> tuple[Instruction, int]:
    """Where one element of the mask stands for a whole row, rows are moved. Gives their width."""
    is_by_row = bool(dims) and mask.dims[-1:] in ((), (1,)) and dims[-1] > 0 and not size % dims[-1]
    if is_by_row:
        return build.expand(mask, (*dims[:-1], 1)), dims[-1]
    return build.expand(mask, dims), 1


def _broadcast(op: str, x: Instruction, mask: Instruction) -> tuple[Instruction, Instruction]:
    require(
        mask.dtype is PRED,
        f"{op}: the mask must be bool, but is {torch_name(mask.dtype)}; convert it with .bool()",
    )
    dims = broadcast_dims(op, [x.dims, mask.dims])
    return build.expand(x, dims), build.expand(mask, dims)
