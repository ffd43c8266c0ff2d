"""Sliding windows, running sums among them, from slices and elementwise steps."""

from lowering.hlo import build
from lowering.hlo.graph import Computation, Instruction, full
from lowering.passes.analysis.opcodes import fold_opcode, is_running
from lowering.passes.expand import pools
from lowering.passes.legalize.forms.lanes import (
    Lanes,
    applied,
    finished,
    lanes_and_starts,
    sliced,
    starts_with_identity,
)
from lowering.passes.legalize.forms.reductions import is_exact_in_floats
from lowering.passes.legalize.forms.registry import Facts, decomposes
from lowering.passes.rules import WITH_INTERPOSER_ON_A_CPU, Rule

LONG_WINDOWS = Rule(
    "long_windows",
    "rewrites a long running operation on several arrays, on which XLA's CPU plugin crashes",
    WITH_INTERPOSER_ON_A_CPU,
)
# From this length on, that plugin cuts a window into blocks.
_LONG = 16


@decomposes(LONG_WINDOWS.name, "reduce-window")
def _long(x: Instruction, facts: Facts) -> Instruction | None:
    is_long = any(side.size >= _LONG for side in x.attributes.window.dimensions)
    return by_doubling(x) if x.shape.is_tuple and is_long else None


@decomposes("variadic_window", "reduce-window")
def _variadic(x: Instruction, facts: Facts) -> Instruction | None:
    return by_doubling(x) if x.shape.is_tuple else None


@decomposes("dilated_window", "reduce-window")
def _dilated(x: Instruction, facts: Facts) -> Instruction | None:
    sides = x.attributes.window.dimensions
    has_gaps = any(max(side.window_dilation, side.base_dilation) > 1 for side in sides)
    return by_doubling(x) if has_gaps else None


@decomposes("custom_window", "reduce-window")
def _custom(x: Instruction, facts: Facts) -> Instruction | None:
    if x.shape.is_tuple:
        return None
    if is_running(x):
        is_known = fold_opcode(x) in ("add", "multiply") and x.dtype.bits > 1
    else:
        is_known = fold_opcode(x) in ("add", "maximum") and _is_float_pool(x)
    return None if is_known else by_doubling(x)


@decomposes("integer_scan", "reduce-window")
def _integer(x: Instruction, facts: Facts) -> Instruction | None:
    is_inexact = x.dtype.is_integer and is_running(x) and not is_exact_in_floats(x, facts)
    return by_doubling(x) if is_inexact else None


@decomposes("computed_start", "reduce-window")
def _computed_start(x: Instruction, facts: Facts) -> Instruction | None:
    return by_doubling(x) if fold_opcode(x) and not starts_with_identity(x) else None


def _is_float_pool(x: Instruction) -> bool:
    sides = x.attributes.window.dimensions
    spans = sum(side.size > 1 for side in sides)
    is_dense = all(side.base_dilation == 1 for side in sides)
    return x.dtype.is_float and is_dense and 0 < spans <= {2: 2, 4: 2, 5: 3}.get(x.rank, 0)


def by_doubling(x: Instruction) -> Instruction:
    lanes, starts = lanes_and_starts(x)
    dims, sides = next(x.shape.leaves()).dims, x.attributes.window.dimensions
    if 0 in dims:
        return build.shaped_like(x, [full(dims, 0, lane.dtype) for lane in lanes])
    amounts = [(side.padding_low, side.padding_high, side.base_dilation - 1) for side in sides]
    lanes = [build.pad(*pair, amounts) for pair in zip(lanes, starts, strict=True)]
    # The last dimension goes first, so that elements are combined in row-major order.
    for axis, side in reversed(list(enumerate(sides))):
        lanes = _slid(x.called[0], lanes, axis, side.size, side.window_dilation)
    strides = [side.stride for side in sides]
    return finished(x, [build.crop(lane, [0] * lane.rank, lane.dims, strides) for lane in lanes])


def _slid(body: Computation, lanes: Lanes, axis: int, size: int, gap: int) -> Lanes:
    """Each `size` elements, `gap` apart, combined. The window grows by the bits of `size`."""

    def extended(head: Lanes, head_size: int, tail: Lanes) -> Lanes:
        distance, length = head_size * gap, tail[0].dims[axis]
        earlier = sliced(head, axis, 0, length - distance)
        return applied(body, earlier, sliced(tail, axis, distance, length))

    result, covered = lanes, 1
    for bit in f"{size:b}"[1:]:
        result, covered = extended(result, covered, result), 2 * covered
        if bit == "1":
            result, covered = extended(result, covered, lanes), covered + 1
    return result


@decomposes("integer_select_and_scatter", "select-and-scatter")
def _scatter_to_winners(x: Instruction, facts: Facts) -> Instruction | None:
    return pools.scattered_to_winners(x) if x.dtype.is_integer else None
