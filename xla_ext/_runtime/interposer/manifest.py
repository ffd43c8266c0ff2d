"""Tells the C side how a rewritten program's signature differs from the original's.

Layout, in native integers, as in manifest.c: six counts; the values that some arguments may have;
a description of each output; and the numbers of the arguments that come with a second array. Then
the checks' messages, each ending in NUL, and bytes of our own that C only hands back.
"""

import struct

from lowering.hlo.dtypes import C128, F64, S64, U64, WIDE_INTEGERS
from lowering.hlo.intervals import Range
from lowering.hlo.module import Module
from lowering.hlo.signature import argument_leaves
from lowering.passes.context import Context

PJRT_BUFFER_TYPES = {S64: 5, U64: 9, F64: 12, C128: 15}

_NONE = -1
_COUNTS = struct.Struct("6I")
_ACCEPTED = struct.Struct("3q")
_OUTPUT = struct.Struct("2q4i")


def as_span(values: Range) -> tuple[int, int]:
    """C has signed numbers only. To it, all from 2**63 - 1 on are alike."""
    return min(max(values.low, S64.min), S64.max), min(values.high, S64.max)


def write_manifest(context: Context, rewritten: Module, private: bytes) -> bytes:
    extras, original = rewritten.extras, context.original.entry
    leaves = argument_leaves(original)
    accepted = [
        _ACCEPTED.pack(*as_span(values), number)
        for number, values in context.argument_ranges.items()
        if values.fits(leaves[number].dtype)
    ]
    expected, actual = (list(entry.root.shape.leaves()) for entry in (original, rewritten.entry))
    seconds = {output: len(expected) + n for n, output in enumerate(extras.split_outputs)}
    checks = {check.output: n for n, check in enumerate(extras.checks)}
    outputs = []
    for n, (wanted, stored) in enumerate(zip(expected, actual, strict=False)):
        wide_type = _NONE if wanted.dtype is stored.dtype else PJRT_BUFFER_TYPES[wanted.dtype]
        is_narrowed = wide_type != _NONE and wanted.dtype in WIDE_INTEGERS
        span = as_span(context.output_ranges[n]) if is_narrowed else (0, 0)
        outputs.append(
            _OUTPUT.pack(*span, wide_type, seconds.get(n, _NONE), checks.get(n, _NONE), 0)
        )
    sized = accepted, extras.split_arguments, expected, actual, extras.checks, private
    return b"".join(
        [
            _COUNTS.pack(*map(len, sized)),
            *accepted,
            *outputs,
            struct.pack(f"{len(extras.split_arguments)}i", *extras.split_arguments),
            *(check.message.encode().replace(b"\0", b"") + b"\0" for check in extras.checks),
            private,
        ]
    )


def private_part(manifest: bytes) -> bytes:
    return manifest[len(manifest) - _COUNTS.unpack_from(manifest)[-1] :]
