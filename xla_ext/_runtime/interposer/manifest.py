"""Tells the C side how a rewritten program's signature differs from the original's.

Layout, in native integers, as in manifest.c: the counts; the values that some arguments may have;
a description of each output; the numbers of the arguments that come with a second array; those that
come in row form, each with its number of rows; and the sets of sources.
Then come two runs of bytes that C only hands back: the checks, and all else.
"""

import pickle
import struct

from lowering.hlo.dtypes import BF16, C128, F64, S64, U64, WIDE_INTEGERS
from lowering.hlo.intervals import Range
from lowering.hlo.module import Extras, Module
from lowering.hlo.signature import argument_leaves
from lowering.passes.context import Context

PJRT_BUFFER_TYPES = {S64: 5, U64: 9, F64: 12, BF16: 13, C128: 15}

_NONE = -1
_COUNTS = struct.Struct("=Q14I")
_ACCEPTED = struct.Struct("3q")
_OUTPUT = struct.Struct("3q6i")


def as_span(values: Range) -> tuple[int, int]:
    """C has signed numbers only. To it, all from 2**63 - 1 on are alike."""
    return min(max(values.low, S64.min), S64.max), min(values.high, S64.max)


def write_manifest(
    context: Context, rewritten: Module, private: bytes, is_mlir: bool, least_in_rows: int | None
) -> bytes:
    extras, original = rewritten.extras, context.original.entry
    leaves = argument_leaves(original)
    accepted = [
        _ACCEPTED.pack(*as_span(values), number)
        for number, values in context.argument_ranges.items()
        if values.fits(leaves[number].dtype)
    ]
    expected, actual = (list(entry.root.shape.leaves()) for entry in (original, rewritten.entry))
    seconds = {output: len(expected) + n for n, output in enumerate(extras.split_outputs)}
    first_ids = len(expected) + len(seconds)
    ids = {output: first_ids + 2 * n for n, output in enumerate(extras.row_outputs)}
    checks = {check.output: n for n, check in enumerate(extras.checks)}
    sources, argument_count = context.sources, len(leaves)
    sets = dict.fromkeys([sources.of_sent or 0, *sources.of_outputs])
    set_numbers = {bits: number for number, bits in enumerate(sets)}
    set_size = (argument_count + len(extras.checks)) // 8 + 1
    outputs = []
    for n, (wanted, stored) in enumerate(zip(expected, actual, strict=False)):
        wide_type = _NONE if wanted.dtype is stored.dtype else PJRT_BUFFER_TYPES[wanted.dtype]
        is_narrowed = wide_type != _NONE and wanted.dtype in WIDE_INTEGERS
        span = as_span(context.output_ranges[n]) if is_narrowed else (0, 0)
        links = seconds.get(n, _NONE), checks.get(n, _NONE), set_numbers[sources.of_outputs[n]]
        is_integer = not (wanted.dtype.is_float or wanted.dtype.is_complex)
        rows = wanted.dims[0] if n in ids else 0
        outputs.append(_OUTPUT.pack(*span, rows, wide_type, *links, is_integer, ids.get(n, _NONE)))
    described_checks = pickle.dumps(extras)
    row_arguments = [
        n for number in extras.row_arguments for n in (number, context.row_counts[number])
    ]
    counts = _COUNTS.pack(
        least_in_rows or 2**64 - 1,
        len(extras.row_arguments),
        is_mlir,
        *map(len, (accepted, extras.split_arguments, expected, actual, extras.checks)),
        actual[-1].size if extras.checks else 0,
        argument_count,
        len(sets),
        set_size,
        sources.of_sent is not None and not context.mode.is_spmd,
        *map(len, (described_checks, private)),
    )
    return b"".join(
        [
            counts,
            *accepted,
            *outputs,
            struct.pack(f"{len(extras.split_arguments)}i", *extras.split_arguments),
            struct.pack(f"{len(row_arguments)}i", *row_arguments),
            *(bits.to_bytes(set_size, "little") for bits in sets),
            described_checks,
            private,
        ]
    )


def read_extras(described_checks: bytes) -> Extras:
    extras: Extras = pickle.loads(described_checks)
    return extras


def private_part(manifest: bytes) -> bytes:
    return manifest[len(manifest) - _COUNTS.unpack_from(manifest)[-1] :]
