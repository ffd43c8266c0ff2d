"""Scatters rows as windows of a flat table.

XLA gives each row a dimension of 1. If the rows come from a reshape, it copies them all for that.
"""

import math

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import S32
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite_module
from lowering.passes.context import Context
from lowering.passes.row_updates import rows_written_by

# Elements. The flat scatter is itself a little slower, so it pays only where it saves a large copy.
_COSTLY_COPY = 2**19


def run(module: Module, context: Context) -> Module:
    return rewrite_module(module, _flat)


def _flat(x: Instruction) -> Instruction | None:
    updates = rows_written_by(x)
    if updates is None or updates.values.opcode != "reshape":
        return None
    count, width = updates.ids.dims[0], math.prod(x.dims[1:])
    if x.rank < 2 or count * width < _COSTLY_COPY or x.shape.size > S32.max - width:
        return None
    rows = build.minimum(build.maximum(build.reshape(updates.ids, [count, 1]), -1), x.dims[0])
    values = build.reshape(updates.values, [count, width])
    flat = indexing.redirected(x, build.flatten(x.operands[0]), rows * width, values).replace(
        scatter_dimension_numbers={
            "update_window_dims": [1],
            "scatter_dims_to_operand_dims": [0],
            "index_vector_dim": 1,
        },
    )
    return build.reshape(flat, x.dims)
