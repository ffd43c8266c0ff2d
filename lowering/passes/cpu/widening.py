"""XLA's CPU backend has no kernels for most small floats. It casts whole operands, and back."""

from lowering.hlo.dtypes import F16, DType


def is_widened(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits in (8, 16) and dtype is not F16
