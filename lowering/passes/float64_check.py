"""Checks that a float64, which is computed as float32, still names the integer it is cast to."""

from lowering.hlo.dtypes import F64
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module
from lowering.passes.context import Action, Context
from lowering.passes.guards import guarded

_F32_EXACT_BELOW = 2.0**24
# From here on the cast saturates at either precision.
_INT64_LIMIT = 2.0**64


def run(module: Module, context: Context) -> Module:
    def rule(x: Instruction) -> Instruction | None:
        if x.opcode != "convert" or not x.dtype.is_integer or x.operands[0].dtype is not F64:
            return None
        value = x.operands[0]
        if value.opcode == "convert" and value.operands[0].dtype.is_float:
            return None
        context.record(Action.CHECKED, x, "float64 to integer")
        size = value.elementwise("abs")
        message = (
            "a float64 value of 2**24 or more is cast to an integer, but it does not fit 32 bits: "
            "float64 is computed as float32, which loses its last digits. Keep the computation "
            f"in integers, or move it to the CPU. {context.where(x)}"
        )
        inexact = (size >= _F32_EXACT_BELOW) & (size <= _INT64_LIMIT)
        return x.replace(operands=[guarded(value, inexact, message)])

    return rewrite_module(module, rule)
