"""For a backend that does not skip a scatter's writes out of range, as XLA says that it should."""

from lowering.hlo import build, indexing
from lowering.hlo.graph import Instruction, full
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module, standing_for
from lowering.passes.context import Context


def run(module: Module, context: Context) -> Module:
    return rewrite_module(module, _kept_in_range)


def _kept_in_range(x: Instruction) -> Instruction | None:
    if x.opcode != "scatter" or x.shape.is_tuple:
        return None
    table, indices, updates = x.operands
    numbers = x.attributes.scatter_dimension_numbers
    axes = list(numbers.scatter_dims_to_operand_dims)
    is_plain = sorted(axes) == list(numbers.inserted_window_dims)
    if not is_plain or numbers.index_vector_dim != indices.rank - 1 or indices.dtype.bits < 32:
        return None
    sizes = build.stack([full(indices.dims[:-1], table.dims[axis], indices.dtype) for axis in axes])
    is_inside = (indices >= 0) & (indices < sizes)
    opcode = build.combiner_opcode(x.called[0])
    if opcode in ("add", "multiply", "maximum", "minimum", "and", "or"):
        # Such a write goes to the first place, and changes nothing there.
        batch = [axis for axis in range(updates.rank) if axis not in numbers.update_window_dims]
        counts = build.broadcast(
            build.reduce(is_inside, "and", [indices.rank - 1]), updates.dims, batch
        )
        harmless = build.select(counts, updates, build.identity(opcode, x.dtype))
        return indexing.redirected(x, table, build.select(is_inside, indices, 0), harmless)
    # Any other goes to a spare place at the end.
    roomy = build.pad_end(table, [int(axis in axes) for axis in range(x.rank)])
    written = indexing.redirected(x, roomy, build.select(is_inside, indices, sizes), updates)
    return standing_for(x, build.crop(written.annotated(x.metadata, None), [0] * x.rank, x.dims))
