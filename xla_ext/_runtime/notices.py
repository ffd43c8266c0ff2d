"""Warnings that are given once in a process."""

import sys
import traceback
import warnings
from collections.abc import Iterable

from lowering.passes.context import Cause, Loss
from xla_ext._runtime.failures import calls

FLOAT64 = (
    "xla-ext computes and stores float64 tensors as float32 on this device, so they keep about "
    "7 digits. Keep work that needs more on the CPU."
)
COMPLEX128 = (
    "xla-ext computes and stores complex128 tensors as complex64 on this device, so they keep "
    "about 7 digits. Keep work that needs more on the CPU."
)
INFINITE = (
    "a finite float64 value is too large for float32, which xla-ext stores it as, and became "
    "infinite. Scale it down, or keep that work on the CPU."
)
TINY = (
    "a float64 value is so small that it loses some or all of its digits in float32's range, which "
    "xla-ext keeps it in. Scale it up, or keep that work on the CPU."
)
NO_PAIR_FORM = (
    "xla-ext computes this op in float32, because it has no form for a pair of them, so its result "
    "keeps about 7 digits. Run it on the CPU if it needs more."
)
SAVED_AFTER_FAILURE = (
    "xla-ext is saving floats that come from a step in which a check failed. The error follows at "
    "the next sync, or at exit: "
)

_MESSAGES = {
    Cause.SINGLE: FLOAT64,
    Cause.COMPLEX: COMPLEX128,
    Cause.NO_PAIR_FORM: NO_PAIR_FORM,
    Cause.INFINITE: INFINITE,
    Cause.TINY: TINY,
}
_given: set[tuple[str, str]] = set()


def warn_of(losses: Iterable[Loss]) -> None:
    """Once for each op with no form for pairs, and once for any other cause."""
    for cause, op, origin in losses:
        kind = op if cause is Cause.NO_PAIR_FORM else ""
        named = f"{op} ({origin.op})" if origin.op else op
        place = (
            f"at {origin.line}" if origin.line else f"in the step that runs at {_current_line()}"
        )
        _warn(_MESSAGES[cause], kind, f"The op is {named}, {place}.")


def warn_of_upload(message: str) -> None:
    _warn(message, "", f"The op is a move to the device, at {_current_line()}.")


def _current_line() -> str:
    return calls.current_line(sys._getframe()) or "an unknown line"


def _warn(message: str, kind: str, place: str) -> None:
    if (message, kind) in _given:
        return
    _given.add((message, kind))
    warn_harmlessly(f"{message} {place}")


def warn_harmlessly(text: str) -> None:
    """A filter that turns warnings into errors must not fail a compile or a save, so it prints."""
    try:
        warnings.warn(text, UserWarning, stacklevel=1)
    except Warning as warning:
        traceback.print_exception(warning, limit=0)
