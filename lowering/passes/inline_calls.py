"""Flattens calls and tuples, so that later passes see a step's whole data flow."""

from lowering.hlo.dtypes import WIDE_INTEGERS
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import forwarded_element, rewrite_module, standing_for, substitute
from lowering.passes.context import Context


def run(module: Module, context: Context) -> Module:
    return rewrite_module(module, _flatten)


def _flatten(x: Instruction) -> Instruction | None:
    if element := forwarded_element(x):
        return element
    if x.opcode not in ("call", "fusion") or x.called[0].effects:
        return None
    if x.opcode == "fusion" or x.attributes.is_composite:
        # A backend may run these with a kernel of its own, which would not compute in two words.
        body = x.called[0].instructions
        return _inline(x) if any(inner.shape.holds(WIDE_INTEGERS) for inner in body) else None
    return _inline(x)


def _inline(call: Instruction) -> Instruction:
    def at_call_site(x: Instruction) -> Instruction | None:
        if call.metadata and not x.metadata:
            x = x.annotated(call.metadata, x.sharding)
        # A copy, even with nothing to change: two calls must not share their random numbers.
        return _flatten(x) or (x.replace() if x.opcode == "rng" else x)

    return standing_for(call, substitute(call.called[0], call.operands, at_call_site).root)
