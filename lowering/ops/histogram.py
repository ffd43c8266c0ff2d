"""histc and bincount, which mixture-of-experts layers count their tokens with."""

import math

from lowering.hlo import build
from lowering.hlo.dtypes import S32, S64, U32, DType
from lowering.hlo.graph import Instruction, full
from lowering.ops import checked_indexing
from lowering.ops.arguments import require, require_rank, require_real, torch_name
from lowering.ops.checked_indexing import Positions
from lowering.ops.conditions import holds


def integer_histc(x: Instruction, bins: int, low: int, high: int) -> Instruction:
    """Values outside `low` to `high` are not counted. If the two are equal, the data sets them."""
    is_small = low < high and max(-low, high, (high - low) * bins) < S32.max
    work = S32 if is_small and x.dtype.bits <= 32 else S64
    values = build.flatten(checked_indexing.as_signed(x) if (x.dtype, work) == (U32, S32) else x)
    values = build.convert(values, work)
    least, greatest = full((), low, work), full((), high, work)
    if low == high:
        least, greatest = _range_of(values)
    bin_of = build.minimum((values - least) * bins / (greatest - least), bins - 1)
    places = Positions(build.convert(bin_of, S32), (values >= least) & (values <= greatest))
    return build.convert(checked_indexing.count(bins, places), x.dtype)


def float_histc(
    x: Instruction, bins: int, least: Instruction | None, greatest: Instruction | None
) -> Instruction:
    """The bounds are arguments, since XLA would turn a division by a constant into a product."""
    require_real("histc", x)
    values = build.convert(build.flatten(x), checked_indexing.accumulator(x.dtype))
    is_counted = values.like(0).eq(0)
    if least is None or greatest is None:
        problem = "histc: the data sets the range, so it must be finite; or else give min and max"
        is_counted = is_counted & holds((values > -math.inf) & (values < math.inf), problem)
        least, greatest = _range_of(values)
    scaled, width = (values - least) * bins, greatest - least
    quotient = scaled / width
    # Not every backend divides exactly, and a whole number on a bin's edge must stay in that bin.
    nearest = (quotient + 0.5).elementwise("floor")
    is_whole = width.elementwise("floor") >= width  # for ==, IREE calls a function that it lacks
    is_on_edge = (nearest * width).eq(scaled) & is_whole
    bin_of = build.convert(
        build.minimum(build.select(is_on_edge, nearest, quotient), bins - 1), S32
    )
    places = Positions(bin_of, is_counted & (values >= least) & (values <= greatest))
    return build.convert(checked_indexing.count(bins, places), x.dtype)


def _range_of(values: Instruction) -> tuple[Instruction, Instruction]:
    least, greatest = build.reduce(values, "minimum"), build.reduce(values, "maximum")
    margin = build.convert(least.eq(greatest), values.dtype)
    return least - margin, greatest + margin


def bins_needed(x: Instruction) -> Instruction:
    """It is -1 if a value is negative, or too large."""
    require_rank("bincount", "the input", x, 1)
    require(
        x.dtype.is_integer,
        f"bincount: the input must hold integers, but is {torch_name(x.dtype)}; convert it with "
        ".long()",
    )
    values = checked_indexing.clamped(x, -1, S32.max)
    needed = build.maximum(build.reduce(values, "maximum"), -1) + 1
    return build.select(build.any_true((values < 0) | values.eq(S32.max)), -1, needed)


def bincount(x: Instruction, weights: Instruction | None, bins: int, dtype: DType) -> Instruction:
    places = Positions(checked_indexing.clamped(x, 0, max(bins - 1, 0)))
    if weights is None:
        return build.convert(checked_indexing.count(bins, places), dtype)
    require(
        weights.dims == x.dims,
        f"bincount: weights must have the input's shape {list(x.dims)}, but have "
        f"{list(weights.dims)}",
    )
    weights = build.convert(weights, dtype)
    return checked_indexing.scatter(full((bins,), 0, dtype), [0], [places], weights, "add")
