"""Literals as flat numpy arrays, in the order in which they are stored."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from lowering.hlo.dtypes import DType
from lowering.hlo.schema import LiteralProto
from lowering.hlo.shapes import Shape, decode_shape, encode_shape

Values: TypeAlias = npt.NDArray[Any]

# Complex values are stored as pairs of reals, and bf16 as the upper half of an f32.
_STORAGE = {
    DType.PRED: ("preds", "?"),
    DType.S8: ("s8s", "i1"),
    DType.S16: ("s16s", "<i2"),
    DType.S32: ("s32s", "i4"),
    DType.S64: ("s64s", "i8"),
    DType.U8: ("u8s", "u1"),
    DType.U16: ("u16s", "<u2"),
    DType.U32: ("u32s", "u4"),
    DType.U64: ("u64s", "u8"),
    DType.F16: ("f16s", "<f2"),
    DType.BF16: ("bf16s", "<u2"),
    DType.F32: ("f32s", "f4"),
    DType.F64: ("f64s", "f8"),
    DType.C64: ("c64s", "f4"),
    DType.C128: ("c128s", "f8"),
}

SUPPORTED = frozenset(_STORAGE)


def decode_literal(data: bytes) -> tuple[Shape, Values]:
    proto = LiteralProto.FromString(data)
    shape = decode_shape(proto.shape)
    field, storage = _STORAGE[shape.dtype]
    stored = getattr(proto, field)
    if isinstance(stored, bytes):
        values = np.frombuffer(stored, storage)
    else:
        values = np.fromiter(stored, storage, len(stored))
    if shape.dtype is DType.BF16:
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return shape, values


def encode_literal(shape: Shape, values: npt.ArrayLike) -> bytes:
    field, storage = _STORAGE[shape.dtype]
    if shape.dtype is DType.BF16:
        bits = np.asarray(values, np.float32).view(np.uint32)
        values = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    flat = np.asarray(values, storage).ravel()
    is_packed = shape.dtype.bits in (8, 16)
    proto = LiteralProto(
        shape=encode_shape(shape), **{field: flat.tobytes() if is_packed else flat.tolist()}
    )
    return bytes(proto.SerializeToString())
