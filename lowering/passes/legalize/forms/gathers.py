"""Gathers that round neither their data nor their indices."""

from lowering.hlo import build, indexing, marks
from lowering.hlo.dtypes import F32, S32
from lowering.hlo.graph import Instruction
from lowering.passes.legalize.forms.registry import Facts, decomposes
from lowering.passes.legalize.forms.rows import gather_by_one_id


@decomposes("multi_axis_gather", "gather")
def _by_one_id(x: Instruction, facts: Facts) -> Instruction | None:
    numbers, table = indexing.numbers_of(x), x.operands[0]
    is_plain = (
        len(numbers.indexed) == 1
        and numbers.dropped == numbers.indexed
        and not numbers.paired
        and x.shape.size * table.dims[numbers.indexed[0]]
        == table.shape.size * x.operands[1].shape.size
    )
    return None if is_plain or not x.shape.size else gather_by_one_id(x, facts.ranges)


@decomposes("integer_transpose", "gather")
def _with_explicit_transposes(x: Instruction, facts: Facts) -> Instruction | None:
    if not x.dtype.is_integer or indexing.gathers_rows(x) or facts.is_exact(x.operands[0]):
        return None
    return gather_by_one_id(x, facts.ranges)


@decomposes("float_gather", "gather")
def _as_bits(x: Instruction, facts: Facts) -> Instruction | None:
    if x.dtype is not F32 or marks.mark_of(x, marks.OP):
        return None
    if not indexing.gathers_rows(x):
        return gather_by_one_id(x, facts.ranges)
    table, ids = x.operands
    bits = x.replace(shape=x.shape.with_dtype(S32), operands=[build.bitcast(table, S32), ids])
    return build.bitcast(bits, F32)
