"""Makes a barrier on several arrays a call, as XLA's CPU backend drops barriers too early.

It would then keep all that gradient checkpointing means to compute again.
"""

from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module
from lowering.passes.context import Context
from lowering.passes.cpu.storing import stored
from lowering.passes.rules import WITH_INTERPOSER_ON_A_CPU, Rule

RULE = Rule(
    "lasting_barriers",
    "keeps the barriers by which gradient checkpointing saves memory",
    WITH_INTERPOSER_ON_A_CPU,
    applies_under_spmd=False,
)


def run(module: Module, context: Context) -> Module:
    return rewrite_module(module, _as_call)


def _as_call(x: Instruction) -> Instruction | None:
    return stored(x.operands[0]) if x.opcode == "opt-barrier" and x.shape.is_tuple else None
