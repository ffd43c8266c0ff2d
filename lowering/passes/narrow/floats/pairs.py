"""Arithmetic on finite numbers that are each the sum of two float32."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from lowering.hlo import build
from lowering.hlo.graph import Instruction
from lowering.passes.narrow.floats.exact import (
    Terms,
    fast_two_sum,
    is_zero,
    plain_sum,
    two_product,
    two_sum,
)

# A trailing part this much smaller than the leading one is within the arithmetic's own error.
_NOISE = 2.0**-47


def float32_parts(value: Fraction | float, count: int) -> list[float]:
    """The float32 values, largest first, whose sum comes nearest to `value`."""
    rest, parts = Fraction(value), []
    for _ in range(count):
        parts.append(float(np.float32(rest)))
        rest -= Fraction(parts[-1])
    return parts


class FloatPair(NamedTuple):
    """`leading` is the number rounded to float32, and `trailing` is the rest."""

    leading: Instruction
    trailing: Instruction

    @staticmethod
    def of(single: Instruction) -> FloatPair:
        return FloatPair(single, single.like(0))

    @staticmethod
    def of_terms(terms: Terms) -> FloatPair:
        large, middle, small = terms.summed()
        return FloatPair(*fast_two_sum(large, plain_sum(middle, small)))

    def like(self, value: FloatPair | Instruction | Fraction | float) -> FloatPair:
        """`value` as a pair of this one's sizes."""
        if isinstance(value, FloatPair):
            return value.map(self.leading.like)
        if isinstance(value, Instruction):
            return FloatPair.of(value)
        return FloatPair(*map(self.leading.like, float32_parts(value, 2)))

    def map(self, change: Callable[[Instruction], Instruction]) -> FloatPair:
        return FloatPair(change(self.leading), change(self.trailing))

    def plus(self, other: FloatPair | Instruction | Fraction | float) -> FloatPair:
        other = self.like(other)
        total, error = two_sum(self.leading, other.leading)
        rest, rest_error = two_sum(self.trailing, other.trailing)
        if is_zero(rest):
            return FloatPair(total, error)
        total, error = fast_two_sum(total, plain_sum(error, rest))
        return FloatPair(
            *(
                (total, error)
                if is_zero(rest_error)
                else fast_two_sum(total, plain_sum(error, rest_error))
            )
        )

    def negated(self) -> FloatPair:
        return FloatPair(-self.leading, self.trailing if is_zero(self.trailing) else -self.trailing)

    def minus(self, other: FloatPair | Instruction | float) -> FloatPair:
        return self.plus(self.like(other).negated())

    def times(self, other: FloatPair | Instruction | Fraction | float) -> FloatPair:
        other = self.like(other)
        product, error = two_product(self.leading, other.leading)
        crossed = [
            a.leading * b.trailing
            for a, b in ((self, other), (other, self))
            if not is_zero(b.trailing)
        ]
        return FloatPair(*fast_two_sum(product, plain_sum(*crossed, error)))

    def over(self, other: FloatPair) -> FloatPair:
        """Long division. The third digit makes up for a float32 divide that is a little off."""
        first = self.leading / other.leading
        rest = self.minus(other.times(first))
        second = rest.leading / other.leading
        third = rest.minus(other.times(second)).leading / other.leading
        quotient, error = fast_two_sum(first, second)
        return FloatPair(*fast_two_sum(quotient, plain_sum(error, third))).without_noise()

    def square_root(self) -> FloatPair:
        """Newton's method, twice because a backend's own root may be a little off."""
        root = FloatPair.of(self.leading.elementwise("sqrt"))
        twice = build.maximum(root.leading * 2, 2.0**-126)
        for _ in range(2):
            root = root.plus(self.minus(root.times(root)).leading / twice)
        return root.without_noise()

    def without_noise(self) -> FloatPair:
        """So that 21 / 7 and 10 ** 3 are whole numbers."""
        leading, trailing = self.map(lambda part: part.elementwise("abs"))
        return FloatPair(self.leading, build.select(trailing < leading * _NOISE, 0, self.trailing))

    def size(self) -> FloatPair:
        flipped = build.select(self.leading < 0, -self.trailing, self.trailing)
        trailing = self.trailing if is_zero(self.trailing) else flipped
        return FloatPair(self.leading.elementwise("abs"), trailing)

    def with_sign_of(self, x: Instruction) -> FloatPair:
        return choose(x < 0, self.negated(), self)

    def floor(self) -> FloatPair:
        whole = self.leading.elementwise("floor")
        if is_zero(self.trailing):
            return FloatPair.of(whole)
        # LLVM would make `floor(x) == x` a call to trunc, which IREE cannot always link.
        rest = build.select(whole < self.leading, 0, self.trailing.elementwise("floor"))
        return FloatPair(*fast_two_sum(whole, rest))

    def is_odd(self) -> Instruction:
        """Of a whole number."""
        leading, trailing = self.map(lambda x: (x * 0.5).elementwise("floor") < x * 0.5)
        return leading ^ trailing

    def compare(self, direction: str, other: FloatPair | float) -> Instruction:
        other = self.like(other)
        by_leading = self.leading.compare(direction, other.leading)
        by_trailing = self.trailing.compare(direction, other.trailing)
        return build.select(self.leading.eq(other.leading), by_trailing, by_leading)


def choose(condition: Instruction, if_true: FloatPair, if_false: FloatPair) -> FloatPair:
    return FloatPair(
        *(build.select(condition, *parts) for parts in zip(if_true, if_false, strict=True))
    )
