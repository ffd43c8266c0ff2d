"""Gives manually sharded regions constants of their own.

XLA aborts if one is used both in such a region and outside. It merges equal constants within a
computation, so those of a region are each put in a call.
"""

from lowering.hlo import build
from lowering.hlo.graph import Computation, Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module
from lowering.hlo.shardy.signatures import ENTER
from lowering.passes.analysis.manual_sharding import depth_of
from lowering.passes.context import Context

_NOT_CONSTANT = ("after-all", "custom-call", "parameter", "partition-id", "replica-id", "rng")


def run(module: Module, context: Context) -> Module:
    if not any(x.attributes.custom_call_target == ENTER for x in module.instructions()):
        return module
    depths: dict[Instruction, int] = {}
    calls: dict[Instruction, Instruction] = {}  # for each constant

    def replacement(x: Instruction) -> Instruction:
        if depth := depth_of(x, depths):
            x = x.replace(operands=[calls.get(y, y) for y in x.operands])
            depths[x] = depth
        elif x.opcode not in _NOT_CONSTANT and all(y in calls for y in x.operands):
            calls[x] = build.call(Computation("constant", (), x))
        return x

    return rewrite_module(module, replacement)
