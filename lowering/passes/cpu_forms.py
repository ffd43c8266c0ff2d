"""Equivalent forms of two instructions that XLA's CPU backend runs several times faster."""

import math

from lowering.hlo import build
from lowering.hlo.dtypes import PRED, S32
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module
from lowering.hlo.shapes import Shape
from lowering.passes.context import Context
from lowering.passes.row_updates import scatters_rows

# XLA turns a longer reduction into windows, which it neither fuses nor vectorises.
_FUSED_REDUCTION = 32
# Elements. The flat scatter is itself a little slower, so it pays only where it saves a large copy.
_COSTLY_COPY = 2**22


def run(module: Module, context: Context) -> Module:
    return rewrite_module(module, _faster)


def _faster(x: Instruction) -> Instruction | None:
    if x.opcode == "scatter" and scatters_rows(x):
        return _with_rows_as_windows(x)
    if x.opcode == "reduce" and x.dtype is PRED and not x.dims:
        return _in_two_stages(x)
    return None


def _with_rows_as_windows(x: Instruction) -> Instruction | None:
    """Windows of a flat table. XLA would give each row a dimension of 1, and copy them for that."""
    table, ids, updates = x.operands
    count, width = ids.shape.size, math.prod(x.dims[1:])
    if x.rank < 2 or ids.dtype is not S32 or x.shape.size > S32.max - width:
        return None
    if updates.shape.size < _COSTLY_COPY:
        return None
    rows = build.minimum(build.maximum(build.reshape(ids, [count, 1]), -1), x.dims[0])
    flat = x.replace(
        shape=Shape(x.dtype, (x.shape.size,)),
        operands=[build.flatten(table), rows * width, build.reshape(updates, [count, width])],
        scatter_dimension_numbers={
            "update_window_dims": [1],
            "scatter_dims_to_operand_dims": [0],
            "index_vector_dim": 1,
        },
    )
    return build.reshape(flat, x.dims)


def _in_two_stages(x: Instruction) -> Instruction | None:
    """For the `any` of a check over many indices."""
    mask, start = x.operands
    groups, rest = divmod(mask.shape.size, _FUSED_REDUCTION)
    if rest or groups < _FUSED_REDUCTION or build.combiner_opcode(x.called[0]) != "or":
        return None
    partial = build.reduce(build.reshape(mask, [groups, _FUSED_REDUCTION]), "or", [1])
    kept_apart = Instruction("opt-barrier", partial.shape, (partial,))
    return x.replace(operands=[kept_apart, start], dimensions=[0])
