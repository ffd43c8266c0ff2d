"""`view(dtype)`: the same bytes as another type. The lowest byte comes first, as on every host."""

import functools
import operator

from lowering.hlo import build, marks
from lowering.hlo.dtypes import F64, PRED, S64, U32, U64, DType
from lowering.hlo.graph import Instruction
from lowering.ops.arguments import require, torch_name


def view_as(x: Instruction, source: DType, target: DType, stored_as: DType) -> Instruction:
    """`source` and `target` are PyTorch's types, which a device may store as wider ones."""
    if source is target:
        return x
    old, new = _unsigned(source), _unsigned(target)
    require(
        old is new or (x.rank > 0 and not x.dims[-1] * old.bits % new.bits),
        f"view: the last dimension must hold a whole number of {torch_name(target)}, but the "
        f"tensor is {torch_name(source)} with shape {list(x.dims)}",
    )
    if source is F64:
        words = build.convert(
            marks.marked(build.bitcast(build.convert(x, F64), S64), marks.EVERY_BIT), U64
        )
    else:
        words = (
            build.convert(x, old)
            if source is PRED
            else build.bitcast(build.convert(x, source), old)
        )
    if old is not new:
        dims = (*x.dims[:-1], x.dims[-1] * old.bits // new.bits)
        words = build.reshape((_split if old.bits > new.bits else _joined)(words, new), dims)
    return build.convert(words.ne(0) if target is PRED else build.bitcast(words, target), stored_as)


def _unsigned(dtype: DType) -> DType:
    return DType[f"U{max(dtype.bits, 8)}"]


def _split(words: Instruction, part: DType) -> Instruction:
    wide = words if words.dtype is U64 else build.convert(words, U32)
    shifts = range(0, words.dtype.bits, part.bits)
    return build.stack([build.convert(wide >> shift & part.max, part) for shift in shifts])


def _joined(parts: Instruction, whole: DType) -> Instruction:
    count = whole.bits // parts.dtype.bits
    wide = build.convert(parts, U64 if whole is U64 else U32)
    groups = build.reshape(wide, [parts.shape.size // count, count])
    shifted = (build.pick(groups, 1, n) << n * parts.dtype.bits for n in range(count))
    return build.convert(functools.reduce(operator.or_, shifted), whole)
