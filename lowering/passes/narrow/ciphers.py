"""Threefry-2x32 and Philox-4x32. Each encrypts blocks of u32 arrays with a key of two scalars."""

from collections.abc import Sequence

from lowering.hlo import build
from lowering.hlo.dtypes import U32, U64
from lowering.hlo.graph import Instruction

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_KEY_INJECTIONS = 5

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_PHILOX_ROUNDS = 10


def threefry(key: Sequence[Instruction], block: Sequence[Instruction]) -> list[Instruction]:
    keys = [*key, key[0] ^ key[1] ^ _KEY_PARITY]
    x0, x1 = block[0] + keys[0], block[1] + keys[1]
    for injection in range(1, _KEY_INJECTIONS + 1):
        for rotation in _ROTATIONS[(injection - 1) % 2]:
            x0 = x0 + x1
            x1 = (x1 << rotation | x1 >> 32 - rotation) ^ x0
        x0 = x0 + keys[injection % 3]
        x1 = x1 + (keys[(injection + 1) % 3] + injection)
    return [x0, x1]


def philox(key: Sequence[Instruction], block: Sequence[Instruction]) -> list[Instruction]:
    for _ in range(_PHILOX_ROUNDS):
        first, second = (build.convert(block[2 * n], U64) * _MULTIPLIERS[n] for n in (0, 1))
        block = [
            build.convert(second >> 32, U32) ^ block[1] ^ key[0],
            build.convert(second, U32),
            build.convert(first >> 32, U32) ^ block[3] ^ key[1],
            build.convert(first, U32),
        ]
        key = [word + step for word, step in zip(key, _KEY_STEPS, strict=True)]
    return [*block]
