"""isin."""

from lowering.hlo import build
from lowering.hlo.dtypes import S32, DType
from lowering.hlo.graph import Instruction
from lowering.ops import checked_indexing, search
from lowering.ops.arguments import require

# Up to here, comparing with each candidate is cheaper than searching.
_FEW = 32


def isin(elements: Instruction, candidates: Instruction, dtype: DType, invert: bool) -> Instruction:
    for x in (elements, candidates):
        is_real = x.dtype.is_integer or x.dtype.is_float
        require(is_real, f"isin: Unsupported input type {x.dtype}; it takes integers and floats")
    elements, candidates = build.convert(elements, dtype), build.convert(candidates, dtype)
    find = _compare_all if candidates.shape.size <= _FEW else _search
    found = find(elements, build.flatten(candidates))
    return ~found if invert else found


def _compare_all(elements: Instruction, candidates: Instruction) -> Instruction:
    dims = (*elements.dims, *candidates.dims)
    matches = build.broadcast(elements, dims, range(elements.rank)).eq(
        build.expand(candidates, dims)
    )
    return build.reduce(matches, "or", [elements.rank])


def _search(elements: Instruction, candidates: Instruction) -> Instruction:
    *_, ordered = build.sort([build.convert(candidates.ne(candidates), S32), candidates])
    last_not_greater = build.maximum(search.count_before(ordered, elements, right=True) - 1, 0)
    return checked_indexing.gather_within_rows(ordered, last_not_greater).eq(elements)
