"""searchsorted and bucketize."""

from lowering.hlo import build
from lowering.hlo.dtypes import PRED, S32, DType
from lowering.hlo.graph import Instruction, full
from lowering.ops import checked_indexing
from lowering.ops.arguments import require, require_index, require_real
from lowering.ops.sorting import is_nan

# Up to here, comparing with each boundary is cheaper than searching.
_FEW = 16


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
        return build.convert(boundaries <= values if right else boundaries < values, S32)

    size = ordered.dims[-1]
    if size <= _FEW:
        dims = (*values.dims, size)
        spread = build.broadcast(ordered, dims, [*range(ordered.rank - 1), values.rank])
        each = passed(spread, build.broadcast(values, dims, range(values.rank)))
        return build.reduce(each, "add", [values.rank]) if size else full(values.dims, 0, S32)
    place = full(values.dims, 0, S32)
    while size > 1:
        middle = checked_indexing.gather_within_rows(ordered, place + size // 2)
        place, size = place + passed(middle, values) * (size // 2), size - size // 2
    return place + passed(checked_indexing.gather_within_rows(ordered, place), values)


def _in_order(boundaries: Instruction, sorter: Instruction) -> Instruction:
    require_index("searchsorted", sorter)
    require(
        sorter.dims == boundaries.dims,
        f"searchsorted: sorter must have the boundaries' shape {list(boundaries.dims)}, but has "
        f"{list(sorter.dims)}",
    )
    places = checked_indexing.locate("searchsorted", sorter, sorter.dims[-1], "boundaries")
    return checked_indexing.gather_within_rows(boundaries, places.or_else(0))
