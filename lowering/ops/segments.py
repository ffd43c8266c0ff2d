"""Ops on consecutive runs of given lengths: repeat_interleave and segment_reduce."""

import math
from typing import NamedTuple

from lowering.hlo import build
from lowering.hlo.dtypes import S32, DType
from lowering.hlo.graph import Instruction, full
from lowering.ops import checked_indexing
from lowering.ops.arguments import (
    axis_of,
    require,
    require_float,
    require_index,
    require_one_of,
    require_rank,
)
from lowering.ops.checked_indexing import Positions, clamped
from lowering.ops.conditions import holds
from lowering.ops.reductions import OPCODES
from lowering.ops.sorting import is_nan

_OPCODES = OPCODES | {"max": "maximum", "min": "minimum"}


def _count_passed(ends: Instruction, size: int) -> Instruction:
    """For each of `size` places in each row, how many of the row's `ends` are not after it."""
    row_count = ends.dims[0]
    places = Positions(ends + build.iota(ends.dims, 0) * size, (ends >= 0) & (ends < size))
    counts = checked_indexing.count(row_count * size, places.map(build.flatten))
    return build.scan(build.reshape(counts, [row_count, size]), "add", 1)


def _ends_of(
    lengths: Instruction, size: int, problem: str, may_fall_short: bool = False
) -> tuple[Instruction, Instruction]:
    """The running sums of each row, and whether they are sound and reach `size`."""
    ends = build.scan(clamped(lengths, 0, size), "add", 1)
    # A sum that overflows has passed `size` before.
    totals = build.maximum(build.reduce(ends, "maximum", [1]), 0)
    are_sound = holds((lengths >= 0) & (lengths <= size), problem)
    return ends, are_sound & holds(totals <= size if may_fall_short else totals.eq(size), problem)


def total_repeats(repeats: Instruction) -> Instruction:
    """It is -1 if any is negative, or they are too many."""
    _check_repeats(repeats)
    counts = clamped(repeats, -1, S32.max)
    ends = build.scan(counts, "add")
    is_bad = build.any_true((counts < 0) | (ends < 0) | counts.eq(S32.max))
    return build.select(is_bad, -1, build.reduce(counts, "add"))


def repeat_interleave(repeats: Instruction, size: int) -> Instruction:
    """Each place of `repeats`, as often as it says."""
    _check_repeats(repeats)
    problem = f"repeat_interleave: repeats must be 0 or more, and sum to the output_size of {size}"
    require(size == 0 or (size > 0 and repeats.shape.size > 0), problem)
    ends, is_sound = _ends_of(build.reshape(repeats, [1, repeats.shape.size]), size, problem)
    places = build.select(is_sound, build.flatten(_count_passed(ends, size)), 0)
    return build.convert(clamped(places, 0, max(repeats.shape.size - 1, 0)), repeats.dtype)


def _check_repeats(repeats: Instruction) -> None:
    require_rank("repeat_interleave", "repeats", repeats, 1)
    require_index("repeat_interleave", repeats)


class _Segments(NamedTuple):
    """The data is seen as a matrix, in which each row belongs to a segment or to none."""

    owners: Positions
    dims: tuple[int, ...]  # of the result
    total: int  # of segments

    def as_rows(self, x: Instruction, count: int) -> Instruction:
        rows = build.reshape(x, [count, x.shape.size // max(count, 1)])
        return build.convert(rows, checked_indexing.accumulator(x.dtype))

    def combined(self, rows: Instruction, opcode: str, start: float) -> Instruction:
        table = full((self.total, rows.dims[1]), start, rows.dtype)
        return checked_indexing.scatter(table, [0], [self.owners], rows, opcode)

    def spread(self, table: Instruction) -> Instruction:
        return checked_indexing.gather(table, [0], [self.owners])

    def sizes(self, dtype: DType, width: int) -> Instruction:
        counts = build.convert(checked_indexing.count(self.total, self.owners), dtype)
        return build.broadcast(counts, (self.total, width), [0])


def _segments(
    data: Instruction, lengths: Instruction | None, offsets: Instruction | None, dim: int, lax: bool
) -> _Segments:
    bounds = lengths if offsets is None else offsets
    if bounds is None:
        raise RuntimeError("segment_reduce: either lengths or offsets must be given")
    require_index("segment_reduce", bounds)
    axis = axis_of("segment_reduce", dim, data)
    per_row = bounds.dims[-1] - (offsets is not None) if bounds.rank else -1
    require(
        data.rank > 0 and bounds.dims[:-1] == data.dims[:axis] and per_row >= 0,
        f"segment_reduce: lengths or offsets must have the data's dimensions before axis {axis}, "
        f"and one more, but have shape {list(bounds.dims)} for data of shape {list(data.dims)}",
    )
    size = data.dims[axis]
    rows = build.reshape(bounds, [math.prod(bounds.dims[:-1]), bounds.dims[-1]])
    if offsets is None:
        problem = f"segment_reduce: lengths must be 0 or more, and sum to the data's {size}"
        ends, is_sound = _ends_of(rows, size, problem, may_fall_short=lax)
        own = _count_passed(ends, size)
    else:
        zeros = full((rows.dims[0], 1), 0, rows.dtype)
        previous = build.slice_along(build.concatenate([zeros, rows], 1), 1, 0, rows.dims[1])
        problem = f"segment_reduce: offsets must rise, from 0 or more to at most the data's {size}"
        is_sound = holds((rows >= previous) & (rows <= size), problem)
        own = _count_passed(clamped(rows, 0, size), size) - 1
    places = own + build.iota(own.dims, 0) * per_row
    owners = Positions(places, (own >= 0) & (own < per_row) & is_sound).map(build.flatten)
    dims = (*data.dims[:axis], per_row, *data.dims[axis + 1 :])
    return _Segments(owners, dims, rows.dims[0] * per_row)


def segment_reduce(
    data: Instruction,
    reduction: str,
    lengths: Instruction | None,
    indices: Instruction | None,
    offsets: Instruction | None,
    axis: int,
    unsafe: bool,
    initial: float | None,
) -> Instruction:
    require(indices is None, "segment_reduce: indices are not supported; give lengths or offsets")
    require_one_of("segment_reduce", "reduce", reduction, _OPCODES)
    require_float("segment_reduce", "data", data)
    segments, opcode = _segments(data, lengths, offsets, axis, unsafe), _OPCODES[reduction]
    start = build.identity(opcode, data.dtype) if initial is None else initial
    if not data.shape.size:
        is_undefined = reduction == "mean" and initial is None
        return full(segments.dims, math.nan if is_undefined else start, data.dtype)
    rows = segments.as_rows(data, segments.owners.values.dims[0])
    result = segments.combined(rows, opcode, start)
    if reduction == "mean":
        sizes = segments.sizes(rows.dtype, rows.dims[1])
        result = result / (sizes if initial is None else build.maximum(sizes, 1))
    elif opcode in ("maximum", "minimum"):  # a backend's own may drop a NaN
        result = result + segments.combined(build.select(is_nan(rows), rows, 0), "add", 0)
    return build.reshape(build.convert(result, data.dtype), segments.dims)


def segment_reduce_backward(
    grad: Instruction,
    result: Instruction,
    data: Instruction,
    reduction: str,
    lengths: Instruction | None,
    offsets: Instruction | None,
    axis: int,
    initial: float | None,
) -> Instruction:
    if not data.shape.size or not grad.shape.size:
        return data.like(0)
    segments = _segments(data, lengths, offsets, axis, lax=True)
    rows = segments.as_rows(data, segments.owners.values.dims[0])
    shares = segments.as_rows(grad, segments.total)
    if reduction == "mean":
        shares = shares / build.maximum(segments.sizes(rows.dtype, rows.dims[1]), 1)
    gradient = segments.spread(shares)
    if reduction == "prod":
        gradient = gradient * _product_of_others(segments, rows, 1 if initial is None else initial)
    elif _OPCODES[reduction] != "add":
        wins = rows.eq(segments.spread(segments.as_rows(result, segments.total))) | is_nan(rows)
        winners = segments.spread(segments.combined(build.convert(wins, rows.dtype), "add", 0))
        gradient = build.select(wins, gradient / build.maximum(winners, 1), 0)
    return build.reshape(build.convert(gradient, data.dtype), data.dims)


def _product_of_others(segments: _Segments, rows: Instruction, start: float) -> Instruction:
    is_zero = build.convert(rows.eq(0), rows.dtype)
    factors = rows + is_zero
    other_zeros = segments.spread(segments.combined(is_zero, "add", 0)) - is_zero
    others = segments.spread(segments.combined(factors, "multiply", start)) / factors
    return build.select(other_zeros > 0, 0, others)
