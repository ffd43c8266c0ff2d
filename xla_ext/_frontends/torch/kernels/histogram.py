"""histc and bincount, with which mixture-of-experts layers count tokens."""

import math
from typing import Any

import torch
from torch import Tensor

from lowering.ops import histogram
from lowering.ops.arguments import require
from xla_ext._frontends.torch.kernels.emit import emit, scalar, storage_type
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._frontends.torch.kernels.sizes import read_size
from xla_ext._runtime.op_names import OpName


def _histc(x: Tensor, bins: int, low: float, high: float) -> Any:
    require(bins > 0, f"histc: bins must be > 0, but is {bins}")
    require(
        math.isfinite(low) and math.isfinite(high), f"histc: range of [{low}, {high}] is not finite"
    )
    require(low <= high, f"histc: max must be larger than min, but they are {high} and {low}")
    if not (x.is_floating_point() or x.is_complex()):
        return emit(histogram.integer_histc, x, bins, int(low), int(high))
    dtype = x.dtype if x.dtype is torch.float64 else torch.float32
    bounds = (None if low == high else scalar(each, dtype, x.device) for each in (low, high))
    return emit(histogram.float_histc, x, bins, *bounds)


def _bincount(x: Tensor, weights: Tensor | None, least_bins: int) -> Any:
    require(least_bins >= 0, f"bincount: minlength must be 0 or more, but is {least_bins}")
    bins = read_size(emit(histogram.bins_needed, x))
    require(bins >= 0, "bincount: every value must be non-negative, and below 2**31 - 1")
    if weights is None or not x.numel():
        dtype = torch.int64
    else:
        dtype = torch.float32 if weights.dtype is torch.float32 else torch.float64
    counts = emit(histogram.bincount, x, weights, max(bins, least_bins), storage_type(dtype))
    return counts.to(dtype)


HISTC = Op(OpName.HISTC, "`torch.histc`, of integers too", {"histc": _histc})
BINCOUNT = Op(OpName.BINCOUNT, "`torch.bincount`", {"bincount": _bincount})
