"""A guard passes a value on and carries a check, which lives as long as the value is used.

It is an opcode of our own: `collect_checks` turns every guard into an output.
"""

from lowering.hlo import build
from lowering.hlo.graph import Instruction

GUARD = "guard"


def guarded(
    value: Instruction, failed: Instruction, message: str, output: int | None = None
) -> Instruction:
    """`value`, with a check that fails if any of `failed` is true. `output` is as in `Check`."""
    return build.make(
        GUARD,
        value.shape,
        value,
        build.any_true(failed),
        backend_config=message.encode(),
        dimensions=[] if output is None else [output],
    )
