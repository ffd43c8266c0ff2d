"""Reduces long rows 32 lanes at a time, so that the kernel is vectorised and fused.

XLA would store the rows, and take one element after another. A maximum of floats is then twelve
times as slow. As in XLA's own tree, no step joins more than 32 terms.
"""

import math

from lowering.hlo import build
from lowering.hlo.graph import Instruction
from lowering.passes.analysis.opcodes import fold_opcode

_LANES = _MOST_TERMS = 32
# A partial sum in fewer bits would be rounded, and some smaller floats have no infinity.
_LEAST_BITS = {"add": 32, "maximum": 16, "minimum": 16}


def reduced_by_lanes(x: Instruction) -> Instruction | None:
    opcode = None if x.shape.is_tuple else fold_opcode(x)
    if opcode not in _LEAST_BITS or x.dtype.bits < _LEAST_BITS[opcode] or x.dtype.is_complex:
        return None
    values, start = x.operands
    length = math.prod(values.dims[x.rank :])
    is_of_rows = sorted(x.attributes.dimensions) == list(range(x.rank, values.rank))
    if not is_of_rows or length < 2 * _LANES or values.shape.dynamic or not x.shape.size:
        return None
    rows = build.reshape(values, [*x.dims, length])
    return _reduced(rows, opcode).elementwise(opcode, start)


def _reduced(rows: Instruction, opcode: str) -> Instruction:
    *outer, length = rows.dims
    last = len(outer)
    if length <= _LANES:
        return build.reduce(rows, opcode, [last])
    terms = min(length // _LANES, _MOST_TERMS)
    blocks, rest = divmod(length, terms * _LANES)
    whole = build.slice_along(rows, last, 0, length - rest)
    result = build.reshape(whole, [*outer, *[blocks] * (blocks > 1), terms, _LANES])
    # XLA would undo the reshape, and join the steps. It drops barriers before it fuses.
    while result.rank > last:
        result = build.reduce(build.barrier(result), opcode, [max(result.rank - 2, last)])
    if not rest:
        return result
    others = build.slice_along(rows, last, length - rest, length)
    return result.elementwise(opcode, _reduced(others, opcode))
