"""A scatter of whole rows, such as a lookup's gradient: which rows get what."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import S32
from lowering.hlo.graph import Instruction, full, skip_through, uniform_value


class RowUpdates(NamedTuple):
    ids: Instruction  # s32[n]; one out of range is skipped
    values: Instruction  # [n, the table's other dimensions]


def rows_written_by(x: Instruction) -> RowUpdates | None:
    """If `x` is a scatter of whole rows."""
    if x.opcode != "scatter" or not indexing.scatters_rows(x):
        return None
    _, ids, values = x.operands
    if ids.dtype is not S32 or not values.shape.size or any(y.shape.dynamic for y in x.operands):
        return None
    return RowUpdates(build.flatten(ids), build.reshape(values, [ids.shape.size, *x.dims[1:]]))


def rows_added_by(x: Instruction) -> RowUpdates | None:
    """If `x` is a scatter that adds whole rows of floats."""
    updates = rows_written_by(x) if x.dtype.is_float else None
    return updates if updates and build.combiner_opcode(x.called[0]) == "add" else None


def written_as(scatter: Instruction, table: Instruction, updates: RowUpdates) -> Instruction:
    """`updates` written to `table`, combined as `scatter` combines its own."""
    written = indexing.scatter(table, [0], [updates.ids], updates.values, "assign")
    return written.replace(called=scatter.called)


def joined(parts: Sequence[RowUpdates]) -> RowUpdates:
    ids, values = zip(*parts, strict=True)
    return RowUpdates(build.concatenate(ids), build.concatenate(values))


def rows_at(table: Instruction, ids: Instruction) -> Instruction:
    """Any row for an id out of range, which not every backend would clamp by itself."""
    inside = build.minimum(build.maximum(ids, 0), table.dims[0] - 1)
    return indexing.gather(table, [0], [inside])


def ids_of_rows(x: Instruction) -> Instruction | None:
    """If `x` is from `rows_at`."""
    if x.opcode != "gather" or not indexing.gathers_rows(x):
        return None
    ids = skip_through(x.operands[1], "reshape")
    for opcode, bound in (("minimum", x.operands[0].dims[0] - 1), ("maximum", 0)):
        if ids.opcode != opcode or uniform_value(ids.operands[1]) != bound:
            return None
        ids = ids.operands[0]
    return ids


def place_of_each(ids: Instruction, row_count: int, which: Literal["first", "last"]) -> Instruction:
    """Where each row's id occurs. One that does not is first past the end, and last at -1."""
    nowhere, opcode = (ids.dims[0], "minimum") if which == "first" else (-1, "maximum")
    table = full((row_count,), nowhere, S32)
    return indexing.scatter(table, [0], [ids], build.iota(ids.dims), opcode)
