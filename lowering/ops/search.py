"""searchsorted and bucketize."""

from lowering.hlo import build
from lowering.hlo.dtypes import PRED, S32, DType
from lowering.hlo.graph import Instruction, Operand, full
from lowering.ops import checked_indexing
from lowering.ops.arguments import require, require_index, require_real
from lowering.ops.sorting import is_nan

# Up to here, comparing with each boundary is cheaper than searching.
_FEW = 16
# From here, two-word values are searched in a loop, or XLA would redo every step in each later one.
_MANY = 2**16


def searchsorted(
    boundaries: Instruction,
    values: Instruction,
    sorter: Instruction | None,
    right: bool,
    compared_as: DType,
    result: DType,
) -> Instruction:
    require_real("searchsorted", boundaries, values)
    require(
        boundaries.rank == 1
        or (0 < boundaries.rank == values.rank and boundaries.dims[:-1] == values.dims[:-1]),
        "searchsorted: the boundaries must be 1-D, or match the values in all but the last "
        f"dimension, but have shape {list(boundaries.dims)} for values of shape "
        f"{list(values.dims)}",
    )
    if sorter is not None:
        boundaries = _in_order(boundaries, sorter)
    work = S32 if compared_as is PRED else compared_as
    boundaries, values = build.convert(boundaries, work), build.convert(values, work)
    counts = count_before(boundaries, values, right)
    if work.is_float:
        counts = build.select(is_nan(values), boundaries.dims[-1], counts)
    return build.convert(counts, result)


def count_before(ordered: Instruction, values: Instruction, right: bool) -> Instruction:
    """How many of the sorted row are less than each value, or with `right` no greater."""

    def passed(boundaries: Instruction, values: Instruction) -> Instruction:
        return boundaries <= values if right else boundaries < values

    def advanced(
        stride: Operand, place: Instruction, ordered: Instruction, values: Instruction
    ) -> Instruction:
        middle = checked_indexing.gather_within_rows(ordered, place + stride)
        return build.select(passed(middle, values), place + stride, place)

    def step(_: Instruction, left: Instruction, *state: Instruction) -> list[Instruction]:
        return [left - (left >> 1), advanced(left >> 1, *state), *state[1:]]

    size, place = ordered.dims[-1], full(values.dims, 0, S32)
    if size <= _FEW:
        dims = (*values.dims, size)
        spread = build.broadcast(ordered, dims, [*range(ordered.rank - 1), values.rank])
        each = passed(spread, build.broadcast(values, dims, range(values.rank)))
        return build.reduce(build.convert(each, S32), "add", [values.rank]) if size else place
    if values.dtype.bits == 64 and values.shape.size >= _MANY:
        start = [full((), size, S32), place, ordered, values]
        _, place, ordered, values = build.repeat((size - 1).bit_length(), start, step)
        place, size = checked_indexing.clamped(place, 0, size - 1), 1
    while size > 1:
        place, size = advanced(size // 2, place, ordered, values), size - size // 2
    last = checked_indexing.gather_within_rows(ordered, place)
    return place + build.convert(passed(last, values), S32)


def _in_order(boundaries: Instruction, sorter: Instruction) -> Instruction:
    require_index("searchsorted", sorter)
    require(
        sorter.dims == boundaries.dims,
        f"searchsorted: sorter must have the boundaries' shape {list(boundaries.dims)}, but has "
        f"{list(sorter.dims)}",
    )
    places = checked_indexing.locate("searchsorted", sorter, sorter.dims[-1], "boundaries")
    return checked_indexing.gather_within_rows(boundaries, places.or_else(0))
