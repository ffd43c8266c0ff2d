"""Applies a rewriter to every instruction of a computation or a module."""

import dataclasses
from collections.abc import Callable, Container, Mapping, Sequence
from typing import TypeAlias

from lowering.hlo import build
from lowering.hlo.graph import Computation, Instruction, post_order
from lowering.hlo.module import Module

# Gets an instruction whose operands and callees are already rewritten; None keeps it.
Rewriter: TypeAlias = Callable[[Instruction], Instruction | None]


def rewrite_module(module: Module, rewriter: Rewriter) -> Module:
    done: dict[Computation, Computation] = {}
    for computation in module.entry.with_callees():
        done[computation] = rewrite(computation, rewriter, done)
    return dataclasses.replace(module, entry=done[module.entry])


def rewrite(
    computation: Computation,
    rewriter: Rewriter,
    callees: Mapping[Computation, Computation] | None = None,
    only: Container[Instruction] | None = None,
) -> Computation:
    """Returns the same object if nothing changed, so what is cached on it stays useful."""
    new: dict[Instruction, Instruction] = {}
    untouched = new.keys().isdisjoint
    for old in computation.instructions:
        current = old
        if not untouched(old.operands):
            current = old.replace(operands=[new.get(x, x) for x in old.operands])
        if old.called and callees and any(callees[c] is not c for c in old.called):
            current = current.replace(called=[callees[c] for c in old.called])
        if (only is None or old in only) and (replacement := rewriter(current)) is not None:
            current = replacement
        if current is not old:
            new[old] = current
    if not new:
        return computation
    return Computation(
        computation.name,
        tuple(new.get(x, x) for x in computation.parameters),
        new.get(computation.root, computation.root),
        tuple(new.get(x, x) for x in computation.effects),
    )


def substitute(
    computation: Computation, arguments: Sequence[Instruction], rewriter: Rewriter = lambda _: None
) -> Computation:
    """The body of `computation` on `arguments`, which stand as its parameters."""
    bound = dict(zip(computation.parameters, arguments, strict=True))
    return rewrite(computation, lambda x: bound[x] if x in bound else rewriter(x))


def replaced(x: Instruction, *rewriters: Rewriter) -> Instruction:
    """What the first of `rewriters` that applies gives, or else `x`."""
    for rewriter in rewriters:
        if (replacement := rewriter(x)) is not None:
            return replacement
    return x


def unshared_random(x: Instruction) -> Instruction | None:
    """A rewriter for a body that is inlined: two copies must not share their random numbers."""
    return x.replace() if x.opcode == "rng" else None


def recomputed(x: Instruction, given: Mapping[Instruction, Instruction]) -> Instruction:
    """`x` again, from other values for some of what it depends on."""
    new = dict(given)
    for old in post_order([x], lambda y: () if y in given else y.operands):
        if old not in given:
            new[old] = old.replace(operands=[new[y] for y in old.operands]) if old.operands else old
    return new[x]


def forwarded_element(x: Instruction) -> Instruction | None:
    """A rewriter: an element of a tuple that was just built is what was put there."""
    if x.opcode != "get-tuple-element" or x.operands[0].opcode != "tuple":
        return None
    return inherit_annotations(x, build.element(x.operands[0], x.attributes.tuple_index))


def inherit_annotations(original: Instruction, replacement: Instruction) -> Instruction:
    """`replacement` with the sharding of `original`, and its source line if it has none."""
    if original.sharding is not None:
        replacement = sharded(replacement, original.sharding)
    if original.metadata and not replacement.metadata and _may_duplicate(replacement):
        return replacement.annotated(original.metadata, replacement.sharding)
    return replacement


def sharded(x: Instruction, sharding: bytes) -> Instruction:
    if x.sharding == sharding:
        return x
    if x.sharding is not None or x.called or not _may_duplicate(x):
        x = build.make("custom-call", x.shape, x, custom_call_target="Sharding")
    return x.annotated(x.metadata, sharding)


def _may_duplicate(x: Instruction) -> bool:
    fields = x.attributes
    is_shared = (
        fields.channel_id or fields.replica_groups or fields.HasField("collective_device_list")
    )
    return x.opcode not in ("parameter", "rng", "custom-call", "while") and not is_shared
