"""Floats kept off the kernels that round them. With `exact_kernels` off, only integers are."""

import functools
import math
from collections.abc import Callable

from lowering.hlo import build, marks
from lowering.hlo.dtypes import BF16, F32, PRED
from lowering.hlo.graph import Instruction, skip_through, uniform_value
from lowering.hlo.rewrite import substitute
from lowering.passes.analysis.opcodes import fold_opcode, is_running, term_count
from lowering.passes.analysis.top_k import top_k_by_sorting
from lowering.passes.expand import batch_norms, convolutions
from lowering.passes.legalize.forms import sorts, windows
from lowering.passes.legalize.forms.reductions import by_halving
from lowering.passes.legalize.forms.registry import Decomposition, Facts, decomposes
from lowering.passes.legalize.limits import exact_kernels

_MOVES = ("broadcast", "gather", "pad", "reshape", "slice", "transpose")


def _before_its_cast(x: Instruction) -> Instruction:
    moved = skip_through(x, *_MOVES)
    return moved.operands[0] if moved.opcode == "convert" else moved


def _is_wanted(facts: Facts) -> bool:
    return facts.is_lacking or exact_kernels.RULE.name in facts.rules


def _on_float32(form: str, *opcodes: str) -> Callable[[Decomposition], Decomposition]:
    def register(decomposition: Decomposition) -> Decomposition:
        @functools.wraps(decomposition)
        def guarded(x: Instruction, facts: Facts) -> Instruction | None:
            if not x.operands or x.operands[0].dtype is not F32:
                return None
            floats = (y for y in x.operands if y.dtype is F32 and y.dims)
            has_integers = not all(_before_its_cast(y).dtype.is_float for y in floats)
            return decomposition(x, facts) if has_integers or _is_wanted(facts) else None

        return decomposes(form, *opcodes)(guarded)

    return register


def _is_only_widened(x: Instruction, facts: Facts, form: str) -> bool:
    """Whether a kernel that only chooses among the values of `x` loses nothing."""
    return facts.kept_bits.get(form, 0) >= 8 and _before_its_cast(x).dtype is BF16


@_on_float32("float_reduce", "reduce")
def _sum_or_extreme(x: Instruction, facts: Facts) -> Instruction | None:
    opcode = None if x.shape.is_tuple else fold_opcode(x)
    if opcode in ("maximum", "minimum") and _is_only_widened(x.operands[0], facts, "float_reduce"):
        return None
    if opcode == "add" and is_count(x) and not facts.is_lacking:
        return _count(x, 2 ** facts.kept_bits.get("float_reduce", 0))
    return by_halving(x) if opcode in ("add", "maximum", "minimum") else None


def is_count(x: Instruction) -> bool:
    """Whether a sum is of a mask, as of the labels that a loss does not ignore."""
    ones = skip_through(x.operands[0], "reshape")
    is_mask = ones.opcode == "convert" and ones.operands[0].dtype is PRED
    return is_mask and uniform_value(x.operands[1]) == 0


def _count(x: Instruction, most: int) -> Instruction | None:
    """The kernel counts exactly to `most`, so it does the first steps of the tree, or all."""
    if term_count(x) <= most:
        return None
    (ones, start), axis = x.operands, x.attributes.dimensions[-1]
    block = math.gcd(ones.dims[axis], most)
    if block == 1:
        return by_halving(x)
    dims = [*ones.dims[:axis], ones.dims[axis] // block, block, *ones.dims[axis + 1 :]]
    counts = build.reduce(build.reshape(ones, dims), "add", [axis + 1])
    return by_halving(x.replace(operands=[counts, start]))


@_on_float32("float_reduce", "batch-norm-grad", "batch-norm-training")
def _batch_norm(x: Instruction, facts: Facts) -> Instruction:
    return (batch_norms.gradients if x.opcode == "batch-norm-grad" else batch_norms.training)(x)


@_on_float32("float_product", "reduce")
def _product(x: Instruction, facts: Facts) -> Instruction | None:
    return by_halving(x) if not x.shape.is_tuple and fold_opcode(x) == "multiply" else None


@_on_float32("float_scan", "reduce-window")
def _running_sum(x: Instruction, facts: Facts) -> Instruction | None:
    return windows.by_doubling(x) if _is_sum(x) and is_running(x) else None


@_on_float32("average_pool", "reduce-window")
def _sliding_sum(x: Instruction, facts: Facts) -> Instruction | None:
    return windows.by_doubling(x) if _is_sum(x) and not is_running(x) else None


def _is_sum(x: Instruction) -> bool:
    return not x.shape.is_tuple and fold_opcode(x) == "add"


@_on_float32("float_sort", "sort")
def _sort(x: Instruction, facts: Facts) -> Instruction | None:
    is_exact = _is_only_widened(x.operands[0], facts, "float_sort")
    return None if is_exact else sorts.by_ranking(x, facts)


@_on_float32("float_top_k", "topk", "custom-call", "call")
def _top_k(x: Instruction, facts: Facts) -> Instruction | None:
    if _is_only_widened(x.operands[0], facts, "float_top_k"):
        return None
    if (marks.mark_of(x, "composite.name") or "").startswith("tenstorrent.topk"):
        return substitute(x.called[0], x.operands).root
    is_top_k = x.opcode == "topk" or x.attributes.custom_call_target in sorts.TOP_K_CALLS
    return top_k_by_sorting(x) if is_top_k else None


@_on_float32("convolution_3d", "convolution")
def _of_volumes(x: Instruction, facts: Facts) -> Instruction | None:
    return convolutions.as_product(x, build.row_products) if x.rank == 5 else None


@decomposes("pool_ties", "select-and-scatter")
def _with_ties_to_the_first(x: Instruction, facts: Facts) -> Instruction | None:
    is_pool = x.operands[0].dtype.is_float and exact_kernels.is_max_pool_backward(x)
    return exact_kernels.pool_backward(x) if is_pool and _is_wanted(facts) else None
