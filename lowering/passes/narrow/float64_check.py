"""Checks that a float64, which has fewer digits here, still names the integer it is cast to."""

import functools
import math
import operator

from lowering.hlo import build, marks
from lowering.hlo.dtypes import F32, F64, PRED, S32, DType
from lowering.hlo.graph import Instruction, full, post_order, uniform_value
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module
from lowering.passes.analysis import opcodes
from lowering.passes.checks.guards import first_offender, guarded, subject_of
from lowering.passes.context import Action, Context
from lowering.passes.narrow import float_pairs
from lowering.passes.rules import WITH_DOWNCAST, Rule

RULE = Rule(
    "float64_check",
    "raises when a float64's lost digits could change its cast to an integer",
    WITH_DOWNCAST,
)

# From here on the cast saturates at any precision.
_INT64_LIMIT = 2.0**64
_SINGLE_DIGITS, _PAIR_DIGITS = 24, 48
# A few operations' error, in units of the last digit.
_SLACK = 4
# So many last digits, all zero, show that a value has not been rounded.
_SPARE_DIGITS = 12
_ROUNDINGS = ("ceil", "floor", "round-nearest-afz", "round-nearest-even")
_MOVES = ("broadcast", "reshape", "select", "slice", "transpose")
_SCALINGS = ("divide", "exponential", "exponential-minus-one", "multiply", "power")
_F64 = frozenset({F64})
_OUT_OF_RANGE = (
    "a float64 value that is not finite goes into a cast to an integer, and it comes from one that "
    "left float32's range, which is all that float64 has here. Work with logarithms, scale the "
    "values, or move the computation to the CPU."
)


def run(module: Module, context: Context) -> Module:
    in_pairs = context.is_on(float_pairs.RULE)

    def replacement(x: Instruction) -> Instruction | None:
        if x.opcode == "bitcast-convert" and marks.mark_of(x, marks.EVERY_BIT):
            return _with_every_bit_known(x, in_pairs, context)
        if x.opcode != "convert" or not x.dtype.is_integer or x.operands[0].dtype is not F64:
            return None
        value = x.operands[0]
        if value.opcode == "convert" and value.operands[0].dtype.is_float:
            return None
        context.record(Action.CHECKED, x, "float64 to integer")
        behind = post_order([value], lambda y: [z for z in y.operands if z.shape.holds(_F64)])
        floats = [y for y in behind if y.dtype is F64]
        if not in_pairs:
            failed, message = _check_of_singles(floats)
        elif all(map(float_pairs.keeps_precision, behind)):
            failed, message = _check_of_pairs(floats, _PAIR_DIGITS)
        else:
            failed, message = _check_of_pairs(floats, _SINGLE_DIGITS)
        checked = _checked(value, x, failed, message, context)
        if escapes := [mask for y in floats if (mask := _leaves_range(y)) is not None]:
            has_left = functools.reduce(operator.or_, map(build.any_true, escapes))
            is_lost = ~(_size(value) < math.inf) & build.expand(has_left, x.dims)
            checked = _checked(checked, x, [is_lost], _OUT_OF_RANGE, context)
        return x.replace(operands=[checked])

    return rewrite_module(module, replacement)


def _checked(
    value: Instruction, cast: Instruction, failed: list[Instruction], message: str, context: Context
) -> Instruction:
    original = cast.operands[0]
    masks = (
        y if y.dims == value.dims else build.expand(build.any_true(y), value.dims) for y in failed
    )
    findings = first_offender(functools.reduce(operator.or_, masks), build.convert(original, F32))
    return guarded(value, context.new_check(message, cast, subject_of(original)), findings)


def _leaves_range(x: Instruction) -> Instruction | None:
    """Where `x` is infinite or zero, although its operands are neither."""
    is_fold = x.opcode in opcodes.FOLDS and opcodes.fold_opcode(x) == "multiply"
    if not is_fold and (x.opcode not in _SCALINGS or uniform_value(x.operands[-1]) == 1):
        return None
    given = [_is_zero_or_infinite(y) for y in x.operands if y.dtype is F64]
    if is_fold:
        given = [build.expand(build.any_true(y), x.dims) for y in given]
    return _is_zero_or_infinite(x) & ~functools.reduce(operator.or_, given)


def _is_zero_or_infinite(x: Instruction) -> Instruction:
    return _size(x).eq(0) | _size(x).eq(math.inf)


def _with_every_bit_known(x: Instruction, in_pairs: bool, context: Context) -> Instruction:
    """A value that reaches its last stored digits may have had more."""
    (value,) = x.operands
    context.record(Action.CHECKED, x, "float64 to integer")
    last_word = _trailing_part(value) if in_pairs else build.convert(value, F32)
    failed = (build.bitcast(last_word, S32) & 2**_SPARE_DIGITS - 1).ne(0) & value.eq(value)
    digits = _PAIR_DIGITS if in_pairs else _SINGLE_DIGITS
    message = (
        f"a float64 is viewed as another dtype, but it keeps only {digits} bits here, and may have "
        "had more. Call .float() before the view, or view it on the CPU."
    )
    return x.replace(operands=[_checked(value, x, [failed], message, context)])


def _check_of_singles(floats: list[Instruction]) -> tuple[list[Instruction], str]:
    """The last of `floats` is cast. Its sources count too, as in `ids.double() % 7`."""
    sources = [
        x
        for x in floats
        if (x.opcode == "convert" and x.operands[0].dtype.is_integer)
        or (x.opcode in ("get-tuple-element", "parameter") and x.dims)
    ]
    sizes = (x.elementwise("abs") for x in dict.fromkeys([floats[-1], *sources]))
    return [_is_too_large(size, _SINGLE_DIGITS) for size in sizes], (
        "a float64 value of 2**24 or more goes into a cast to an integer, but it does not fit "
        "32 bits: float64 is computed as float32, which loses its last digits. Keep the "
        "computation in integers, or move it to the CPU."
    )


def _check_of_pairs(floats: list[Instruction], digits: int) -> tuple[list[Instruction], str]:
    """The cast rounds, and so does each floor or ceiling before it."""
    scales, doubts = _scales(floats), _doubts(floats)
    rounded = [x.operands[0] for x in floats if x.opcode in ("ceil", "floor")]
    failed = []
    for x in dict.fromkeys([floats[-1], *rounded]):
        nearest = (x + 0.5).elementwise("floor")
        distance = _size(x - nearest)
        is_near = distance < scales[x] * _SLACK * 2.0**-digits
        if digits == _PAIR_DIGITS or x.opcode in _ROUNDINGS:
            is_near = is_near & ((distance > 0) | doubts[x])
        if x not in rounded:
            is_near = is_near & nearest.ne(0)  # the cast gives 0 on either side of it
        failed.append((is_near & (scales[x] <= _INT64_LIMIT)) | _is_too_large(scales[x], digits))
    return failed, (
        f"a float64 value goes into a cast to an integer, but it keeps only {digits} bits here, "
        "and the lost ones could change the result: it is nearly a whole number, or comes from "
        f"values of 2**{digits} or more. Call round() before the cast, keep the computation in "
        "integers, or move it to the CPU."
    )


def _scales(floats: list[Instruction]) -> dict[Instruction, Instruction]:
    """The size that each value's error is relative to, which a difference does not shrink."""
    scales: dict[Instruction, Instruction] = {}
    for x in floats:
        given = [scales[y] for y in x.operands if y in scales]
        if x.opcode in ("add", "subtract"):
            scales[x] = build.maximum(build.maximum(*given), _size(x))
        elif x.opcode == "multiply":
            scales[x] = build.maximum(
                given[0] * _size(x.operands[1]), given[1] * _size(x.operands[0])
            )
        elif x.opcode == "divide":
            scales[x] = given[0] / _size(x.operands[1])
        elif x.opcode in ("abs", "negate", "remainder"):
            scales[x] = given[0]
        elif x.opcode in _MOVES:
            scales[x] = _moved(x, scales, F32)
        else:
            scales[x] = _size(x)
    return scales


def _doubts(floats: list[Instruction]) -> dict[Instruction, Instruction]:
    """Where a value comes from a rounded factor, as 0.29 * 100 does, and may seem whole."""
    doubts: dict[Instruction, Instruction] = {}
    for x in floats:
        given = [doubts[y] for y in x.operands if y in doubts]
        if x.opcode in ("multiply", "divide") and uniform_value(x.operands[1]) != 1:
            doubts[x] = functools.reduce(operator.or_, [*given, *map(_is_rounded, x.operands)])
        elif x.opcode in ("abs", "add", "multiply", "negate", "remainder", "subtract"):
            doubts[x] = functools.reduce(operator.or_, given)
        elif x.opcode in _MOVES:
            doubts[x] = _moved(x, doubts, PRED)
        else:
            doubts[x] = full(x.dims, False, PRED)
    return doubts


def _is_rounded(x: Instruction) -> Instruction:
    """It fills a pair's last digits. An upload that must round sets the very last one."""
    return (build.bitcast(_trailing_part(x), S32) & 15).ne(0)


def _trailing_part(x: Instruction) -> Instruction:
    return build.convert(x - build.convert(build.convert(x, F32), F64), F32)


def _moved(x: Instruction, others: dict[Instruction, Instruction], dtype: DType) -> Instruction:
    return x.replace(
        shape=x.shape.with_dtype(dtype), operands=[others.get(y, y) for y in x.operands]
    )


def _size(x: Instruction) -> Instruction:
    return build.convert(x, F32).elementwise("abs")


def _is_too_large(size: Instruction, digits: int) -> Instruction:
    return (size >= 2.0**digits) & (size <= _INT64_LIMIT)
