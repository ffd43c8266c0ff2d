"""Ops that give a value and its place: cummax, cummin, median and mode."""

import functools
from typing import Any

from torch import Tensor

from lowering.ops import order_statistics, scans
from xla_ext._frontends.torch.kernels.emit import emit
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._frontends.torch.kernels.sizes import index_type
from xla_ext._runtime.op_names import OpName


def _running(opcode: str, x: Tensor, dim: int) -> Any:
    return emit(scans.running_extreme, x, dim, opcode, index_type())


def _median(skips_nan: bool, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return emit(order_statistics.median_of_all, x, skips_nan)
    return emit(order_statistics.median, x, dim, keepdim, skips_nan, index_type())


def _mode(x: Tensor, dim: int, keepdim: bool) -> Any:
    return emit(order_statistics.mode, x, dim, keepdim, index_type())


CUMMAX = Op(
    OpName.CUMMAX,
    "`cummax`, which gives the latest place of a tie",
    {"cummax": functools.partial(_running, "maximum")},
)
CUMMIN = Op(OpName.CUMMIN, "`cummin`", {"cummin": functools.partial(_running, "minimum")})
MEDIAN = Op(
    OpName.MEDIAN,
    "`median` and `nanmedian`",
    {
        name: functools.partial(_median, name.startswith("nan"))
        for name in ("median", "median.dim", "nanmedian", "nanmedian.dim")
    },
)
MODE = Op(OpName.MODE, "`mode`", {"mode": _mode})
