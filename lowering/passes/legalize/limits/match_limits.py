"""Finds, among instructions, the ops that a limit can name."""

from collections.abc import Iterable, Iterator

from lowering.hlo import build, marks
from lowering.hlo.dtypes import PRED, DType
from lowering.hlo.graph import Instruction
from lowering.hlo.indexing import scatters_rows
from lowering.profiles import Limit
from lowering.profiles.records import ANY_FLOAT

_ARITHMETIC = ("add", "multiply", "maximum", "minimum")


def broken_limits(x: Instruction, limits: Iterable[Limit]) -> Iterator[tuple[Limit, DType]]:
    """Each limit that `x` does not keep, with the dtype that it has instead."""
    for op in _ops_of(x):
        for limit in limits:
            if limit.op == op:
                found = [x.operands[position].dtype for position in operand_positions(x, limit)]
                if refused := [dtype for dtype in found if not _accepts(limit, dtype)]:
                    yield limit, refused[0]


def operand_positions(x: Instruction, limit: Limit) -> list[int]:
    if limit.operand == "ids":
        return [1]
    return [n for n in range(len(x.operands)) if n != 1 or x.opcode not in ("gather", "scatter")]


def _accepts(limit: Limit, dtype: DType) -> bool:
    # No cast stands in for booleans or complex numbers, so limits do not speak of them.
    if dtype is PRED or dtype.is_complex:
        return True
    return str(dtype) in limit.dtypes or (dtype.is_float and ANY_FLOAT in limit.dtypes)


def _ops_of(x: Instruction) -> Iterator[str]:
    match x.opcode:
        case "gather" | "scatter" if op := marks.mark_of(x, marks.OP):
            # Only the mark tells an embedding from an index_select, which must not be rounded.
            if x.dtype.is_float:
                yield op
        case "gather" if len(x.attributes.gather_dimension_numbers.start_index_map) > 1:
            yield "multi_index_gather"
        case "reduce-window" if _is_2d_pool(x) and build.combiner_opcode(x.called[0]) == "maximum":
            yield "max_pool2d"
        case "select-and-scatter" if _is_2d_pool(x):
            yield "max_pool2d_backward"
        case "dot" | "convolution":
            yield "dot"
        case "all-reduce" | "reduce-scatter" if build.combiner_opcode(x.called[0]) in _ARITHMETIC:
            yield "all_reduce"
        case "topk":
            yield "top_k"
        case "custom-call" if x.attributes.custom_call_target in ("TopK", "AwsNeuronTopK"):
            yield "top_k"
    if x.opcode == "scatter" and build.combiner_opcode(x.called[0]) in _ARITHMETIC:
        yield "accumulating_scatter"
        if x.rank == 2 and scatters_rows(x) and build.combiner_opcode(x.called[0]) == "add":
            yield "row_scatter_add"


def _is_2d_pool(x: Instruction) -> bool:
    window = x.attributes.window.dimensions
    is_running = any(d.padding_low > d.size // 2 and not d.padding_high for d in window)
    spans = sum(d.size > 1 for d in window)
    return x.dtype.is_float and x.rank == 4 and spans <= 2 and not is_running
