"""Every op that xla-ext lowers. `status()`, XLA_EXT_DISABLE and the manual's table follow this."""

from xla_ext._frontends.torch.kernels import (
    advanced_indexing,
    bags,
    batch_norm,
    class_labels,
    elements,
    embedding,
    grouped_mm,
    histc,
    membership,
    promotion,
    randperm,
    result_types,
    slices,
)
from xla_ext._frontends.torch.kernels.op import Op

_FAMILIES = (
    embedding,
    bags,
    advanced_indexing,
    slices,
    elements,
    class_labels,
    membership,
    promotion,
    result_types,
    histc,
    grouped_mm,
    batch_norm,
    randperm,
)

OPS = {
    op.name.value: op for family in _FAMILIES for op in vars(family).values() if isinstance(op, Op)
}
