"""masked_scatter, masked_select and nonzero."""

from typing import Any

from torch import Tensor

from lowering.ops import masks
from xla_ext._frontends.torch.kernels.emit import emit, kernel
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._frontends.torch.kernels.sizes import cropped, index_type, read_size
from xla_ext._runtime.op_names import OpName


def _masked_select(x: Tensor, mask: Tensor) -> Any:
    size, padded = emit(masks.padded_selection, x, mask)
    return cropped(padded, read_size(size, padded))


def _nonzero(x: Tensor) -> Any:
    size, places = emit(masks.padded_nonzero, x)
    return emit(masks.coordinates, places, read_size(size, places), list(x.shape), index_type())


def _nonzero_static(x: Tensor, size: int, fill: int) -> Any:
    return emit(masks.nonzero_static, x, size, fill, index_type())


MASKED_SCATTER = Op(
    OpName.MASKED_SCATTER,
    "`masked_scatter`, with no dynamic shape",
    {
        "masked_scatter": kernel(masks.masked_scatter),
        "masked_scatter_backward": kernel(masks.masked_scatter_backward),
    },
)
MASKED_SELECT = Op(OpName.MASKED_SELECT, "`masked_select`", {"masked_select": _masked_select})
NONZERO = Op(
    OpName.NONZERO,
    "`nonzero`, `argwhere`, `where` of a mask alone, and `nonzero_static`",
    {"nonzero": _nonzero, "nonzero_static": _nonzero_static},
)
