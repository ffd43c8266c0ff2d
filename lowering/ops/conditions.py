"""Conditions on an op's data. With the interposer on, one that fails raises as a bad index does."""

from lowering.hlo import build, marks
from lowering.hlo.graph import Instruction


def holds(condition: Instruction, problem: str) -> Instruction:
    """Whether all of `condition` is true. It is checked only if the op's result depends on this."""
    return build.reduce(marks.marked(condition, marks.REQUIRED, problem), "and")
