"""Work on *lanes*: the arrays of one shape that a reduction, window or scatter combines in step."""

from collections.abc import Sequence
from typing import TypeAlias

from lowering.errors import LoweringError
from lowering.hlo import build
from lowering.hlo.dtypes import PRED
from lowering.hlo.graph import Computation, Instruction, splat, uniform_value
from lowering.hlo.rewrite import substitute
from lowering.hlo.shapes import Shape

Lanes: TypeAlias = list[Instruction]


def applied(body: Computation, *sides: Sequence[Instruction]) -> Lanes:
    """A computation on scalars, applied to each element of the arrays in `sides`."""
    arguments = [array for side in sides for array in side]
    dims = arguments[0].dims

    def on_arrays(x: Instruction) -> Instruction:
        if x.opcode == "tuple":
            return build.make_tuple(x.operands)
        if x.dims or x.called or x.shape.is_tuple:
            raise LoweringError(
                f"this backend cannot run a reduction, sort or scatter whose body has {x!r}; "
                "write the body with elementwise ops"
            )
        if x.opcode in ("broadcast", "reshape"):
            return x.operands[0]
        return splat(x, dims) if x.opcode == "constant" else x.replace(shape=Shape(x.dtype, dims))

    return build.elements(substitute(body, arguments, on_arrays).root)


def sliced(lanes: Lanes, axis: int, start: int, limit: int) -> Lanes:
    return [build.slice_along(lane, axis, start, limit) for lane in lanes]


def lanes_and_starts(fold: Instruction) -> tuple[Lanes, Lanes]:
    """The operands of a reduce or a reduce-window."""
    count = len(fold.operands) // 2
    return list(fold.operands[:count]), list(fold.operands[count:])


def starts_with_identity(fold: Instruction) -> bool:
    opcode = build.combiner_opcode(fold.called[0])
    if opcode is None or opcode == "assign" or fold.dtype.is_complex:
        return False
    if fold.dtype is PRED:
        return uniform_value(fold.operands[1]) == (opcode in ("and", "minimum", "multiply"))
    return uniform_value(fold.operands[1]) == build.identity(opcode, fold.dtype)


def finished(fold: Instruction, lanes: Lanes) -> Instruction:
    """The result of `fold`, from its elements combined without its start."""
    if not starts_with_identity(fold):
        starts = [lanes[0].like(start) for start in lanes_and_starts(fold)[1]]
        lanes = applied(fold.called[0], starts, lanes)
    return build.shaped_like(fold, lanes)
