"""The grouped matrix product of mixture-of-experts layers. torch_xla's crashes."""

import torch
from torch import Tensor

from lowering.ops.arguments import require
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._runtime.op_names import OpName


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


GROUPED_MM = Op(
    OpName.GROUPED_MM,
    "`torch._grouped_mm`, at the cost of a full product for each group",
    composites={"_grouped_mm": _grouped_mm},
)
