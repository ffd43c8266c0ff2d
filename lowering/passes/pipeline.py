"""The passes, in the order in which they run."""

from collections.abc import Callable

from lowering.hlo.module import Module
from lowering.passes import (
    bounds_check,
    collect_checks,
    collective_channels,
    compact_gradient,
    float64_check,
    inline_calls,
    legality,
    manual_regions,
    narrow_floats,
    sparse_update,
    switches,
    threefry,
    wide_tensors,
)
from lowering.passes.backend import workarounds
from lowering.passes.context import Context
from lowering.passes.cpu import forms, plain_reads
from lowering.passes.integers import boundary
from lowering.passes.legalize import driver as legalize
from lowering.passes.rehearsal import driver as rehearsal
from lowering.passes.switches import DOWNCAST

# Each with the rules that must all be on for it to run.
PASSES: tuple[tuple[Callable[[Module, Context], Module], set[str]], ...] = (
    (inline_calls.run, set()),
    (wide_tensors.run, set()),
    (bounds_check.run, {switches.BOUNDS_CHECK}),
    (float64_check.run, {DOWNCAST, switches.FLOAT64_CHECK}),
    (threefry.run, {DOWNCAST}),
    (boundary.run, {DOWNCAST}),
    (narrow_floats.run, {DOWNCAST}),
    (sparse_update.run, {switches.SPARSE_UPDATE}),
    (compact_gradient.run, {switches.COMPACT_GRADIENT}),
    (workarounds.run, set()),
    (collective_channels.run, {switches.COLLECTIVE_CHANNELS}),
    (manual_regions.run, set()),
    (plain_reads.run, {switches.CPU_FORMS}),
    (collect_checks.run, set()),
    (legalize.run, set()),
    (forms.run, {switches.CPU_FORMS}),
    (rehearsal.run, {switches.REHEARSAL}),
    (legality.run, {DOWNCAST}),
)


def run_passes(context: Context) -> Module:
    module = context.original
    for run, needed in PASSES:
        if needed <= context.rules:
            module = run(module, context)
    return module
