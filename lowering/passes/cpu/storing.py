"""XLA's CPU backend drops barriers before it fuses, but fuses nothing through a call."""

from lowering.hlo import build, marks
from lowering.hlo.graph import Instruction


def stored(x: Instruction) -> Instruction:
    """`x`, an array or a tuple of them, computed whole before anything reads it."""
    arrays = build.elements(x)
    identity = build.computation(
        "stored", [y.shape for y in arrays], lambda *ys: build.shaped_like(x, ys)
    )
    return marks.marked(build.call(identity, *arrays), "inlineable", "false")
