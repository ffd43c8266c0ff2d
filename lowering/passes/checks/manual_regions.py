"""Brings checks out of manually sharded regions, where each device has a result of its own.

The result is declared replicated although it is not: the interposer reads every device's.
"""

from lowering.hlo import build, shardings
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module
from lowering.hlo.shardy.signatures import ENTER, LEAVE
from lowering.passes.analysis.manual_sharding import depth_of
from lowering.passes.analysis.opcodes import GUARD
from lowering.passes.context import Context


def run(module: Module, context: Context) -> Module:
    if not any(x.attributes.custom_call_target == ENTER for x in module.instructions()):
        return module
    depths: dict[Instruction, int] = {}

    def replacement(x: Instruction) -> Instruction:
        if x.opcode == GUARD and depths.get(x.operands[1]):
            value, *findings = x.operands
            x = x.replace(operands=[value, *(_left(y, depths.get(y, 0)) for y in findings)])
        depths[x] = depth_of(x, depths)
        return x

    return rewrite_module(module, replacement)


def _left(x: Instruction, depth: int) -> Instruction:
    for _ in range(depth):
        local = build.make("custom-call", x.shape, x, custom_call_target="Sharding")
        local = local.annotated(b"", shardings.MANUAL)
        outside = build.make("custom-call", x.shape, local, custom_call_target=LEAVE)
        x = outside.annotated(b"", shardings.REPLICATED)
    return x
