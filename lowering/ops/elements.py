"""Ops that pick single elements: gather, scatter and their kin, take and put."""

from lowering.hlo import build
from lowering.hlo.graph import Instruction, full
from lowering.ops import checked_indexing, reductions
from lowering.ops.arguments import (
    at_least_1d,
    axis_of,
    require,
    require_index,
    require_one_of,
    require_same_dtype,
)
from lowering.ops.checked_indexing import Positions

_LEGACY_REDUCTIONS = {"add": "sum", "multiply": "prod"}
_ALIASES = {"max": "amax", "min": "amin"}


def _coordinates(op: str, x: Instruction, axis: int, index: Instruction) -> list[Positions]:
    """`index` along `axis`, and each element's own place along the others."""
    x, index = at_least_1d(x), at_least_1d(index)
    require_index(op, index)
    require(
        index.rank == x.rank
        and all(index.dims[a] <= x.dims[a] for a in range(x.rank) if a != axis),
        f"{op}: index must have as many dimensions as the input, and be no larger apart from "
        f"dimension {axis}, but has shape {list(index.dims)} for an input of shape {list(x.dims)}",
    )
    chosen = checked_indexing.locate(op, index, x.dims[axis], f"elements along dimension {axis}")
    return [chosen if a == axis else Positions(build.iota(index.dims, a)) for a in range(x.rank)]


def gather(x: Instruction, dim: int, index: Instruction, sparse_grad: bool = False) -> Instruction:
    axis = axis_of("gather", dim, x)
    if not index.shape.size:
        return full(index.dims, 0, x.dtype)
    coordinates = _coordinates("gather", x, axis, index)
    result = checked_indexing.gather(at_least_1d(x), range(len(coordinates)), coordinates)
    return build.reshape(result, index.dims)


def _scatter(
    op: str,
    x: Instruction,
    dim: int,
    index: Instruction,
    source: Instruction,
    reduction: str | None,
    include_self: bool = True,
) -> Instruction:
    axis = axis_of(op, dim, x)
    require_same_dtype(op, self=x, src=source)
    if not index.shape.size:
        return x
    coordinates = _coordinates(op, x, axis, index)
    dims, source = at_least_1d(index).dims, at_least_1d(source)
    require(
        source.rank == len(dims) and all(map(int.__le__, dims, source.dims)),
        f"{op}: index must have as many dimensions as src, and be no larger, but has shape "
        f"{list(index.dims)} for a src of shape {list(source.dims)}",
    )

    def write(table: Instruction, updates: Instruction, opcode: str) -> Instruction:
        result = checked_indexing.scatter(
            at_least_1d(table), range(len(dims)), coordinates, updates, opcode
        )
        return build.reshape(result, table.dims)

    updates = build.crop(source, [0] * len(dims), dims)
    if reduction is None:
        return write(x, updates, "assign")
    return reductions.reduce_into(x, updates, write, reduction, include_self)


def scatter(
    x: Instruction, dim: int, index: Instruction, source: Instruction, reduce: str | None = None
) -> Instruction:
    if reduce is not None:
        require_one_of("scatter", "reduce", reduce, _LEGACY_REDUCTIONS)
    return _scatter("scatter", x, dim, index, source, reduce and _LEGACY_REDUCTIONS[reduce])


def scatter_value(
    x: Instruction, dim: int, index: Instruction, value: Instruction, reduce: str | None = None
) -> Instruction:
    return scatter(x, dim, index, build.expand(value, index.dims), reduce)


def scatter_add(x: Instruction, dim: int, index: Instruction, source: Instruction) -> Instruction:
    return _scatter("scatter_add", x, dim, index, source, "sum")


def scatter_reduce(
    x: Instruction,
    dim: int,
    index: Instruction,
    source: Instruction,
    reduction: str,
    include_self: bool,
) -> Instruction:
    reduction = _ALIASES.get(reduction, reduction)
    require_one_of("scatter_reduce", "reduce", reduction, reductions.OPCODES)
    return _scatter("scatter_reduce", x, dim, index, source, reduction, include_self)


def _flat_positions(op: str, x: Instruction, index: Instruction) -> Positions:
    require_index(op, index)
    return checked_indexing.locate(op, index, x.shape.size, "elements", wraps=True)


def take(x: Instruction, index: Instruction) -> Instruction:
    return checked_indexing.gather(build.flatten(x), [0], [_flat_positions("take", x, index)])


def put(x: Instruction, index: Instruction, source: Instruction, accumulate: bool) -> Instruction:
    positions = _flat_positions("put", x, index)
    require_same_dtype("put", self=x, source=source)
    require(
        source.shape.size == index.shape.size,
        f"put: source and index must have as many elements, but have {source.shape.size} and "
        f"{index.shape.size}",
        IndexError,
    )
    updates, opcode = build.reshape(source, index.dims), "add" if accumulate else "assign"
    return build.reshape(
        checked_indexing.scatter(build.flatten(x), [0], [positions], updates, opcode), x.dims
    )
