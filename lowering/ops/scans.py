"""Running sums, products, maxima and minima."""

import math

from lowering.hlo import build
from lowering.hlo.dtypes import PRED, S32, DType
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
    length, places = values.dims[axis], build.iota(values.dims, axis)
    extremes = build.scan(values, opcode, axis)
    claims = places * build.convert(values.eq(extremes), S32)
    if x.dtype.is_float:
        # A backend's own maximum may drop a NaN, so its place is put ahead of every other.
        claims = build.select(is_nan(values), places + length, claims)
    latest = build.scan(claims, "maximum", axis)
    if x.dtype.is_float:
        extremes = build.select(latest >= length, math.nan, extremes)
        latest = build.select(latest >= length, latest - length, latest)
    results = build.convert(extremes, x.dtype), build.convert(latest, index_type)
    return build.reshape(results[0], x.dims), build.reshape(results[1], x.dims)
