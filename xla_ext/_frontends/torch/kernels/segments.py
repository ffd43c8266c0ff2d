"""repeat_interleave and segment_reduce."""

from typing import Any

from torch import Tensor

from lowering.ops import segments
from lowering.ops.arguments import require
from xla_ext._frontends.torch.kernels.emit import emit, kernel
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._frontends.torch.kernels.sizes import read_size
from xla_ext._runtime.op_names import OpName


def _repeat_interleave(repeats: Tensor, size: int | None) -> Any:
    if size is None:
        size = read_size(emit(segments.total_repeats, repeats))
        require(size >= 0, "repeat_interleave: repeats can not be negative, nor sum to 2**31")
    return emit(segments.repeat_interleave, repeats, size)


REPEAT_INTERLEAVE = Op(
    OpName.REPEAT_INTERLEAVE,
    "`repeat_interleave` with a tensor of repeats",
    {"repeat_interleave.Tensor": _repeat_interleave},
)
SEGMENT_REDUCE = Op(
    OpName.SEGMENT_REDUCE,
    "`torch.segment_reduce`, with lengths or offsets",
    {
        "segment_reduce": kernel(segments.segment_reduce),
        "_segment_reduce_backward": kernel(segments.segment_reduce_backward),
    },
)
