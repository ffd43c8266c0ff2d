"""`view(dtype)`: the same bytes as another type. The lowest byte comes first, as on every host."""

import functools
import operator

from lowering.hlo import build, marks
from lowering.hlo.dtypes import F64, PRED, S32, S64, U32, U64, DType
from lowering.hlo.graph import Instruction
from lowering.ops.arguments import require, torch_name


def view_as(x: Instruction, source: DType, target: DType, stored_as: DType) -> Instruction:
    """`source` and `target` are PyTorch's types, which a device may store as wider ones."""
    if source is target:
        return x
    old, new = max(source.bits, 8), max(target.bits, 8)
    require(
        old == new or (x.rank > 0 and not x.dims[-1] * old % new),
        f"view: the last dimension must hold a whole number of {torch_name(target)}, but the "
        f"tensor is {torch_name(source)} with shape {list(x.dims)}",
    )
    words = _words_of(build.convert(x, source))
    if old != new:
        regrouped = (_split if old > new else _joined)(words, old, new)
        words = build.reshape(regrouped, (*x.dims[:-1], x.dims[-1] * old // new))
    return build.convert(_made_of(words, target), stored_as)


def _word_type(bits: int) -> DType:
    """Backends store shorter integers in types of their own choice."""
    return U64 if bits == 64 else U32


def _words_of(x: Instruction) -> Instruction:
    bits = x.dtype.bits
    if x.dtype is F64:
        return build.convert(marks.marked(build.bitcast(x, S64), marks.EVERY_BIT), U64)
    if bits >= 32 or x.dtype.is_float:
        return build.convert(build.bitcast(x, DType[f"U{bits}"]), _word_type(bits))
    return build.bitcast(build.convert(x, S32), U32) & (1 << bits) - 1


def _made_of(words: Instruction, dtype: DType) -> Instruction:
    if dtype is PRED:
        return words.ne(0)
    if dtype.bits >= 32 or dtype.is_float:
        return build.bitcast(build.convert(words, DType[f"U{dtype.bits}"]), dtype)
    return build.convert((build.bitcast(words, S32) ^ -dtype.min) + dtype.min, dtype)


def _split(words: Instruction, old: int, new: int) -> Instruction:
    return build.stack([build.convert(words >> n & 2**new - 1, U32) for n in range(0, old, new)])


def _joined(parts: Instruction, old: int, new: int) -> Instruction:
    count = new // old
    groups = build.reshape(
        build.convert(parts, _word_type(new)), [parts.shape.size // count, count]
    )
    return functools.reduce(
        operator.or_, (build.pick(groups, 1, n) << n * old for n in range(count))
    )
