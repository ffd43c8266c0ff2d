"""Integer division, shifts and sums that never pass through a float."""

from lowering.hlo import build
from lowering.hlo.graph import Instruction
from lowering.ops.arguments import axis_of, broadcast_dims


def integer_divide(a: Instruction, b: Instruction, rounding: str) -> Instruction:
    a, b = _broadcast("div", a, b)
    return floored_quotient(a, b) if rounding == "floor" else a / b


def floored_quotient(a: Instruction, b: Instruction) -> Instruction:
    quotient = a / b
    if not a.dtype.is_signed:
        return quotient
    remainder = a % b
    was_rounded_up = remainder.ne(0) & (remainder < 0).ne(b < 0)
    return quotient - build.convert(was_rounded_up, a.dtype)


def shift(a: Instruction, amount: Instruction | int, leftward: bool) -> Instruction:
    """A negative amount, like a large one, shifts every bit out."""
    if isinstance(amount, int):
        amount = amount if 0 <= amount < a.dtype.bits else a.dtype.bits
    else:
        a, amount = _broadcast("shift", a, amount)
    return a << amount if leftward else a >> amount


def running_sum(x: Instruction, dim: int) -> Instruction:
    return build.scan(x, "add", axis_of("cumsum", dim, x))


def _broadcast(op: str, a: Instruction, b: Instruction) -> tuple[Instruction, Instruction]:
    dims = broadcast_dims(op, [a.dims, b.dims])
    return build.expand(a, dims), build.expand(b, dims)
