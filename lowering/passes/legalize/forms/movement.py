"""Transposes, reversals and padding that keep every bit."""

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import F32, PRED
from lowering.hlo.graph import Instruction, full, uniform_value
from lowering.passes.legalize.forms.arithmetic import logical_shift
from lowering.passes.legalize.forms.registry import BF16_BITS, Facts, decomposes


@decomposes("integer_transpose", "transpose")
def _transpose_in_halves(x: Instruction, facts: Facts) -> Instruction | None:
    (value,), order = x.operands, x.attributes.dimensions
    if not x.dtype.is_integer or facts.is_exact(value):
        return None
    moved = [axis for axis in order if value.dims[axis] != 1]
    if moved == sorted(moved):
        return build.reshape(value, x.dims)

    def transposed(half: Instruction) -> Instruction:
        return build.convert(build.transpose(build.convert(half, F32), order), x.dtype)

    if x.dtype.bits <= 16:
        return transposed(value)
    return transposed(logical_shift(value, 16)) << 16 | transposed(value & 0xFFFF)


@decomposes("reverse", "reverse")
def _reverse_by_gather(x: Instruction, facts: Facts) -> Instruction | None:
    (value,) = x.operands
    is_exact = facts.is_exact(value, bits=BF16_BITS) if x.dtype.is_integer else x.dtype is not F32
    if is_exact and not facts.is_lacking:
        return None
    for axis in x.attributes.dimensions:
        if x.dims[axis] > 1:
            places = build.iota([x.dims[axis]])
            value = indexing.gather(value, [axis], [places.like(x.dims[axis] - 1) - places], axis)
    return value


@decomposes("integer_pad", "pad")
def _pad_by_select(x: Instruction, facts: Facts) -> Instruction | None:
    value, filling = x.operands
    known = uniform_value(filling)
    if not x.dtype.is_integer or known == 0 or (known is not None and facts.is_exact(filling)):
        return None

    def padded_with_zeros(y: Instruction) -> Instruction:
        return x.replace(shape=x.shape.with_dtype(y.dtype), operands=[y, full((), 0, y.dtype)])

    is_inside = padded_with_zeros(full(value.dims, True, PRED))
    return build.select(is_inside, padded_with_zeros(value), filling)
