"""The gather and the scatter that every index op is built from.

Positions are s32 whatever the indices' type. Where an index is out of range, a read gives zero
and a write is skipped, so forward and backward agree.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowering.hlo import build, indexing, marks
from lowering.hlo.dtypes import F32, PRED, S32, DType
from lowering.hlo.graph import Instruction, full
from lowering.ops.arguments import require

_ON_BOOLEANS = {"add": "or", "maximum": "or", "minimum": "and", "multiply": "and"}


class Positions(NamedTuple):
    """Places along one axis. `valid` is None where all are known to be in range."""

    values: Instruction
    valid: Instruction | None = None

    def map(self, change: Callable[[Instruction], Instruction]) -> "Positions":
        return Positions(change(self.values), None if self.valid is None else change(self.valid))

    def or_else(self, otherwise: int) -> Instruction:
        if self.valid is None:
            return self.values
        return marks.marked(build.select(self.valid, self.values, otherwise), marks.PATCHED)

    def mask(self) -> Instruction:
        return full(self.values.dims, True, PRED) if self.valid is None else self.valid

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


def clamped(counts: Instruction, least: int, greatest: int) -> Instruction:
    """Integers of any type as s32, with a range that the passes can see."""
    wide = counts if counts.dtype.bits >= 32 else build.convert(counts, S32)
    limited = build.minimum(wide, greatest)
    return build.convert(build.maximum(limited, least) if wide.dtype.is_signed else limited, S32)


def gather(
    table: Instruction,
    axes: Sequence[int],
    positions: Sequence[Positions],
    at: int = 0,
    op: str = "",
) -> Instruction:
    """`indexing.gather`, with zeros where a position is not valid."""
    batch = positions[0].values.dims
    dims = indexing.selection_dims(table, axes, batch, at)
    if 0 in dims or not table.shape.size:
        return full(dims, 0, table.dtype)
    places = [p.or_else(0) for p in positions]
    result = _known_as(op, indexing.gather(table, axes, places, at))
    masks = [p.valid for p in positions if p.valid is not None]
    if not masks:
        return result
    valid = functools.reduce(operator.and_, masks)
    return build.select(build.broadcast(valid, dims, range(at, at + len(batch))), result, 0)


def gather_within_rows(table: Instruction, places: Instruction) -> Instruction:
    """Along the last axis, at places that are in range. A vector serves for every row."""
    flat = places
    if table.rank > 1:
        rows = build.reshape(build.iota([math.prod(table.dims[:-1])]), table.dims[:-1])
        flat = places + build.broadcast(rows * table.dims[-1], places.dims, range(rows.rank))
    return gather(build.flatten(table), [0], [Positions(flat)])


def scatter(
    table: Instruction,
    axes: Sequence[int],
    positions: Sequence[Positions],
    updates: Instruction,
    opcode: str,
    at: int = 0,
    op: str = "",
) -> Instruction:
    """`indexing.scatter` at the valid positions, summing low-precision floats in f32."""
    if not updates.shape.size or not table.shape.size:
        return table
    if axes[-1] - axes[0] >= len(axes):  # IREE takes indexed axes only if they are adjacent
        order = [*axes, *(axis for axis in range(table.rank) if axis not in axes)]
        moved = build.transpose(table, order)
        return build.untranspose(
            scatter(moved, range(len(axes)), positions, updates, opcode, at), order
        )
    dtype = accumulator(table.dtype) if opcode in ("add", "multiply") else table.dtype
    places = [p.or_else(table.dims[axis]) for p, axis in zip(positions, axes, strict=True)]
    start, updates = build.convert(table, dtype), build.convert(updates, dtype)
    result = indexing.scatter(start, axes, places, updates, opcode_for(opcode, dtype), at)
    return build.convert(_known_as(op, result), table.dtype)


def _known_as(op: str, x: Instruction) -> Instruction:
    """A profile's limits on `op` then apply to `x`."""
    return marks.marked(x, marks.OP, op) if op else x


def count(size: int, positions: Positions) -> Instruction:
    """How often each of `size` places occurs, as s32."""
    return scatter(full((size,), 0, S32), [0], [positions], positions.values.like(1), "add")


def opcode_for(opcode: str, dtype: DType) -> str:
    return _ON_BOOLEANS.get(opcode, opcode) if dtype is PRED else opcode


def accumulator(dtype: DType) -> DType:
    """The type to sum in: a bf16 sum stops growing at 256."""
    return F32 if dtype.is_float and dtype.bits < 32 else dtype
