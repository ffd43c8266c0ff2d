"""`x[i]` and `x[i] = v`, with any mix of index tensors and masks.

How many elements a mask selects is data, so the caller passes that count in.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import PRED, DType
from lowering.hlo.graph import Instruction
from lowering.ops import checked_indexing, masks
from lowering.ops.arguments import broadcast_dims, require, require_index, require_same_dtype
from lowering.ops.checked_indexing import Positions

_MASK_TYPES = (PRED, DType.U8)


class _Selection(NamedTuple):
    axes: list[int]
    positions: list[Positions]
    at: int  # where the indices' dimensions go: in place if they are adjacent, else first


def index(
    x: Instruction, indices: Sequence[Instruction | None], counts: Sequence[int]
) -> Instruction:
    return checked_indexing.gather(x, *_select("index", x, indices, counts))


def index_put(
    x: Instruction,
    indices: Sequence[Instruction | None],
    values: Instruction,
    accumulate: bool,
    counts: Sequence[int],
) -> Instruction:
    axes, positions, at = _select("index_put", x, indices, counts)
    dims = indexing.selection_dims(x, axes, positions[0].values.dims, at)
    updates = _spread(x, values, dims)
    return checked_indexing.scatter(
        x, axes, positions, updates, "add" if accumulate else "assign", at
    )


def masked_put(
    x: Instruction, indices: Sequence[Instruction | None], values: Instruction, accumulate: bool
) -> Instruction:
    """`index_put` with one mask, and the same values for all that it selects: it needs no count."""
    ((axis, mask),) = _placed("index_put", x, indices)
    before, after = x.dims[:axis], x.dims[axis + mask.rank :]
    once = _spread(x, values, (*before, 1, *after))
    updates = build.expand(build.reshape(once, (*before, *[1] * mask.rank, *after)), x.dims)
    if accumulate:
        updates = x.elementwise(checked_indexing.opcode_for("add", x.dtype), updates)
    where = build.broadcast(build.convert(mask, PRED), x.dims, range(axis, axis + mask.rank))
    return build.select(where, updates, x)


def _spread(x: Instruction, values: Instruction, dims: tuple[int, ...]) -> Instruction:
    require_same_dtype("index_put", self=x, values=values)
    extra_rank = max(values.rank - len(dims), 0)
    target = (1,) * extra_rank + dims
    require(
        all(
            size in (1, wanted)
            for size, wanted in zip(values.dims[::-1], target[::-1], strict=False)
        ),
        f"index_put: shape mismatch: value tensor of shape {list(values.dims)} cannot be broadcast "
        f"to indexing result of shape {list(dims)}",
    )
    return build.expand(build.reshape(values, values.dims[extra_rank:]), dims)


def _placed(
    op: str, x: Instruction, indices: Sequence[Instruction | None]
) -> Iterator[tuple[int, Instruction]]:
    """Each index with the first axis that it applies to."""
    axis = 0
    for item in indices:
        is_mask = item is not None and item.dtype in _MASK_TYPES
        end = axis + (item.rank if item is not None and is_mask else 1)
        require(
            end <= x.rank, f"{op}: too many indices for tensor of dimension {x.rank}", IndexError
        )
        if item is not None and is_mask:
            require(
                item.rank > 0 and item.dims == x.dims[axis:end],
                f"{op}: The shape of the mask {list(item.dims)} does not match the shape of the "
                f"indexed tensor {list(x.dims)} from dimension {axis}",
                IndexError,
            )
        if item is not None:
            yield axis, item
        axis = end


def _select(
    op: str, x: Instruction, indices: Sequence[Instruction | None], counts: Sequence[int]
) -> _Selection:
    found: dict[int, Positions] = {}
    remaining_counts = iter(counts)
    for axis, item in _placed(op, x, indices):
        if item.dtype in _MASK_TYPES:
            found.update(enumerate(masks.true_places(op, item, next(remaining_counts)), axis))
            continue
        require_index(op, item, IndexError)
        unit = f"slices along dimension {axis}"
        found[axis] = checked_indexing.locate(op, item, x.dims[axis], unit, wraps=True)
    require(bool(found), f"{op}: at least one index must be a tensor", IndexError)
    batch = broadcast_dims(op, [p.values.dims for p in found.values()], IndexError)
    positions = [p.map(functools.partial(build.expand, dims=batch)) for p in found.values()]
    axes = list(found)
    are_adjacent = axes[-1] - axes[0] == len(axes) - 1
    return _Selection(axes, positions, axes[0] if are_adjacent else 0)
