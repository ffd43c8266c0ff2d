"""`x[mask] = v` and `x[mask] += v`, without reading how many elements the mask selects.

Python runs the second as `t = x[mask]; t += v; x[mask] = t`. No other code can see that `t`, so it
can be a stand-in with no shape.
"""

import dis
import functools
import operator
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from lowering.ops import masks
from xla_ext._frontends.torch.dynamo import untraced
from xla_ext._frontends.torch.kernels import sizes
from xla_ext._frontends.torch.kernels.emit import emit, on_xla

Indices: TypeAlias = Sequence[Tensor | None]

_KEEPS_BOTH_OPERANDS = bytes([dis.opmap["COPY"], 2] * 2)
_UPDATES = "add and floordiv lshift mod mul or pow rshift sub truediv xor"


def is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


class Selection(NamedTuple):
    """What one mask selects, with whole slices of the dimensions before and after it."""

    x: Tensor
    axis: int
    mask: Tensor

    @property
    def _later_rank(self) -> int:
        return self.x.dim() - self.axis - self.mask.dim()

    def count_for(self, values: Any) -> int | None:
        """The count that `values` need, or None if they are the same for all that is selected."""
        if not isinstance(values, Tensor) or values.dim() <= self._later_rank:
            return None
        count = values.shape[-1 - self._later_rank]
        return None if count == 1 else count

    def spread(self, values: Any) -> Any:
        """Values that are the same for all, in a shape that broadcasts to the whole tensor's."""
        if not isinstance(values, Tensor) or values.dim() <= self._later_rank:
            return values
        at = values.dim() - self._later_rank
        return values.reshape(*values.shape[:at], *[1] * (self.mask.dim() - 1), *values.shape[at:])

    def where(self, selected: Tensor, others: Tensor) -> Tensor:
        mask = self.mask.to(self.x.device, torch.bool)
        return torch.where(mask.reshape(*mask.shape, *[1] * self._later_rank), selected, others)

    def as_indices(self, count: int) -> Indices:
        if count and sizes.are_checked_on_device():
            places = emit(masks.true_coordinates, self.mask.to(self.x.device), count)
            return [*[None] * self.axis, *places]
        return [*[None] * self.axis, self.mask]


def selection_of(x: Tensor, indices: Indices) -> Selection | None:
    """None unless the only index is a mask that fits."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) != 1:
        return None
    ((axis, mask),) = given
    fits = mask.dim() and mask.shape == x.shape[axis : axis + mask.dim()]
    return Selection(x, axis, mask) if is_mask(mask) and fits and on_xla(x) else None


def is_in_update(frame: FrameType) -> bool:
    """Whether `frame` is reading the `x[key]` of an `x[key] += v`."""
    return frame.f_code.co_code.endswith(_KEEPS_BOTH_OPERANDS, 0, frame.f_lasti)


class StandIn(Tensor):
    """The `x[mask]` of an update, which does all the work when it is given the operand."""

    selection: Selection

    @classmethod
    def of(cls, selection: Selection) -> "StandIn":
        stand_in = torch.empty(0, device="cpu").as_subclass(cls)
        stand_in.selection = selection
        return stand_in

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Only the assignment that ends the update comes here, and it has nothing left to do."""

    @untraced
    def _update(self, operand: Any, combine: Callable[[Tensor, Any], Tensor]) -> "StandIn":
        selection, x = self.selection, self.selection.x
        count = selection.count_for(operand)
        if count is None and combine is not operator.imatmul:
            # What the op makes of the other elements must not reach a gradient, as a NaN could.
            old = selection.where(x, x.new_ones(())) if x.requires_grad else x.clone()
            x.copy_(selection.where(combine(old, selection.spread(operand)), x))
        else:
            indices = selection.as_indices(0 if combine is operator.imatmul else count or 0)
            new = combine(torch.ops.aten.index(x, indices), operand)
            torch.ops.aten.index_put_(x, indices, new)
        return self


for _name in [f"__i{name}__" for name in (*_UPDATES.split(), "matmul")]:
    setattr(
        StandIn, _name, functools.partialmethod(StandIn._update, combine=getattr(operator, _name))
    )
