"""The reductions of scatter_reduce and index_reduce, for any way of writing into a table."""

from collections.abc import Callable
from typing import TypeAlias

from lowering.hlo import build
from lowering.hlo.dtypes import PRED, S32
from lowering.hlo.graph import Instruction, full
from lowering.ops import checked_indexing
from lowering.ops.arguments import require
from lowering.ops.arithmetic import floored_quotient

# Takes a table, updates and an opcode, as a scatter does once it has its positions.
Write: TypeAlias = Callable[[Instruction, Instruction, str], Instruction]

OPCODES = {"sum": "add", "prod": "multiply", "mean": "add", "amax": "maximum", "amin": "minimum"}


def reduce_into(
    table: Instruction, updates: Instruction, write: Write, reduction: str, include_self: bool
) -> Instruction:
    opcode, dtype = OPCODES[reduction], table.dtype
    require(
        not (reduction == "mean" and dtype is PRED)
        and not (reduction in ("amax", "amin") and dtype.is_complex),
        f"the reduction {reduction!r} is not defined for {dtype} tensors; convert them first",
    )
    if not include_self:
        table = write(table, updates.like(build.identity(opcode, dtype)), "assign")
    if reduction != "mean":
        return write(table, updates, opcode)
    total = write(build.convert(table, checked_indexing.accumulator(dtype)), updates, "add")
    counts = write(full(table.dims, include_self, S32), full(updates.dims, 1, S32), "add")
    counts = build.maximum(counts, 1)
    if not dtype.is_integer:
        return build.convert(total / build.convert(counts, total.dtype), dtype)
    work = dtype if dtype.bits >= 32 else S32
    quotient = floored_quotient(build.convert(total, work), build.convert(counts, work))
    return build.convert(quotient, dtype)
