"""embedding_bag and its gradients, as one gather and one scatter over all bags at once.

Forward hands three s32 arrays to backward: each index's bag, each bag's size, and for `max` the
position among the indices of each winner.
"""

import math

from lowering.hlo import build, marks
from lowering.hlo.dtypes import S32
from lowering.hlo.graph import Instruction, full
from lowering.ops import checked_indexing
from lowering.ops.arguments import require, require_index, require_rank, require_same_dtype
from lowering.ops.checked_indexing import Positions
from lowering.ops.embedding import locate_rows, table_gradient, without_padding

# PyTorch's numbers for `mode`.
SUM, MEAN, MAX = range(3)
_OP = "embedding_bag"


def embedding_bag(
    weight: Instruction,
    indices: Instruction,
    offsets: Instruction,
    mode: int,
    sample_weights: Instruction | None,
    include_last_offset: bool,
    padding_idx: int,
) -> tuple[Instruction, ...]:
    _check(weight, indices, offsets, mode, sample_weights)
    bag_count = offsets.dims[0] - include_last_offset
    require(bag_count >= 0, f"{_OP}: include_last_offset needs at least one offset, but got none")
    rows = _rows(indices, weight.dims[0], padding_idx)
    bag_of = _bag_of_each_index(offsets, indices.shape.size)
    bags = _bags(bag_of, bag_count, rows)
    sizes = checked_indexing.count(bag_count, bags)
    values = build.convert(
        checked_indexing.gather(weight, [0], [rows]), checked_indexing.accumulator(weight.dtype)
    )
    dims = (bag_count, weight.dims[1])
    winners = sizes
    if mode == MAX:
        result = checked_indexing.scatter(
            full(dims, -math.inf, values.dtype), [0], [bags], values, "maximum"
        )
        wins = values.eq(checked_indexing.gather(result, [0], [bags])) | values.ne(values)
        candidates = build.select(wins, build.iota(values.dims), S32.max)
        winners = checked_indexing.scatter(
            full(dims, S32.max, S32), [0], [bags], candidates, "minimum"
        )
        result = build.select_rows(sizes > 0, result, 0)
    else:
        values = _scaled(values, sample_weights)
        result = checked_indexing.scatter(full(dims, 0, values.dtype), [0], [bags], values, "add")
        result = _per_member(result, sizes) if mode == MEAN else result
    return build.convert(result, weight.dtype), bag_of, sizes, winners


def embedding_bag_backward(
    grad: Instruction,
    indices: Instruction,
    bag_of: Instruction,
    sizes: Instruction,
    winners: Instruction,
    row_count: int,
    scale_grad_by_freq: bool,
    mode: int,
    sample_weights: Instruction | None,
    padding_idx: int,
) -> Instruction:
    rows = _rows(indices, row_count, padding_idx)
    bags = _bags(bag_of, grad.dims[0], rows)
    shares = build.convert(grad, checked_indexing.accumulator(grad.dtype))
    shares = checked_indexing.gather(
        _per_member(shares, sizes) if mode == MEAN else shares, [0], [bags]
    )
    if mode == MAX:
        won = checked_indexing.gather(winners, [0], [bags]).eq(build.iota(shares.dims))
        shares = build.select(won, shares, 0)
    shares = _scaled(shares, sample_weights)
    return table_gradient(shares, rows, row_count, scale_grad_by_freq, grad.dtype)


def sample_weights_backward(
    grad: Instruction,
    weight: Instruction,
    indices: Instruction,
    bag_of: Instruction,
    padding_idx: int,
) -> Instruction:
    rows = _rows(indices, weight.dims[0], padding_idx)
    work = checked_indexing.accumulator(grad.dtype)
    shares = build.convert(
        checked_indexing.gather(grad, [0], [_bags(bag_of, grad.dims[0], rows)]), work
    )
    values = build.convert(checked_indexing.gather(weight, [0], [rows]), work)
    return build.convert(build.reduce(shares * values, "add", [1]), grad.dtype)


def _check(
    weight: Instruction,
    indices: Instruction,
    offsets: Instruction,
    mode: int,
    sample_weights: Instruction | None,
) -> None:
    require_rank(_OP, "weight", weight, 2)
    require_rank(_OP, "input", indices, 1, 2)
    require_rank(_OP, "offsets", offsets, 1)
    require_index(_OP, offsets)
    require(weight.dtype.is_float, f"{_OP}: weight must hold floats, but is {weight.shape}")
    require(mode in (SUM, MEAN, MAX), f"{_OP}: mode must be sum, mean or max, but is number {mode}")
    if sample_weights is not None:
        require(mode == SUM, f"{_OP}: per_sample_weights only supported with mode='sum'")
        require_same_dtype(_OP, weight=weight, per_sample_weights=sample_weights)
        require(
            sample_weights.dims == (indices.shape.size,),
            f"{_OP}: per_sample_weights must have one value for each of {indices.shape.size} "
            f"indices, but has shape {list(sample_weights.dims)}",
        )


def _rows(indices: Instruction, row_count: int, padding_idx: int) -> Positions:
    return without_padding(locate_rows(_OP, build.flatten(indices), row_count), padding_idx)


def _bag_of_each_index(offsets: Instruction, index_count: int) -> Instruction:
    """Counts the bags that have started by each position."""
    if not offsets.shape.size:
        return full((index_count,), -1, S32)
    zero = full((1,), 0, offsets.dtype)
    previous = build.slice_along(build.concatenate([zero, offsets]), 0, 0, offsets.dims[0])
    limit = build.select(build.iota(offsets.dims).eq(0), 0, offsets.like(index_count))
    problem = f"{_OP} has {index_count} indices, so offsets must rise from 0 to at most that"
    valid = marks.marked((offsets >= previous) & (offsets <= limit), marks.IN_RANGE, problem)
    starts = Positions(build.convert(offsets, S32), valid & (offsets < index_count))
    return build.scan(checked_indexing.count(index_count, starts), "add") - 1


def _bags(bag_of: Instruction, bag_count: int, rows: Positions) -> Positions:
    """Padding, and an index out of range, belongs to no bag."""
    return Positions(bag_of, rows.valid).only((bag_of >= 0) & (bag_of < bag_count))


def _scaled(rows: Instruction, factors: Instruction | None) -> Instruction:
    if factors is None:
        return rows
    return rows * build.broadcast(build.convert(factors, rows.dtype), rows.dims, [0])


def _per_member(totals: Instruction, sizes: Instruction) -> Instruction:
    members = build.convert(build.maximum(sizes, 1), totals.dtype)
    return totals / build.broadcast(members, totals.dims, [0])
