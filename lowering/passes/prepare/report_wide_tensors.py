"""Reports the 64-bit tensors that the program itself has. It changes nothing.

torch_xla's own 64-bit values are scalars, or stay inside one op. The program's are passed between
ops, or in or out.
"""

from lowering.hlo.dtypes import WIDE
from lowering.hlo.graph import Instruction, skip_through
from lowering.hlo.module import Module
from lowering.passes.context import Action, Context


def run(module: Module, context: Context) -> Module:
    root = module.entry.root
    outputs = root.operands if root.opcode == "tuple" else [root]
    found = dict.fromkeys(x for x in outputs if x.shape.dtype in WIDE)
    for user in module.entry.instructions:
        for x in user.operands:
            if x.shape.dtype not in WIDE or not _is_tensor(x):
                continue
            if x.opcode == "parameter" or context.origin(x) != context.origin(user):
                found[x] = None
    for x in found:
        context.record(Action.WIDE_TENSOR, x, str(x.dtype))
    return module


def _is_tensor(x: Instruction) -> bool:
    """Not a Python scalar, spread or not."""
    return bool(skip_through(x, "broadcast", "convert", "reshape").dims)
