"""Cuts long chains of elementwise work, which XLA's CPU backend would fuse into one kernel.

In such a kernel a value with several users is a function. Past some size those are no longer
inlined, and the run time is exponential in their nesting. Two-word arithmetic nests deeply.
"""

import collections
import dataclasses

from lowering.hlo import marks
from lowering.hlo.graph import Computation, Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite
from lowering.passes.analysis.opcodes import CALLS
from lowering.passes.context import Context
from lowering.passes.cpu.storing import stored
from lowering.passes.rules import Default, Rule

RULE = Rule(
    "short_fusions",
    "cuts long chains of elementwise work, whose run time would grow exponentially",
    Default("with downcast, on a CPU", lambda s: s.downcast and s.on_cpu),
)

# Each value that is stored computes the chain anew, so a cut waits for a place where few are live.
# With every so many levels of nesting, it settles for one more.
_LEVELS_FOR_A_VALUE = 24
_FEWEST_VALUES = 2
# A value that is read at several offsets, as in a running sum, is computed anew for each.
_LEVELS_BEFORE_SLICES = 3
_UNFUSED = frozenset(
    {"call", "conditional", "convolution", "custom-call", "dot", "scatter", "sort"}
)


def run(module: Module, context: Context) -> Module:
    done: dict[Computation, Computation] = {}
    bodies = {body for x in module.instructions() if x.opcode in CALLS for body in x.called}
    for computation in module.entry.with_callees():
        cuts = _cuts(computation) if computation is module.entry or computation in bodies else set()
        done[computation] = rewrite(rewrite(computation, stored, done, only=cuts), _not_inlined)
    return dataclasses.replace(module, entry=done[module.entry])


def _cuts(computation: Computation) -> set[Instruction]:
    unread = collections.Counter(y for x in computation.instructions for y in set(x.operands))
    sliced = {x.operands[0] for x in computation.instructions if x.opcode == "slice"}
    nesting: dict[Instruction, int] = {}  # of the values that are live and not stored
    cuts: set[Instruction] = set()
    deep: set[Instruction] = set()
    for x in computation.instructions:
        level = max((nesting.get(y, 0) for y in x.operands), default=0) + (unread[x] > 1)
        for y in set(x.operands):
            unread[y] -= 1
            if not unread[y]:
                deep.discard(y)
        if x.opcode in _UNFUSED or x.shape.is_tuple or x.shape.dynamic:
            continue
        if x in sliced and unread[x] > 1 and level >= _LEVELS_BEFORE_SLICES:
            cuts.add(x)
            continue
        nesting[x] = level
        if level >= _LEVELS_FOR_A_VALUE:
            deep.add(x)
            if level // _LEVELS_FOR_A_VALUE >= max(len(deep), _FEWEST_VALUES):
                cuts |= deep
                nesting.update(dict.fromkeys(deep, 0))
                deep.clear()
    return cuts


def _not_inlined(x: Instruction) -> Instruction | None:
    """XLA then compiles a shared computation's kernels once for all of its calls."""
    return marks.marked(x, "inlineable", "false") if marks.mark_of(x, marks.SHARED) else None
