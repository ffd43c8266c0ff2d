"""Lets a lookup read anywhere for an index out of range, since it discards what it reads there.

XLA clamps every index anyway, and an unsigned one with a single comparison.
"""

from lowering.hlo import build
from lowering.hlo.dtypes import U32
from lowering.hlo.graph import Instruction
from lowering.passes.analysis.lookups import unpatched_places


def bare_read(x: Instruction) -> Instruction | None:
    places = unpatched_places(x)
    return reading_at(x, places) if places else None


def reading_at(gather: Instruction, places: list[Instruction]) -> Instruction:
    indices = build.stack([build.bitcast(place, U32) for place in places])
    return gather.replace(operands=[gather.operands[0], indices])
