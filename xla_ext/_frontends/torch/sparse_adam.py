"""SparseAdam for a table on XLA, whose gradient is never a sparse tensor.

It moves every row that was looked up, even with a gradient of zero, so backward notes the ids.
"""

import dataclasses
import functools
import math
from typing import Any

import torch
import torch_xla
from torch import Tensor
from torch.optim import SparseAdam
from torch.utils.weak import WeakIdKeyDictionary


@dataclasses.dataclass
class _Lookups:
    """Those whose gradients a table's holds."""

    ids: list[Tensor] = dataclasses.field(default_factory=list)
    are_all: bool = False  # for the gradient was None before them, and no step came between
    backward_pass: int | None = None  # the latest, unless a step has followed it


_lookups: Any = WeakIdKeyDictionary()  # of SparseAdam's parameters


@functools.cache
def install() -> None:
    patched: Any = SparseAdam
    stock_add, stock_step = patched.add_param_group, patched.step

    @functools.wraps(stock_add)
    def add_param_group(self: SparseAdam, param_group: dict[str, Any]) -> None:
        stock_add(self, param_group)
        _lookups.update((table, _Lookups()) for table in self.param_groups[-1]["params"])

    @functools.wraps(stock_step)
    def step(self: SparseAdam, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        groups = ((table, group) for group in self.param_groups for table in group["params"])
        ours = [(x, group, x.grad) for x, group in groups if x.is_xla and x.grad is not None]
        try:
            for table, _, _ in ours:
                table.grad = None
            stock_step(self)
        finally:
            for table, _, grad in ours:
                table.grad = grad
        for table, group, grad in ours:
            _update(table, -grad if group["maximize"] else grad, self.state[table], group)
        return loss

    patched.add_param_group, patched.step = add_param_group, step


def note_lookup(ids: Tensor) -> None:
    """Called in the backward of a lookup with `sparse=True`."""
    node = torch._C._current_autograd_node()
    table = getattr(node.next_functions[0][0], "variable", None) if node else None
    if table is None or table not in _lookups or type(ids) is not Tensor:  # as while it is traced
        return
    lookups, backward_pass = _lookups[table], torch._C._current_graph_task_id()
    if lookups.backward_pass is None or (
        table.grad is None and lookups.backward_pass != backward_pass
    ):
        lookups = _lookups[table] = _Lookups(are_all=table.grad is None)
    lookups.backward_pass = backward_pass
    lookups.ids.append(ids)


@torch.no_grad()
def _update(table: Tensor, grad: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    if not state:
        state.update(step=0, exp_avg=torch.zeros_like(table), exp_avg_sq=torch.zeros_like(table))
    state["step"] += 1
    arrays = table, state["exp_avg"], state["exp_avg_sq"]
    lookups, _lookups[table] = _lookups.get(table, _Lookups()), _Lookups()
    if torch_xla.runtime.world_size() > 1:  # the gradient may hold other devices' lookups too
        lookups = _Lookups()
    ids = [x.reshape(-1).to(lookups.ids[0].dtype) for x in lookups.ids]
    if lookups.are_all:
        # An id that repeats has the same row written each time.
        at = torch.cat(ids)
        rows = _adam([x.index_select(0, at) for x in (grad, *arrays)], state["step"], group)
        for array, new in zip(arrays, rows, strict=True):
            array.index_copy_(0, at, new)
        return
    is_touched = grad.ne(0).any(1, keepdim=True)
    is_touched = is_touched.index_fill(0, torch.cat(ids), True) if ids else is_touched
    for array, new in zip(arrays, _adam([grad, *arrays], state["step"], group), strict=True):
        array.copy_(torch.where(is_touched, new, array))


def _adam(given: list[Tensor], step: int, group: dict[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
    grad, weight, mean, square = given
    beta1, beta2 = group["betas"]
    mean = mean + (grad - mean) * (1 - beta1)
    square = square + (grad * grad - square) * (1 - beta2)
    size = group["lr"] * math.sqrt(1 - beta2**step) / (1 - beta1**step)
    return weight + mean / (square.sqrt() + group["eps"]) * -size, mean, square
