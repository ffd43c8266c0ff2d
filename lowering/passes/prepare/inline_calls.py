"""Flattens calls and tuples, so that later passes see a step's whole data flow."""

import functools

from lowering.hlo.dtypes import F64, WIDE
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import (
    forwarded_element,
    inherit_annotations,
    replaced,
    rewrite_module,
    substitute,
    unshared_random,
)
from lowering.passes.analysis.custom_calls import composite_indices
from lowering.passes.context import Context


def run(module: Module, context: Context) -> Module:
    return rewrite_module(module, functools.partial(_flatten, context))


def _flatten(context: Context, x: Instruction) -> Instruction | None:
    if x.opcode not in ("call", "fusion") or x.called[0].effects:
        return forwarded_element(x)
    return None if _is_kernel(x) else _inline(x, context)


def _is_kernel(x: Instruction) -> bool:
    """Whether a backend may run `x` with a kernel of its own, which is exact in 32 bits."""
    if x.opcode == "fusion":
        return not any(inner.shape.holds(WIDE) for inner in x.called[0].instructions)
    indices = composite_indices(x)
    if indices is None:
        is_narrow = not any(value.shape.holds(WIDE) for value in (x, *x.operands))
        return bool(x.attributes.is_composite) and is_narrow
    # Those that only compare, such as top-k, do it in floats.
    return x.operands[0].dtype is not F64 and (bool(indices) or not x.operands[0].dtype.is_integer)


def _inline(call: Instruction, context: Context) -> Instruction:
    def at_call_site(x: Instruction) -> Instruction | None:
        # JAX lowers a library function once, for all of its calls.
        if call.metadata and not (x.metadata and context.origin(x).line):
            x = x.annotated(call.metadata, x.sharding)
        return replaced(x, functools.partial(_flatten, context), unshared_random)

    return inherit_annotations(call, substitute(call.called[0], call.operands, at_call_site).root)
