"""The rules that act only as a program is written as StableHLO."""

from lowering.passes.context import Context
from lowering.passes.rules import WITH_INTERPOSER, Rule

TYPED_COMPARES = Rule(
    "typed_compares",
    "marks StableHLO's integer compares as signed or unsigned, without which they fold wrongly",
    WITH_INTERPOSER,
)


def options(context: Context) -> dict[str, bool]:
    """For `stablehlo.from_hlo`."""
    switched_off = {gap.form for gap in context.profile.gaps} - context.rules
    return {
        "types_compares": context.is_on(TYPED_COMPARES),
        "generalizes_dots": "plain_dot" not in switched_off,
    }
