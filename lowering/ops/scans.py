"""Running sums, products, maxima and minima."""

import math

from lowering.hlo import build
from lowering.hlo.dtypes import F32, F64, PRED, S32, DType
from lowering.hlo.graph import Instruction
from lowering.ops.arguments import at_least_1d, axis_of, require_real
from lowering.ops.sorting import is_nan


def running(x: Instruction, dim: int, opcode: str) -> Instruction:
    axis = axis_of("cumsum" if opcode == "add" else "cumprod", dim, x)
    return build.reshape(build.scan(at_least_1d(x), opcode, axis), x.dims)


def running_extreme(
    x: Instruction, dim: int, opcode: str, index_type: DType
) -> tuple[Instruction, Instruction]:
    """Each extreme so far, and the latest place that has it. A NaN beats all else."""
    op = f"cum{opcode[:3]}"
    require_real(op, x)
    axis = axis_of(op, dim, x)
    values = build.convert(at_least_1d(x), S32 if x.dtype is PRED else x.dtype)
    if x.dtype.is_float and x.dtype is not F64:  # integers are scanned in half the time
        keys = _as_keys(values, opcode)
        best = build.scan(keys, opcode, axis)
        # Zeros of either sign are equal.
        is_best = (keys - (keys >> 31)).eq(best - (best >> 31))
        extremes, latest = build.bitcast(_negatives_reversed(best), F32), _latest(is_best, axis)
    else:
        extremes = build.scan(values, opcode, axis)
        latest = _latest(values.eq(extremes), axis)
    if x.dtype is F64:  # a backend's own maximum may drop a NaN
        nans = build.scan(
            build.select(is_nan(values), build.iota(values.dims, axis), -1), "maximum", axis
        )
        extremes = build.select(nans >= 0, math.nan, extremes)
        latest = build.select(nans >= 0, nans, latest)
    results = build.convert(extremes, x.dtype), build.convert(latest, index_type)
    return build.reshape(results[0], x.dims), build.reshape(results[1], x.dims)


def _latest(mask: Instruction, axis: int) -> Instruction:
    return build.scan(build.iota(mask.dims, axis) * build.convert(mask, S32), "maximum", axis)


def _as_keys(x: Instruction, opcode: str) -> Instruction:
    """Integers in the order of the floats, in which a NaN wins."""
    bits = build.bitcast(build.convert(x, F32), S32)
    nan = S32.max if opcode == "maximum" else S32.min
    return build.select(is_nan(x), nan, _negatives_reversed(bits))


def _negatives_reversed(words: Instruction) -> Instruction:
    """From a float's bits to its key, and back."""
    return words ^ (words >> 31 & S32.max)
