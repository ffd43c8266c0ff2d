"""Every op that xla-ext lowers. `status()`, XLA_EXT_DISABLE and the manual's table follow this."""

from xla_ext._kernels import (
    bags,
    batch_norm,
    brackets,
    classes,
    elements,
    embedding,
    experts,
    membership,
    promotion,
    randperm,
    slices,
)
from xla_ext._kernels.op import Op

_FAMILIES = (
    embedding,
    bags,
    brackets,
    slices,
    elements,
    classes,
    membership,
    promotion,
    experts,
    batch_norm,
    randperm,
)

OPS = {op.name: op for family in _FAMILIES for op in vars(family).values() if isinstance(op, Op)}
