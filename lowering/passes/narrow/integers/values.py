"""What stands for a value after narrowing, and how it crosses into a nested computation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from lowering.hlo import build
from lowering.hlo.dtypes import NARROWED, U32, WIDE_INTEGERS
from lowering.hlo.graph import Computation, Instruction
from lowering.hlo.shapes import Shape, tuple_shape
from lowering.passes.analysis import opcodes
from lowering.passes.analysis.ranges import Bounds, RangeAnalysis
from lowering.passes.narrow.integers.words import Pair

# A 64-bit integer array is one Instruction (its low word) or a Pair. A tuple that holds any is a
# Python tuple of Values. Everything else is an Instruction.
Value: TypeAlias = Any

# Narrows a computation on arguments with the given bounds, to its result and its effects.
NarrowBody: TypeAlias = Callable[
    [Computation, Sequence[Value], Sequence[Bounds]], tuple[Value, tuple[Instruction, ...]]
]


@dataclass(frozen=True)
class Site:
    """An instruction to narrow, with all that an expansion may need."""

    instruction: Instruction
    operands: list[Value]
    operand_bounds: list[Bounds]
    bounds: Bounds
    analysis: RangeAnalysis
    narrow_body: NarrowBody

    def pairs(self) -> list[Pair]:
        return [as_pair(operand) for operand in self.operands]

    def with_data_as(self, change: Callable[[Value], Value]) -> list[Value]:
        """The operands, with data passed through `change` and indices clamped to 32 bits."""
        data = opcodes.data_operands(self.instruction)
        return [change(x) if i in data else saturated(x) for i, x in enumerate(self.operands)]


def as_pair(value: Value) -> Pair:
    return value if isinstance(value, Pair) else Pair.extending(value)


def low_word(value: Value) -> Value:
    return value.truncated() if isinstance(value, Pair) else value


def saturated(value: Value) -> Value:
    return value.saturated() if isinstance(value, Pair) else value


def narrowed(shape: Shape) -> Shape:
    """`shape` with each 64-bit integer type replaced by its 32-bit one."""
    if shape.is_tuple:
        return shape.map_leaves(narrowed)
    return shape.with_dtype(NARROWED[shape.dtype]) if shape.dtype in WIDE_INTEGERS else shape


@dataclass(frozen=True)
class Slot:
    """How a value is passed: flattened, an array that fits as one word and any other as two."""

    shape: Shape
    bounds: Bounds

    def _parts(self) -> list[Slot]:
        return list(map(Slot, self.shape.elements, self.bounds))

    @property
    def _is_split(self) -> bool:
        return self.shape.dtype in WIDE_INTEGERS and not self.bounds.fits(self.shape.dtype)

    @property
    def _is_opened(self) -> bool:
        return self.shape.is_tuple and self.shape.holds(WIDE_INTEGERS)

    def word_shapes(self) -> list[Shape]:
        if self._is_opened:
            return [shape for part in self._parts() for shape in part.word_shapes()]
        return [narrowed(self.shape), *([self.shape.with_dtype(U32)] if self._is_split else [])]

    def to_words(self, value: Value) -> list[Instruction]:
        if self._is_opened:
            parts = zip(self._parts(), value, strict=True)
            return [word for part, element in parts for word in part.to_words(element)]
        if self._is_split:
            pair = as_pair(value)
            return [pair.high, pair.low]
        return [saturated(value)]

    def from_words(self, words: Iterator[Instruction]) -> Value:
        if self._is_opened:
            return tuple(part.from_words(words) for part in self._parts())
        return Pair(next(words), next(words)) if self._is_split else next(words)

    # The words as one HLO value

    @property
    def _needs_tuple(self) -> bool:
        return self._is_opened or self._is_split

    def packed_shape(self) -> Shape:
        return tuple_shape(self.word_shapes()) if self._needs_tuple else narrowed(self.shape)

    def pack(self, value: Value) -> Instruction:
        words = self.to_words(value)
        return build.make_tuple(words) if self._needs_tuple else words[0]

    def unpack(self, packed: Instruction) -> Value:
        return self.from_words(iter(build.elements(packed))) if self._needs_tuple else packed
