"""A top-k as the start of a stable sort."""

from lowering.hlo import build
from lowering.hlo.graph import Instruction
from lowering.hlo.shapes import Shape, tuple_shape


def top_k_by_sorting(x: Instruction) -> Instruction:
    (values,), (kept, places) = x.operands, x.shape.elements
    is_largest = x.opcode != "topk" or x.attributes.largest
    axis = values.rank - 1

    def precedes(a: Instruction, b: Instruction, *_: Instruction) -> Instruction:
        test = a > b if is_largest else a < b
        return test.replace(comparison_type="TOTALORDER") if a.dtype.is_float else test

    lanes = values, build.iota(values.dims, axis)
    order = build.computation("precedes", [Shape(y.dtype) for y in lanes for _ in "ab"], precedes)
    shape = tuple_shape(y.shape for y in lanes)
    ordered = build.make("sort", shape, *lanes, called=[order], dimensions=[axis], is_stable=True)
    keys, found = build.elements(ordered)
    results = keys, build.convert(found, places.dtype)
    return build.make_tuple(build.slice_along(y, axis, 0, kept.dims[-1]) for y in results)
