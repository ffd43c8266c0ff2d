"""Quotients, remainders and powers of pairs. As in XLA, x / 0 is all ones and x % 0 is x."""

import math

from lowering.hlo import build
from lowering.hlo.dtypes import F32, S32, U32
from lowering.hlo.graph import Instruction, full
from lowering.hlo.intervals import Range
from lowering.passes.narrow.integers.conversions import split_float
from lowering.passes.narrow.integers.words import Pair, choose

# Each estimate of the quotient is made this much too small, which is far more than the error of
# its f32 arithmetic: so it never overshoots, and still settles 17 bits.
_MARGIN = 2.0**-18
BITS_PER_ESTIMATE = 17
# An odd number that is squared this often is 1 modulo 2**22, and an even one is 0 modulo 2**64.
_SQUARINGS = 20


def divide(a: Pair, b: Pair, dividends: Range, divisors: Range) -> tuple[Pair, Pair]:
    """The quotient, rounded toward zero, and the remainder."""
    is_positive = divisors.low > 0
    size_a = (a if dividends.low >= 0 else abs(a)).cast(U32)
    size_b = (b if is_positive else abs(b)).cast(U32)
    if dividends.magnitude <= U32.max:
        quotient, remainder = _divide_short(size_a.low, size_b)
    elif divisors.magnitude <= 2**31:
        quotient, remainder = _divide_by_short(size_a, size_b.low)
    else:
        quotient, remainder = _divide_long(size_a, size_b, dividends.magnitude.bit_length())
    if is_positive and divisors.high <= 2**31:  # so that later passes see its range too
        remainder = Pair.extending(build.minimum(remainder.low, divisors.high - 1))
    if dividends.low < 0 or divisors.low < 0:
        quotient = choose((a.high if is_positive else a.high ^ b.high) < 0, -quotient, quotient)
        remainder = choose(a.high < 0, -remainder, remainder)
    quotient, remainder = quotient.cast(a.high.dtype), remainder.cast(a.high.dtype)
    if is_positive:
        return quotient, remainder
    is_defined = b.is_nonzero()
    return choose(is_defined, quotient, a.like(-1)), choose(is_defined, remainder, a)


def _divide_short(a: Instruction, b: Pair) -> tuple[Pair, Pair]:
    quotient = build.select(b.high.eq(0), a / build.maximum(b.low, 1), 0)
    return Pair.extending(quotient), Pair.extending(a - quotient * b.low)


def _divide_by_short(a: Pair, b: Instruction) -> tuple[Pair, Pair]:
    """Long division by at most 2**31. Each digit may fall short, but what is left fits one word."""
    reciprocal = low_reciprocal(build.convert(b, F32))

    def reduced(low_word: Instruction, roughly: Instruction) -> tuple[Instruction, Instruction]:
        digit = build.convert((roughly * reciprocal).elementwise("floor"), U32)
        return digit, low_word - digit * b

    top, rest = reduced(a.high, build.convert(a.high, F32))
    digits = []
    for half in (a.low >> 16, a.low & 0xFFFF):
        roughly = build.convert(rest, F32) * 2.0**16 + build.convert(half, F32)
        digit, rest = reduced(rest << 16 | half, roughly)
        digits.append(Pair.extending(digit))
    last, rest = reduced(rest, build.convert(rest, F32))
    one_more = build.convert(rest >= b, U32)
    quotient = Pair(top, last + one_more) + (digits[0] << 16) + digits[1]
    return quotient, Pair.extending(rest - one_more * b)


def _divide_long(a: Pair, b: Pair, bits: int) -> tuple[Pair, Pair]:
    reciprocal = low_reciprocal(_roughly(b))
    quotient, remainder = a.like(0), a
    for _ in range(math.ceil((bits + 1) / BITS_PER_ESTIMATE)):
        estimate = split_float(_roughly(remainder) * reciprocal)
        quotient, remainder = quotient + estimate, remainder - estimate * b
    is_short = remainder.compare("GE", b)
    quotient = quotient + Pair.extending(build.convert(is_short, U32))
    return quotient, choose(is_short, remainder - b, remainder)


def low_reciprocal(divisor: Instruction) -> Instruction:
    """An f32 that, times a dividend, never exceeds the true quotient."""
    return divisor.like(1 - _MARGIN) / build.maximum(divisor, 1)


def _roughly(x: Pair) -> Instruction:
    return build.convert(x.high, F32) * 2.0**32 + build.convert(x.low, F32)


def power(base: Pair, exponent: Pair, exponents: Range) -> Pair:
    """Square and multiply. A negative exponent gives 0, unless the base is 1 or -1."""
    if exponents.within(Range(0, 15)):
        state = (base.like(1), base, exponent.cast(U32))
        for _ in range(exponents.high.bit_length()):
            state = _power_step(*state)
        return state[0]
    result = _power_by_loop(base, abs(exponent).cast(U32))
    if not exponent.is_signed:
        return result
    vanishes = (exponent.high < 0) & abs(base).compare("NE", base.like(1))
    return choose(vanishes, base.like(0), result)


def _power_step(result: Pair, square: Pair, rest: Pair) -> tuple[Pair, Pair, Pair]:
    return choose((rest.low & 1).ne(0), result * square, result), square * square, rest >> 1


def _power_by_loop(base: Pair, exponent: Pair) -> Pair:
    def words(*pairs: Pair) -> list[Instruction]:
        return [word for pair in pairs for word in (pair.high, pair.low)]

    def pairs(*state: Instruction) -> list[Pair]:
        return [Pair(high, low) for high, low in zip(state[::2], state[1::2], strict=True)]

    final = build.while_loop(
        [full((), 0, S32), *words(base.like(1), base, exponent)],
        lambda trip, *state: (trip < _SQUARINGS) & build.any_true(pairs(*state)[2].is_nonzero()),
        lambda trip, *state: [trip + 1, *words(*_power_step(*pairs(*state)))],
        most_trips=_SQUARINGS,
    )
    result, square, rest = pairs(*final[1:])
    return result * _power_of_square(square, rest)


def _power_of_square(square: Pair, exponent: Pair) -> Pair:
    """By then an odd base has become 1 + t with t**3 = 0, so the binomial series ends early."""
    one, count = square.like(1), exponent.cast(square.high.dtype)
    t = square - one
    series = one + t * (count + t * (count * (count - one) >> 1))
    return choose((square.low & 1).eq(0) & exponent.is_nonzero(), square.like(0), series)
