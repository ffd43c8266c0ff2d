"""Reductions as trees of elementwise steps, which serve any body and lose no bit."""

from lowering.hlo import build
from lowering.hlo.dtypes import BF16, PRED, U32
from lowering.hlo.graph import Instruction, full, skip_through, uniform_value
from lowering.hlo.intervals import Range
from lowering.passes.analysis.extremes import TORCH_XLA_ARGMAX, spelled_body
from lowering.passes.analysis.opcodes import fold_opcode, term_count
from lowering.passes.expand import batch_norms
from lowering.passes.legalize.forms.lanes import (
    Lanes,
    applied,
    finished,
    lanes_and_starts,
    sliced,
    starts_with_identity,
)
from lowering.passes.legalize.forms.registry import F32_BITS, Facts, decomposes

ARITHMETIC = ("add", "multiply", "maximum", "minimum")


@decomposes("argmax", "reduce")
def _argmax(x: Instruction, facts: Facts) -> Instruction | None:
    return by_halving(x) if _is_argmax(x, facts) else None


@decomposes("variadic_reduce", "reduce")
def _variadic(x: Instruction, facts: Facts) -> Instruction | None:
    return by_halving(x) if x.shape.is_tuple and not _is_argmax(x, facts) else None


@decomposes("custom_reduce", "reduce")
def _custom(x: Instruction, facts: Facts) -> Instruction | None:
    known = (*ARITHMETIC, "and", "or") if x.dtype is PRED else ARITHMETIC
    if x.shape.is_tuple or fold_opcode(x) in known:
        return None
    if opcode := _all_or_any(x):
        truths = build.convert(x.operands[0], PRED)
        return build.convert(build.reduce(truths, opcode, x.attributes.dimensions), x.dtype)
    return by_halving(x)


def _all_or_any(x: Instruction) -> str | None:
    """The plain opcode, if this is torch_xla's `all` or `any`, whose body gives 1 or 0."""
    (body,) = x.called
    if body.root.opcode != "select":
        return None
    joined, one, zero = body.root.operands
    is_logical = (
        joined.opcode in ("and", "or")
        and {*map(_tested_for_zero, joined.operands)} == {*body.parameters}
        and [*map(uniform_value, (one, zero, x.operands[1]))] == [1, 0, joined.opcode == "and"]
    )
    return joined.opcode if is_logical else None


def _tested_for_zero(truth: Instruction) -> Instruction:
    is_test = truth.attributes.comparison_direction == "NE"
    return truth.operands[0] if is_test and uniform_value(truth.operands[1]) == 0 else truth


@decomposes("boolean_any", "reduce")
def _any_by_maximum(x: Instruction, facts: Facts) -> Instruction | None:
    if x.dtype is not PRED or fold_opcode(x) not in ("add", "or"):
        return None
    largest = build.reduce(build.convert(x.operands[0], BF16), "maximum", x.attributes.dimensions)
    return finished(x, [largest > 0])


@decomposes("batch_norm_training", "batch-norm-training")
def _batch_norm_by_means(x: Instruction, facts: Facts) -> Instruction:
    return batch_norms.training(x)


@decomposes("unsigned_reduce", "reduce")
def _unsigned(x: Instruction, facts: Facts) -> Instruction | None:
    return by_halving(x) if x.operands[0].dtype is U32 else None


@decomposes("integer_reduce", "reduce")
def _integer(x: Instruction, facts: Facts) -> Instruction | None:
    if not x.operands[0].dtype.is_integer or is_exact_in_floats(x, facts):
        return None
    return by_halving(x)


@decomposes("computed_start", "reduce")
def _start_joined_afterwards(x: Instruction, facts: Facts) -> Instruction | None:
    opcode = fold_opcode(x)
    if opcode in (None, "assign") or x.dtype.is_complex or starts_with_identity(x):
        return None
    if x.dtype is PRED and opcode in ARITHMETIC:
        opcode = "or" if opcode in ("add", "maximum") else "and"
    return finished(x, [build.reduce(x.operands[0], str(opcode), x.attributes.dimensions)])


def is_exact_in_floats(fold: Instruction, facts: Facts) -> bool:
    """Whether every partial result of a reduction or a window on integers is small enough."""
    elements = facts.bounds(fold.operands[0])
    if fold_opcode(fold) == "multiply":
        return facts.is_exact(elements, bits=0)
    count = term_count(fold) if fold_opcode(fold) == "add" else 1
    results = elements * Range(0, count)
    bits = facts.kept_bits.get(
        "float_reduce" if fold.opcode == "reduce" else "float_scan", F32_BITS
    )
    # A cast back from floats would not wrap around.
    return facts.is_exact(results, bits=bits) and results.within(Range.of(fold.operands[0].dtype))


def _is_argmax(x: Instruction, facts: Facts) -> bool:
    if len(x.operands) != 4 or x not in facts.first_unread:
        return False
    values, positions, least, first = x.operands
    return (
        spelled_body(x) == TORCH_XLA_ARGMAX
        and skip_through(positions, "broadcast", "reshape").opcode == "iota"
        and values.dtype is not PRED
        and uniform_value(least) == build.identity("maximum", values.dtype)
        and uniform_value(first) == 0
    )


def by_halving(x: Instruction) -> Instruction:
    lanes, starts = lanes_and_starts(x)
    dims = next(x.shape.leaves()).dims
    if not lanes[0].shape.size:
        return build.shaped_like(x, [full(dims, 0, y.dtype).like(y) for y in starts])
    return finished(x, [build.reshape(lane, dims) for lane in halved(x, lanes)])


def halved(x: Instruction, lanes: Lanes, most_elements: int = 0) -> Lanes:
    """The steps of the tree, until the lanes are as small as that or have one term."""
    for axis in x.attributes.dimensions:
        while (size := lanes[0].dims[axis]) > 1 and lanes[0].shape.size > most_elements:
            half = size // 2
            first, second = sliced(lanes, axis, 0, half), sliced(lanes, axis, half, 2 * half)
            joined = applied(x.called[0], first, second)
            if size % 2:
                pairs = zip(joined, sliced(lanes, axis, size - 1, size), strict=True)
                joined = [build.concatenate(pair, axis) for pair in pairs]
            lanes = joined
    return lanes
