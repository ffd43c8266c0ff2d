"""Which values a variant of a program is compiled for.

A *variant* is the program compiled for one range of each int64 argument, and for those that come
in row form. The first is chosen before the arguments are known, from the buffers that are alive.
The interposer asks for another when a launch has arguments that no variant accepts.
"""

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from lowering.hlo.dtypes import NARROWED, WIDE_INTEGERS
from lowering.hlo.intervals import Range
from lowering.hlo.shapes import Shape
from xla_ext._runtime.interposer.fields import Fields
from xla_ext._runtime.server.manifest import PJRT_BUFFER_TYPES

# The last one takes any values.
MOST_VARIANTS = 4


def guess(arguments: Sequence[Shape], buffers: Fields, is_spmd: bool) -> dict[int, Range]:
    """Where buffers of one size differ, the narrowest counts: a variant never narrows again."""
    names = "low", "high", "type", "rank", "size", "is_used"
    live = np.array([*zip(*map(buffers.numbers, names), strict=True)], [(n, "i8") for n in names])
    counts = collections.Counter(map(str, arguments))
    guesses = {}
    for number, leaf in enumerate(arguments):
        if leaf.dtype not in WIDE_INTEGERS:
            continue
        sizes = np.maximum(live["size"], 1)
        fits = leaf.size % sizes == 0 if is_spmd else live["size"] == leaf.size  # it may be a shard
        is_alike = (live["type"] == PJRT_BUFFER_TYPES[leaf.dtype]) & (
            live["rank"] == len(leaf.dims)
        )
        candidates = live[fits & is_alike]
        fresh = candidates[candidates["is_used"] == 0]
        candidates = fresh if len(fresh) >= counts[str(leaf)] else candidates
        ranges = (Range(int(x["low"]), int(x["high"])) for x in candidates)
        guesses[number] = min(
            ranges, key=lambda r: r.magnitude, default=Range.of(NARROWED[leaf.dtype])
        )
    return guesses


def read_arguments(request: Fields) -> tuple[list[Range], dict[int, int]]:
    """The range of each, and how many rows those in row form have."""
    row_counts = {n: count for n, count in enumerate(request.numbers("row_count")) if count}
    return list(map(Range, request.numbers("low"), request.numbers("high"))), row_counts


def accepts(accepted: Mapping[int, Range], seen: Sequence[Range]) -> bool:
    return all(seen[number].within(values) for number, values in accepted.items())


def widened(
    arguments: Sequence[Shape], accepted: Mapping[int, Range], seen: Sequence[Range], count: int
) -> dict[int, Range]:
    """For the variant after `count` others, the last of which `accepted` less than is `seen`."""
    if count + 1 >= MOST_VARIANTS:
        return {}
    return {
        number: values | seen[number]
        for number, values in accepted.items()
        # The first variant may have taken one scalar for another. After that, one that has grown
        # will grow again, and its second word costs little.
        if arguments[number].dims or count == 1 or seen[number].magnitude <= values.magnitude
    }
