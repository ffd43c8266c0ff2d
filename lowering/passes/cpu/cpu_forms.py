"""Applies the forms that need only one instruction and what it is made from."""

import functools
from collections.abc import Container

from lowering.hlo import signature
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module
from lowering.passes.analysis.row_updates import rows_written_by
from lowering.passes.context import Context
from lowering.passes.cpu.bare_reads import bare_read
from lowering.passes.cpu.fused_checks import fused_check
from lowering.passes.cpu.inner_writes import inner_write
from lowering.passes.cpu.merged_writes import merged_write
from lowering.passes.cpu.reductions_by_lanes import reduced_by_lanes
from lowering.passes.cpu.running_counts import running_count
from lowering.passes.cpu.tiled_writes import tiled_write
from lowering.passes.cpu.uncopied_rows import with_uncopied_rows
from lowering.passes.rules import Default, Rule

# Under SPMD the reshapes would hinder sharding.
RULE = Rule(
    "cpu_forms",
    "gives index ops and checks the forms that XLA's CPU backend runs fastest",
    Default(
        "with the interposer, on a CPU that rehearses nothing",
        lambda s: s.is_interposed and s.on_cpu and not s.is_restricted,
    ),
    applies_under_spmd=False,
)


def run(module: Module, context: Context) -> Module:
    read_only = signature.read_only_parameters(module)

    def replacement(x: Instruction) -> Instruction | None:
        match x.opcode:
            case "reduce":
                check = fused_check(x)
                return reduced_by_lanes(x) if check is None else check
            case "reduce-window":
                return running_count(x)
            case "scatter":
                return _write(x, read_only)
        return None

    # An inner write becomes one of rows, and a write's form may look rows up.
    return functools.reduce(rewrite_module, (inner_write, replacement, bare_read), module)


def _write(x: Instruction, read_only: Container[Instruction]) -> Instruction:
    updates = rows_written_by(x)
    if (
        updates
        and updates.values is not x.operands[0]
        and (merged := merged_write(x, updates, read_only)) is not None
    ):
        x, updates = merged, rows_written_by(merged)  # it may end in a scatter again
    for faster in (tiled_write, with_uncopied_rows):
        if updates and (written := faster(x, updates)) is not None:
            return written
    return x
