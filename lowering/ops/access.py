"""The gather and the scatter that every index op is built from.

Positions are s32 whatever the indices' type. Where an index is out of range, a read gives zero
and a write is skipped, so forward and backward agree.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowering.hlo import build, marks
from lowering.hlo.dtypes import F32, PRED, S32, DType
from lowering.hlo.graph import Instruction, full
from lowering.hlo.shapes import Shape
from lowering.ops.arguments import require

_ON_BOOLEANS = {"add": "or", "maximum": "or", "minimum": "and", "multiply": "and"}


class Positions(NamedTuple):
    """Places along one axis. `valid` is None where all are known to be in range."""

    values: Instruction
    valid: Instruction | None = None

    def map(self, change: Callable[[Instruction], Instruction]) -> "Positions":
        return Positions(change(self.values), self.valid and change(self.valid))

    def or_else(self, otherwise: int) -> Instruction:
        if self.valid is None:
            return self.values
        return build.select(self.valid, self.values, otherwise)

    def only(self, wanted: Instruction) -> "Positions":
        return Positions(self.values, wanted if self.valid is None else self.valid & wanted)


def locate(
    op: str,
    index: Instruction,
    size: int,
    unit: str,
    *,
    wraps: bool = False,
    excused: Instruction | None = None,
) -> Positions:
    """Checks `index` against `size` many `unit`. With `wraps`, -1 is the last.

    `excused` indices are skipped without complaint.
    """
    require(size <= S32.max, f"{op}: {size} {unit} are too many for 32-bit indices; split them")
    require(
        size > 0 or not index.shape.size,
        f"index out of range: {op} got indices, but there are 0 {unit}",
        IndexError,
    )
    wraps = wraps and index.dtype.is_signed
    valid = index < size
    if index.dtype.is_signed:
        valid = valid & (index >= (-size if wraps else 0))
    problem = (
        f"{op} has {size} {unit}, so indices must be from {-size if wraps else 0} to {size - 1}"
    )
    if excused is None:
        valid = marks.marked(valid, marks.IN_RANGE, problem)
    else:
        valid = marks.marked(valid | excused, marks.IN_RANGE, problem) & ~excused
    values = build.convert(index, S32)
    return Positions(build.select(values < 0, values + size, values) if wraps else values, valid)


def as_signed(index: Instruction) -> Instruction:
    """A 32-bit index as s32. A u32 above 2**31 stays out of range, and does not turn negative."""
    return index if index.dtype.is_signed else build.convert(build.minimum(index, S32.max), S32)


def gather(
    table: Instruction, axes: Sequence[int], positions: Sequence[Positions], at: int = 0
) -> Instruction:
    """Reads `table` at `positions`, one for each of `axes`, which are in rising order.

    The result has the table's other dimensions, with the positions' inserted before number `at`.
    """
    batch = positions[0].values.dims
    dims, window_axes = selection_dims(table, axes, batch, at)
    if 0 in dims or not table.shape.size:
        return full(dims, 0, table.dtype)
    result = build.make(
        "gather",
        Shape(table.dtype, dims),
        table,
        build.stack([p.or_else(0) for p in positions]),
        gather_slice_sizes=[1 if axis in axes else size for axis, size in enumerate(table.dims)],
        gather_dimension_numbers={
            "offset_dims": window_axes,
            "collapsed_slice_dims": axes,
            "start_index_map": axes,
            "index_vector_dim": len(batch),
        },
    )
    masks = [p.valid for p in positions if p.valid is not None]
    if not masks:
        return result
    valid = functools.reduce(operator.and_, masks)
    return build.select(build.broadcast(valid, dims, range(at, at + len(batch))), result, 0)


def scatter(
    table: Instruction,
    axes: Sequence[int],
    positions: Sequence[Positions],
    updates: Instruction,
    opcode: str,
    at: int = 0,
) -> Instruction:
    """Combines `updates`, shaped as `gather`'s result, into `table` with `build.combiner(opcode)`."""
    if not updates.shape.size or not table.shape.size:
        return table
    batch = positions[0].values.dims
    dtype = accumulator(table.dtype) if opcode in ("add", "multiply") else table.dtype
    past_the_end = [p.or_else(table.dims[a]) for p, a in zip(positions, axes, strict=True)]
    result = build.make(
        "scatter",
        Shape(dtype, table.dims),
        build.convert(table, dtype),
        build.stack(past_the_end),
        build.convert(updates, dtype),
        called=[build.combiner(opcode_for(opcode, dtype), dtype)],
        scatter_dimension_numbers={
            "update_window_dims": selection_dims(table, axes, batch, at)[1],
            "inserted_window_dims": axes,
            "scatter_dims_to_operand_dims": axes,
            "index_vector_dim": len(batch),
        },
    )
    return build.convert(result, table.dtype)


def count(size: int, positions: Positions) -> Instruction:
    """How often each of `size` places occurs, as s32."""
    return scatter(full((size,), 0, S32), [0], [positions], positions.values.like(1), "add")


def opcode_for(opcode: str, dtype: DType) -> str:
    return _ON_BOOLEANS.get(opcode, opcode) if dtype is PRED else opcode


def accumulator(dtype: DType) -> DType:
    """The type to sum in: a bf16 sum stops growing at 256."""
    return F32 if dtype.is_float and dtype.bits < 32 else dtype


def selection_dims(
    table: Instruction, axes: Sequence[int], batch: tuple[int, ...], at: int
) -> tuple[tuple[int, ...], list[int]]:
    """The sizes of `gather`'s result, and which of its axes are the table's."""
    rest = tuple(size for axis, size in enumerate(table.dims) if axis not in axes)
    dims = rest[:at] + batch + rest[at:]
    return dims, [*range(at), *range(at + len(batch), len(dims))]
