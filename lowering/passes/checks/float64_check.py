"""Checks that a float64, which is computed as float32, still names the integer it is cast to."""

import functools
import operator

from lowering.hlo import build
from lowering.hlo.dtypes import F64
from lowering.hlo.graph import Instruction, post_order
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module
from lowering.passes.checks.guards import guarded
from lowering.passes.context import Action, Context
from lowering.passes.rules import WITH_DOWNCAST, Rule

RULE = Rule(
    "float64_check", "raises when a float64 of 2**24 or more is cast to an integer", WITH_DOWNCAST
)

_F32_EXACT_BELOW = 2.0**24
# From here on the cast saturates at either precision.
_INT64_LIMIT = 2.0**64


def run(module: Module, context: Context) -> Module:
    def replacement(x: Instruction) -> Instruction | None:
        if x.opcode != "convert" or not x.dtype.is_integer or x.operands[0].dtype is not F64:
            return None
        value = x.operands[0]
        if value.opcode == "convert" and value.operands[0].dtype.is_float:
            return None
        context.record(Action.CHECKED, x, "float64 to integer")
        message = (
            "a float64 value of 2**24 or more goes into a cast to an integer, but it does not fit "
            "32 bits: float64 is computed as float32, which loses its last digits. Keep the "
            f"computation in integers, or move it to the CPU. {context.where(x)}"
        )
        suspects = dict.fromkeys([value, *_integers_behind(value)])
        failed = functools.reduce(operator.or_, map(_is_any_inexact, suspects))
        return x.replace(operands=[guarded(value, failed, message)])

    return rewrite_module(module, replacement)


def _integers_behind(value: Instruction) -> list[Instruction]:
    """The casts from integers that `value` is computed from, as in `ids.double() % 7`."""
    floats = post_order([value], lambda x: [y for y in x.operands if y.dtype is F64])
    return [x for x in floats if x.opcode == "convert" and x.operands[0].dtype.is_integer]


def _is_any_inexact(x: Instruction) -> Instruction:
    size = x.elementwise("abs")
    return build.any_true((size >= _F32_EXACT_BELOW) & (size <= _INT64_LIMIT))
