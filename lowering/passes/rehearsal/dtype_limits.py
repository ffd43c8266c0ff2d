"""The dtypes that an instruction gives to each op and operand that a limit can name."""

from collections.abc import Iterator

from lowering.hlo.dtypes import DType
from lowering.hlo.graph import Instruction
from lowering.passes.rehearsal.reading import (
    ARITHMETIC,
    adds_matrix_rows,
    is_embedding,
    operation,
    running_axis,
)
from lowering.profiles import Limit


def refused_dtype(x: Instruction, limit: Limit) -> DType | None:
    for operand in _governed(x, limit):
        dtype = operand.dtype
        names = {str(dtype), "float"} if dtype.is_float else {str(dtype)}
        if (dtype.is_float or dtype.is_integer) and names.isdisjoint(limit.dtypes):
            return dtype
    return None


def _governed(x: Instruction, limit: Limit) -> Iterator[Instruction]:
    if _is_op(x, limit.op):
        has_ids = x.opcode in ("gather", "scatter")
        for position, operand in enumerate(x.operands):
            if (has_ids and position == 1) == (limit.operand == "ids"):
                yield operand


def _is_op(x: Instruction, op: str) -> bool:
    fields = x.attributes
    match op, x.opcode:
        case ("embedding", "gather") | ("embedding_backward", "scatter"):
            return is_embedding(x)
        case "max_pool2d", "reduce-window":
            return _slides_over_images(x) and operation(x.called[0]) == "maximum"
        case "max_pool2d_backward", "select-and-scatter":
            return _slides_over_images(x)
        case ("dot", "dot" | "convolution") | ("top_k", "topk"):
            return True
        case ("accumulating_scatter", "scatter") | ("all_reduce", "all-reduce" | "reduce-scatter"):
            return operation(x.called[0]) in ARITHMETIC
        case "top_k", "custom-call":
            return bool(fields.custom_call_target.endswith("TopK"))
        case "multi_index_gather", "gather":
            return len(fields.gather_dimension_numbers.start_index_map) > 1
        case "row_scatter_add", "scatter":
            return adds_matrix_rows(x)
    return False


def _slides_over_images(x: Instruction) -> bool:
    points = [d.size for d in x.attributes.window.dimensions].count(1)
    return x.dtype.is_float and len(x.dims) == 4 and points >= 2 and running_axis(x) is None
