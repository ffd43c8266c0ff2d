"""Which custom calls may be narrowed. Any other is a kernel compiled for its exact types."""

from lowering.errors import LoweringError
from lowering.hlo.dtypes import WIDE_FLOATS, DType
from lowering.hlo.module import Module

# These annotate or move their one operand.
IDENTITIES = frozenset(
    {
        "LayoutConstraint",
        "MoveToDevice",
        "MoveToHost",
        "SPMDFullToShardShape",
        "SPMDShardToFullShape",
        "Sharding",
        "annotate_device_placement",
        "tt.mark_argument",
        "xla.sdy.FuncResultSharding",
    }
)
# XLA expands these itself, for any float type.
_ANY_FLOAT = frozenset(
    {
        "ApproxTopK",
        "Eigh",
        "ProductOfElementaryHouseholderReflectors",
        "Qr",
        "ResizeBilinear",
        "ResizeBilinearGrad",
        "ResizeNearest",
        "ResizeNearestGrad",
        "TopK",
    }
)


def require_any_width(module: Module, dtypes: frozenset[DType]) -> None:
    """Refuses a kernel that takes or gives one of `dtypes` and would misread a narrower one."""
    known = IDENTITIES | _ANY_FLOAT if dtypes == WIDE_FLOATS else IDENTITIES
    for x in module.instructions():
        if x.opcode != "custom-call" or x.attributes.custom_call_target in known:
            continue
        if any(value.shape.holds(dtypes) for value in (x, *x.operands)):
            raise LoweringError(
                f"the custom call {x.attributes.custom_call_target!r} has a 64-bit type ({x!r}), "
                "and its kernel cannot be narrowed; cast its tensors to 32 bits"
            )
