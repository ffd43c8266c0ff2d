"""Replaces `rng-bit-generator`, whose state is 64 bits wide, with Threefry-2x32.

The cipher is from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011). Element
`i` encrypts the counter plus `i`, as in JAX's partitionable mode, so it shards with no traffic.
"""

import functools
import math

from lowering.errors import LoweringError
from lowering.hlo import build
from lowering.hlo.dtypes import F64, U32, U64, DType
from lowering.hlo.graph import Computation, Instruction, full
from lowering.hlo.module import Module
from lowering.hlo.rewrite import forwarded_element, inherit_annotations, rewrite_module
from lowering.hlo.shapes import Shape
from lowering.passes.context import Context
from lowering.passes.narrow import float_pairs

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_KEY_INJECTIONS = 5


def run(module: Module, context: Context) -> Module:
    draws: set[Instruction] = set()

    def replacement(x: Instruction) -> Instruction | None:
        if x.opcode == "rng-bit-generator":
            state, bits = _generate(x.operands[0], x.shape.elements[1])
            draws.add(bits)
            return inherit_annotations(x, build.make_tuple([state, bits]))
        if x.opcode == "convert" and x.dtype is F64:
            return _keep_below_one(x, draws, 48 if context.is_on(float_pairs.RULE) else 24)
        return forwarded_element(x)

    return rewrite_module(module, replacement)


def _generate(state: Instruction, shape: Shape) -> tuple[Instruction, Instruction]:
    """The state is a key, a counter, and for some algorithms a third element that we leave."""
    key, counter, *rest = (build.pick(state, 0, i) for i in range(state.dims[0]))
    words = [build.convert(word, U32) for x in (key, counter) for word in (x >> 32, x)]
    first, second = build.elements(build.call(_cipher(shape.dims), *words))
    if shape.dtype.bits == 64:
        bits = build.convert(first, U64) << 32 | build.convert(second, U64)
    else:
        bits = build.convert(first ^ second, DType[f"U{shape.dtype.bits}"])
    advanced = build.stack([key, counter + shape.size, *rest])
    return advanced, build.bitcast(bits, shape.dtype)


def _keep_below_one(
    convert: Instruction, draws: set[Instruction], digits: int
) -> Instruction | None:
    """A uniform float64 is `bits >> 12`, scaled. Rounding that to fewer digits could give 1.0."""
    mantissa = convert.operands[0]
    if mantissa.opcode != "shift-right-logical" or mantissa.operands[0] not in draws:
        return None
    bits, amount = mantissa.operands
    leading = bits & (2**64 - 2 ** (64 - digits))
    return convert.replace(operands=[mantissa.replace(operands=[leading, amount])])


@functools.lru_cache(256)
def _cipher(dims: tuple[int, ...]) -> Computation:
    def encrypt(
        key0: Instruction, key1: Instruction, high: Instruction, low: Instruction
    ) -> list[Instruction]:
        keys = [key0, key1, key0 ^ key1 ^ _KEY_PARITY]
        position = _positions(dims)
        x1 = position + low
        x0 = build.convert(x1 < position, U32) + (high + keys[0])
        x1 = x1 + keys[1]
        for injection in range(1, _KEY_INJECTIONS + 1):
            for rotation in _ROTATIONS[(injection - 1) % 2]:
                x0 = x0 + x1
                x1 = (x1 << rotation | x1 >> 32 - rotation) ^ x0
            x0 = x0 + keys[injection % 3]
            x1 = x1 + (keys[(injection + 1) % 3] + injection)
        return [x0, x1]

    if math.prod(dims) > 2**32:
        raise LoweringError(
            f"a random tensor of shape {list(dims)} has more than 2**32 elements; draw it in parts"
        )
    return build.computation("threefry", [Shape(U32)] * 4, encrypt)


def _positions(dims: tuple[int, ...]) -> Instruction:
    """Each element's row-major position, with no reshape to hinder sharding."""
    position = full(dims, 0, U32)
    for axis, size in enumerate(dims):
        position = position * (size % 2**32) + build.iota(dims, axis, U32)
    return position
