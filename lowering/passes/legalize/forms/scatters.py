"""Scatters in the plainest forms, and out of the way of a backend's look-alike kernels."""

import math

from lowering.hlo import build, indexing, marks
from lowering.hlo.dtypes import F32, PRED
from lowering.hlo.graph import Instruction, skip_through
from lowering.hlo.intervals import Range
from lowering.passes.analysis.cache_writes import SEQUENCE_AXIS, arguments_behind_position
from lowering.passes.analysis.ranges import RangeAnalysis
from lowering.passes.legalize.forms import in_range_writes
from lowering.passes.legalize.forms.lanes import applied
from lowering.passes.legalize.forms.reductions import ARITHMETIC
from lowering.passes.legalize.forms.registry import Facts, decomposes
from lowering.passes.legalize.forms.rows import Rows, with_leading_axis
from lowering.passes.legalize.forms.runs import combined_by_id
from lowering.passes.rules import WITH_INTERPOSER_ON_A_CPU, Rule

SINGLE_SCATTERS = Rule(
    "single_scatters",
    "rewrites a scatter into several arrays, which XLA's CPU plugin gets wrong if two are equal",
    WITH_INTERPOSER_ON_A_CPU,
)
# With more, a word for each row of the table costs more than a sort of the updates.
_MOST_ROWS_FOR_AN_UPDATE = 256


@decomposes("boolean_scatter", "scatter")
def _on_floats(x: Instruction, facts: Facts) -> Instruction | None:
    opcode = build.combiner_opcode(x.called[0])
    if x.dtype is not PRED or opcode not in (*ARITHMETIC, "and", "or"):
        return None
    table, ids, updates = x.operands
    extreme = "maximum" if opcode in ("add", "maximum", "or") else "minimum"
    return x.replace(
        shape=x.shape.with_dtype(F32),
        operands=[build.convert(table, F32), ids, build.convert(updates, F32)],
        called=[build.combiner(extreme, F32)],
    ).ne(0)


@decomposes("custom_scatter", "scatter")
def _custom(x: Instruction, facts: Facts) -> Instruction | None:
    plain = (*ARITHMETIC, "assign", *(("and", "or") if x.dtype is PRED else ()))
    return None if build.combiner_opcode(x.called[0]) in plain else as_assignments(x, facts.ranges)


@decomposes(SINGLE_SCATTERS.name, "scatter")
def _into_several_arrays(x: Instruction, facts: Facts) -> Instruction | None:
    """XLA merges equal arrays itself, such as both words of a table of zeros."""
    return as_assignments(x, facts.ranges) if x.shape.is_tuple else None


def as_assignments(x: Instruction, ranges: RangeAnalysis) -> Instruction:
    """Any scatter, as ones that assign to each array, and to no row twice."""
    count = len(x.operands) // 2
    if not x.operands[-1].shape.size:
        return build.shaped_like(x, x.operands[:count])
    rows = Rows(x, ranges)
    tables = list(map(rows.of_table, x.operands[:count]))
    updates = list(map(rows.of_moved, x.operands[count + 1 :]))
    ids, body = build.select(rows.is_inside, rows.ids, rows.count), x.called[0]
    only_assigns = body.root.opcode == "tuple" and body.root.operands == body.parameters[count:]
    if only_assigns and rows.count <= ids.shape.size * _MOST_ROWS_FOR_AN_UPDATE:
        new, is_written = (
            updates,
            indexing.standing_for_each(ids, rows.count).eq(build.iota(ids.dims)),
        )
    else:
        ids, totals, is_written = combined_by_id(ids, updates, body)
        places = build.minimum(ids, rows.count - 1)
        new = applied(body, [indexing.gather(y, [0], [places]) for y in tables], totals)
    ids = build.select(is_written, ids, rows.count)
    written = (
        indexing.scatter(table, [0], [ids], values, "assign")
        for table, values in zip(tables, new, strict=True)
    )
    return build.shaped_like(x, list(map(rows.as_table, written)))


@decomposes("batched_scatter", "scatter")
def _with_one_batch_axis(x: Instruction, facts: Facts) -> Instruction | None:
    numbers = indexing.numbers_of(x)
    if x.shape.is_tuple or len(numbers.indexed) != 1 or numbers.dropped != numbers.indexed:
        return None
    (table, ids, updates), (axis,) = x.operands, numbers.indexed
    batch = [n for n in range(updates.rank) if n not in numbers.window]
    if batch == [axis] or numbers.paired or marks.mark_of(x, marks.OP):
        return None
    before, after = numbers.window[:axis], numbers.window[axis:]
    sizes = [[updates.dims[n] for n in axes] for axes in (before, batch, after)]
    moved = build.transpose(updates, [*before, *batch, *after])
    flat = build.reshape(moved, [*sizes[0], math.prod(sizes[1]), *sizes[2]])
    written = indexing.scatter(table, [axis], [build.flatten(ids)], flat, "assign", axis)
    return written.replace(called=x.called)


@decomposes("float_row_scatter", "scatter")
def _not_as_embedding_backward(x: Instruction, facts: Facts) -> Instruction | None:
    adds_rows = x.rank == 2 and build.combiner_opcode(x.called[0]) == "add"
    if x.dtype is not F32 or not adds_rows or marks.mark_of(x, marks.OP):
        return None
    return with_leading_axis(x) if indexing.scatters_rows(x) else None


@decomposes("cache_write", "scatter")
def _not_as_cache_write(x: Instruction, facts: Facts) -> Instruction | None:
    """The backend's own write is kept where it is right, because it leaves the cache in place.

    Its kernel gets the argument as it is, so that must be known to be inside the cache.
    """
    if not (arguments := arguments_behind_position(x)):
        return None
    is_right = (
        x.operands[2].dims[SEQUENCE_AXIS] == 1
        and indexing.numbers_of(x).indexed == (SEQUENCE_AXIS,)
        and build.combiner_opcode(x.called[0]) == "assign"
        and arguments == [_position_written(x)]
    )
    is_inside = is_right and facts.bounds(arguments[0]).within(Range(0, x.dims[SEQUENCE_AXIS] - 1))
    is_kept = is_inside or (is_right and in_range_writes.RULE.name not in facts.rules)
    return None if is_kept and not facts.is_lacking else with_leading_axis(x)


def _position_written(x: Instruction) -> Instruction:
    """What the index of a scatter is, wherever that is in range."""
    index = x.operands[1]
    while True:
        index = skip_through(index, "bitcast-convert", "convert", "reshape")
        if index.opcode != "select" or not marks.mark_of(index, marks.PATCHED):
            return index
        index = index.operands[1]


# Last, so that no other decomposition changes the indices afterwards.
@decomposes(in_range_writes.RULE.name, "scatter")
def _in_range(x: Instruction, facts: Facts) -> Instruction | None:
    if x in facts.in_range:
        return None
    if build.combiner_opcode(x.called[0]) is None:
        return as_assignments(x, facts.ranges)
    return in_range_writes.kept_in_range(x, facts)
