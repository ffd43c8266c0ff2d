"""Rejects what the profile's backend would reject, whichever workarounds ran."""

from lowering.errors import LoweringError
from lowering.hlo.dtypes import WIDE
from lowering.hlo.module import Module
from lowering.passes.backend import sites
from lowering.passes.context import Context


def run(module: Module, context: Context) -> Module:
    profile = context.profile
    for x in module.instructions():
        if not profile.has_64_bit_types and x.shape.holds(WIDE):
            raise LoweringError(
                f"{profile.name} would reject {x!r}: it has no 64-bit types (rule downcast). "
                f"Unset XLA_EXT_DOWNCAST, or set it to 1. {context.where(x)}"
            )
        for limit, dtype in sites.broken_limits(x, profile.limits):
            raise LoweringError(
                f"{profile.name} would reject {limit.op} with {dtype} as its {limit.operand}: it "
                f"takes {' or '.join(limit.dtypes)} (rule {limit.name}). {limit.reason} Remove "
                f"{limit.name} from XLA_EXT_DISABLE; or, if the backend has lifted the limit, list "
                f"it under 'lifted' in a profile that extends this one. {context.where(x)}"
            )
    return module
