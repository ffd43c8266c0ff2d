"""Factorisations that the passes write out, where XLA's own would not do."""

from lowering.hlo import build, marks
from lowering.hlo.dtypes import F32, F64
from lowering.hlo.graph import Instruction
from lowering.hlo.shapes import Shape, tuple_shape


def svd(x: Instruction, is_full: bool, has_vectors: bool) -> list[Instruction]:
    """The singular values, and then U and the adjoint of V if they are wanted."""
    *batch, height, width = x.dims
    rank = min(height, width)
    sides = [(height, height), (width, width)] if is_full else [(height, rank), (rank, width)]
    shapes = [Shape(F32 if x.dtype is F32 else F64, (*batch, rank))]
    shapes += [Shape(x.dtype, (*batch, *side)) for side in sides if has_vectors]
    shape = tuple_shape(shapes) if has_vectors else shapes[0]
    return build.elements(build.make("custom-call", shape, x, custom_call_target=marks.SVD))
