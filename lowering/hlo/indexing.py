"""Gathers and scatters of whole slices, in one form that covers every index op.

`positions` has one integer array for each of `axes`, which are in rising order. What they select
has the table's other dimensions, with the positions' own inserted before number `at`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lowering.hlo import build
from lowering.hlo.dtypes import S32
from lowering.hlo.graph import Instruction, full
from lowering.hlo.shapes import Shape


class Numbers(NamedTuple):
    """The dimension numbers of a gather or a scatter, under one set of names."""

    indexed: tuple[int, ...]  # the table's axis for each component of an index vector
    dropped: tuple[int, ...]  # the table's axes of which one element is moved, with no dimension
    window: tuple[int, ...]  # where the table's other axes stand in the result or the updates
    paired: dict[int, int]  # the table's batching axes, each with its place among the indices' own
    vector_axis: int  # of the indices


def numbers_of(x: Instruction) -> Numbers:
    if x.opcode == "gather":
        n = x.attributes.gather_dimension_numbers
        axes = n.start_index_map, n.collapsed_slice_dims, n.offset_dims
        pairs = zip(n.operand_batching_dims, n.start_indices_batching_dims, strict=True)
    else:
        n = x.attributes.scatter_dimension_numbers
        axes = n.scatter_dims_to_operand_dims, n.inserted_window_dims, n.update_window_dims
        pairs = zip(n.input_batching_dims, n.scatter_indices_batching_dims, strict=True)
    paired = {axis: other - (other > n.index_vector_dim) for axis, other in pairs}
    return Numbers(tuple(axes[0]), tuple(axes[1]), tuple(axes[2]), paired, n.index_vector_dim)


def selection_dims(
    table: Instruction, axes: Sequence[int], batch: tuple[int, ...], at: int
) -> tuple[int, ...]:
    rest = tuple(size for axis, size in enumerate(table.dims) if axis not in axes)
    return rest[:at] + batch + rest[at:]


def gather(
    table: Instruction, axes: Sequence[int], positions: Sequence[Instruction], at: int = 0
) -> Instruction:
    """A position out of range is clamped."""
    dims = selection_dims(table, axes, positions[0].dims, at)
    return build.make(
        "gather",
        Shape(table.dtype, dims),
        table,
        build.stack(positions),
        gather_slice_sizes=[1 if axis in axes else size for axis, size in enumerate(table.dims)],
        gather_dimension_numbers={
            "offset_dims": [*range(at), *range(at + positions[0].rank, len(dims))],
            "collapsed_slice_dims": axes,
            "start_index_map": axes,
            "index_vector_dim": positions[0].rank,
        },
    )


def scatter(
    table: Instruction,
    axes: Sequence[int],
    positions: Sequence[Instruction],
    updates: Instruction,
    opcode: str,
    at: int = 0,
) -> Instruction:
    """A position out of range is skipped. `opcode` is as for `build.combiner`."""
    return build.make(
        "scatter",
        table.shape,
        table,
        build.stack(positions),
        updates,
        called=[build.combiner(opcode, table.dtype)],
        scatter_dimension_numbers={
            "update_window_dims": [*range(at), *range(at + positions[0].rank, updates.rank)],
            "inserted_window_dims": axes,
            "scatter_dims_to_operand_dims": axes,
            "index_vector_dim": positions[0].rank,
        },
    )


def standing_for_each(ids: Instruction, greatest: int) -> Instruction:
    """For ids from 0 to `greatest`, a place in their vector that only equal ones share."""
    places = scatter(full((greatest + 1,), 0, S32), [0], [ids], build.iota(ids.dims), "assign")
    return gather(places, [0], [ids])


def redirected(
    scatter: Instruction, table: Instruction, indices: Instruction, updates: Instruction
) -> Instruction:
    """`scatter` on other operands, without what it promised of its own indices."""
    return scatter.replace(
        shape=table.shape,
        operands=[table, indices, updates],
        indices_are_sorted=False,
        unique_indices=False,
    )


def gathers_rows(x: Instruction) -> bool:
    """Whether a gather reads whole slices along dimension 0, with the batch dimensions first."""
    numbers, table = x.attributes.gather_dimension_numbers, x.operands[0]
    return (
        list(numbers.start_index_map) == list(numbers.collapsed_slice_dims) == [0]
        and list(numbers.offset_dims) == list(range(x.rank - (table.rank - 1), x.rank))
        and tuple(x.attributes.gather_slice_sizes[1:]) == table.dims[1:]
    )


def scatters_rows(x: Instruction) -> bool:
    """Whether a scatter writes whole slices along dimension 0, with the batch dimensions first."""
    numbers, updates = x.attributes.scatter_dimension_numbers, x.operands[-1]
    batch_rank = updates.rank - (x.rank - 1)
    return (
        not x.shape.is_tuple
        and list(numbers.scatter_dims_to_operand_dims) == list(numbers.inserted_window_dims) == [0]
        and list(numbers.update_window_dims) == list(range(batch_rank, updates.rank))
        and updates.dims[batch_rank:] == x.dims[1:]
    )
