"""What mixture-of-experts layers need: torch_xla raises on one and crashes on the other."""

from typing import Any

import torch
from torch import Tensor

from lowering.ops import histogram
from lowering.ops.arguments import require
from xla_ext._kernels.emit import emit
from xla_ext._kernels.op import Kernel, Op


def _histc(stock: Kernel, x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    if x.is_floating_point():
        return stock(x, bins, low, high)
    return emit(histogram.histc, x, bins, int(low), int(high))


def _grouped_mm(
    a: Tensor, b: Tensor, ends: Tensor | None, bias: Tensor | None, dtype: torch.dtype | None
) -> Tensor:
    """Every group's product, masked: the groups' sizes are data, and XLA's shapes are static."""
    require(
        {a.dim(), b.dim()} <= {2, 3} and (ends is None) == (a.dim() == b.dim() == 3),
        "_grouped_mm: give two 3-D matrices, or a 2-D and a 2-D or 3-D one with offsets; got "
        f"shapes {list(a.shape)} and {list(b.shape)}, {'without' if ends is None else 'with'} offs",
    )
    require(
        bias is None and dtype in (None, a.dtype),
        "_grouped_mm: bias and out_dtype are not supported; add or convert afterwards",
    )
    if ends is None:
        return a @ b
    grouped_size = a.shape[0] if b.dim() == 3 else b.shape[1] if a.dim() == 3 else a.shape[1]
    position = torch.arange(grouped_size, dtype=ends.dtype, device=ends.device)
    starts = torch.cat([ends.new_zeros(1), ends[:-1]])
    belongs = (starts[:, None] <= position) & (position < ends[:, None])
    if a.dim() == b.dim():
        return torch.where(belongs[:, None, :], a, a.new_zeros(())) @ b
    mask = belongs[:, :, None] if b.dim() == 3 else belongs[:, None, :]
    return torch.where(mask, a @ b, a.new_zeros(())).sum(0)


HISTC = Op("histc", "`torch.histc` of integers", wrappers={"histc": _histc})
GROUPED_MM = Op(
    "grouped_mm",
    "`torch._grouped_mm`, at the cost of a full product for each group",
    composites={"_grouped_mm": _grouped_mm},
)
