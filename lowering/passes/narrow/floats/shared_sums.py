"""An all-reduce of float64 as a gather and a reduction, which can combine pairs."""

from lowering.hlo import build
from lowering.hlo.dtypes import F64
from lowering.hlo.graph import Instruction
from lowering.hlo.shapes import Shape
from lowering.passes.analysis import opcodes


def on_each_device(x: Instruction) -> Instruction | None:
    """None unless the program says how many devices take part."""
    sizes = opcodes.group_sizes(x)
    opcode = opcodes.fold_opcode(x) if x.opcode == "all-reduce" else None
    if opcode is None or x.dtype is not F64 or len(sizes) != 1:
        return None
    own = build.reshape(x.operands[0], (1, *x.dims))
    attributes = x.replace(dimensions=[0]).attributes
    everyone = Instruction("all-gather", Shape(F64, (*sizes, *x.dims)), (own,), attributes)
    return build.reduce(everyone.annotated(x.metadata, None), opcode, [0])
