"""Sorts int64 values as single words, if one look at them finds that they fit.

XLA sorts one array four times as fast as two.
"""

from lowering.hlo import build
from lowering.hlo.dtypes import S32, S64
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module, substitute
from lowering.hlo.shapes import Shape
from lowering.passes.analysis.ranges import RangeAnalysis
from lowering.passes.context import Context

_LEAST_ELEMENTS = 2**12


def run(module: Module, context: Context) -> Module:
    ranges = RangeAnalysis.knowing(module.entry, context.argument_ranges)

    def replacement(x: Instruction) -> Instruction | None:
        if x.opcode != "sort" or x.dtype is not S64 or x.shape.size < _LEAST_ELEMENTS:
            return None
        if x.shape.dynamic or ranges.of_value(values := x.operands[0]).fits(S64):
            return None
        return build.conditional(
            build.any_true(build.convert(build.convert(values, S32), S64).ne(values)),
            [values],
            lambda given: x.replace(operands=[given]),
            lambda given: build.convert(_on_words(x, build.convert(given, S32)), S64),
        )

    return rewrite_module(module, replacement)


def _on_words(sort: Instruction, words: Instruction) -> Instruction:
    def precedes(*pair: Instruction) -> Instruction:
        return substitute(sort.called[0], [build.convert(y, S64) for y in pair]).root

    order = build.computation("precedes", [Shape(S32)] * 2, precedes)
    return sort.replace(shape=words.shape, operands=[words], called=[order])
