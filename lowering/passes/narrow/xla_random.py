"""Writes `rng-bit-generator` out as XLA itself expands it, so that its bits stay the same.

Both ciphers are from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

import math

from lowering.hlo import build
from lowering.hlo.dtypes import U32, U64, DType
from lowering.hlo.graph import Instruction
from lowering.hlo.shapes import Shape
from lowering.passes.narrow.ciphers import philox, threefry

_THREEFRY = 1  # of XLA's RandomAlgorithm. Its default on a CPU is Philox.


def generate(x: Instruction) -> tuple[Instruction, Instruction]:
    """The next state, and the bits."""
    shape, state = x.shape.elements[1], x.operands[0]
    key, *counter = (build.pick(state, 0, n) for n in range(state.dims[0]))
    if x.attributes.rng_algorithm == _THREEFRY:
        bits, used = _by_threefry(key, counter[0], shape)
        following = [counter[0] + used, *counter[1:]]
    else:
        low, high = [*counter, key][:2]
        bits, used = _by_philox(key, low, high, shape)
        following = [low + used, high + build.convert(low + used < low, U64)][: len(counter)]
    unsigned = build.convert(bits, DType[f"U{shape.dtype.bits}"])
    return build.stack([key, *following]), build.bitcast(unsigned, shape.dtype)


def _words(x: Instruction) -> list[Instruction]:
    return [build.convert(x, U32), build.convert(x >> 32, U32)]


def _joined(low: Instruction, high: Instruction) -> Instruction:
    return build.convert(high, U64) << 32 | build.convert(low, U64)


def _by_philox(
    key: Instruction, low: Instruction, high: Instruction, shape: Shape
) -> tuple[Instruction, int]:
    is_wide = shape.dtype.bits == 64
    count = -(-shape.size // (2 if is_wide else 4))
    lows = build.iota([count], 0, U64) + low
    words = philox(_words(key), [*_words(lows), *_words(build.convert(lows < low, U64) + high)])
    columns = [_joined(*words[:2]), _joined(*words[2:])] if is_wide else words
    bits = build.slice_along(build.flatten(build.stack(columns)), 0, 0, shape.size)
    return build.reshape(bits, shape.dims), count


def _by_threefry(key: Instruction, counter: Instruction, shape: Shape) -> tuple[Instruction, int]:
    """For 32 bits or fewer, a block's two words are neighbours along one dimension."""
    dims, is_wide = shape.dims or (1,), shape.dtype.bits == 64
    axis = next((n for n, size in enumerate(dims) if not size % 2), dims.index(max(dims)))
    before, after = dims[:axis], dims[axis + 1 :]
    halves = (*before, -(-dims[axis] // 2), 1, *after)
    count = shape.size if is_wide else math.prod(halves)
    words = threefry(_words(key), _words(build.iota([count], 0, U64) + counter))
    if is_wide:
        return build.reshape(_joined(*words), shape.dims), count
    both = build.concatenate([build.reshape(word, halves) for word in words], axis + 1)
    whole = build.reshape(both, (*before, 2 * halves[axis], *after))
    return build.reshape(build.slice_along(whole, axis, 0, dims[axis]), shape.dims), count
