"""A module's arguments and outputs as PJRT numbers them, and how to add outputs."""

import dataclasses
from collections.abc import Sequence

from lowering.hlo import build, shardings
from lowering.hlo.graph import Computation, Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import sharded
from lowering.hlo.schema import edited


def is_tupled(entry: Computation) -> bool:
    """Whether the arguments come in one tuple, as torch_xla sends them when there are many."""
    return len(entry.parameters) == 1 and entry.parameters[0].shape.is_tuple


def read_only_parameters(module: Module) -> set[Instruction]:
    """Those whose buffers the caller keeps, so that the program may not write in them."""
    given_up = [*module.header.input_output_alias.entries, *module.header.buffer_donor.entries]
    numbers = {entry.parameter_number for entry in given_up}
    return {x for number, x in enumerate(module.entry.parameters) if number not in numbers}


def with_more_outputs(module: Module, outputs: Sequence[Instruction]) -> Module:
    """Appends replicated `outputs`; those already there keep their numbers and aliases."""
    if not outputs:
        return module
    root, header = module.entry.root, edited(module.header)
    if any(x.sharding is not None for x in module.entry.instructions):
        # Otherwise the partitioner is free to split them between devices.
        outputs = [sharded(x, shardings.REPLICATED) for x in outputs]
    kept = root.operands if root.opcode == "tuple" else build.elements(root)
    longer = build.make_tuple([*kept, *outputs])
    if root.sharding is not None:
        longer = longer.annotated(b"", shardings.extended(root.sharding, root.shape, len(outputs)))
    if header.HasField("spmd_output_sharding"):
        before = header.spmd_output_sharding
        header.spmd_output_sharding = shardings.extended(before, root.shape, len(outputs))
    if not root.shape.is_tuple:
        for alias in header.input_output_alias.entries:
            alias.output_shape_index.append(0)
    return Module(dataclasses.replace(module.entry, root=longer), header, module.extras)
