"""HLO's arithmetic on single integers and booleans."""

import operator
from collections.abc import Callable, Sequence

from lowering.hlo import literals
from lowering.hlo.dtypes import PRED, DType

DTYPES = frozenset(dtype for dtype in literals.SUPPORTED if dtype.is_integer or dtype is PRED)

_COMPARISONS = {
    name: getattr(operator, name.lower()) for name in ("EQ", "NE", "LT", "LE", "GT", "GE")
}
_OPERATIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "and": operator.and_,
    "bitcast-convert": int,
    "convert": int,
    "maximum": max,
    "minimum": min,
    "multiply": operator.mul,
    "negate": operator.neg,
    "or": operator.or_,
    "select": lambda condition, if_true, if_false: if_true if condition else if_false,
    "subtract": operator.sub,
    "xor": operator.xor,
}
_SHIFTS = ("shift-left", "shift-right-arithmetic", "shift-right-logical")
OPCODES = frozenset({*_OPERATIONS, *_SHIFTS, "compare", "not"})


def result(operation: str, values: Sequence[int], dtype: DType) -> int:
    """`operation` is one of `OPCODES`, or for a compare its direction."""
    if operation == "not":
        exact = not values[0] if dtype is PRED else ~values[0]
    elif operation in _SHIFTS:
        exact = _shifted(operation, values[0], values[1], dtype.bits)
    else:
        exact = (_COMPARISONS | _OPERATIONS)[operation](*values)
    return bool(exact) if dtype is PRED else _wrapped(exact, dtype.min, dtype.bits)


def _shifted(opcode: str, value: int, amount: int, bits: int) -> int:
    amount = min(amount % 2**bits, bits)
    if opcode == "shift-left":
        return value << amount
    least = 0 if opcode == "shift-right-logical" else -(1 << bits - 1)
    return _wrapped(value, least, bits) >> amount


def _wrapped(value: int, least: int, bits: int) -> int:
    return (value - least) % (1 << bits) + least
