"""Lets several threads be the first to ask for the device.

Starting a plugin calls Python under a lock of torch_xla's. A thread that waited for that lock with
the GIL in hand would hang the process, so the queries that can do so first start it without.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch_xla

_XLAC = torch_xla._XLAC
_QUERIES = """_get_all_reduce_token _init_computation_client _set_all_reduce_token _xla_device_kind
    _xla_force_spmd_device _xla_get_all_device_attributes _xla_get_all_devices
    _xla_get_all_runtime_devices _xla_get_default_device _xla_get_default_device_ordinal
    _xla_get_device_attributes _xla_get_devices _xla_get_num_processes _xla_get_platform_version
    _xla_get_process_index _xla_get_replication_devices _xla_get_replication_devices_count
    _xla_get_rng_seed _xla_get_runtime_devices _xla_metrics_report _xla_num_devices
    _xla_num_global_devices _xla_num_runtime_devices _xla_real_devices _xla_set_default_device
    _xla_set_replication_devices _xla_set_rng_seed"""
# Every client has this virtual device, and naming it leaves use_spmd() free to be called later.
_start_without_gil = functools.partial(_XLAC._xla_wait_device_ops, ["SPMD:0"])


@functools.cache
def install() -> None:
    for name in _QUERIES.split():
        if hasattr(_XLAC, name):  # vendors' builds lack some
            _intercept(name, getattr(_XLAC, name))


def _intercept(name: str, stock: Callable[..., Any]) -> None:
    def query(*args: Any, **kwargs: Any) -> Any:
        if not _XLAC._xla_runtime_is_initialized():
            if threading.active_count() > 1:
                _start_without_gil()
        elif getattr(_XLAC, name) is query:
            setattr(_XLAC, name, stock)
        return stock(*args, **kwargs)

    setattr(_XLAC, name, query)
