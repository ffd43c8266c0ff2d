"""Integer division that never passes through a float."""

from lowering.hlo import build
from lowering.hlo.graph import Instruction
from lowering.ops.arguments import broadcast_dims


def integer_divide(a: Instruction, b: Instruction, rounding: str) -> Instruction:
    dims = broadcast_dims("div", [a.dims, b.dims])
    a, b = build.expand(a, dims), build.expand(b, dims)
    return floored_quotient(a, b) if rounding == "floor" else a / b


def floored_quotient(a: Instruction, b: Instruction) -> Instruction:
    quotient = a / b
    if not a.dtype.is_signed:
        return quotient
    remainder = a % b
    was_rounded_up = remainder.ne(0) & (remainder < 0).ne(b < 0)
    return quotient - build.convert(was_rounded_up, a.dtype)
