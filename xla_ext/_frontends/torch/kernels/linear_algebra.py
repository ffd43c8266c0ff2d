"""The SVD, which torch_xla shapes wrongly for a batch, and stops at float32's tolerance."""

from typing import Any

import torch
from torch import Tensor
from torch_xla.experimental import eager_mode_context

from lowering.hlo.dtypes import WIDE_FLOATS
from lowering.ops import linear_algebra
from xla_ext._frontends.torch import registration
from xla_ext._frontends.torch.kernels.emit import emit, storage_type
from xla_ext._frontends.torch.kernels.op import Kernel, Op
from xla_ext._runtime.configuration import configure
from xla_ext._runtime.op_names import OpName
from xla_ext._runtime.settings import settings


def _svd(
    stock: Kernel, x: Tensor, is_full: bool = False, has_vectors: bool = True, **driver: Any
) -> Any:
    if x.dim() < 2 or not _is_ours(x.dtype):
        with eager_mode_context(False):  # which would compute the values in their wrong shape
            return _reshaped(x, *stock(x, is_full, has_vectors, **driver))
    values, *vectors = emit(linear_algebra.svd, x, is_full, has_vectors)
    left, right = vectors or (x.new_empty(0), x.new_empty(0))
    return left, values.to(x.dtype.to_real()), right


def _is_ours(dtype: torch.dtype) -> bool:
    """XLA's has loops of unknown length, whereas ours can be unrolled."""
    configuration = configure(settings(), registration.device_type())
    if dtype is torch.float32:
        return "dynamic_loop" in configuration.active_rules
    return storage_type(dtype) in WIDE_FLOATS and configuration.downcast


def _reshaped(x: Tensor, u: Tensor, values: Tensor, vh: Tensor) -> Any:
    """It leaves a batch's dimensions out of the values' shape, and transposes the wrong two."""
    if x.dim() <= 2:
        return u, values, vh
    values = values + values.new_zeros(*x.shape[:-2], 1)
    return u, values, vh.transpose(0, 1).mT.clone() if vh.dim() > 2 else vh


SVD = Op(
    OpName.SVD,
    "`svd` of a batch, with downcast of float64, and on Neuron of float32",
    wrappers={"_linalg_svd": _svd},
)
