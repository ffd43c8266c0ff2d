"""Turns the range masks of our index ops into checks."""

from lowering.hlo import marks
from lowering.hlo.dtypes import PRED
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module
from lowering.passes.checks.guards import guarded
from lowering.passes.context import Action, Context
from lowering.passes.rules import WITH_INTERPOSER, Rule

RULE = Rule("bounds_check", "raises for an index out of range", WITH_INTERPOSER)


def run(module: Module, context: Context) -> Module:
    def replacement(x: Instruction) -> Instruction | None:
        problem = marks.mark_of(x, marks.IN_RANGE) if x.dtype is PRED else None
        if problem is None:
            return None
        context.record(Action.CHECKED, x, "index range")
        remedy = f"Correct the indices, or set XLA_EXT_DISABLE={RULE.name} to skip such ones."
        return guarded(x, ~x, f"index out of range: {problem}. {remedy} {context.where(x)}")

    return rewrite_module(module, replacement)
