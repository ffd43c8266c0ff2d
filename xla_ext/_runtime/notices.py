"""Warnings that are given once in a process."""

import functools
import warnings

FLOAT64 = (
    "xla-ext computes and stores float64 tensors as float32 on this device, so they keep about "
    "7 digits. Keep work that needs more on the CPU."
)
INFINITE = (
    "a finite float64 value is too large for float32, which xla-ext stores it as, and became "
    "infinite. Scale it down, or keep that work on the CPU."
)
SPARSE = (
    "XLA has no sparse tensors, so sparse=True gives a dense gradient; use an optimizer for dense "
    "gradients."
)


@functools.cache
def warn_once(message: str) -> None:
    warnings.warn(message, UserWarning, stacklevel=2)
