"""Does to arrays what the interposer does, for a narrowed program that runs without it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.hlo.intervals import Range

_NARROW = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}


def ranges_of(arrays: Sequence[Any]) -> dict[int, Range]:
    integers = ((n, x) for n, x in enumerate(arrays) if x.dtype.name in ("int64", "uint64"))
    return {number: Range.spanning(x.ravel().tolist()) for number, x in integers}


def split(arrays: Sequence[Any], split_arguments: Sequence[int]) -> list[Any]:
    firsts = [x.astype(_NARROW.get(x.dtype.name, x.dtype)) for x in arrays]
    seconds = []
    for number in split_arguments:
        with np.errstate(all="ignore"):
            rest = arrays[number] - firsts[number]
        seconds.append(
            _trailing(rest)
            if rest.dtype.kind == "f"
            else np.asarray(rest >> 32).astype(firsts[number].dtype)
        )
    return firsts + seconds


def _trailing(rest: Any) -> Any:
    """Rounded to the neighbour whose last digit is odd."""
    rest = np.where(np.isfinite(rest), rest, 0)
    near = rest.astype("float32")
    other = np.nextafter(near, np.where(rest > near, np.inf, -np.inf).astype("float32"))
    return np.where((near == rest) | (near.view("int32") % 2 == 1), near, other)


def joined(first: Any, second: Any) -> Any:
    wide = first.dtype.name.replace("32", "64")
    if first.dtype.kind == "f":
        return np.where(second == 0, first, first.astype(wide) + second)
    with np.errstate(all="ignore"):
        return first.astype(wide) + (second.astype(wide) << 32)


def dense(row_count: int, rows: Any, ids: Any, other_row: Any) -> Any:
    whole = other_row.repeat(row_count, axis=0)
    whole[ids[ids >= 0]] = rows[ids >= 0]
    return whole
