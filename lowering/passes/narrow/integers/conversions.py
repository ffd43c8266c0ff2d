"""Between pairs of words and floats: by value, and by a float64's bit pattern."""

from lowering.hlo import build
from lowering.hlo.dtypes import F32, S32, U32, DType
from lowering.hlo.graph import Instruction
from lowering.passes.narrow.integers.words import Pair, choose

_SIGN = 0x80000000
_EXPONENT_BIAS_GAP = 1023 - 127


def to_float(x: Pair) -> Instruction:
    """The nearest f32: the sum of two parts that f32 holds exactly, so it is rounded once."""
    is_short = (x.high >> 16).eq(x.high >> 31 if x.is_signed else 0)
    # Beyond 48 bits the lowest 16 only break ties, so one sticky bit stands for them.
    sticky = build.convert((x.low & 0xFFFF).ne(0), U32)
    shortened = x >> 16
    kept = choose(is_short, x, Pair(shortened.high, shortened.low | sticky))
    upper = build.convert((kept >> 24).truncated(), F32) * 2.0**24
    total = upper + build.convert(kept.low & 0xFFFFFF, F32)
    return build.select(is_short, total, total * 2.0**16)


def from_float(x: Instruction, dtype: DType) -> Pair:
    """Rounds toward zero and saturates, with NaN as 0, as XLA's convert does."""
    x = build.convert(x, F32)
    x = build.select(x.eq(x), x, 0)
    if not dtype.is_signed:
        result = split_float(build.maximum(x, 0))
        return choose(x >= 2.0**64, result.like(dtype.max), result)
    size = split_float(build.minimum(x.elementwise("abs"), 2.0**63)).cast(S32)
    return choose(x >= 2.0**63, size.like(dtype.max), choose(x < 0, -size, size))


def split_float(x: Instruction) -> Pair:
    """The whole part of an f32 from 0 to below 2**64."""
    high = (x * 2.0**-32).elementwise("floor")
    return Pair(build.convert(high, U32), build.convert(x - high * 2.0**32, U32))


def float64_bits(x: Instruction) -> Pair:
    """The bits of the float64 that equals an f32. Subnormals count as zero."""
    bits = build.bitcast(x, U32)
    size = bits & _SIGN - 1
    exponent = size >> 23
    rebiased = (size >> 3) + (_EXPONENT_BIAS_GAP << 20)
    high = build.select(exponent.eq(0xFF), size >> 3 | 0x7FF00000, rebiased)
    result = Pair(high, size << 29)
    result = choose(exponent.eq(0), result.like(0), result)
    return Pair(result.high | bits & _SIGN, result.low)


def float_of_bits(x: Pair) -> Instruction:
    """The float64 with these bits as an f32, rounded toward zero."""
    high = build.bitcast(x.high, U32)
    size = high & _SIGN - 1
    exponent = size >> 20
    bits = size - (_EXPONENT_BIAS_GAP << 20) << 3 | x.low >> 29
    bits = build.select(exponent <= _EXPONENT_BIAS_GAP, 0, bits)
    bits = build.select(exponent >= _EXPONENT_BIAS_GAP + 0xFF, 0x7F800000, bits)
    is_nan = (size | build.convert(x.low.ne(0), U32)) > 0x7FF00000
    return build.bitcast(build.select(is_nan, 0x7FC00000, bits) | high & _SIGN, F32)
