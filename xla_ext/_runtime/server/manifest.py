"""Tells the interposer how a rewritten program's signature differs from the original's."""

import hashlib
import math
from typing import Any

from lowering.hlo import marks
from lowering.hlo.dtypes import BF16, C128, F64, S64, U64, WIDE_INTEGERS
from lowering.hlo.intervals import Range
from lowering.hlo.module import Check, Extras, Module
from lowering.hlo.origins import Origin
from lowering.hlo.signature import argument_leaves
from lowering.passes.checks.collect_checks import FAILED
from lowering.passes.context import Context

PJRT_BUFFER_TYPES = {S64: 5, U64: 9, F64: 12, BF16: 13, C128: 15}

_NONE = -1


def kind_of(mark: str, dims: tuple[int, ...]) -> str:
    """What an op's check has in common with its backward's. A mark ends with the range."""
    return f"{math.prod(dims)} {mark.rpartition(', so ')[2]}"


def _span(values: Range) -> dict[str, int]:
    """C++ has signed numbers only. To it, all from 2**63 - 1 on are alike."""
    return {"low": min(max(values.low, S64.min), S64.max), "high": min(values.high, S64.max)}


def checks_in(extras: Extras) -> list[dict[str, Any]]:
    """Those that can fail. A backward op's come last, so that an error names the user's own."""
    numbered = [(n, check) for n, check in enumerate(extras.checks) if check.output is None]
    numbered.sort(key=lambda pair: "backward" in pair[1].mark)
    return [
        _check(check) | {"number": n, "evidence_start": extras.evidence_starts[n]}
        for n, check in numbered
    ]


def _check(check: Check) -> dict[str, Any]:
    origin = Origin(*check.origin)
    described = {
        "message": check.message,
        "failed_word": FAILED,
        "origin": str(origin) * bool(origin.line),
    }
    if check.subject is None:
        return described
    dtype, dims = check.subject
    return described | {
        "kind": kind_of(check.mark, dims),
        "dims": dims,
        "evidence_size": check.evidence_size,
        "value_type": "float" if dtype.is_float else "signed" if dtype.is_signed else "unsigned",
    }


def manifest_of(
    context: Context, rewritten: Module, recipe: bytes, least_in_rows: int | None
) -> dict[str, Any]:
    """The fields of `Manifest` in the interposer's format.h."""
    extras, original, sources = rewritten.extras, context.original.entry, context.sources
    leaves = argument_leaves(original)
    expected, actual = (list(entry.root.shape.leaves()) for entry in (original, rewritten.entry))
    seconds = {output: len(expected) + n for n, output in enumerate(extras.split_outputs)}
    first_ids = len(expected) + len(seconds)
    ids = {output: first_ids + 2 * n for n, output in enumerate(extras.row_outputs)}
    size_checks = {check.output: n for n, check in enumerate(extras.checks)}
    sets = dict.fromkeys([sources.of_sent or 0, *sources.of_outputs])
    set_numbers = {bits: number for number, bits in enumerate(sets)}
    outputs = []
    for n, (wanted, stored) in enumerate(zip(expected, actual, strict=False)):
        output = {
            "second": seconds.get(n, _NONE),
            "size_check": size_checks.get(n, _NONE),
            "ids": ids.get(n, _NONE),
            "row_count": wanted.dims[0] if n in ids else 0,
            "sources": set_numbers[sources.of_outputs[n]],
            "is_integer": not (wanted.dtype.is_float or wanted.dtype.is_complex),
        }
        if wanted.dtype is not stored.dtype:
            output["type"] = PJRT_BUFFER_TYPES[wanted.dtype]
            output |= _span(context.output_ranges[n]) if wanted.dtype in WIDE_INTEGERS else {}
        outputs.append(output)
    return {
        "recipe": recipe,
        "identity": hashlib.sha256(repr((leaves, actual, extras, sources)).encode()).digest(),
        "argument_count": len(leaves),
        "real_output_count": len(actual),
        "check_count": len(extras.checks),
        "status_size": actual[-1].size if extras.checks else 0,
        "has_collectives": sources.of_sent is not None and not context.mode.is_spmd,
        "calls_python": any(
            x.attributes.custom_call_target == marks.PYTHON_CALLBACK
            for x in context.original.instructions()
        ),
        "least_elements_in_rows": least_in_rows or _NONE,
        "accepted": [
            {"argument": number, **_span(values)}
            for number, values in context.argument_ranges.items()
            if values != Range.of(leaves[number].dtype)
        ],
        "row_arguments": [
            {"argument": n, "row_count": context.row_counts[n]} for n in extras.row_arguments
        ],
        "split_arguments": extras.split_arguments,
        "outputs": outputs,
        "checks": checks_in(extras),
        "sets": [x.to_bytes((len(leaves) + len(extras.checks)) // 8 + 1, "little") for x in sets],
    }
