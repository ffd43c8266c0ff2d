"""Applies the forms that need only one instruction and what it is made from, in one walk."""

from lowering.hlo import signature
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module
from lowering.passes.context import Context
from lowering.passes.cpu.bare_reads import bare_read
from lowering.passes.cpu.fused_checks import fused_check
from lowering.passes.cpu.merged_writes import merged_write
from lowering.passes.cpu.tiled_writes import tiled_write
from lowering.passes.cpu.uncopied_rows import with_uncopied_rows


def run(module: Module, context: Context) -> Module:
    read_only = signature.read_only_parameters(module)

    def rule(x: Instruction) -> Instruction | None:
        match x.opcode:
            case "reduce":
                return fused_check(x)
            case "gather":
                return bare_read(x)
            case "scatter":
                x = merged_write(x, read_only) or x  # which may end in a scatter again
                return tiled_write(x) or with_uncopied_rows(x) or x
        return None

    return rewrite_module(module, rule)
