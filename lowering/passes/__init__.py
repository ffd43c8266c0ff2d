"""The passes, in the order in which they run."""

from collections.abc import Callable
from typing import NamedTuple

from lowering.hlo.module import Module
from lowering.passes import (
    bounds_check,
    collect_checks,
    float64_check,
    inline_calls,
    legality,
    narrow_floats,
    threefry,
)
from lowering.passes.context import Context
from lowering.passes.integers import boundary

DOWNCAST = "downcast"
SPLIT_ARRAYS = boundary.SPLIT_ARRAYS


class Pass(NamedTuple):
    run: Callable[[Module, Context], Module]
    needs: frozenset[str] = frozenset()  # it runs if all these rules are on


def _when(*rules: str) -> frozenset[str]:
    return frozenset(rules)


PASSES = (
    Pass(inline_calls.run),
    Pass(bounds_check.run, _when("bounds_check")),
    Pass(float64_check.run, _when(DOWNCAST, "float64_check")),
    Pass(threefry.run, _when(DOWNCAST)),
    Pass(boundary.run, _when(DOWNCAST)),
    Pass(narrow_floats.run, _when(DOWNCAST)),
    Pass(collect_checks.run),
    Pass(legality.run, _when(DOWNCAST)),
)

# What XLA_EXT_DISABLE can switch off.
CHECKS = {
    "bounds_check": "raises for an index out of range",
    boundary.OVERFLOW_CHECK: "raises for a stored int64 result that does not fit 32 bits",
    "float64_check": "raises when a float64 too large for float32's digits is cast to an integer",
}


def run_passes(context: Context) -> Module:
    module = context.original
    for step in PASSES:
        if step.needs <= context.rules:
            module = step.run(module, context)
    return module
