"""Numbers the collectives, so that replicas on XLA's CPU backend find each other.

That backend pairs an unnumbered collective by its executable, and `torch_xla.launch` compiles one
in each thread. With one partition, a channel number changes nothing else for these opcodes.
"""

import itertools

from lowering.hlo import build
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module
from lowering.passes.context import Context
from lowering.passes.rules import Default, Rule

# Under SPMD a channel would make a collective span the partitions.
RULE = Rule(
    "collective_channels",
    "numbers collectives, without which replicas on a CPU miss each other",
    Default("with the interposer, on a CPU", lambda s: s.is_interposed and s.on_cpu),
    applies_under_spmd=False,
)

_OPCODES = frozenset({"all-gather", "all-reduce", "reduce-scatter"})


def run(module: Module, context: Context) -> Module:
    collectives = [x for x in module.instructions() if x.opcode in _OPCODES]
    if not collectives:
        return module
    channels = itertools.count(1 + max(x.attributes.channel_id for x in module.instructions()))

    def replacement(x: Instruction) -> Instruction | None:
        if x.opcode not in _OPCODES or x.attributes.channel_id:
            return None
        # XLA cannot lay out a numbered collective of several arrays.
        parts = [
            x.replace(shape=shape, operands=[operand], channel_id=next(channels))
            for operand, shape in zip(x.operands, x.shape.leaves(), strict=True)
        ]
        return build.make_tuple(parts) if x.shape.is_tuple else parts[0]

    return rewrite_module(module, replacement)
