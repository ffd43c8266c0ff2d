"""Spares an optimizer's in-place ops PyTorch's general shape check, which runs in Python."""

from typing import Any

from torch import Tensor

from xla_ext._frontends.torch.kernels.op import Kernel, Op
from xla_ext._runtime.op_names import OpName

_IN_PLACE = "add_.Tensor mul_.Tensor addcmul_ addcdiv_ lerp_.Scalar"


def _passing_equal_operands(usual: Kernel, x: Tensor, *operands: Any, **options: Any) -> Any:
    """An in-place op on floats of one shape and dtype is always valid."""
    given = (*operands, *options.values())
    if type(x) is Tensor and x.is_floating_point() and all(_is_like(x, y) for y in given):
        return x
    return usual(x, *operands, **options)


def _is_like(x: Tensor, operand: Any) -> bool:
    if type(operand) is Tensor and not operand.dim():  # as a Python number may come
        return operand.is_meta and operand.is_floating_point()
    if type(operand) is Tensor:
        return operand.is_meta and operand.dtype is x.dtype and operand.shape == x.shape
    return type(operand) in (float, int)


OPTIMIZER_OPS = Op(
    OpName.OPTIMIZER_OPS,
    "`add_`, `mul_`, `addcmul_`, `addcdiv_` and `lerp_`, which take less time in Python",
    shape_checks=dict.fromkeys(_IN_PLACE.split(), _passing_equal_operands),
)
