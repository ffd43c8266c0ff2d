"""Writes a top-k of 64-bit values as a sort, which the later passes can do on two words."""

from lowering.hlo.dtypes import WIDE
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import inherit_annotations, rewrite_module
from lowering.passes.analysis.top_k import top_k_by_sorting
from lowering.passes.context import Context


def run(module: Module, context: Context) -> Module:
    def replacement(x: Instruction) -> Instruction | None:
        is_top_k = x.opcode == "topk" or x.attributes.custom_call_target == "TopK"
        is_wide = is_top_k and x.operands[0].dtype in WIDE
        return inherit_annotations(x, top_k_by_sorting(x)) if is_wide else None

    return rewrite_module(module, replacement)
