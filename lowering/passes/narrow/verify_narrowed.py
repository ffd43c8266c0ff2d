"""The last word on downcasting: proves that no 64-bit type is left."""

from lowering.errors import LoweringError
from lowering.hlo.dtypes import WIDE
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.schema import LiteralProto
from lowering.hlo.shapes import decode_shape
from lowering.passes.context import Context


def run(module: Module, context: Context) -> Module:
    for x in module.instructions():
        if x.shape.holds(WIDE) or (x.opcode in _NAME_MORE_SHAPES and _names_wide_shape(x)):
            raise LoweringError(
                f"{x!r} still has a 64-bit type after narrowing, which is a fault in xla-ext; "
                f"cast its tensors to 32 bits. {context.where(x)}"
            )
    return module


_NAME_MORE_SHAPES = frozenset({"constant", "custom-call", "outfeed"})


def _names_wide_shape(x: Instruction) -> bool:
    fields = x.attributes
    literal_shape = LiteralProto.FromString(fields.literal).shape
    shapes = (literal_shape, fields.outfeed_shape, *fields.operand_shapes_with_layout)
    return any(decode_shape(shape).holds(WIDE) for shape in shapes if shape)
