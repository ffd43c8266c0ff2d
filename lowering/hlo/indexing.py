"""Gathers and scatters of whole slices, in one form that covers every index op.

`positions` has one integer array for each of `axes`, which are in rising order. What they select
has the table's other dimensions, with the positions' own inserted before number `at`.
"""

from collections.abc import Sequence

from lowering.hlo import build
from lowering.hlo.graph import Instruction
from lowering.hlo.shapes import Shape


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
