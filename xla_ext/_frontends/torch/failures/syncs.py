"""Counts the steps, and reports at a sync or at exit what no read has."""

import atexit
import functools
import os
from collections.abc import Callable

import torch_xla

from xla_ext._frontends.torch import private_api
from xla_ext._frontends.torch.failures import older_reads
from xla_ext._runtime.failures import calls
from xla_ext._runtime.failures.ledger import LEDGER
from xla_ext._runtime.interposer import launches

_queues: dict[int, launches.Queue] = {}


@functools.cache
def install() -> None:
    private_api.around_syncs(_sync)
    atexit.register(_report_at_exit, os.getpid())


def current_device() -> int:
    return launches.ALL_DEVICES if torch_xla.runtime.is_spmd() else private_api.device_index()


def raise_all() -> None:
    """Waits for all that this thread has launched."""
    device = current_device()
    if queue := _queue_of(device):
        private_api.wait_for_launches()
        queue.wait()
        LEDGER.raise_pending(device)


def _queue_of(device: int) -> launches.Queue | None:
    if device not in _queues and (queue := launches.queue_of(device)):
        _queues[device] = queue
    return _queues.get(device)


def _sync(stock: Callable[[], None], waits: bool, may_raise: bool) -> None:
    device = current_device()
    queue = _queue_of(device)
    if queue is None:
        return stock()
    queue.begin_sync()
    scheduled = private_api.programs_scheduled()
    stock()
    calls.enter_step(queue.end_sync(private_api.programs_scheduled() != scheduled))
    if may_raise:
        older_reads.raise_postponed()
        if waits:
            queue.wait()
        LEDGER.raise_pending(device)
    return None


def _report_at_exit(owner: int) -> None:
    if os.getpid() != owner or not private_api.has_device_started():  # a fork has no device
        return
    if launches.queue_of(launches.ALL_DEVICES):
        private_api.wait_for_launches(on_all_devices=True)
    LEDGER.report_at_exit()
