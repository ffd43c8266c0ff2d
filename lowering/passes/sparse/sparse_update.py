"""Adds a lookup's gradient into its destination in place, instead of building the dense gradient.

The dense gradient is a scatter into zeros. Where it is only scaled and added, as by plain SGD,
`table + rate * scatter(zeros, ids, rows)` becomes `scatter(table, ids, rate * rows)`.
"""

import collections
import dataclasses
import operator
from collections.abc import Callable
from typing import NamedTuple

from lowering.hlo import build, indexing, marks
from lowering.hlo.dtypes import F32, F64
from lowering.hlo.graph import Computation, Instruction, full, skip_through, uniform_value
from lowering.hlo.module import Module
from lowering.hlo.rewrite import inherit_annotations
from lowering.passes.analysis.row_updates import RowUpdates, joined, rows_added_by, rows_at
from lowering.passes.context import Action, Context
from lowering.passes.rules import WITH_FREE_SCATTERS, Rule
from lowering.passes.sparse.repeats import without_duplicates
from lowering.passes.sparse.write_order import with_reads_first

RULE = Rule(
    "sparse_update",
    "adds a lookup's gradient into the table in place, and never builds the dense one",
    WITH_FREE_SCATTERS,
)

# Elements. Several lookups' gradients that are smaller are copied together, for fewer scatters.
_COSTLY_TO_JOIN = 2**17
_WHY_NOT = {
    "tuple": "the gradient is kept; call zero_grad() before the sync, and do not read it",
    "multiply": "the gradient is multiplied by more than a scalar, as by Adam or clipping",
}


class _Sum(NamedTuple):
    """`base + factor * parts`, not yet built. No base means zeros, and no factor 1."""

    base: Instruction | None
    parts: list[RowUpdates]
    scatters: list[Instruction]  # where the parts come from
    factor: Instruction | None = None

    def with_base(self, change: Callable[[Instruction], Instruction]) -> "_Sum":
        return self if self.base is None else self._replace(base=change(self.base))


def run(module: Module, context: Context) -> Module:
    entry = module.entry
    if not any(_dense_gradient(x) for x in entry.instructions if x.opcode == "scatter"):
        return module
    rewriter = _Rewriter(entry, context)
    rewritten = rewriter.rewritten()
    if not rewriter.has_applied:
        return module
    return dataclasses.replace(module, entry=with_reads_first(rewritten))


def _dense_gradient(x: Instruction) -> RowUpdates | None:
    is_from_zeros = (
        x.opcode == "scatter" and x.dtype.bits >= 32 and uniform_value(x.operands[0]) == 0
    )
    return rows_added_by(x) if is_from_zeros else None


class _Rewriter:
    """Carries each gradient along as a `_Sum`, for as long as it has one user that is linear."""

    def __init__(self, entry: Computation, context: Context) -> None:
        self._entry, self._context = entry, context
        self._users: dict[Instruction, list[Instruction]] = collections.defaultdict(list)
        for x in entry.instructions:
            for operand in x.operands:
                self._users[operand].append(x)
        self._new: dict[Instruction, Instruction] = {}
        self._sums: dict[Instruction, _Sum] = {}
        self.has_applied = False

    def rewritten(self) -> Computation:
        new, entry = self._new, self._entry
        for old in entry.instructions:
            x = old
            if not new.keys().isdisjoint(old.operands):
                x = new[old] = old.replace(operands=[new.get(y, y) for y in old.operands])
            total = self._as_sum(old, x)
            if total is None:
                continue
            users = self._users[old]
            if len(users) == 1 and self._can_carry(total, old, users[0]):
                self._sums[old] = total
            elif total.base is None:
                self._record(total, Action.NOT_OPTIMISED, f"{RULE.name}: {self._why_not(old)}")
            if total.base is not None:
                # If a later sum takes these rows over, this one is never used.
                new[old] = inherit_annotations(old, _built(total.base, total))
                if old not in self._sums:
                    self._record(total, Action.OPTIMISED, RULE.name)
                    self.has_applied = True
        effects = tuple(new.get(x, x) for x in entry.effects)
        return dataclasses.replace(entry, root=new.get(entry.root, entry.root), effects=effects)

    def _as_sum(self, old: Instruction, x: Instruction) -> _Sum | None:
        if x.opcode == "scatter" and (updates := _dense_gradient(x)):
            if updates.ids.dims[0] < x.dims[0]:
                return _Sum(None, [updates], [old])
            if marks.mark_of(x, marks.OP):  # others are ordinary sums, such as a bag's
                reason = f"{RULE.name}: the table has no more rows than there are lookups"
                self._context.record(Action.NOT_OPTIMISED, old, reason)
            return None
        if self._sums.keys().isdisjoint(old.operands):
            return None
        terms = [self._sums.get(y) or _Sum(self._new.get(y, y), [], []) for y in old.operands]
        if x.opcode == "multiply":
            position = 0 if old.operands[0] in self._sums else 1
            return _scaled(terms[position], _scalar_of(x.operands[1 - position]))
        if x.opcode == "negate":
            return _negated(terms[0])
        if x.opcode in ("add", "subtract"):
            return _added(terms[0], terms[1] if x.opcode == "add" else _negated(terms[1]))
        # A cast or a sharding annotation: the rows keep their precision until they are added.
        (term,) = terms
        return term.with_base(lambda base: x.replace(operands=[base]))

    def _can_carry(self, total: _Sum, x: Instruction, user: Instruction) -> bool:
        if user.opcode in ("add", "subtract", "negate"):
            return not _decays(user)
        if user.opcode == "multiply":
            other = user.operands[1] if user.operands[0] is x else user.operands[0]
            return _scalar_of(other) is not None and _is_setting(other)
        if user.opcode == "custom-call":
            return bool(user.attributes.custom_call_target == "Sharding")
        return user.opcode == "convert" and total.base is None and user.dtype.is_float

    def _why_not(self, x: Instruction) -> str:
        if any(map(_decays, self._users[x])):
            return "momentum or weight decay changes every row"
        opcodes = [user.opcode for user in self._users[x]] or ["tuple"]
        known = [_WHY_NOT[opcode] for opcode in _WHY_NOT if opcode in opcodes]
        return known[0] if known else f"the gradient is read by {', '.join(sorted(set(opcodes)))}"

    def _record(self, total: _Sum, action: Action, detail: str) -> None:
        for scatter in total.scatters:
            self._context.record(action, scatter, detail)


def _scalar_of(x: Instruction) -> Instruction | None:
    x = skip_through(x, "broadcast", "reshape")
    return build.reshape(x, ()) if x.shape.size == 1 else None


def _decays(x: Instruction) -> bool:
    """Whether `x` adds a fraction of a stored array. The step then costs a whole table anyway."""
    products = (
        [y.operands for y in x.operands if y.opcode == "multiply"] if x.opcode == "add" else []
    )
    return any(a.opcode == "parameter" and uniform_value(b) != 1 for a, b in products)


def _is_setting(x: Instruction) -> bool:
    """A learning rate or the like. A computed factor may be NaN, which must reach every row."""
    x = skip_through(x, "broadcast", "convert", "negate", "reshape")
    if x.opcode in ("multiply", "divide"):
        return all(y.opcode in ("constant", "parameter") for y in x.operands)
    return x.opcode in ("constant", "parameter")


def _times(x: Instruction, factor: Instruction | None) -> Instruction:
    return x if factor is None else x * build.convert(factor, x.dtype)


def _scaled(total: _Sum, factor: Instruction | None) -> _Sum:
    if factor is None or uniform_value(factor) == 1:
        return total
    combined = _times(build.convert(factor, total.parts[0].values.dtype), total.factor)
    return total.with_base(lambda base: _times(base, factor))._replace(factor=combined)


def _negated(total: _Sum) -> _Sum:
    if not total.parts:
        return total.with_base(operator.neg)
    return _scaled(total, full((), -1, F32))


def _added(a: _Sum, b: _Sum) -> _Sum:
    base = b.base if a.base is None else a.base if b.base is None else a.base + b.base
    if not (a.parts and b.parts):
        return (a if a.parts else b)._replace(base=base)
    dtype = F64 if F64 in (a.parts[0].values.dtype, b.parts[0].values.dtype) else F32
    parts = [
        part._replace(values=_times(build.convert(part.values, dtype), total.factor))
        for total in (a, b)
        for part in total.parts
    ]
    return _Sum(base, parts, a.scatters + b.scatters)


def _built(base: Instruction, total: _Sum) -> Instruction:
    """Sums duplicates and then scales, as the dense form does, so that it rounds alike."""
    are_large = all(part.values.shape.size >= _COSTLY_TO_JOIN for part in total.parts)
    parts = without_duplicates(total.parts if are_large else [joined(total.parts)], base.dims[0])
    if base.dtype.bits < 32:
        ids, sums = joined(parts)
        new = build.convert(rows_at(base, ids), sums.dtype) + _times(sums, total.factor)
        return indexing.scatter(base, [0], [ids], build.convert(new, base.dtype), "assign")
    for ids, sums in parts:
        steps = build.convert(_times(sums, total.factor), base.dtype)
        base = indexing.scatter(base, [0], [ids], steps, "add")
    return base
