"""Rewrites float64 sums and matrix products so that no partial sum takes many terms in a row.

Each addition of pairs rounds, and a backend would add a long row from left to right.
"""

import math

from lowering.hlo import build
from lowering.hlo.dtypes import F64, S32
from lowering.hlo.graph import Instruction, full
from lowering.hlo.shapes import Shape

_BLOCK = 16
# The products that exist at once, unless the result has so many elements that a block exceeds this.
_MOST_PRODUCTS = 2**22


def in_blocks(x: Instruction) -> Instruction | None:
    if x.dtype is not F64 or any(y.shape.dynamic for y in x.operands):
        return None
    if x.opcode == "dot":
        return _dot(x)
    if x.opcode == "reduce" and build.combiner_opcode(x.called[0]) == "add":
        values, start = x.operands
        gone = list(x.attributes.dimensions)
        if (count := math.prod(values.dims[axis] for axis in gone)) > _BLOCK:
            kept = [axis for axis in range(values.rank) if axis not in gone]
            rows = build.reshape(build.transpose(values, kept + gone), [*x.dims, count])
            return x.replace(operands=[_shortened(rows), start], dimensions=[x.rank])
    return None


def _shortened(rows: Instruction) -> Instruction:
    """Partial sums along the last axis, at most a block of them."""
    while (count := rows.dims[-1]) > _BLOCK:
        padded = build.pad_end(rows, [0] * (rows.rank - 1) + [-count % _BLOCK])
        blocks = build.reshape(padded, [*rows.dims[:-1], math.ceil(count / _BLOCK), _BLOCK])
        rows = build.reduce(blocks, "add", [rows.rank])
    return rows


def _dot(x: Instruction) -> Instruction:
    left, right = (build.convert(side, F64) for side in build.sides_of_dot(x))
    dims, depth = (*left.dims[:2], right.dims[1]), left.dims[2]
    if not depth or not x.shape.size:
        return full(x.dims, 0, F64)
    step = min(max(_MOST_PRODUCTS // x.shape.size, _BLOCK), depth)

    def summed_products(a: Instruction, b: Instruction) -> Instruction:
        spread = (*dims, step)
        products = build.broadcast(a, spread, [0, 1, 3]) * build.broadcast(b, spread, [0, 2, 3])
        return build.reduce(_shortened(products), "add", [3])

    def add_a_slice(
        done: Instruction, total: Instruction, *sides: Instruction
    ) -> list[Instruction]:
        return [
            done + step,
            total + summed_products(*(_slice(y, done, step) for y in sides)),
            *sides,
        ]

    if step == depth:
        return build.reshape(summed_products(left, right), x.dims)
    padded = [build.pad_end(side, [0, 0, -depth % step]) for side in (left, right)]
    start = [full((), 0, S32), full(dims, 0, F64), *padded]
    return build.reshape(
        build.while_loop(start, lambda done, *_: done < depth, add_a_slice)[1], x.dims
    )


def _slice(side: Instruction, start: Instruction, length: int) -> Instruction:
    dims, zero = (*side.dims[:2], length), full((), 0, S32)
    return build.make(
        "dynamic-slice", Shape(F64, dims), side, zero, zero, start, dynamic_slice_sizes=dims
    )
