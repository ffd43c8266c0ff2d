"""XLA's element types."""

from __future__ import annotations

import enum


class DType(enum.IntEnum):
    """An element type, numbered as XLA's `PrimitiveType`."""

    PRED = 1
    S8 = 2
    S16 = 3
    S32 = 4
    S64 = 5
    U8 = 6
    U16 = 7
    U32 = 8
    U64 = 9
    F16 = 10
    F32 = 11
    F64 = 12
    TUPLE = 13
    OPAQUE = 14
    C64 = 15
    BF16 = 16
    TOKEN = 17
    C128 = 18
    F8E5M2 = 19
    F8E4M3FN = 20
    S4 = 21
    U4 = 22
    F8E4M3B11FNUZ = 23
    F8E5M2FNUZ = 24
    F8E4M3FNUZ = 25
    S2 = 26
    U2 = 27
    F8E4M3 = 28
    F8E3M4 = 29
    S1 = 30
    U1 = 31
    F4E2M1FN = 32
    F8E8M0FNU = 33

    def __init__(self, _number: int) -> None:
        name = self.name.removeprefix("B")
        family, width = name[0], name[1:].partition("E")[0]
        self.bits = int(width) if width.isdigit() else int(self.name == "PRED")
        self.is_signed = family == "S"
        self.is_integer = family in "SU"
        self.is_float = family == "F"
        self.is_complex = family == "C"

    def __str__(self) -> str:
        return self.name.lower()

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    @property
    def min(self) -> int:
        """The least value of an integer type."""
        return -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def max(self) -> int:
        """The greatest value of an integer type."""
        return (1 << self.bits - self.is_signed) - 1


PRED, S32, S64, U32, U64 = DType.PRED, DType.S32, DType.S64, DType.U32, DType.U64
BF16, F16, F32, F64, C64, C128 = DType.BF16, DType.F16, DType.F32, DType.F64, DType.C64, DType.C128
TUPLE = DType.TUPLE

NARROWED = {S64: S32, U64: U32, F64: F32, C128: C64}
WIDE = frozenset(NARROWED)
WIDE_INTEGERS = frozenset({S64, U64})
WIDE_FLOATS = frozenset({F64, C128})
