"""Lays float32 sums side by side, so that one tree of elementwise steps serves several.

Each step of a tree is three launches, and a model has a sum for each bias and each norm. Sums share
a tree if neither needs the other. A large one first takes some steps alone.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from lowering.hlo import build
from lowering.hlo.dtypes import F32
from lowering.hlo.graph import Computation, Instruction, post_order, uniform_value
from lowering.hlo.module import Module
from lowering.hlo.rewrite import forwarded_element, inherit_annotations, rewrite
from lowering.passes.analysis import opcodes
from lowering.passes.context import Action, Context
from lowering.passes.expand import batch_norms
from lowering.passes.legalize.forms.reductions import halved
from lowering.passes.legalize.forms.rounding_kernels import is_count
from lowering.passes.legalize.limits import exact_kernels
from lowering.passes.rules import Rule

RULE = Rule(
    "shared_trees",
    "lets the float32 sums that `exact_kernels` makes trees of share their small steps",
    exact_kernels.RULE.default,
    applies_under_spmd=False,
)

_FORM = "float_reduce"
_NORMS = {"batch-norm-grad": batch_norms.gradients, "batch-norm-training": batch_norms.training}
# An op on more costs more than its launch. These also bound the memory that waits for a tree.
_MOST_ELEMENTS = 2**17
_MOST_SUMS = 32
# Joining and parting take as many ops as the tree of a shorter sum.
_LEAST_TERMS = 4
# One part that does not fill its tiles makes Tenstorrent change the layout of all.
_TILE = 32


class _Sum(NamedTuple):
    """What is left of one after its own steps, with like axes merged."""

    dims: tuple[int, ...]
    summed: tuple[int, ...]

    @property
    def side(self) -> int:
        """The axis along which sums are joined."""
        return int(0 in self.summed)

    @property
    def kind(self) -> tuple[object, ...]:
        fills_tiles = self.dims[self.side] % _TILE == 0
        return self.dims[: self.side], self.dims[self.side + 1 :], self.summed, fills_tiles


def run(module: Module, context: Context) -> Module:
    # The ranks might then reach their collectives in different orders.
    if not {_FORM, exact_kernels.RULE.name} <= context.rules or opcodes.has_exchanges(module):
        return module

    def spelled_out(x: Instruction) -> Instruction | None:
        if x.opcode not in _NORMS or not _is_plain(x):
            return forwarded_element(x)
        context.record(Action.CAST, x, _FORM)
        return inherit_annotations(x, _NORMS[x.opcode](x))

    entry = rewrite(module.entry, spelled_out)
    return dataclasses.replace(module, entry=_with_shared_trees(entry, context))


def _is_plain(x: Instruction) -> bool:
    return x.operands[0].dtype is F32 and x.sharding is None and not x.operands[0].shape.dynamic


def _with_shared_trees(entry: Computation, context: Context) -> Computation:
    groups = {x: group for group in _groups(entry) for x in group}
    new: dict[Instruction, Instruction] = {}

    def updated(x: Instruction) -> Instruction:
        operands = tuple(new[y] for y in x.operands)
        return x if operands == x.operands else x.replace(operands=operands)

    def needed(x: Instruction) -> list[Instruction]:
        return [y for member in groups.get(x, [x]) for y in member.operands]

    for x in post_order([*entry.parameters, *entry.effects, entry.root], needed):
        if x not in groups:
            new[x] = updated(x)
            continue
        context.record(Action.CAST, x, _FORM)
        if x not in new:
            new.update(zip(groups[x], _together([*map(updated, groups[x])]), strict=True))
    effects = tuple(new[x] for x in entry.effects)
    return dataclasses.replace(entry, root=new[entry.root], effects=effects)


def _groups(entry: Computation) -> Iterable[list[Instruction]]:
    """Of two sums with equally many more on their way to the results, neither needs the other."""
    later: dict[Instruction, int] = collections.defaultdict(int)
    alike = collections.defaultdict(list)
    for x in reversed(entry.instructions):
        is_sum = _is_sum(x)
        if is_sum and opcodes.term_count(rest := _after_own_steps(x)) >= _LEAST_TERMS:
            alike[later[x], _merged(rest).kind].append(x)
        for y in x.operands:
            later[y] = max(later[y], later[x] + is_sum)
    parts = (xs[n : n + _MOST_SUMS] for xs in alike.values() for n in range(0, len(xs), _MOST_SUMS))
    return (part[::-1] for part in parts if len(part) > 1)


def _is_sum(x: Instruction) -> bool:
    if x.opcode != "reduce" or opcodes.fold_opcode(x) != "add" or not _is_plain(x):
        return False
    return x.operands[0].shape.size > 0 and uniform_value(x.operands[1]) == 0 and not is_count(x)


def _after_own_steps(x: Instruction) -> Instruction:
    terms, start = x.operands
    return x.replace(operands=[*halved(x, [terms], _MOST_ELEMENTS), start])


def _merged(x: Instruction) -> _Sum:
    sizes = enumerate(x.operands[0].dims)
    axes = [(axis in x.attributes.dimensions, size) for axis, size in sizes if size > 1]
    if all(is_summed for is_summed, _ in axes):
        axes.append((False, 1))
    runs = [(key, [n for _, n in run]) for key, run in itertools.groupby(axes, lambda y: y[0])]
    summed = tuple(axis for axis, (is_summed, _) in enumerate(runs) if is_summed)
    return _Sum(tuple(math.prod(sizes) for _, sizes in runs), summed)


def _together(sums: list[Instruction]) -> list[Instruction]:
    rests = list(map(_after_own_steps, sums))
    layouts = list(map(_merged, rests))
    parts = [build.reshape(x.operands[0], y.dims) for x, y in zip(rests, layouts, strict=True)]
    side, summed = layouts[0].side, layouts[0].summed
    whole = build.concatenate(parts, side)
    (totals,) = halved(build.reduce(whole, "add", summed), [whole])
    ends = itertools.pairwise([0, *itertools.accumulate(y.dims[side] for y in parts)])
    shares = (build.slice_along(totals, side, *each) for each in ends)
    return [build.reshape(share, x.dims) for share, x in zip(shares, sums, strict=True)]
