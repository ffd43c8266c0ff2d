"""Sums and products of float32 that also give their rounding errors (Knuth's and Dekker's).

Each step must be rounded as it is written, so none is left for a compiler to reassociate or fuse.
That holds for the small terms too: a pair's two parts may come from two kernels, which must agree.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from lowering.hlo import build
from lowering.hlo.dtypes import F32, S32
from lowering.hlo.graph import Instruction, skip_through, uniform_value

# Not the largest float32, because a compiler knows that a minimum with that changes nothing.
_CEILING = 2.0**128 - 2.0**110


def opaque(x: Instruction) -> Instruction:
    """`x` if it is below the ceiling, but no compiler can know that and rearrange across it."""
    is_opaque = skip_through(x, "broadcast").opcode in ("constant", "gather", "minimum", "select")
    return x if is_opaque else build.minimum(x, _CEILING)


def is_zero(x: Instruction) -> bool:
    return uniform_value(x) == 0


def plain_sum(*terms: Instruction) -> Instruction:
    present = [opaque(x) for x in terms if not is_zero(x)] or terms[:1]
    return functools.reduce(lambda total, x: opaque(total + x), present)


def two_sum(a: Instruction, b: Instruction) -> tuple[Instruction, Instruction]:
    if is_zero(a) or is_zero(b):
        return (b, a) if is_zero(a) else (a, b)
    a, b = opaque(a), opaque(b)
    total = opaque(a + b)
    of_b = opaque(total - a)
    return total, plain_sum(a - opaque(total - of_b), b - of_b)


def fast_two_sum(larger: Instruction, smaller: Instruction) -> tuple[Instruction, Instruction]:
    if is_zero(smaller):
        return larger, smaller
    larger, smaller = opaque(larger), opaque(smaller)
    total = opaque(larger + smaller)
    return total, opaque(smaller - opaque(total - larger))


def two_product(a: Instruction, b: Instruction) -> tuple[Instruction, Instruction]:
    """Every product of halves is exact, so a fused multiply-add changes nothing."""
    (a1, a0), (b1, b0) = _halves(opaque(a)), _halves(opaque(b))
    product, error = fast_two_sum(a1 * b1, a1 * b0 + a0 * b1)
    return product, opaque(error + a0 * b0)


def _halves(x: Instruction) -> tuple[Instruction, Instruction]:
    """Rounds by the bits, where the usual multiplication by 4097 could overflow."""
    upper = build.bitcast(build.bitcast(x, S32) + 0x800 & -0x1000, F32)
    return upper, opaque(x - upper)


@dataclass(frozen=True)
class Terms:
    """A sum that is not yet taken, for work that needs about 70 bits.

    Each level's terms are about 2**-24 times the size of those in the level before.
    """

    large: tuple[Instruction, ...] = ()
    middle: tuple[Instruction, ...] = ()
    small: tuple[Instruction, ...] = ()

    @staticmethod
    def of(*parts: Instruction) -> Terms:
        return Terms(*((part,) for part in parts))

    @staticmethod
    def of_product(left: Sequence[Instruction], right: Sequence[Instruction]) -> Terms:
        """Each factor is a sum of up to three parts, one for each level."""
        levels: list[list[Instruction]] = [[], [], []]
        for i, a in enumerate(left):
            for j, b in enumerate(right[: 3 - i]):
                if not (is_zero(a) or is_zero(b)):
                    parts = two_product(a, b) if i + j < 2 else [a * b]
                    for level, part in enumerate(parts, i + j):
                        levels[level].append(part)
        return Terms(tuple(levels[0] or [left[0].like(0)]), *map(tuple, levels[1:]))

    def __add__(self, other: Terms) -> Terms:
        return Terms(self.large + other.large, self.middle + other.middle, self.small + other.small)

    def summed(self) -> tuple[Instruction, Instruction, Instruction]:
        """Three parts, each below the last digit of the one before unless much has cancelled."""
        large, errors = _running_sum(self.large)
        middle, errors = _running_sum([*errors, *self.middle, large.like(0)])
        large, middle = two_sum(large, middle)
        return large, *two_sum(middle, plain_sum(large.like(0), *errors, *self.small))


def _running_sum(terms: Sequence[Instruction]) -> tuple[Instruction, list[Instruction]]:
    total, errors = terms[0], []
    for term in terms[1:]:
        total, error = two_sum(total, term)
        errors.append(error)
    return total, errors
