"""histc of integers, with which mixture-of-experts layers count tokens. torch_xla's raises."""

from typing import Any

from torch import Tensor

from lowering.ops import histogram
from xla_ext._frontends.torch.kernels.emit import emit
from xla_ext._frontends.torch.kernels.op import Kernel, Op
from xla_ext._runtime.op_names import OpName


def _histc(stock: Kernel, x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    if x.is_floating_point():
        return stock(x, bins, low, high)
    return emit(histogram.histc, x, bins, int(low), int(high))


HISTC = Op(OpName.HISTC, "`torch.histc` of integers", wrappers={"histc": _histc})
