"""Between pairs and other types: by value, and by a float64's bit pattern."""

from lowering.hlo import build
from lowering.hlo.dtypes import F32, F64, PRED, S32, S64, U64, DType
from lowering.hlo.graph import Instruction
from lowering.passes.narrow.floats.exact import fast_two_sum, is_zero
from lowering.passes.narrow.floats.pairs import FloatPair

_EXPONENT_BITS = 0x7F800000
_EXTRA_DIGITS = 52 - 23  # that a float64's significand has


def from_integer(x: Instruction) -> FloatPair:
    """The sum of pieces that float32 holds exactly."""

    def piece(digits: Instruction, shift: int) -> Instruction:
        return build.convert(build.convert(digits, S32), F32) * 2.0**shift

    if x.dtype.bits <= 16:
        return FloatPair.of(build.convert(x, F32))
    last = piece(x & 0xFFFF, 0)
    if x.dtype.bits == 32:
        return FloatPair(*fast_two_sum(piece(x >> 16, 16), last))
    return FloatPair(*fast_two_sum(piece(x >> 40, 40), piece(x >> 16 & 0xFFFFFF, 16))).plus(last)


def to_integer(x: FloatPair, dtype: DType) -> Instruction:
    """Rounds toward zero and saturates, with NaN as 0, as XLA's convert does."""
    if dtype is PRED or is_zero(x.trailing):
        return build.convert(x.leading, dtype)
    whole = x.size().floor().with_sign_of(x.leading)
    wide = U64 if dtype is U64 else S64
    is_inside = (x.leading > wide.min) & (x.leading < 2.0 * (wide.max // 2 + 1))
    leading = build.convert(build.select(is_inside, whole.leading, x.leading), wide)
    trailing = build.convert(build.select(is_inside, whole.trailing, 0), S64)
    total = leading + build.bitcast(trailing, wide)
    if dtype is not wide:
        total = build.minimum(build.maximum(total, dtype.min), dtype.max)
    return build.convert(total, dtype)


def from_bits(bits: Instruction) -> FloatPair:
    """`bits` is a u64. The integer pass finds the leading digits, rounded toward zero."""
    leading = build.convert(build.bitcast(bits, F64), F32)
    power = build.bitcast(build.bitcast(leading, S32) & _EXPONENT_BITS + S32.min, F32)
    digits = build.convert(build.convert((bits & 2**_EXTRA_DIGITS - 1) >> 5, S32), F32)
    total, error = fast_two_sum(leading, digits * 2.0**-47 * power)
    is_plain = _is_plain(leading)
    return FloatPair(build.select(is_plain, total, leading), build.select(is_plain, error, 0))


def to_bits(x: FloatPair) -> Instruction:
    bits, size = build.bitcast(build.convert(x.leading, F64), U64), x.size()
    # Just below a power of two the digits are worth half as much.
    below = build.bitcast(size.leading, S32) - build.convert(size.trailing < 0, S32)
    steps = size.trailing / build.bitcast(below & _EXPONENT_BITS, F32) * 2.0**52
    nearest = build.select(_is_plain(x.leading), (steps + 0.5).elementwise("floor"), 0)
    return bits + build.convert(build.convert(nearest, S32), U64)


def _is_plain(x: Instruction) -> Instruction:
    size = x.elementwise("abs")
    return (size > 2.0**-126) & (size < 2.0**127)
