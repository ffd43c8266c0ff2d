"""Gives a gather the indices that XLA's kernel reads fastest.

That kernel clamps each index in its innermost loop, unless it sees an unsigned one that is bounded
already. A lookup may read anywhere for an index out of range, since it discards what it reads.
"""

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import S32, U32
from lowering.hlo.graph import Instruction
from lowering.passes.analysis.lookups import unpatched_places
from lowering.passes.cpu.storing import stored

_LEAST_ELEMENTS = 2**14
_LEAST_WIDTH = 8
_MOST_FUSED_LEVELS = 24


def bare_read(x: Instruction) -> Instruction | None:
    if x.opcode != "gather" or x.shape.size < _LEAST_ELEMENTS or not _is_plain(x):
        return None
    (table, indices), numbers = x.operands, indexing.numbers_of(x)
    columns = (build.pick(indices, numbers.vector_axis, n) for n in range(len(numbers.indexed)))
    given = unpatched_places(x) or [build.maximum(column, 0) for column in columns]
    lasts = (table.dims[axis] - x.attributes.gather_slice_sizes[axis] for axis in numbers.indexed)
    places = [build.minimum(build.bitcast(y, U32), n) for y, n in zip(given, lasts, strict=True)]
    if x.shape.size >= indices.shape.size * _LEAST_WIDTH:
        places = [stored(y) if _is_costly(y) else y for y in places]
    if table.rank == 1 or not numbers.indexed == numbers.dropped == tuple(range(table.rank)):
        return reading_at(x, places)
    flat = places[0]
    for place, size in zip(places[1:], table.dims[1:], strict=True):
        flat = flat * size + place
    return indexing.gather(build.flatten(table), [0], [flat])


def _is_costly(place: Instruction) -> bool:
    """Fused into a lookup of rows, it would be computed for one row at a time, with no vectors."""
    size, steps = place.shape.size, {place}
    for _ in range(_MOST_FUSED_LEVELS):
        steps = {
            y for x in steps for y in x.operands if not y.shape.is_tuple and y.shape.size == size
        }
    return bool(steps)


def _is_plain(gather: Instruction) -> bool:
    (table, indices), numbers = gather.operands, indexing.numbers_of(gather)
    has_vectors = bool(numbers.indexed) and numbers.vector_axis == indices.rank - 1
    is_static = not (table.shape.dynamic or indices.shape.dynamic)
    is_short = indices.dtype in (S32, U32) and 0 < table.shape.size <= S32.max
    return has_vectors and is_static and is_short


def reading_at(gather: Instruction, places: list[Instruction]) -> Instruction:
    indices = build.stack([build.bitcast(place, U32) for place in places])
    return gather.replace(operands=[gather.operands[0], indices], indices_are_sorted=False)
