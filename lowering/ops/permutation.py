"""A random permutation, as the order of random keys."""

from lowering.hlo import build
from lowering.hlo.dtypes import DType
from lowering.hlo.graph import Instruction

# Two 31-bit words make a tie, which would favour the original order, too rare to matter.
KEY_WORDS = 2


def order_of(keys: Instruction, dtype: DType) -> Instruction:
    words = [build.pick(keys, 0, word) for word in range(KEY_WORDS)]
    return build.convert(build.sort(words, build.iota(words[0].dims))[-1], dtype)
