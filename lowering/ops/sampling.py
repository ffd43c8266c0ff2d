"""Draws without replacement, as the order of random keys."""

import math

from lowering.hlo import build
from lowering.hlo.dtypes import F32, DType
from lowering.hlo.graph import Instruction
from lowering.ops import sorting
from lowering.ops.conditions import holds

# Two 31-bit words make a tie, which would favour the original order, too rare to matter.
KEY_WORDS = 2
_LEAST_UNIFORM = 2.0**-25


def permutation(keys: Instruction, dtype: DType) -> Instruction:
    words = [build.pick(keys, 0, word) for word in range(KEY_WORDS)]
    return build.convert(sorting.order_of(words), dtype)


def weighted_keys(weights: Instruction, uniform: Instruction) -> Instruction:
    """Log-weights plus Gumbel noise, whose greatest are a draw in proportion to the weights."""
    values = build.convert(weights, F32)
    are_sound = holds(
        (values >= 0) & (values < math.inf),
        "multinomial: every weight must be finite, and 0 or more",
    ) & holds(
        build.reduce(values, "maximum", [values.rank - 1]) > 0,
        "multinomial: in each row, the greatest weight must be above 0",
    )
    waits = -build.maximum(uniform, _LEAST_UNIFORM).elementwise("log")
    keys = values.elementwise("log") - build.maximum(waits, _LEAST_UNIFORM).elementwise("log")
    return build.select((values > 0) & are_sound, keys, -math.inf)
