"""For a backend that does not skip a scatter's writes out of range, as XLA says that it should.

Such a write is made harmless instead. Only the indices and updates change, never the table, so a
write to a KV cache does not copy the cache.
"""

from lowering.hlo import build, indexing, marks
from lowering.hlo.dtypes import PRED
from lowering.hlo.graph import Instruction, full, skip_through, uniform_value
from lowering.hlo.intervals import Range
from lowering.passes.legalize.forms.registry import Facts
from lowering.passes.legalize.forms.rows import Rows, with_leading_axis
from lowering.passes.rules import Default, Rule

RULE = Rule(
    "in_range_writes",
    "keeps every scatter's writes inside its tensor",
    Default(
        "where the backend does not skip others", lambda s: not s.profile.skips_out_of_range_writes
    ),
)


def kept_in_range(x: Instruction, facts: Facts) -> Instruction | None:
    """For a scatter with a plain combiner."""
    table, indices, updates = x.operands
    numbers = indexing.numbers_of(x)
    if not updates.shape.size or not table.shape.size:
        return table
    if not _writes_whole_slices(x):
        rows = Rows(x, facts.ranges)
        ids = build.select(rows.is_inside, rows.ids, rows.count)
        plain = indexing.scatter(rows.of_table(table), [0], [ids], rows.of_moved(updates), "assign")
        return rows.as_table(with_leading_axis(plain.replace(called=x.called)))
    sizes = [table.dims[axis] for axis in numbers.indexed]
    if facts.bounds(indices).within(Range(0, min(sizes) - 1)):
        return None
    indices, is_inside = _with_mask(indices, sizes)
    opcode = str(build.combiner_opcode(x.called[0]))
    if opcode == "assign":
        place, filling = _harmless_assignment(x, is_inside)
    else:
        place, filling = indices.like(0), updates.like(_identity(opcode, x))
    batch = [axis for axis in range(updates.rank) if axis not in numbers.window]
    indices = build.select(
        build.broadcast(is_inside, indices.dims, range(is_inside.rank)), indices, place
    )
    updates = build.select(build.broadcast(is_inside, updates.dims, batch), updates, filling)
    written = indexing.redirected(x, table, marks.marked(indices, marks.PATCHED), updates)
    return facts.known_in_range(written)


def _with_mask(indices: Instruction, sizes: list[int]) -> tuple[Instruction, Instruction]:
    """Indices that equal these wherever they are in range, and where that is."""
    batch, chosen = indices.dims[:-1], skip_through(indices, "reshape")
    if len(sizes) == 1 and chosen.opcode == "select" and marks.mark_of(chosen, marks.PATCHED):
        # A lowering has made the test, to send the others past the end.
        is_valid, valid, past = chosen.operands
        if uniform_value(past) == sizes[0]:
            return build.reshape(valid, indices.dims), build.reshape(is_valid, batch)
    limits = build.stack([full(batch, size, indices.dtype) for size in sizes])
    each = (indices < limits) & (indices >= 0) if indices.dtype.is_signed else indices < limits
    if len(sizes) == 1:
        return indices, build.reshape(each, batch)
    return indices, build.reduce(each, "and", [len(batch)])


def _writes_whole_slices(x: Instruction) -> bool:
    (table, indices, updates), numbers = x.operands, indexing.numbers_of(x)
    rest = [size for axis, size in enumerate(table.dims) if axis not in numbers.indexed]
    return (
        bool(numbers.indexed)
        and sorted(numbers.indexed) == list(numbers.dropped)
        and [updates.dims[axis] for axis in numbers.window] == rest
        and numbers.vector_axis == indices.rank - 1
        and indices.dtype.bits >= 32
    )


def _identity(opcode: str, x: Instruction) -> float:
    if x.dtype is PRED:
        return opcode in ("and", "minimum", "multiply")
    # Adding +0.0 would change a -0.0.
    return -0.0 if opcode == "add" and x.dtype.is_float else build.identity(opcode, x.dtype)


def _harmless_assignment(x: Instruction, is_inside: Instruction) -> tuple[Instruction, Instruction]:
    """Indices and updates that repeat the last write in range, or else rewrite the first slice."""
    (table, indices, updates), numbers = x.operands, indexing.numbers_of(x)
    limits = [1 if axis in numbers.indexed else size for axis, size in enumerate(table.dims)]
    slice_dims = [updates.dims[axis] for axis in numbers.window]
    filling = build.reshape(build.crop(table, [0] * table.rank, limits), slice_dims)
    place, count = indices.like(0), is_inside.shape.size
    if count > 1:
        numbered = build.select(build.flatten(is_inside), build.iota([count]), -1)
        last = build.reduce(numbered, "maximum")
        chosen = build.reshape(build.maximum(last, 0), [1])
        batch = [axis for axis in range(updates.rank) if axis not in numbers.window]

        def of_last(rows: Instruction, dims: list[int]) -> Instruction:
            row = indexing.gather(build.reshape(rows, [count, *dims]), [0], [chosen])
            return build.reshape(row, dims)

        vector = build.select(last >= 0, of_last(indices, [indices.dims[-1]]), 0)
        slices = build.transpose(updates, [*batch, *numbers.window])
        place = build.expand(vector, indices.dims)
        filling = build.select(last >= 0, of_last(slices, slice_dims), filling)
    return place, build.broadcast(filling, updates.dims, numbers.window)
