"""Tells the C side how a rewritten program's signature differs from the original's.

Layout, in native 32-bit integers: four counts (split arguments, outputs, real outputs, checks);
the split arguments' numbers; three numbers for each output (wide type, high-word delta, check).
Then the checks' messages, each ending in NUL, and the original's ProgramShapeProto, which C skips.
"""

import struct

from lowering.hlo.codec import host_program_shape
from lowering.hlo.dtypes import C128, F64, S64, U64
from lowering.hlo.module import Module
from lowering.hlo.schema import Message, ProgramShapeProto

_NONE = -1
_PJRT_BUFFER_TYPES = {S64: 5, U64: 9, F64: 12, C128: 15}
_COUNTS = struct.Struct("4I")


def write_manifest(original: Module, rewritten: Module) -> bytes:
    extras = rewritten.extras
    expected = list(original.entry.root.shape.leaves())
    actual = list(rewritten.entry.root.shape.leaves())
    high_word_deltas = {output: len(expected) + n for n, output in enumerate(extras.split_outputs)}
    checks = {check.output: n for n, check in enumerate(extras.checks)}
    numbers = list(extras.split_arguments)
    for output, (wanted, stored) in enumerate(zip(expected, actual, strict=False)):
        wide_type = _NONE if wanted.dtype is stored.dtype else _PJRT_BUFFER_TYPES[wanted.dtype]
        numbers += [wide_type, high_word_deltas.get(output, _NONE), checks.get(output, _NONE)]
    counts = map(len, (extras.split_arguments, expected, actual, extras.checks))
    return b"".join(
        [
            _COUNTS.pack(*counts),
            struct.pack(f"{len(numbers)}i", *numbers),
            *(check.message.encode().replace(b"\0", b"") + b"\0" for check in extras.checks),
            host_program_shape(original).SerializeToString(),
        ]
    )


def signature_in(manifest: bytes) -> Message:
    split_arguments, outputs, _, checks = _COUNTS.unpack_from(manifest)
    text = manifest[_COUNTS.size + 4 * (split_arguments + 3 * outputs) :]
    return ProgramShapeProto.FromString(text.split(b"\0", checks)[-1])
