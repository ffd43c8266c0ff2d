"""Ops that pick whole slices along one dimension: index_select, index_add and their kin."""

from typing import NamedTuple

from lowering.hlo import build
from lowering.hlo.graph import Instruction
from lowering.ops import checked_indexing, reductions
from lowering.ops.arguments import (
    at_least_1d,
    axis_of,
    require,
    require_index,
    require_one_of,
    require_same_dtype,
)


class _Slices(NamedTuple):
    """Some slices of `x`, which counts as a vector if it is 0-d."""

    x: Instruction
    axis: int
    positions: checked_indexing.Positions

    @property
    def dims(self) -> tuple[int, ...]:
        dims = at_least_1d(self.x).dims
        return (*dims[: self.axis], *self.positions.values.dims, *dims[self.axis + 1 :])

    def write(self, table: Instruction, updates: Instruction, opcode: str) -> Instruction:
        where = [self.axis], [self.positions]
        result = checked_indexing.scatter(
            at_least_1d(table), *where, at_least_1d(updates), opcode, self.axis
        )
        return build.reshape(result, table.dims)


def _slices(op: str, x: Instruction, dim: int, index: Instruction, wraps: bool = False) -> _Slices:
    # PyTorch's index_fill has these two exception types the other way round.
    dtype_error, rank_error = (IndexError, RuntimeError) if wraps else (RuntimeError, IndexError)
    axis = axis_of(op, dim, x)
    require(
        index.rank <= 1,
        f"{op}: Index is supposed to be a vector, but has shape {list(index.dims)}; flatten it",
        rank_error,
    )
    require_index(op, index, dtype_error)
    size, unit = at_least_1d(x).dims[axis], f"slices along dimension {axis}"
    return _Slices(
        x, axis, checked_indexing.locate(op, at_least_1d(index), size, unit, wraps=wraps)
    )


def _slices_for(
    op: str,
    x: Instruction,
    dim: int,
    index: Instruction,
    source: Instruction,
    count_error: type[Exception] = RuntimeError,
) -> _Slices:
    slices = _slices(op, x, dim, index)
    require_same_dtype(op, self=x, source=source)
    found, wanted = at_least_1d(source).dims, slices.dims
    has_other_count = len(found) != len(wanted) or found[slices.axis] != wanted[slices.axis]
    require(
        found == wanted,
        f"{op}: source must have shape {list(wanted)}, with one slice for each index, but has "
        f"shape {list(source.dims)}",
        count_error if has_other_count else RuntimeError,
    )
    return slices


def index_select(x: Instruction, dim: int, index: Instruction) -> Instruction:
    slices = _slices("index_select", x, dim, index)
    require(
        x.rank > 0 or index.shape.size == 1,
        f"index_select: Index to scalar can have only 1 value, but has {index.shape.size}",
    )
    result = checked_indexing.gather(at_least_1d(x), [slices.axis], [slices.positions], slices.axis)
    return result if x.rank else build.reshape(result, ())


def index_add(
    x: Instruction, dim: int, index: Instruction, source: Instruction, alpha: Instruction | None
) -> Instruction:
    slices = _slices_for("index_add", x, dim, index, source)
    if alpha is not None:
        work = checked_indexing.accumulator(x.dtype)
        source, alpha = build.convert(source, work), build.convert(alpha, work)
        source = source.elementwise(checked_indexing.opcode_for("multiply", work), alpha)
    return slices.write(x, source, "add")


def index_copy(x: Instruction, dim: int, index: Instruction, source: Instruction) -> Instruction:
    return _slices_for("index_copy", x, dim, index, source, IndexError).write(x, source, "assign")


def index_fill(x: Instruction, dim: int, index: Instruction, value: Instruction) -> Instruction:
    slices = _slices("index_fill", x, dim, index, wraps=True)
    require(not value.rank, f"index_fill: value must be 0-D, but has shape {list(value.dims)}")
    return slices.write(x, build.expand(value, slices.dims), "assign")


def index_reduce(
    x: Instruction,
    dim: int,
    index: Instruction,
    source: Instruction,
    reduction: str,
    include_self: bool,
) -> Instruction:
    require_one_of("index_reduce", "reduce", reduction, ("prod", "mean", "amax", "amin"))
    slices = _slices_for("index_reduce", x, dim, index, source)
    return reductions.reduce_into(x, source, slices.write, reduction, include_self)
