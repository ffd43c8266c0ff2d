"""Has XLA split a table step's scratch memory into blocks that malloc keeps for the next step.

One block of over 32 MiB would come from the system each time, page by page. An array that exceeds
a block would get one that nothing else reuses, so no array but the updated tables may be so large.
"""

from lowering.hlo import marks
from lowering.hlo.module import Module
from lowering.passes.context import Context

_BYTES = 16 << 20


def run(module: Module, context: Context) -> Module:
    tables = {x.dims for x in module.entry.instructions if marks.mark_of(x, marks.DISTINCT)}
    others = (x for x in module.instructions() if not x.shape.is_tuple and x.dims not in tables)
    # XLA widens the smaller types.
    if tables and all(x.shape.size * max(x.dtype.bits // 8, 4) <= _BYTES for x in others):
        context.heap_bytes = _BYTES
    return module
