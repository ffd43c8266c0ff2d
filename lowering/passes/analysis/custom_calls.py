"""Which custom calls and composites may be narrowed. Any other is a kernel for its exact types."""

from lowering.errors import LoweringError
from lowering.hlo import marks
from lowering.hlo.dtypes import WIDE_FLOATS, DType
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module

# These annotate or move their one operand.
IDENTITIES = frozenset(
    {
        "AwsNeuronLNCShardingConstraint",
        "AwsNeuronTransferWithStaticRing",
        "LayoutConstraint",
        "MoveToDevice",
        "MoveToHost",
        "SPMDFullToShardShape",
        "SPMDShardToFullShape",
        "Sharding",
        "annotate_device_placement",
        "tt.mark_argument",
        "tt.sharding_constraint",
        "tt.weight_dtype_override",
        "xla.sdy.FuncResultSharding",
    }
)
# Vendors' kernels that take 32-bit integers as well as 64-bit ones. They only index with them,
# compare them or move them, so an integer result fits 32 bits if the operands do.
ANY_INTEGER = frozenset(
    {
        "AwsNeuronArgMax",
        "AwsNeuronArgMin",
        "AwsNeuronTopK",
        "tt.all_to_all_combine",
        "tt.all_to_all_dispatch",
        "tt.chunked_scaled_dot_product_attention",
        "tt.fill_cache",
        "tt.moe_expert_token_remap",
        "tt.paged_fill_cache",
        "tt.paged_flash_mla_decode",
        "tt.paged_scaled_dot_product_attention_decode",
        "tt.paged_update_cache",
        "tt.sampling",
        "tt.scaled_dot_product_attention_decode",
        "tt.update_cache",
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
# Composites like the kernels above, with the positions of their index operands.
_COMPOSITE_INDICES: dict[str, tuple[int, ...]] = {
    "tenstorrent.argmax": (),
    "tenstorrent.gather": (1,),
    "tenstorrent.gather_dim": (1,),
    "tenstorrent.topk": (),
    "tenstorrent.topk_indices": (),
    "tenstorrent.topk_values": (),
}


def composite_indices(x: Instruction) -> tuple[int, ...] | None:
    """The index operands of a composite that may be narrowed; None for anything else."""
    name = marks.mark_of(x, "composite.name") if x.attributes.is_composite else None
    return _COMPOSITE_INDICES.get(name or "")


def require_any_width(module: Module, dtypes: frozenset[DType]) -> None:
    """Refuses a kernel that takes or gives one of `dtypes` and would misread a narrower one."""
    known = IDENTITIES | (_ANY_FLOAT if dtypes == WIDE_FLOATS else ANY_INTEGER)
    for x in module.instructions():
        if x.opcode != "custom-call" or x.attributes.custom_call_target in known:
            continue
        if any(value.shape.holds(dtypes) for value in (x, *x.operands)):
            raise LoweringError(
                f"the custom call {x.attributes.custom_call_target!r} has a 64-bit type ({x!r}), "
                "and its kernel cannot be narrowed; cast its tensors to 32 bits"
            )
