import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowering.hlo.intervals import ELEMENTWISE, Range


def _truncating(a, b):
    return -1 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


EXACT = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": _truncating,
    "remainder": lambda a, b: a - b * _truncating(a, b),
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "maximum": max,
    "minimum": min,
    "shift-right-arithmetic": lambda a, b: a >> (b if b >= 0 else 64),
    "shift-left": lambda a, b: a << b if b >= 0 else 0,
    "power": lambda a, b: a**b if b >= 0 else 0,
}
small_ranges = st.lists(st.integers(-12, 12), min_size=2, max_size=2).map(Range.spanning)


@pytest.mark.parametrize("opcode", EXACT)
@given(a=small_ranges, b=small_ranges)
def test_intervals_hold_every_result(opcode, a, b):
    results = [
        EXACT[opcode](x, y) for x in range(a.low, a.high + 1) for y in range(b.low, b.high + 1)
    ]
    assert Range.spanning(results).within(ELEMENTWISE[opcode](a, b))
