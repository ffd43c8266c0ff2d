"""Recognises the lookups that our ops emit: `select(valid, gather(table, patched places), 0)`."""

from lowering.hlo import marks
from lowering.hlo.graph import Instruction


def unpatched_places(x: Instruction) -> list[Instruction]:
    """Such a gather's places along each axis, in range or not. Anything else has none."""
    if x.opcode != "gather":
        return []
    indices = x.operands[1]
    columns = indices.operands if indices.opcode == "concatenate" else (indices,)
    places = [column.operands[0] for column in columns if column.opcode == "reshape"]
    if len(places) != len(columns) or not any(map(_is_patched, places)):
        return []
    return [place.operands[1] if _is_patched(place) else place for place in places]


def masked_gather(x: Instruction) -> Instruction | None:
    """If `x` is such a select: its gather."""
    is_lookup = x.opcode == "select" and unpatched_places(x.operands[1])
    return x.operands[1] if is_lookup else None


def _is_patched(place: Instruction) -> bool:
    return place.opcode == "select" and marks.mark_of(place, marks.PATCHED) is not None
